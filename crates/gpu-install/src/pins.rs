//! Writes the lock for a policy, moving no pin that still meets it.

use gpu_core::{
    Error, ErrorKind, Result,
    config::{Platform, Policy},
    join,
    lock::{Lock, LockedToolkit, Package},
    version::Version,
};

use crate::{Installer, channel::CHANNEL};

/// `cuda-nvcc` would add conda's own gcc, and more than double the download.
const COMPILER: &str = "cuda-nvcc-impl";
const JUDGE: &str = "cuda-cuobjdump";
const SANITIZER: &str = "cuda-sanitizer-api";

impl Installer {
    /// With `update`, every pin moves to the newest build that meets the policy.
    pub fn lock(&self, policy: &Policy, old: Option<&Lock>, update: bool) -> Result<Lock> {
        let mut toolkits = Vec::new();
        for platform in Lock::platforms(old, policy, Platform::host()?) {
            for release in policy.toolkits() {
                let kept = old.filter(|_| !update).and_then(|old| old.entry(release, platform));
                let mut toolkit = match kept {
                    Some(kept) => kept.clone(),
                    None => self.pin_toolkit(release, platform)?,
                };
                let is_same_set = old
                    .is_some_and(|it| it.requirements.libraries.keys().eq(policy.libraries.keys()));
                if !is_same_set || toolkit.unmet(&policy.libraries).next().is_some() {
                    toolkit.libraries = self.pin_libraries(policy, &toolkit)?;
                }
                toolkits.push(toolkit);
            }
        }
        Ok(Lock::new(policy, toolkits))
    }

    fn pin_toolkit(&self, release: Version, platform: Platform) -> Result<LockedToolkit> {
        let solve = |names: &[&str]| {
            let specs = names.iter().map(|name| format!("{name} {release}.*"));
            self.solve(&Vec::from_iter(specs), platform, &[])
        };
        let packages = match solve(&["cuda-version", COMPILER, JUDGE, SANITIZER]) {
            // Not every release has a sanitizer that installs, and the rest is still of use.
            Err(error) if error.kind == ErrorKind::Input => {
                solve(&["cuda-version", COMPILER, JUDGE])
            }
            solved => solved,
        };
        let packages = packages.map_err(|error| {
            let message = format!("{CHANNEL} has no CUDA {release} for {}", platform.name());
            unmet(
                error,
                message,
                "set `toolkit` to a release that it has, such as \"12.9\" or \"13.1\"",
            )
        })?;
        let nvcc = packages.iter().find(|package| package.name == COMPILER);
        Ok(LockedToolkit {
            release,
            platform,
            nvcc: nvcc.map_or(release.to_string(), |package| package.version.clone()),
            ptx_isa: release.ptx_isa(),
            min_driver: release.first_of_major(),
            packages,
            libraries: Vec::new(),
        })
    }

    fn pin_libraries(&self, policy: &Policy, toolkit: &LockedToolkit) -> Result<Vec<Package>> {
        if policy.libraries.is_empty() {
            return Ok(Vec::new());
        }
        let pins = || policy.libraries.iter();
        let mut specs: Vec<_> =
            pins().map(|(it, version)| format!("{} {version}.*", it.package)).collect();
        specs.push(format!("cuda-version {}.*", toolkit.release));
        self.solve(&specs, toolkit.platform, &toolkit.libraries).map_err(|error| {
            let wanted =
                join(pins().map(|(it, version)| format!("{} {version}", it.title)), " with ");
            let message = format!("{CHANNEL} has no {wanted} for CUDA {}", toolkit.release);
            unmet(error, message, "loosen or correct the version in `libraries`")
        })
    }
}

/// Says in the user's terms what the solver could not find. Other failures stay as they are.
fn unmet(error: Error, message: String, hint: &str) -> Error {
    match error.kind {
        ErrorKind::Input => Error { message, ..error }.hint(hint),
        _ => error,
    }
}
