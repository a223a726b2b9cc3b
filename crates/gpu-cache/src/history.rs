//! How a package's jobs went before: how long each took, and what it depended on.

use std::{
    collections::BTreeMap,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use gpu_core::digest::Digest;
use serde::{Deserialize, Serialize};

use crate::{
    input::{self, Input},
    storage::Storage,
};

#[derive(Clone, Serialize, Deserialize)]
struct PastRun {
    duration: Duration,
    inputs: Vec<Input>,
}

/// Jobs go by their labels.
pub struct History {
    key: Digest,
    before: BTreeMap<String, PastRun>,
    now: Mutex<BTreeMap<String, PastRun>>,
}

impl History {
    pub fn load(storage: &Storage, package: &str) -> Self {
        let key = input::key(&[Input::setting("the history of", package)]);
        Self { before: storage.entry(&key).unwrap_or_default(), key, now: Mutex::default() }
    }

    pub fn duration(&self, job: &str) -> Option<Duration> {
        self.before.get(job).map(|run| run.duration)
    }

    /// Why the cache has nothing under the key of these inputs.
    pub fn why_missing(&self, job: &str, inputs: &[Input]) -> String {
        let Some(run) = self.before.get(job) else { return "it is new".to_owned() };
        let changed = inputs.iter().find(|input| !run.inputs.contains(input));
        changed.map_or("the cache lost it".to_owned(), Input::describe_change)
    }

    pub fn record(&self, job: &str, inputs: &[Input], duration: Duration) {
        self.now().insert(job.to_owned(), PastRun { duration, inputs: inputs.to_vec() });
    }

    pub fn has_any_job_run(&self) -> bool {
        !self.now().is_empty()
    }

    pub fn save(&self, storage: &Storage) {
        let mut all = self.before.clone();
        all.extend(self.now().clone());
        // Without it the next build is only ordered less well.
        let _ = storage.put_entry(&self.key, &all);
    }

    fn now(&self) -> MutexGuard<'_, BTreeMap<String, PastRun>> {
        self.now.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::disk::Cache;

    #[test]
    fn a_miss_is_explained_by_the_first_input_that_differs_from_last_time() {
        let folder = tempfile::tempdir().unwrap();
        let storage = Storage::new(None, Cache::at(folder.path()));
        let inputs = |flag| [Input::setting("the toolkit", "12.9"), Input::setting("a flag", flag)];
        let first = History::load(&storage, "kernels");
        assert_eq!(first.why_missing("a.cu", &inputs("-O2")), "it is new");
        first.record("a.cu", &inputs("-O2"), Duration::ZERO);
        first.save(&storage);

        let second = History::load(&storage, "kernels");
        assert_eq!(second.why_missing("a.cu", &inputs("-O3")), "a flag changed");
        assert_eq!(second.why_missing("a.cu", &inputs("-O2")), "the cache lost it");
    }
}
