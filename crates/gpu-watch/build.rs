//! Compiles the shim, which the library embeds so that no machine needs a compiler for it.

use std::{env, ffi::OsString, path::Path, process::Command};

fn main() {
    println!("cargo::rerun-if-changed=shim");
    println!("cargo::rerun-if-changed=src/record.rs");
    let out_dir = env::var_os("OUT_DIR").expect("cargo sets OUT_DIR");
    let out_dir = Path::new(&out_dir);

    // The shim depends on this name, which at run time is a link to the real driver. So every
    // symbol that it does not define itself is found there.
    let empty = out_dir.join("empty.rs");
    std::fs::write(&empty, "").expect("OUT_DIR can be written");
    compile(&empty, &out_dir.join("libcuda-real.so"), &["-soname,libcuda-real.so"]);

    // Nothing that the shim calls is in that library, so the linker has to be told to keep it.
    let options = [
        "-soname,libcuda.so.1",
        "-Bsymbolic",
        "-rpath,$ORIGIN",
        "-L.",
        "--no-as-needed,-lcuda-real",
    ];
    let source =
        env::current_dir().expect("cargo starts scripts in their package").join("shim/lib.rs");
    compile(&source, &out_dir.join("libcuda.so.1"), &options);
}

fn compile(source: &Path, library: &Path, linker_options: &[&str]) {
    let mut rustc = Command::new(env::var_os("RUSTC").expect("cargo sets RUSTC"));
    rustc.args(["--edition=2024", "--crate-type=cdylib", "--crate-name=gpu_watch_shim"]);
    rustc.args(["-Copt-level=2", "-Cpanic=abort", "-Cstrip=symbols"]);
    rustc.arg("--target").arg(env::var_os("TARGET").expect("cargo sets TARGET"));
    rustc.args(
        env::var_os("RUSTC_LINKER").map(|linker| OsString::from_iter(["-Clinker=".into(), linker])),
    );
    rustc.args(linker_options.iter().map(|option| format!("-Clink-arg=-Wl,{option}")));
    rustc
        .arg(source)
        .arg("-o")
        .arg(library)
        .current_dir(library.parent().expect("it is in OUT_DIR"));
    assert!(
        rustc.status().expect("rustc starts").success(),
        "{} does not compile",
        source.display()
    );
}
