//! Decides whether a lock still matches the manifest.

use itertools::{Itertools, iproduct};

use super::{
    contents::{Lock, Requirements},
    entry::LibraryRequirements,
};
use crate::{
    config::{Platform, Policy},
    join,
};

impl Lock {
    /// How the lock differs from what `policy` asks for. Empty if it is current.
    pub fn differences(&self, policy: &Policy, this_machine: Platform) -> Vec<String> {
        let mut differences = Vec::new();
        let mut compare = |what, locked: String, wanted: String| {
            if locked != wanted {
                differences.push(format!(
                    "{what}: gpu.lock has [{locked}], but the config needs [{wanted}]"
                ));
            }
        };
        let pins = |pins: &LibraryRequirements| {
            join(pins.iter().map(|(library, version)| format!("{library} = {version}")), ", ")
        };
        let Requirements { toolkit, host_compiler, .. } = &self.requirements;
        compare("toolkit", join(toolkit, ", "), join(self.releases_for(policy), ", "));
        compare("host-compiler", join(host_compiler, ""), join(&policy.host_compiler, ""));
        compare("archs", join(&self.archs, ", "), join(policy.archs(), ", "));
        compare("libraries", pins(&self.requirements.libraries), pins(&policy.libraries));

        let platforms = Self::platforms(Some(self), policy, this_machine);
        let label = |release, platform: Platform| format!("{release} {}", platform.name());
        let wanted = iproduct!(toolkit.iter().sorted(), platforms)
            .map(|(release, platform)| label(*release, platform));
        let solved = self.toolkits.iter().map(|entry| label(entry.release, entry.platform));
        compare("packages", join(solved, ", "), join(wanted, ", "));

        for toolkit in &self.toolkits {
            let release = toolkit.release;
            for (library, wanted) in toolkit.unmet(&self.requirements.libraries) {
                differences
                    .push(format!("libraries: no {library} {wanted} is locked for CUDA {release}"));
            }
            if host_compiler.is_some() == toolkit.host_compiler.is_empty() {
                differences.push(format!(
                    "host-compiler: the packages for CUDA {release} do not match it"
                ));
            }
        }
        differences
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lock::contents::FILE_NAME;

    const FROM_MACHINE: &str = r#"# Written by `cargo gpu lock`. Commit it, and do not edit it.
version = 2
archs = ["80"]

[requirements]
toolkit = ["12.4"]
toolkit-from-machine = true

[[toolkit]]
release = "12.4"
platform = "linux-64"
nvcc = "12.4.131"
ptx-isa = "8.4"
min-driver = "12.0"
versions = { ptxas = "12.4.131", nvvm = "12.4.131", cudart = "12.4.127" }
"#;

    fn differences(table: &str) -> Vec<String> {
        let policy = Policy::from_own_file(table, "gpu.toml").unwrap();
        Lock::parse(FROM_MACHINE, FILE_NAME).unwrap().differences(&policy, Platform::Linux64)
    }

    #[test]
    fn a_machines_toolkit_stays_current_until_another_is_named() {
        assert_eq!(differences("archs = 80"), [""; 0]);
        assert_eq!(differences("archs = 80\ntoolkit = 12.4"), [""; 0]);
        assert!(differences("archs = 80\ntoolkit = 12.9")[0].starts_with("toolkit:"));
    }

    #[test]
    fn a_new_host_compiler_or_library_makes_the_lock_stale() {
        assert!(
            differences("archs = 80\nhost-compiler = 'gcc 11'")[0]
                .contains("the config needs [gcc 11]")
        );
        assert!(differences("archs = 80\nlibraries.zlib = 1")[0].starts_with("libraries:"));
    }

    #[test]
    fn other_archs_or_platforms_make_the_lock_stale() {
        assert_eq!(
            differences("archs = 90"),
            ["archs: gpu.lock has [sm_80], but the config needs [sm_90]"]
        );
        assert_eq!(
            differences("archs = 80\nplatforms = 'linux-aarch64'"),
            ["packages: gpu.lock has [12.4 linux-64], but the config needs [12.4 linux-aarch64]"]
        );
    }

    #[test]
    fn a_requirement_that_has_no_packages_makes_the_lock_stale() {
        let table = "host-compiler = 'gcc 11'\nlibraries.nccl = '2'\n";
        let text = FROM_MACHINE.replace("[requirements]\n", &format!("[requirements]\n{table}"));
        let policy = Policy::from_own_file(&format!("archs = 80\n{table}"), "gpu.toml").unwrap();
        assert_eq!(
            Lock::parse(&text, FILE_NAME).unwrap().differences(&policy, Platform::Linux64),
            [
                "libraries: no nccl \"2\" is locked for CUDA 12.4",
                "host-compiler: the packages for CUDA 12.4 do not match it"
            ]
        );
    }

    #[test]
    fn what_is_read_is_written_back_unchanged() {
        let requirements = "host-compiler = \"gcc 11\"\n\
            libraries.cudnn = { version = \"9\", headers-only = true }\n\
            libraries.\"ruamel.yaml\" = \"*\"\n\n[[toolkit]]";
        let text = FROM_MACHINE.replace("\n[[toolkit]]", requirements);
        assert_eq!(Lock::parse(&text, FILE_NAME).unwrap().to_string(), text);
    }
}
