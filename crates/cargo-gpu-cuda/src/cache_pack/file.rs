//! A pack's file: a gzipped tar with a label, an index, and then each blob under its sha256.
//!
//! No name in it is ever used as a path.

use std::{
    collections::BTreeSet,
    io::{self, Read},
};

use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use gpu_cache::transfer::CacheExcerpt;
use gpu_core::{
    Error, Result, config::ByteSize, digest::Digest, lock::LockedToolkit, target::Target, vars,
};
use serde::{Deserialize, Serialize};

const LABEL: &str = "gpu-pack.json";
const INDEX: &str = "index.json";

/// Each part is held in memory.
const LARGEST_PART: ByteSize = ByteSize(1 << 30);

/// What a pack is for. Every version can read this much of another's.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct PackLabel {
    pub(super) version: String,
    pub(super) nvcc: String,
    /// See [`compilers`].
    pub(super) compilers: Digest,
    pub(super) targets: Vec<Target>,
    pub(super) packages: Vec<String>,
}

/// Equal for two locks whose builds may share results.
pub(super) fn compilers(locked: &LockedToolkit) -> Digest {
    let gcc = gpu_core::lock::identity(&locked.host_compiler);
    Digest::from_parts([&locked.nvcc, locked.platform.name(), gcc.as_str()])
}

/// `None` if `blob` has lost one.
pub(super) fn write(
    label: &PackLabel,
    excerpt: &CacheExcerpt,
    blob: impl Fn(&Digest) -> Option<Vec<u8>>,
) -> io::Result<Option<Vec<u8>>> {
    let mut tar = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::default()));
    let mut add = |name: &str, content: &[u8]| {
        let mut header = tar::Header::new_ustar();
        header.set_size(content.len() as u64);
        header.set_mode(0o644);
        tar.append_data(&mut header, name, content)
    };
    add(LABEL, &serde_json::to_vec(label)?)?;
    add(INDEX, &serde_json::to_vec(excerpt)?)?;
    for digest in excerpt.blobs() {
        let Some(content) = blob(digest) else { return Ok(None) };
        add(digest.as_str(), &content)?;
    }
    tar.into_inner()?.finish().map(Some)
}

/// Reads it all, and gives each blob to `take`. A fault may show only after the last of those.
pub(super) fn read(
    file: impl Read,
    most: ByteSize,
    mut take: impl FnMut(&[u8]) -> Result<()>,
) -> Result<(PackLabel, CacheExcerpt)> {
    let mut tar = tar::Archive::new(GzDecoder::new(file));
    let mut total = 0_u64;
    let mut parts = tar.entries().map_err(damaged)?.map(|entry| {
        let mut entry = entry.map_err(damaged)?;
        total = total.saturating_add(entry.size());
        if total > most.0 || entry.size() > LARGEST_PART.0 {
            return Err(too_large(most));
        }
        let mut content = Vec::new();
        entry.read_to_end(&mut content).map_err(damaged)?;
        Ok((String::from_utf8_lossy(&entry.path_bytes()).into_owned(), content))
    });
    let mut part = |wanted: &str| match parts.next().transpose()? {
        Some((name, content)) if name == wanted => Ok(content),
        _ => Err(damaged(format!("it has no {wanted}"))),
    };
    let label: PackLabel = serde_json::from_slice(&part(LABEL)?).map_err(damaged)?;
    if label.version != CacheExcerpt::version() {
        let message = format!(
            "the pack is from cargo gpu {:?}, and this is {}",
            label.version,
            CacheExcerpt::version()
        );
        return Err(Error::input(message)
            .hint("export it again with this version, or build without the pack"));
    }
    let excerpt: CacheExcerpt = serde_json::from_slice(&part(INDEX)?).map_err(damaged)?;

    let mut missing: BTreeSet<_> = excerpt.blobs();
    for part in parts {
        let (name, content) = part?;
        if !missing.remove(&Digest::new(&content)) {
            return Err(damaged(format!("its entry {name:?} matches no checksum in its index")));
        }
        take(&content)?;
    }
    if let Some(blob) = missing.first() {
        return Err(damaged(format!("it lacks the entry {blob}, which its index lists")));
    }
    // gzip's checksum comes last, and only that covers the label and the index.
    io::copy(&mut tar.into_inner().take(most.0), &mut io::sink()).map_err(damaged)?;
    Ok((label, excerpt))
}

fn damaged(why: impl ToString) -> Error {
    Error::input("the file is damaged, or is not a pack")
        .note(why.to_string())
        .hint("download it again, or make one with `cargo gpu cache --export`")
}

pub(super) fn too_large(most: ByteSize) -> Error {
    Error::input(format!(
        "the pack holds more than the cache's limit of {most}, or a file over {LARGEST_PART}"
    ))
    .hint(format!("raise {}, or build without the pack", vars::CACHE_SIZE))
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROOM: ByteSize = ByteSize(1 << 20);

    fn pack(version: &str, blob: &[u8]) -> Vec<u8> {
        let label = PackLabel {
            version: version.to_owned(),
            nvcc: "12.9.86".into(),
            compilers: Digest::new(""),
            targets: Vec::new(),
            packages: Vec::new(),
        };
        let product =
            gpu_cache::record::Product { content: Some(Digest::new("code")), ..Default::default() };
        let index = serde_json::json!({ "products": { Digest::new("key").as_str(): product }, "attempts": {} });
        write(&label, &serde_json::from_value(index).unwrap(), |_| Some(blob.to_vec()))
            .unwrap()
            .unwrap()
    }

    fn blobs(pack: &[u8], most: ByteSize) -> Result<Vec<Vec<u8>>, String> {
        let mut blobs = Vec::new();
        let read = read(pack, most, |blob| {
            blobs.push(blob.to_vec());
            Ok(())
        });
        read.map(|_| blobs).map_err(|error| error.message)
    }

    #[test]
    fn a_pack_that_is_cut_or_changed_anywhere_is_refused() {
        let whole = pack(&CacheExcerpt::version(), b"code");
        assert_eq!(blobs(&whole, ROOM).unwrap(), [b"code"]);
        // The first ten bytes have the time and the system, which mean nothing.
        for at in 10..whole.len() {
            assert!(blobs(&whole[..at], ROOM).is_err(), "cut at {at}");
            let mut changed = whole.clone();
            changed[at] ^= 0xff;
            assert!(blobs(&changed, ROOM).is_err(), "changed at {at}");
        }
    }

    #[test]
    fn other_code_another_version_and_too_much_are_refused() {
        let version = CacheExcerpt::version();
        assert!(blobs(b"[package]", ROOM).unwrap_err().contains("not a pack"));
        assert!(blobs(&pack(&version, b"evil"), ROOM).unwrap_err().contains("not a pack"));
        assert!(
            blobs(&pack("0.0.1", b"code"), ROOM)
                .unwrap_err()
                .contains("is from cargo gpu \"0.0.1\"")
        );
        assert!(
            blobs(&pack(&version, b"code"), ByteSize(9)).unwrap_err().contains("holds more than")
        );
    }
}
