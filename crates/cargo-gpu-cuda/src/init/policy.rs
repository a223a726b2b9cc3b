//! Chooses the toolkit and archs of a new workspace, and solves its lock.

use anyhow::Result;
use gpu_core::{
    ErrorKind,
    arch::Arch,
    config::{CompilerRequirement, Policy},
    lock::Lock,
    machine::Driver,
    version::Version,
};
use gpu_install::{Installer, NewLock, Refresh};
use toml_edit::{Array, value};

use super::manifest::Manifest;

const TOOLKIT: &str = "workspace.metadata.gpu.toolkit";

/// For a machine with no GPU: the data-centre cards that most projects ship for.
const USUAL_ARCHS: [Arch; 2] = [Arch::plain(80), Arch::plain(90)];

/// Fills in what the root manifest leaves open, and gives the lock for the result.
pub(super) fn settle(
    root: &mut Manifest,
    old: Option<&Lock>,
    driver: &Driver,
    installer: &Installer,
) -> Result<NewLock> {
    let solve = |text: &str, name: &str| {
        installer.lock(&Policy::from_manifest(text, name)?, old, Refresh::Nothing)
    };
    let name = root.path.display().to_string();
    // A workspace that has a lock has made its choices, if only by taking the defaults.
    if old.is_none() {
        let mut archs: Vec<_> = driver.gpus.iter().map(|gpu| Arch::from(gpu.arch)).collect();
        archs.sort();
        archs.dedup();
        if !root.has(TOOLKIT) {
            let mut chosen = None;
            for release in candidates(driver.cuda, &archs) {
                match solve(&format!("{TOOLKIT} = \"{release}\""), &name) {
                    Ok(solved) => chosen = Some(solved),
                    Err(error) if error.kind == ErrorKind::Input => continue,
                    Err(_) => {}
                }
                break;
            }
            // With no release named, the default is locked, or with no network this machine's own.
            let NewLock { lock, .. } = chosen.map_or_else(|| solve("", &name), Ok)?;
            root.add(TOOLKIT, value(lock.requirements.toolkit[0].to_string()));
        }
        // With no network, a compiler could be neither locked nor installed.
        let trial = solve(root.text().trim_start_matches('\u{feff}'), &name)?.lock;
        if !installer.is_offline() && trial.toolkits.iter().all(|entry| entry.versions.is_none()) {
            root.add("workspace.metadata.gpu.host-compiler", value(CompilerRequirement::USUAL));
        }
        let archs = if archs.is_empty() { &USUAL_ARCHS[..] } else { &archs };
        root.add(
            "workspace.metadata.gpu.archs",
            value(Array::from_iter(archs.iter().map(|arch| arch.bare()))),
        );
    }
    Ok(solve(root.text().trim_start_matches('\u{feff}'), &name)?)
}

/// The releases whose PTX the driver compiles and that know these GPUs, newest first.
fn candidates(driver: Option<Version>, archs: &[Arch]) -> Vec<Version> {
    let Some(driver) = driver else { return Vec::new() };
    let mut releases: Vec<_> = [driver].into_iter().chain(Version::releases().rev()).collect();
    releases.retain(|release| {
        *release >= Version::OLDEST_TOOLKIT
            && release.ptx_isa() <= driver.ptx_isa()
            && !archs.iter().any(|arch| arch.is_absent_from(*release))
    });
    releases.sort_by(|a, b| b.cmp(a));
    releases.dedup();
    releases
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_release_that_suits_driver_and_gpu_comes_first() {
        let first = |driver: &str, sm| {
            candidates(driver.parse().ok(), &[Arch::plain(sm)]).first().map(ToString::to_string)
        };
        assert_eq!(first("12.4", 86).unwrap(), "12.4");
        assert_eq!(first("12.5", 86).unwrap(), "12.6", "the two share a PTX ISA");
        assert_eq!(first("13.0", 70).unwrap(), "12.9");
        assert_eq!(first("14.2", 90).unwrap(), "14.2");
        assert_eq!(first("11.8", 86), None);
        assert_eq!(first("none", 86), None);
    }
}
