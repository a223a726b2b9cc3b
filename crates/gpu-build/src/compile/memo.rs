//! Remembers what each stage made from which inputs.
//!
//! Which headers a source includes is known only after compiling it. So a source's entry holds
//! several attempts, each with the files that it read, and the one whose files match is the hit.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Mutex, PoisonError},
    time::SystemTime,
};

use gpu_core::{
    Result,
    digest::Digest,
    dump::DumpedImage,
    preprocessed::Preprocessed,
    receipt::{Input, InputKind},
};
use gpu_host::{
    cache::{self, Cache},
    inputs::Inputs,
};
use serde::{Deserialize, Serialize};

use super::rivals;

/// Enough to move among a few branches and sets of defines.
const MOST_ATTEMPTS: usize = 12;

/// What a stage made.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Product {
    /// Names the blob. `None` for a stage that only judges.
    pub(super) content: Option<Digest>,
    pub(super) diagnostics: String,
    pub(super) held: Vec<DumpedImage>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Attempt {
    /// All that the preprocessor was told.
    context: Digest,
    own: Vec<Input>,
    /// Names a blob with the inputs outside the package, which most sources have in common.
    shared: Digest,
    code: Digest,
    pub(super) product: Product,
}

/// Where a source's attempts are, and what a new one would be told.
pub(super) struct Source {
    pub(super) key: Digest,
    pub(super) context: Digest,
    pub(super) search_path: Vec<String>,
}

pub(super) struct Memo<'a> {
    pub(super) cache: &'a Cache,
    seen: &'a Inputs,
    is_wary: bool,
    shared: Mutex<HashMap<Digest, Arc<Shared>>>,
}

struct Shared {
    inputs: Vec<Input>,
    change: Option<String>,
}

impl<'a> Memo<'a> {
    /// A wary memo reads a product to check it before calling it a hit.
    pub(super) fn new(cache: &'a Cache, seen: &'a Inputs, is_wary: bool) -> Self {
        Self { cache, seen, is_wary, shared: Mutex::default() }
    }

    /// The product of a stage whose key covers all its inputs.
    pub(super) fn product(&self, key: &Digest) -> Option<Product> {
        self.cache.entry(key).filter(|product| self.has(product))
    }

    fn has(&self, product: &Product) -> bool {
        product.content.as_ref().is_none_or(|digest| match self.is_wary {
            true => self.cache.blob(digest).is_some(),
            false => self.cache.has_blob(digest),
        })
    }

    pub(super) fn attempts(&self, source: &Source) -> Vec<Attempt> {
        self.cache.entry(&source.key).unwrap_or_default()
    }

    /// Why the attempt does not stand for a compile now. `None` if it does.
    pub(super) fn objection(&self, source: &Source, attempt: &Attempt) -> Option<String> {
        if attempt.context != source.context {
            return Some("the defines, include folders or target list changed".to_owned());
        }
        self.change(&attempt.own)
            .or_else(|| self.shared(&attempt.shared).change.clone())
            .or_else(|| (!self.has(&attempt.product)).then(|| "the cache lost it".to_owned()))
    }

    /// Whether the attempt's product is right for this text, although an input changed.
    pub(super) fn has_same_code(&self, attempt: &Attempt, text: &Preprocessed) -> bool {
        // A warning names a line, which may have moved if its file changed.
        let warnings = &attempt.product.diagnostics;
        let shared = self.shared(&attempt.shared);
        let mut files =
            attempt.own.iter().chain(&shared.inputs).filter(|it| it.kind == InputKind::File);
        attempt.code == text.code
            && (warnings.is_empty()
                || files.all(|it| !warnings.contains(&it.path) || self.seen.is_current(it)))
            && self.has(&attempt.product)
    }

    /// Adds an attempt by a compiler that started at `start`.
    pub(super) fn record(
        &self,
        source: &Source,
        text: &Preprocessed,
        start: SystemTime,
        product: Product,
    ) -> Result<Attempt> {
        let (outside, inside): (Vec<_>, Vec<_>) =
            text.files.keys().partition(|it| it.starts_with('/'));
        let observe = |file: &&String| self.seen.observe_used(file, start);
        let rivals = rivals::of(self.seen, text, &source.search_path);

        let inputs: Vec<_> = outside.iter().map(observe).collect();
        let shared = self.cache.put_blob(cache::to_json(&inputs)?.as_bytes())?;
        self.known()
            .insert(shared.clone(), Arc::new(Shared { change: self.change(&inputs), inputs }));
        let own = inside.iter().map(observe).chain(rivals).collect();
        let attempt = Attempt {
            context: source.context.clone(),
            own,
            shared,
            code: text.code.clone(),
            product,
        };

        let mut attempts = self.attempts(source);
        attempts.insert(0, attempt.clone());
        attempts.truncate(MOST_ATTEMPTS);
        self.cache.put_entry(&source.key, &attempts)?;
        Ok(attempt)
    }

    /// Every input of these attempts, with the stamps that spare the next check a read.
    pub(super) fn inputs<'b>(
        &self,
        attempts: impl Iterator<Item = &'b Attempt> + Clone,
    ) -> Vec<Input> {
        let shared: BTreeSet<_> = attempts.clone().map(|attempt| &attempt.shared).collect();
        let shared: Vec<_> = shared.into_iter().map(|digest| self.shared(digest)).collect();
        let all = attempts.flat_map(|it| &it.own).chain(shared.iter().flat_map(|it| &it.inputs));
        let restamped = |input: &Input| {
            let now = self.seen.observe(input.kind, &input.path);
            if now.digest == input.digest { now } else { input.clone() }
        };
        all.map(restamped).collect()
    }

    fn change(&self, inputs: &[Input]) -> Option<String> {
        inputs.iter().find(|input| !self.seen.is_current(input)).map(Input::describe_change)
    }

    fn shared(&self, digest: &Digest) -> Arc<Shared> {
        if let Some(shared) = self.known().get(digest) {
            return Arc::clone(shared);
        }
        let inputs: Option<Vec<Input>> =
            self.cache.blob(digest).and_then(|it| serde_json::from_slice(&it).ok());
        let shared = Arc::new(match inputs {
            Some(inputs) => Shared { change: self.change(&inputs), inputs },
            None => Shared { inputs: Vec::new(), change: Some("the cache lost it".to_owned()) },
        });
        self.known().insert(digest.clone(), Arc::clone(&shared));
        shared
    }

    fn known(&self) -> std::sync::MutexGuard<'_, HashMap<Digest, Arc<Shared>>> {
        self.shared.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
