//! Builds the project, and packs the results that the build used.

use std::path::{Path, PathBuf};

use anyhow::Result;
use gpu_cache::{disk::Cache, transfer::CacheExcerpt};
use gpu_core::{Error, digest::Digest, vars};
use gpu_host::files;
use serde::Serialize;

use super::file::{self, PackLabel};
use crate::{
    build::{project_builder::ProjectBuilder, verified::VerifiedBuild},
    cargo::CommandLine,
    flags::BuildFlags,
    ui::Ui,
};

#[derive(Serialize)]
pub(crate) struct ExportedPack {
    pub(crate) path: PathBuf,
    pub(crate) size: u64,
    pub(crate) sha256: Digest,
    #[serde(flatten)]
    label: PackLabel,
}

pub(crate) fn export(
    path: &Path,
    cache: &Cache,
    builder: &ProjectBuilder<'_>,
    flags: &BuildFlags,
    ui: &Ui,
) -> Result<ExportedPack> {
    if builder.setup.host_compiler.locked.is_none() {
        ui.warn(
            "`host-compiler` is not locked, so the pack serves only machines with exactly the same g++",
        );
    }
    let _in_use = cache.enter()?;
    for is_last_try in [false, true] {
        let built = builder.run("build", flags, &CommandLine::default())?;
        let label = label(builder, &built);
        let excerpt =
            CacheExcerpt::collect(cache, built.packages.iter().flat_map(|found| &found.results));
        if excerpt.as_ref().is_some_and(|excerpt| excerpt.result_count() == 0) {
            built.announce(ui)?;
            let error = Error::check("the pack would be empty, since no source is cached");
            return Err(error
                .hint("remove the nvcc flag that turns caching off; the build's warning or `-v` names it")
                .into());
        }
        let content = excerpt.map(|excerpt| file::write(&label, &excerpt, |blob| cache.blob(blob)));
        if let Some(content) = content.transpose()?.flatten() {
            built.announce(ui)?;
            ui.cancel.check()?;
            files::write_atomically(&std::path::absolute(path)?, &content)?;
            let (size, sha256) = (content.len() as u64, Digest::new(&content));
            return Ok(ExportedPack { path: path.to_owned(), size, sha256, label });
        }
        // The builder found the kernels fresh, and they have been pruned from the cache since.
        for found in built.packages.iter().filter(|_| !is_last_try) {
            files::remove(&found.stamp)?;
        }
    }
    let error =
        Error::machine("the compiled kernels were gone from the cache before they could be packed");
    Err(error
        .hint(format!(
            "check that the cache can be written, and that {} is large enough",
            vars::CACHE_SIZE
        ))
        .into())
}

fn label(builder: &ProjectBuilder<'_>, built: &VerifiedBuild) -> PackLabel {
    PackLabel {
        version: CacheExcerpt::version(),
        nvcc: builder.setup.toolkit.facts.nvcc.clone(),
        compilers: file::compilers(&builder.in_use.toolkit),
        targets: builder.setup.selection.targets.clone(),
        packages: built.packages.iter().map(|found| found.name.clone()).collect(),
    }
}
