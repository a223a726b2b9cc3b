//! Builds the stand-ins for NVIDIA's driver, and puts them on the loader's path.

use std::{
    fs::{self, File},
    os::unix::fs::symlink,
    path::PathBuf,
    sync::OnceLock,
};

use gpu_core::digest::Digest;
use gpu_host::files;

use super::{Run, kept, repository, write};

const FLAGS: &str = "-std=c++20 -O1 -shared -fPIC -pthread";

impl Run {
    /// A machine with these GPUs, as `DOUBLE_GPUS` spells them.
    pub(crate) fn on_gpus(self, gpus: &str) -> Self {
        self.env("LD_LIBRARY_PATH", folder())
            .env("DOUBLE_GPUS", gpus)
            .without("CUDA_VISIBLE_DEVICES")
    }
}

/// Builds kernel sources for the host, for `DOUBLE_KERNELS`.
pub(crate) fn kernels(sources: &[PathBuf], names: &str) -> PathBuf {
    let texts = sources.iter().map(|source| fs::read_to_string(source).unwrap());
    let registrations = names.split(' ').map(|name| format!("DOUBLE_KERNEL({name})"));
    let lines =
        ["#include \"cuda_on_host.h\"".to_owned()].into_iter().chain(texts).chain(registrations);
    let unit = gpu_core::join(lines, "\n");
    let library = folder().join(format!("kernels-{}.so", Digest::new(&unit).short()));
    let turn = File::create(library.with_extension("lock")).unwrap();
    turn.lock().unwrap();
    if !library.exists() {
        write(&library.with_extension("cpp"), unit);
        let compiler =
            Run::new("g++").line(FLAGS).arg("-I").arg(repository().join("tests/doubles/host"));
        compiler.arg(library.with_extension("cpp")).arg("-o").arg(&library).ok();
    }
    library
}

/// Holds `libcuda.so.1` and `libnvidia-ml.so.1`.
pub(crate) fn folder() -> &'static PathBuf {
    static FOLDER: OnceLock<PathBuf> = OnceLock::new();
    FOLDER.get_or_init(|| build("doubles", ""))
}

/// Like [`folder`], but its driver lacks the calls that name a kernel, as driver 525 does, and
/// `cuLaunchKernelEx` too.
pub(crate) fn old_driver_folder() -> &'static PathBuf {
    static FOLDER: OnceLock<PathBuf> = OnceLock::new();
    FOLDER.get_or_init(|| build("doubles-525", "-DDOUBLE_DRIVER_525"))
}

fn build(name: &str, defines: &str) -> PathBuf {
    let sources = |part| files::children(&repository().join("tests/doubles").join(part), "");
    let texts = ["", "host", "libcuda", "nvml"].into_iter().flat_map(sources).flat_map(fs::read);
    let texts = texts.chain([include_bytes!("doubles.rs").to_vec()]);
    let folder = kept(&format!("{name}-{}", Digest::from_parts(texts).short()));
    let turn = File::create(kept(&format!("{name}.lock"))).unwrap();
    turn.lock().unwrap();
    if folder.join("libcuda.so").exists() {
        return folder;
    }
    for (part, library) in [("libcuda", "libcuda.so.1"), ("nvml", "libnvidia-ml.so.1")] {
        // One unit reads the standard headers once, which is most of the time.
        let units = sources(part).into_iter().filter(|path| path.extension().unwrap() == "cpp");
        let unit = folder.join(format!("{part}.cpp"));
        write(&unit, String::from_iter(units.map(|path| format!("#include {path:?}\n"))));
        // With -Bsymbolic, a library in front never sees one entry point call another.
        let compiler = Run::new("g++").line(FLAGS).line("-Wall -Wextra -Werror -Wl,-Bsymbolic");
        let compiler = compiler.arg(format!("-Wl,-soname,{library}"));
        compiler.line(defines).arg("-o").arg(folder.join(library)).arg(unit).arg("-ldl").ok();
    }
    symlink("libcuda.so.1", folder.join("libcuda.so")).unwrap();
    folder
}
