//! Chooses the packages of a toolkit, a host compiler and a set of libraries.

use gpu_core::{
    Error, ErrorKind, Result,
    catalog::{DRIVER_STUB_PACKAGE, Included, KNOWN_LIBRARIES},
    config::{CompilerRequirement, Platform},
    did_you_mean, join,
    lock::{self, LibraryRequirements, LockedToolkit, Package},
    target::Target,
    version::Version,
};

use crate::{installer::Installer, mirror::CHANNEL, solution::add_missing, solve::Index};

/// `cuda-nvcc` would add conda's newest gcc, whether or not one is wanted.
const NVCC: &str = "cuda-nvcc-impl";
const CUOBJDUMP: &str = "cuda-cuobjdump";
const SANITIZER: &str = "cuda-sanitizer-api";

/// The oldest glibc that CUDA 13 runs on. Code that is built on its headers links on any newer one.
const GLIBC: &str = "2.28";

/// What packages are chosen for: one release, on one kind of machine.
#[derive(Clone, Copy)]
pub(crate) struct SolveScope<'a> {
    pub(crate) release: Version,
    pub(crate) platform: Platform,
    pub(crate) archs: &'a [Target],
}

impl SolveScope<'_> {
    /// CUDA 12 has one build for Arm servers and another for Jetson, which cannot stand in for each
    /// other. CUDA 13 has one for both.
    fn is_tegra(self) -> bool {
        self.platform == Platform::LinuxAarch64
            && self.release.major == 12
            && !self.archs.is_empty()
            && self.archs.iter().all(|target| target.arch.sm.is_tegra())
    }

    /// Whether `entry`, which was locked for `old_archs`, has the build that these archs need.
    pub(crate) fn is_served_by(self, entry: &LockedToolkit, old_archs: &[Target]) -> bool {
        entry.packages.is_empty()
            || self.is_tegra() == SolveScope { archs: old_archs, ..self }.is_tegra()
    }

    /// What every solve for this release has to include.
    fn specs(self) -> Vec<String> {
        let mut specs = vec![format!("cuda-version {}.*", self.release)];
        if self.platform == Platform::LinuxAarch64 {
            specs.push(format!("arm-variant * {}", if self.is_tegra() { "tegra" } else { "sbsa" }));
        }
        specs
    }
}

impl Installer<'_> {
    /// `build` limits it to the packages of a toolkit that was locked by its versions.
    pub(crate) fn pin_toolkit(
        &self,
        scope: SolveScope<'_>,
        build: Option<&LockedToolkit>,
    ) -> Result<LockedToolkit> {
        let SolveScope { release, platform, .. } = scope;
        let mut required = scope.specs();
        required.extend([NVCC, CUOBJDUMP].map(|name| format!("{name} {release}.*")));
        if let Some(build) = build {
            required.push(format!("{NVCC} {}.*", build.nvcc));
            required.push(format!("cuda-cudart {}.*", build.part_versions().cudart));
        }
        let extras = extras();
        let index = self.index(&specs_with(&required, &extras), platform)?;
        self.listener.starting("Solving", &format!("CUDA {release} for {}", platform.name()));
        let solution = index.solve(&required, &[]).map_err(|error| {
            let (machine, hint) = if scope.is_tegra() {
                (
                    "Jetson",
                    "use \"12.9\", or lock JetPack's own toolkit with `cargo gpu lock --offline`",
                )
            } else {
                (
                    platform.name(),
                    "set `toolkit` to an available release, such as \"12.9\" or \"13.1\"",
                )
            };
            unmet(error, format!("{CHANNEL} has no CUDA {release} for {machine}"), hint)
        })?;
        let packages = with_extras(&index, &required, solution.packages(), &extras);
        Ok(LockedToolkit {
            nvcc: lock::version_in(&packages, NVCC).map_or(release.to_string(), str::to_owned),
            packages,
            ..LockedToolkit::empty(release, platform)
        })
    }

    pub(crate) fn pin_host_compiler(
        &self,
        compiler: &CompilerRequirement,
        platform: Platform,
    ) -> Result<Vec<Package>> {
        let subdir = platform.name();
        let specs = [
            compiler.gcc.conda_spec(&format!("gxx_impl_{subdir}")),
            format!("sysroot_{subdir} {GLIBC}.*"),
        ];
        self.listener.starting("Solving", &format!("{compiler} for {subdir}"));
        self.solve(&specs, platform, &[]).map_err(|error| {
            let hint = format!(
                "set `host-compiler` to an available version, such as \"{}\"",
                CompilerRequirement::USUAL
            );
            unmet(error, format!("{CHANNEL} has no {compiler} for {subdir}"), &hint)
        })
    }

    /// Keeps to the `preferred` packages where they still fit.
    pub(crate) fn pin_libraries(
        &self,
        libraries: &LibraryRequirements,
        scope: SolveScope<'_>,
        preferred: &[Package],
    ) -> Result<Vec<Package>> {
        if libraries.is_empty() {
            return Ok(Vec::new());
        }
        let mut specs = scope.specs();
        specs.extend(libraries.iter().map(|(name, pin)| pin.version.conda_spec(name.package())));
        let names = libraries.keys().map(|name| name.package().to_owned());
        let index =
            self.index(&specs.iter().cloned().chain(names).collect::<Vec<_>>(), scope.platform)?;
        if let Some(name) = libraries.keys().find(|name| !index.has(name.package())) {
            let others = KNOWN_LIBRARIES.iter().map(|library| library.name);
            return Err(Error::input(format!("{CHANNEL} has no package `{}`", name.package()))
                .note(format!("`libraries` names `{name}`"))
                .hint(did_you_mean(
                    name.as_str(),
                    others.filter(|other| *other != name.as_str()),
                )));
        }
        self.listener.starting("Solving", &join(libraries.keys(), ", "));
        let solution = index.solve(&specs, preferred).map_err(|error| {
            let pins = libraries.iter().map(|(name, pin)| format!("{name} {}", pin.version));
            let message =
                format!("{CHANNEL} has no {} for CUDA {}", join(pins, " with "), scope.release);
            unmet(error, message, "loosen or correct the version in `libraries`")
        })?;
        let mut packages = Vec::new();
        for (name, pin) in libraries {
            let name = name.package();
            add_missing(
                &mut packages,
                if pin.headers_only { solution.headers(name) } else { solution.whole(name) },
            );
        }
        Ok(packages)
    }
}

