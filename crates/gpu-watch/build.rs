//! Compiles the shim, which the library embeds so that no machine needs a compiler for it.

use std::{env, ffi::OsString, path::Path};

use xshell::{Shell, cmd};

fn main() {
    println!("cargo::rerun-if-changed=shim");
    println!("cargo::rerun-if-changed=src/record.rs");
    println!("cargo::rerun-if-changed=src/driver_error.rs");
    let out_dir = env::var_os("OUT_DIR").expect("cargo sets OUT_DIR");
    let out_dir = Path::new(&out_dir);

    // The shim depends on this name, which the library overwrites with the real driver's path. So
    // every symbol that it does not define itself is found there. A path has at most 4,095 bytes.
    let placeholder = format!("{:/<4095}", "/the-real-driver");
    println!("cargo::rustc-env=DRIVER_PLACEHOLDER={placeholder}");
    let empty = out_dir.join("empty.rs");
    std::fs::write(&empty, "").expect("OUT_DIR can be written");
    compile(&empty, &out_dir.join("libcuda-real.so"), &[&format!("-soname,{placeholder}")]);

    // Nothing that the shim calls is in that library, so the linker has to be told to keep it.
    let options = [
        "-soname,libcuda.so.1",
        "-Bsymbolic",
        // A program may close the driver and keep its functions, and the exit handler has to stay.
        "-z,nodelete",
        "-rpath,$ORIGIN",
        "-L.",
        "--no-as-needed,-lcuda-real",
    ];
    let source =
        env::current_dir().expect("cargo starts scripts in their package").join("shim/lib.rs");
    compile(&source, &out_dir.join("libcuda.so.1"), &options);
}

fn compile(source: &Path, library: &Path, linker_options: &[&str]) {
    let [rustc, target] = ["RUSTC", "TARGET"].map(|name| env::var_os(name).expect("cargo sets it"));
    let linker = env::var_os("RUSTC_LINKER");
    let linker = linker.map(|linker| OsString::from_iter(["-Clinker=".into(), linker]));
    let options = linker_options.iter().map(|option| format!("-Clink-arg=-Wl,{option}"));
    let sh = Shell::new().expect("cargo starts scripts in their package");
    sh.change_dir(library.parent().expect("it is in OUT_DIR"));
    let rustc = cmd!(
        sh,
        "{rustc} --edition=2024 --crate-type=cdylib --crate-name=gpu_watch_shim
         -Copt-level=2 -Cpanic=abort -Cstrip=symbols --target {target} {linker...} {options...}
         {source} -o {library}"
    );
    rustc.quiet().run().expect("the shim compiles");
}
