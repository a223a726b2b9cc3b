//! Installs the programs that this repository's tests and benchmarks use.

use std::path::{Path, PathBuf};

use anyhow::Result;
use gpu_core::{config::Platform, digest::Digest};
use gpu_host::store::{Prefix, Store};
use gpu_process::Cancel;

use crate::{flags::OutputFlags, provision::Provisioner, ui::Ui};

/// Installs conda `specs` in the store, and gives their prefix.
/// Of what they need, it leaves out the packages whose names start with one of `without`.
pub fn install_tools(label: &str, specs: &[&str], without: &[&str]) -> Result<PathBuf> {
    install_tools_in(&Store::locate()?.root().join("tools"), label, specs, without)
}

/// As [`install_tools`], with the prefix in `folder`.
pub fn install_tools_in(
    folder: &Path,
    label: &str,
    specs: &[&str],
    without: &[&str],
) -> Result<PathBuf> {
    let ui = Ui::new(&OutputFlags::default(), &Cancel::default());
    let provisioner = Provisioner::new(&ui, false)?;
    let name = format!("{label}-{}", Digest::from_parts(specs).short());
    let prefix = Prefix(folder.join(name));
    if !prefix.is_complete() {
        let specs: Vec<_> = specs.iter().map(ToString::to_string).collect();
        let mut packages = provisioner.installer()?.solve(&specs, Platform::detect()?, &[])?;
        packages.retain(|package| !without.iter().any(|start| package.name.starts_with(start)));
        provisioner.install(label, &prefix, &packages, || true)?;
    }
    prefix.mark_used();
    Ok(prefix.0)
}