/// A package that every new lock has besides the compiler, if the release has it.
#[derive(Clone, Copy)]
struct ExtraPackage {
    name: &'static str,
    included: Included,
}

fn extras() -> Vec<ExtraPackage> {
    let tools = [SANITIZER, DRIVER_STUB_PACKAGE]
        .map(|name| ExtraPackage { name, included: Included::Whole });
    let libraries = KNOWN_LIBRARIES
        .iter()
        .map(|library| ExtraPackage { name: library.package, included: library.included });
    tools.into_iter().chain(libraries).filter(|extra| extra.included != Included::Nothing).collect()
}

fn specs_with(required: &[String], extras: &[ExtraPackage]) -> Vec<String> {
    required.iter().cloned().chain(extras.iter().map(|extra| extra.name.to_owned())).collect()
}

/// The compiler's packages, and each extra that can be had beside them.
fn with_extras(
    index: &Index,
    required: &[String],
    compiler: Vec<Package>,
    extras: &[ExtraPackage],
) -> Vec<Package> {
    let extras: Vec<_> = extras.iter().copied().filter(|extra| index.has(extra.name)).collect();
    let solve_with =
        |extras: &[ExtraPackage]| index.solve(&specs_with(required, extras), &compiler).ok();
    // One solve is enough, unless some extra cannot be had or would move the compiler.
    let with_all = solve_with(&extras)
        .filter(|all| compiler.iter().all(|package| all.packages().contains(package)));
    let mut packages = compiler.clone();
    for extra in extras {
        let Some(solution) = with_all.clone().or_else(|| solve_with(&[extra])) else { continue };
        let more = match extra.included {
            Included::Headers => solution.headers(extra.name),
            _ => solution.whole(extra.name),
        };
        add_missing(&mut packages, more);
    }
    packages
}

/// Says in the user's terms what the solver could not find. Other failures stay as they are.
fn unmet(error: Error, message: String, hint: &str) -> Error {
    match error.kind {
        ErrorKind::Input => Error { message, ..error }.hint(hint),
        _ => error,
    }
}

#[cfg(test)]
mod tests {
    use gpu_core::target::parse_fixed;

    use super::*;

    #[test]
    fn a_move_between_jetsons_and_arm_servers_needs_other_packages() {
        let (release, platform) = (Version::new(12, 9), Platform::LinuxAarch64);
        let mut entry = LockedToolkit::empty(release, platform);
        let is_served = |entry: &LockedToolkit, old, new| {
            let scope = SolveScope { release, platform, archs: &parse_fixed(new).unwrap() };
            scope.is_served_by(entry, &parse_fixed(old).unwrap())
        };
        assert!(is_served(&entry, "90", "87"), "a machine's own toolkit stays");

        entry.packages.push(Package {
            name: NVCC.into(),
            version: String::new(),
            channel: String::new(),
            subdir: String::new(),
            file: String::new(),
            size: 0,
            sha256: gpu_core::digest::Digest::new(NVCC),
        });
        assert!(is_served(&entry, "87", "87") && is_served(&entry, "80", "90"));
        assert!(!is_served(&entry, "90", "87") && !is_served(&entry, "87", "87 90"));
    }

    #[test]
    fn only_cuda_12_for_jetsons_alone_takes_the_tegra_packages() {
        let variant = |platform, release: &str, archs| {
            let archs = &parse_fixed(archs).unwrap_or_default();
            SolveScope { release: release.parse().unwrap(), platform, archs }
                .specs()
                .get(1)
                .cloned()
        };
        let arm = Platform::LinuxAarch64;
        assert_eq!(variant(arm, "12.9", "87").unwrap(), "arm-variant * tegra");
        for (release, archs) in [("12.9", "87 90"), ("12.9", ""), ("13.1", "110")] {
            assert_eq!(variant(arm, release, archs).unwrap(), "arm-variant * sbsa");
        }
        assert_eq!(variant(Platform::Linux64, "12.9", "87"), None);
    }
}
