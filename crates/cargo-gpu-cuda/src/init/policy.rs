//! Chooses the toolkit and archs of a new project, and solves its lock.

use anyhow::Result;
use gpu_core::{
    ErrorKind,
    arch::Arch,
    config::{CompilerRequirement, Policy},
    lock::Lock,
    machine::Driver,
    version::Version,
};
use gpu_host::project::POLICY_FILE;
use gpu_install::{Installer, NewLock, Refresh};
use itertools::Itertools;
use toml_edit::{Array, value};

use super::toml_file::TomlFile;

/// For a machine with no GPU: the data-centre cards that most projects ship for.
const USUAL_ARCHS: [Arch; 2] = [Arch::plain(80), Arch::plain(90)];

/// What the policy's keys start with in this file.
pub(super) fn prefix(root: &TomlFile) -> &'static str {
    if root.path.ends_with(POLICY_FILE) { "" } else { "workspace.metadata.gpu." }
}

/// Fills in what the root manifest or gpu.toml leaves open, and gives the lock for the result.
pub(super) fn fill_in_and_lock(
    root: &mut TomlFile,
    old: Option<&Lock>,
    driver: &Driver,
    installer: &Installer,
) -> Result<NewLock> {
    let name = root.path.display().to_string();
    let prefix = prefix(root);
    let [toolkit_key, archs_key] = &["toolkit", "archs"].map(|key| format!("{prefix}{key}"));
    let read = if prefix.is_empty() { Policy::from_own_file } else { Policy::from_manifest };
    let solve = |text: &str, kept: Option<&Lock>| {
        let policy = read(text, &name)?;
        installer.lock(&policy, kept, Refresh::Nothing)
    };
    // A project that has a lock has made its choices, if only by taking the defaults.
    if let Some(old) = old {
        // Without the file, the lock was the policy.
        if !root.path.exists() {
            root.add(
                toolkit_key,
                value(Array::from_iter(old.requirements.toolkit.iter().map(ToString::to_string))),
            );
            root.add(
                archs_key,
                value(Array::from_iter(old.archs.iter().map(|target| target.bare()))),
            );
        }
        return Ok(solve(&root.text(), Some(old))?);
    }
    let gpus = driver.gpus.iter().map(|gpu| Arch::from(gpu.arch)).sorted().dedup().collect_vec();
    let archs = if gpus.is_empty() { &USUAL_ARCHS[..] } else { &gpus };
    let archs = Array::from_iter(archs.iter().map(|arch| arch.bare()));

    let mut chosen = None;
    for release in candidates(driver.cuda, &gpus).into_iter().filter(|_| !root.has(toolkit_key)) {
        match solve(&format!("{toolkit_key} = \"{release}\"\n{archs_key} = {archs}"), None) {
            Err(error) if error.kind == ErrorKind::Input => continue,
            solved => chosen = solved.ok(),
        }
        break;
    }
    // With no release named, the default is locked, or with no network this machine's own.
    let first = chosen.map_or_else(|| solve(&root.text(), None), Ok)?;
    root.add(toolkit_key, value(first.lock.requirements.toolkit[0].to_string()));
    root.add(archs_key, value(archs));
    // With no network, a compiler could be neither locked nor installed.
    if !installer.is_offline() && first.lock.toolkits.iter().all(|entry| entry.versions.is_none()) {
        root.add(&format!("{prefix}host-compiler"), value(CompilerRequirement::USUAL));
    }
    Ok(NewLock { warnings: first.warnings, ..solve(&root.text(), Some(&first.lock))? })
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
