//! Lets `cargo gpu init` try out a manifest before any build script has run with it.

use std::path::Path;

use gpu_cache::listing;
use gpu_core::{Result, config::Kernels, line_info::LineInfo};
use gpu_host::setup::Setup;
use gpu_nvcc::{NvccCall, flags::Flags};

use crate::plan::{
    language::{self, SourceReader},
    modules::{BuildPlan, PlanInputs},
    sets::SetInputs,
    sources::{self, SourceFiles},
};

/// The calls that a plain `gpu_build::build()` would make for the package in `root`.
pub fn planned_calls(
    package: &str,
    root: &Path,
    config: &Kernels,
    setup: &Setup,
) -> Result<Vec<NvccCall>> {
    let listings = sources::roots(config).into_iter().map(|start| listing::sources(root, &start));
    let found = Vec::from_iter(listings.flat_map(|listing| listing.files));
    let inputs = PlanInputs {
        sets: SetInputs {
            package,
            has_feature: &|_| true,
            prepend: &Flags::default(),
            append: &Flags::default(),
        },
        files: SourceFiles { found: &found, added: &[] },
        reader: &SourceReader {
            library_folders: &setup.environment.header_folders(),
            read: &|file| language::read_lossy(&root.join(file)),
        },
        selection: &setup.selection,
        support: &setup.toolkit.facts.support,
        last_flags: &Flags::default(),
        line_info: &LineInfo::Nowhere,
    };
    Ok(BuildPlan::new(config, &inputs)?.modules.into_iter().map(|module| module.call).collect())
}
