//! Adds a pack's results to the cache, once all of it has been checked.

use std::{
    fs::File,
    io::{self, Read, Seek, Write},
};

use anyhow::Result;
use gpu_cache::{disk::Cache, prune::CacheLimits};
use gpu_core::{
    Error,
    config::ByteSize,
    count,
    digest::{Digest, Hasher},
    join,
    lock::Lock,
};
use gpu_install::Installer;
use serde::Serialize;

use super::file::{self, PackLabel};

pub(crate) struct PackSource<'a> {
    /// A file or a URL.
    pub(crate) place: &'a str,
    pub(crate) sha256: Option<&'a Digest>,
}

#[derive(Serialize)]
pub(crate) struct ImportedPack {
    results: usize,
    /// Those that the cache did not have.
    added: usize,
    #[serde(flatten)]
    label: PackLabel,
}

impl ImportedPack {
    pub(crate) fn describe(&self) -> String {
        let PackLabel { packages, targets, nvcc, .. } = &self.label;
        let (packages, results) = (join(packages, ", "), count(self.results, "result"));
        let targets = join(targets, " ");
        format!(
            "{} for {targets} with nvcc {}: {results}, {} new",
            packages.escape_debug(),
            nvcc.escape_debug(),
            self.added
        )
    }
}

/// With a `lock`, a pack that no build from it could use is refused.
pub(crate) fn import<'a>(
    source: &PackSource<'_>,
    cache: &Cache,
    lock: Option<&Lock>,
    installer: impl FnOnce() -> Result<Installer<'a>, Error>,
) -> Result<ImportedPack> {
    let most = CacheLimits::from_env()?.size.unwrap_or(ByteSize(u64::MAX));
    let mut copy = fetch(source, most, installer)?;
    copy.rewind()?;
    let (label, excerpt) = file::read(&copy, most, |_| Ok(()))?;
    if lock.is_some_and(|lock| {
        lock.toolkits.iter().all(|locked| file::compilers(locked) != label.compilers)
    }) {
        let error = Error::input(
            "the pack is from another toolkit or host compiler than those of gpu.lock",
        )
        .note(format!("the pack was made with nvcc {}", label.nvcc.escape_debug()));
        return Err(error
            .hint("export the pack again from this gpu.lock, or build without the pack")
            .into());
    }

    let _in_use = cache.enter()?;
    copy.rewind()?;
    file::read(&copy, most, |blob| cache.put_blob(blob).map(drop))?;
    Ok(ImportedPack { results: excerpt.result_count(), added: excerpt.add_to(cache)?, label })
}

/// A copy that nothing else can change between the check and the use.
fn fetch<'a>(
    source: &PackSource<'_>,
    most: ByteSize,
    installer: impl FnOnce() -> Result<Installer<'a>, Error>,
) -> Result<File> {
    let (mut copy, mut hasher, mut size) = (tempfile::tempfile()?, Hasher::default(), 0);
    let mut take = |bytes: &[u8]| {
        size += bytes.len() as u64;
        if size > most.0 {
            return Err(file::too_large(most));
        }
        hasher.update(bytes);
        Ok(copy.write_all(bytes)?)
    };
    if !source.place.contains("://") {
        read_file(source.place, take)?;
    } else if source.sha256.is_some() {
        installer()?.download(source.place, &mut take)?;
    } else {
        let error = Error::input("a pack holds code that will run, so a URL needs its sha256");
        return Err(error.hint("pass `--sha256` with the one that `--export` printed").into());
    }
    let found = hasher.finish();
    match source.sha256 {
        Some(wanted) if *wanted != found => Err(Error::check(
            "the pack's checksum differs from `--sha256`",
        )
        .note(format!("its sha256 is {found}"))
        .hint("check the file and the checksum with whoever exported it; nothing was imported")
        .into()),
        _ => Ok(copy),
    }
}

fn read_file(path: &str, mut take: impl FnMut(&[u8]) -> Result<(), Error>) -> Result<(), Error> {
    let unreadable = |error: io::Error| {
        Error::input(error.to_string()).hint("name a file from `--export`, or a URL")
    };
    let (mut file, mut buffer) = (fs_err::File::open(path).map_err(unreadable)?, vec![0; 1 << 16]);
    loop {
        match file.read(&mut buffer).map_err(unreadable)? {
            0 => return Ok(()),
            length => take(&buffer[..length])?,
        }
    }
}

#[cfg(test)]
mod tests {
    use gpu_core::ErrorKind;

    use super::*;

    #[test]
    fn a_url_without_a_checksum_is_refused_before_any_download() {
        let source = PackSource { place: "https://packs.invalid/pack", sha256: None };
        let error = fetch(&source, ByteSize(1), || panic!("a download began")).unwrap_err();
        let error = error.downcast::<Error>().unwrap();
        assert_eq!(error.kind, ErrorKind::Input);
        assert!(error.message.contains("needs its sha256"));
    }
}
