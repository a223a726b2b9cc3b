//! Projects whose smoke tests run on the driver double.

use std::{fs, path::Path};

use gpu_host::files;

use super::{Project, Run, copy_folder, doubles, repository};

impl Project {
    /// A copy of the crate with the planted faults.
    pub(crate) fn planted() -> Self {
        let project = Self::copy_of("tests/planted", "planted");
        project.config(
            "groups.hopper = { sources = \"src/hopper/*.cu\", min-arch = 90 }\n\
             groups.launchers = { sources = \"src/launchers/*.cu\", output = \"static\" }",
        );
        project
    }

    /// A copy of one of this repository's kernel crates, to be configured by the caller.
    pub(crate) fn copy_of(folder: &str, library: &str) -> Self {
        let project = Self::new();
        files::remove(&project.root.join("src")).unwrap();
        for part in ["src", "tests"] {
            copy_folder(&repository().join(folder).join(part), &project.root.join(part));
        }
        let ours = fs::read_to_string(repository().join("Cargo.toml")).unwrap();
        let cudarc = ours.lines().find(|line| line.starts_with("cudarc = ")).unwrap();
        let gpu_smoke = repository().join("crates/gpu-smoke");
        project.other_tables(&format!(
            "[lib]\nname = \"{library}\"\n[[test]]\nname = \"smoke\"\nharness = false\n\
             [dependencies]\n{cudarc}\n[dev-dependencies]\ngpu-smoke.path = {gpu_smoke:?}"
        ));
        project
    }
}

impl Run {
    /// A machine with these GPUs, which can run the planted kernels.
    pub(crate) fn on_planted(self, gpus: &str) -> Self {
        let sources = ["planted.cu", "hopper/newer.cu"]
            .map(|it| repository().join("tests/planted/src").join(it));
        self.on_gpus(gpus)
            .env("DOUBLE_KERNELS", doubles::kernels(&sources, "sound wrong_value hang newer"))
    }
}

/// Whether the process that this file names is gone, or only waits to be reaped.
pub(crate) fn has_ended(id_file: &Path) -> bool {
    let stat = fs::read_to_string(format!("/proc/{}/stat", fs::read_to_string(id_file).unwrap()));
    stat.map_or(true, |stat| stat.contains(") Z "))
}
