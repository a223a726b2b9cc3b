//! The real programs that `cargo xtask test` installs.

use std::{
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use gpu_core::{dump, join};
use gpu_host::{env, files, lockfile::LockFile, store::Store};

use super::{Run, kept, repository, script, write};

pub(crate) fn folder(variable: &str) -> PathBuf {
    let value = std::env::var_os(variable);
    value.unwrap_or_else(|| panic!("{variable} is not set; run `cargo xtask test`")).into()
}

/// CUDA 12.9 and 13.1.
pub(crate) fn toolkits() -> [PathBuf; 2] {
    Vec::from_iter(std::env::split_paths(&folder("GPU_TEST_TOOLKITS"))).try_into().unwrap()
}

pub(crate) fn program(name: &str) -> PathBuf {
    toolkits()[0].join("bin").join(name)
}

/// The g++ that this repository locks, which works with both toolkits on any system.
pub(crate) fn locked_compiler() -> PathBuf {
    let lock = LockFile::read(&repository().join("gpu.lock")).unwrap().unwrap().lock;
    let store = Store::locate().unwrap();
    store.host_compiler(&lock.toolkits[0]).unwrap().compiler_program("g++")
}

pub(crate) fn cuobjdump(option: &str, file: &Path) -> String {
    Run::new(toolkits()[1].join("bin/cuobjdump")).arg(option).arg(file).ok().stdout
}

/// The images in a file, such as `sm_80 compute_80`.
pub(crate) fn images(file: &Path) -> String {
    join(dump::parse(&cuobjdump("-ptx", file)).iter().map(|held| held.image), " ")
}

/// Makes CUDA 12.9 appear in `root`, with `before` run ahead of one of its programs.
pub(crate) fn wrapped_toolkit(root: &Path, wrapped: &str, before: &str) -> PathBuf {
    for name in ["nvcc", "ptxas", "fatbinary", "cuobjdump", "compute-sanitizer"] {
        let before = if name == wrapped { before } else { "" };
        script(&root.join("bin").join(name), &format!("{before}\nexec {:?} \"$@\"", program(name)));
    }
    for part in files::children(&toolkits()[0], "").iter().filter(|it| !it.ends_with("bin")) {
        let link = root.join(part.file_name().unwrap());
        files::remove(&link).unwrap();
        symlink(part, link).unwrap();
    }
    root.to_owned()
}

/// A folder for `PATH` with Rust and a C linker. Like a machine without g++, that has no `-lstdc++`.
pub(crate) fn only_rust_and_a_linker(bin: &Path) -> PathBuf {
    let real = |name| env::programs(name).next().unwrap();
    for name in ["ar", "as", "ld", "nm", "objcopy", "sh", "rm", "cargo", "rustc", "rustdoc"] {
        files::link(&bin.join(name), &real(name)).unwrap();
    }
    let refuses_cpp = "[[ \" $* \" == *' -lstdc++ '* || \"$* \" == *'.cu '* ]] && exit 1";
    script(&bin.join("cc"), &format!("{refuses_cpp}\nexec {:?} \"$@\"", real("cc")));
    bin.to_owned()
}

/// The source folder of a crate from the registry.
pub(crate) fn fetch_crate(name: &str, version: &str) -> PathBuf {
    let folder = tempfile::tempdir_in(kept("")).unwrap();
    let manifest = format!(
        "[package]\nname = \"fetch\"\nedition = \"2024\"\n[workspace]\n[dependencies]\n{name} = \"={version}\""
    );
    write(&folder.path().join("Cargo.toml"), manifest);
    write(&folder.path().join("src/lib.rs"), "");
    let cargo =
        Run::new(env!("CARGO")).line("metadata --format-version 1").in_folder(folder.path());
    let metadata: serde_json::Value = cargo.ok().stdout.parse().unwrap();
    let package = metadata["packages"].as_array().unwrap().iter().find(|it| it["name"] == name);
    Path::new(package.unwrap()["manifest_path"].as_str().unwrap()).parent().unwrap().to_owned()
}
