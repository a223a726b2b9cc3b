//! Takes results out of one cache, and adds them to another.

use std::collections::{BTreeMap, BTreeSet};

use gpu_core::{Result, digest::Digest};
use serde::{Deserialize, Serialize};

use crate::{
    disk::Cache,
    input::CACHE_FORMAT,
    record::{Attempt, MOST_ATTEMPTS, Product, ResultName},
};

/// Results by their keys, without the blobs that they name.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct CacheExcerpt {
    products: BTreeMap<Digest, Product>,
    attempts: BTreeMap<Digest, Vec<Attempt>>,
}

impl CacheExcerpt {
    /// Only the same version finds these results, since every key has it.
    pub fn version() -> String {
        format!("{} (cache format {CACHE_FORMAT})", env!("CARGO_PKG_VERSION"))
    }

    /// `None` if the cache has lost one of them.
    pub fn collect<'a>(
        cache: &Cache,
        names: impl IntoIterator<Item = &'a ResultName>,
    ) -> Option<Self> {
        let mut excerpt = Self::default();
        for ResultName { key, attempt } in names {
            let Some(identity) = attempt else {
                excerpt.products.insert(key.clone(), cache.entry(key)?);
                continue;
            };
            let mut attempts = cache.entry::<Vec<Attempt>>(key)?.into_iter();
            let used = attempts.find(|attempt| attempt.identity() == *identity)?;
            excerpt.attempts.entry(key.clone()).or_default().push(used);
        }
        Some(excerpt)
    }

    pub fn result_count(&self) -> usize {
        self.products.len() + self.attempts.values().flatten().count()
    }

    pub fn blobs(&self) -> BTreeSet<&Digest> {
        let attempts = || self.attempts.values().flatten();
        let products = self.products.values().chain(attempts().map(|attempt| &attempt.product));
        let lists = attempts().flat_map(|attempt| [&attempt.outside_inputs, &attempt.files]);
        products.flat_map(Product::blobs).chain(lists).collect()
    }

    /// Adds what the cache lacks, and gives how many results that is. Add the blobs first.
    pub fn add_to(&self, cache: &Cache) -> Result<usize> {
        let mut added = 0;
        for (key, product) in &self.products {
            let own = cache.entry::<Product>(key);
            if !own.is_some_and(|own| own.blobs().all(|blob| cache.has_blob(blob))) {
                cache.put_entry(key, product)?;
                added += 1;
            }
        }
        for (key, offered) in &self.attempts {
            let mut attempts: Vec<Attempt> = cache.entry(key).unwrap_or_default();
            attempts.retain(|own| own.product.blobs().all(|blob| cache.has_blob(blob)));
            for attempt in offered {
                if attempts.iter().all(|own| own.identity() != attempt.identity()) {
                    attempts.insert(0, attempt.clone());
                    added += 1;
                }
            }
            attempts.truncate(MOST_ATTEMPTS);
            cache.put_entry(key, &attempts)?;
        }
        Ok(added)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn attempt(cache: &Cache, code: &str) -> Attempt {
        let content = Some(cache.put_blob(code.as_bytes()).unwrap());
        Attempt {
            preprocessing: Digest::new(code),
            package_inputs: Vec::new(),
            outside_inputs: Digest::new("[]"),
            files: Digest::new("[]"),
            project: None,
            code: Digest::new(code),
            product: Product { content, ..Product::default() },
        }
    }

    #[test]
    fn only_the_used_attempt_moves_and_it_joins_those_that_are_there() {
        let folders = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let [from, to] = folders.each_ref().map(|folder| Cache::at(folder.path()));
        let (key, used) = (Digest::new("a.cu"), attempt(&from, "main"));
        from.put_entry(&key, &[attempt(&from, "secret branch"), used.clone()]).unwrap();
        to.put_entry(&key, &[attempt(&to, "own")]).unwrap();

        let name = ResultName { key: key.clone(), attempt: Some(used.identity()) };
        let excerpt = CacheExcerpt::collect(&from, [&name]).unwrap();
        assert_eq!(excerpt.blobs(), [&Digest::new("main"), &Digest::new("[]")].into());
        to.put_blob(b"main").unwrap();
        assert_eq!([excerpt.add_to(&to).unwrap(), excerpt.add_to(&to).unwrap()], [1, 0]);
        let codes = to.entry::<Vec<Attempt>>(&key).unwrap().into_iter().map(|kept| kept.code);
        assert!(codes.eq(["main", "own"].map(Digest::new)));

        let lost = ResultName { attempt: Some(Digest::new("pruned")), ..name };
        assert!(CacheExcerpt::collect(&from, [&lost]).is_none());
    }
}
