//! Writes the prebuilt folder, and touches no file in it that the command did not write.

use std::collections::BTreeMap;

use anyhow::Result;
use gpu_cache::hashing;
use gpu_core::{Error, join_first};
use gpu_host::files;
use gpu_prebuilt::{
    folder::{self, PrebuiltFolder},
    manifest::{self, Draft, Manifest, ManifestFault, StoredFile, Variant},
};

/// The highest whose window every decoder accepts.
const LEVEL: i32 = 19;

/// The manifest, or an empty one and the reason. It fails if the folder is not the command's own.
pub(super) fn read_own(folder: &PrebuiltFolder) -> Result<(Manifest, Option<String>), Error> {
    let text = folder.manifest_text();
    let fault = match text.as_deref().map(Manifest::parse) {
        Some(Ok(manifest)) => return Ok((manifest, None)),
        Some(Err(fault @ ManifestFault::NewerFormat(_)))
            if text.as_deref().is_some_and(Manifest::is_ours) =>
        {
            return Err(folder.error(fault));
        }
        _ => folder.manifest().err().map(|error| error.message),
    };
    let names = names_in(folder);
    let has_our_manifest = text.is_some_and(|text| {
        Manifest::is_ours(&text)
            || text.is_empty() && names.iter().any(|it| folder::is_stored_name(it))
    });
    let is_foreign = |name: &&String| !name.starts_with('.') && !folder::is_stored_name(name);
    let foreign = Vec::from_iter(names.iter().filter(is_foreign).filter(|_| !has_our_manifest));
    if foreign.is_empty() && !folder.path.is_file() {
        return Ok((Manifest::default(), fault));
    }
    Err(Error::input(format!("`prebuilt` names {}, which cargo gpu did not write", folder.name))
        .notes((!foreign.is_empty()).then(|| format!("it holds {}", join_first(foreign, 3))))
        .hint("name a new folder, or move that one away"))
}

fn names_in(folder: &PrebuiltFolder) -> Vec<String> {
    let paths = files::children(&folder.path, "");
    paths.iter().filter_map(|path| Some(path.file_name()?.to_string_lossy().into_owned())).collect()
}

/// What the folder is to hold, and the bytes of the files that it lacks.
pub(super) struct NewFiles {
    manifest: Manifest,
    compressed: BTreeMap<String, Vec<u8>>,
}

pub(super) fn prepare(
    folder: &PrebuiltFolder,
    stored: &Manifest,
    variants: Vec<Variant>,
    draft: &Draft,
) -> Result<NewFiles> {
    let (mut files, mut compressed) = (BTreeMap::new(), BTreeMap::new());
    for content in variants.iter().flat_map(Variant::contents) {
        let file = match (folder.read(stored, content), draft.artifacts.get(content)) {
            _ if files.contains_key(content) => continue,
            (Err(_), Some(artifact)) => {
                let bytes = fs_err::read(artifact)?;
                if hashing::digest(&bytes) != *content {
                    let error =
                        Error::check(format!("{} changed during the build", artifact.display()));
                    return Err(error.hint("build again").into());
                }
                let (name, small) =
                    (folder::stored_name(artifact, content), zstd::bulk::compress(&bytes, LEVEL)?);
                let file = StoredFile {
                    name,
                    sha256: hashing::digest(&small),
                    decompressed_size: bytes.len(),
                };
                compressed.insert(file.name.clone(), small);
                file
            }
            (kept, _) => kept?.0.clone(),
        };
        files.insert(content.clone(), file);
    }
    Ok(NewFiles { manifest: Manifest { variants, files }, compressed })
}

impl NewFiles {
    /// The manifest changes in one step, and at no time names a file that is not there.
    pub(super) fn write(&self, folder: &PrebuiltFolder) -> Result<()> {
        for (name, bytes) in &self.compressed {
            files::write_atomically(&folder.path.join(name), bytes)?;
        }
        let text = self.manifest.to_text()?;
        files::write_atomically(&folder.path.join(manifest::FILE_NAME), text.as_bytes())?;
        let is_named = |name: &String| self.manifest.files.values().any(|file| file.name == *name);
        for name in names_in(folder).iter().filter(|it| folder::is_stored_name(it) && !is_named(it))
        {
            fs_err::remove_file(folder.path.join(name))?;
        }
        Ok(())
    }
}
