//! How a package's jobs went before: how long each took, and what it depended on.

use std::{
    collections::BTreeMap,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use gpu_core::digest::Digest;
use gpu_host::cache::Cache;
use serde::{Deserialize, Serialize};

/// The named values that make a job's cache key. The names explain a miss.
pub(super) type Facts = Vec<(&'static str, String)>;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Past {
    duration: Duration,
    facts: Vec<String>,
}

pub(super) struct History {
    key: Digest,
    before: BTreeMap<String, Past>,
    now: Mutex<BTreeMap<String, Past>>,
}

impl History {
    pub(super) fn load(cache: &Cache, package: &str) -> Self {
        let key = Digest::of_all(["history", package]);
        Self { before: cache.entry(&key).unwrap_or_default(), key, now: Mutex::default() }
    }

    pub(super) fn duration(&self, job: &str) -> Option<Duration> {
        self.before.get(job).map(|past| past.duration)
    }

    /// Why the cache has nothing under these facts.
    pub(super) fn reason(&self, job: &str, facts: &Facts) -> String {
        let Some(past) = self.before.get(job) else { return "it is new".to_owned() };
        match facts.iter().zip(&past.facts).find(|((_, now), before)| fingerprint(now) != **before)
        {
            Some(((name, _), _)) => format!("{name} changed"),
            None => "the cache lost it".to_owned(),
        }
    }

    pub(super) fn record(&self, job: &str, facts: &Facts, duration: Duration) {
        let facts = facts.iter().map(|(_, value)| fingerprint(value)).collect();
        self.now().insert(job.to_owned(), Past { duration, facts });
    }

    /// Returns whether any job ran.
    pub(super) fn save(&self, cache: &Cache) -> bool {
        let mut now = self.now();
        if now.is_empty() {
            return false;
        }
        let mut all = self.before.clone();
        all.append(&mut now);
        // Without it the next build is only ordered less well.
        let _ = cache.put_entry(&self.key, &all);
        true
    }

    fn now(&self) -> MutexGuard<'_, BTreeMap<String, Past>> {
        self.now.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn fingerprint(value: &str) -> String {
    Digest::of(value).short().to_owned()
}
