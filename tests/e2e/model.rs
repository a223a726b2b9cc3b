//! The model of which code runs where, held against the real tools for every pair.

use std::{path::Path, process::Command};

use gpu_core::{
    arch::{Arch, Variant},
    image::Image,
};
use gpu_host::{store::Store, toolkit::Toolkit};

use crate::support::{tools, write};

fn succeeds(toolkit: &Toolkit, program: &str, arch: Arch, more: &[&Path]) -> bool {
    let mut command = Command::new(toolkit.program(program));
    command.arg(format!("-arch={arch}")).args(more).output().unwrap().status.success()
}

#[test]
#[ignore = "needs a toolkit"]
fn ptxas_and_nvlink_agree_with_the_model_on_every_pair() {
    let folder = tempfile::tempdir().unwrap();
    let [ptx, cubin, linked] =
        ["a.ptx", "a.cubin", "linked.cubin"].map(|it| folder.path().join(it));
    let (to, relocatable) = (Path::new("-o"), Path::new("-c"));
    for root in tools::toolkits() {
        let toolkit = Toolkit::open(&root, &Store::locate().unwrap()).unwrap();
        let archs = &toolkit.facts.support.archs;
        assert!(archs.len() > 20);
        let isa = toolkit.release().ptx_isa();
        for &own in archs {
            write(
                &ptx,
                format!(
                    ".version {isa}\n.target {own}\n.address_size 64\n.visible .entry k() {{ ret; }}\n"
                ),
            );
            for gpu in archs.iter().filter(|arch| arch.is_plain()).map(|arch| arch.sm) {
                // The driver compiles for the GPU's most specific name.
                let specific = Arch { sm: gpu, variant: Variant::Specific };
                let name = if archs.contains(&specific) { specific } else { gpu.into() };
                let assembles = succeeds(&toolkit, "ptxas", name, &[&ptx, to, &cubin]);
                assert_eq!(
                    Image::ptx(own).suits(gpu),
                    assembles,
                    "PTX for {own} on {gpu}, by {toolkit}"
                );

                // nvlink does not know that Jetson parts stand apart, and that of 12.9 takes
                // sm_120a for sm_121, which NVIDIA does not promise.
                if !own.sm.is_tegra() && !gpu.is_tegra() && own.variant != Variant::Specific {
                    assert!(succeeds(&toolkit, "ptxas", own, &[relocatable, &ptx, to, &cubin]));
                    let links = succeeds(&toolkit, "nvlink", name, &[&cubin, to, &linked]);
                    assert_eq!(
                        Image::sass(own).suits(gpu),
                        links,
                        "SASS for {own} on {gpu}, by {toolkit}"
                    );
                }
            }
        }
    }
}
