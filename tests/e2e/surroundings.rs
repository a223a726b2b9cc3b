//! A test program gets what `cargo test` gives it, and a bundle carries its libraries and data.

use std::{collections::BTreeMap, fs, path::Path};

use crate::support::{COMMAND, Project, Run, doubles, sshd::Sshd};

/// `libouter` needs `libinner`, and nothing needs `libunused`.
const BUILD_SCRIPT: &str = r#"fn main() {
    gpu_build::build();
    let out = std::env::var("OUT_DIR").unwrap();
    let script = "mkdir -p made && cd made
        echo 'int inner(void) { return 42; }' | cc -shared -fPIC -xc - -o libinner.so
        echo 'int inner(void); int outer(void) { return inner(); }' | cc -shared -fPIC -xc - -o libouter.so -L. -linner
        cp libinner.so libunused.so";
    assert!(std::process::Command::new("sh").args(["-ec", script]).current_dir(&out).status().unwrap().success());
    println!("cargo::rustc-link-search=native={out}/made");
    println!("cargo::rustc-env=OWN_SCRIPT=script");
    println!("cargo::rustc-env=OWN_BOTH=script");
}"#;

const CONFIG: &str = r#"[env]
OWN_PLAIN = "config"
OWN_KEPT = "config"
OWN_FORCED = { value = "config", force = true }
OWN_BOTH = { value = "config", force = true }
OWN_DATA = { value = "tests/data", relative = true }
"#;

/// Runs before the cases, and writes down its variables.
const RECORD: &str = r#"#[link(name = "outer")]
unsafe extern "C" { safe fn outer() -> i32; }
fn main() {
    assert_eq!(outer(), 42);
    assert_eq!(std::fs::read_to_string("tests/data/deep/input.txt").unwrap(), "input");
    let lines: String = std::env::vars().map(|(name, value)| format!("{name}={value}\n")).collect();
    std::fs::write(std::env::var("RECORD").unwrap(), lines).unwrap();"#;

const POLICY: &str = "toolkit = [12.9, 13.1]\narchs = 80";

fn project() -> Project {
    let project = Project::planted();
    project.write("build.rs", BUILD_SCRIPT).write(".cargo/config.toml", CONFIG);
    project.write("tests/data/deep/input.txt", "input").write("src/main.rs", "fn main() {}");
    project.edit("tests/smoke.rs", "fn main() {", RECORD);
    project
}

fn recorded(project: &Project, run: Run) -> BTreeMap<String, String> {
    let file = project.beside("record");
    let run = run.env("RECORD", &file).env("OWN_KEPT", "shell").env("OWN_FORCED", "shell");
    run.on_planted("86").ok();
    let text = fs::read_to_string(&file).unwrap();
    fs::remove_file(file).unwrap();
    let pairs = text.lines().filter_map(|line| line.split_once('='));
    pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
}

#[test]
#[ignore = "needs a toolkit"]
fn a_test_gets_the_variables_and_the_library_path_that_cargo_gives_it() {
    let project = project();
    let about = "[package]\nrust-version = \"1.85\"\nauthors = [\"A\", \"B\"]\nlicense = \"MIT\"";
    project.write("README.md", "").edit("Cargo.toml", "[package]", about);
    let mut ours = recorded(&project, project.gpu("smoke"));
    let mut cargos = recorded(&project, project.cargo("test --test smoke"));

    let folders = |variables: &mut BTreeMap<String, String>| -> Vec<_> {
        let list = variables.remove("LD_LIBRARY_PATH").unwrap();
        std::env::split_paths(&list).filter_map(|folder| folder.canonicalize().ok()).collect()
    };
    let (our_folders, cargos_folders) = (folders(&mut ours), folders(&mut cargos));
    for folder in cargos_folders {
        assert!(our_folders.contains(&folder), "{folder:?} is not in {our_folders:?}");
    }
    assert_eq!(cargos["OWN_BOTH"], "script");
    // Cargo sets the last two for its own use of OpenSSL, and a shell sets `_`.
    cargos.retain(|name, _| !["_", "SSL_CERT_DIR", "SSL_CERT_FILE"].contains(&name.as_str()));
    for (name, value) in &cargos {
        assert_eq!(ours.get(name), Some(value), "{name}");
    }
}

#[test]
#[ignore = "needs a toolkit and sshd"]
fn a_bundle_carries_the_libraries_that_were_built_and_the_listed_files() {
    let project = project();
    let (bundle, folder) = (project.beside("bundle.tgz"), project.beside("unpacked"));
    let pack = |files: &str| {
        project.policy(&format!("{POLICY}\ntest-files = {files:?}"));
        project.gpu("build --bundle").arg(&bundle).env("OWN_KEPT", "a secret")
    };
    pack("tests/absent/**").fails(2, "`tests/absent/**` in `test-files` matches no file");
    let personal = "[env]\nPERSONAL = 'a secret'\nOWN_PLAIN = 'a secret'";
    crate::support::write(&project.beside(".cargo/config.toml"), personal);
    project.write(".cargo/config.toml", format!("include = ['local.toml']\n{CONFIG}"));
    project
        .write(".cargo/local.toml", "env.IGNORED = 'a secret'")
        .write(".gitignore", "local.toml");
    project.run("git").arg("init").ok();
    pack("tests/data/**").ok().says("leaves out IGNORED, PERSONAL of").never_says("a secret");
    project.clean();
    fs::remove_dir_all(&project.root).unwrap();
    fs::create_dir(&folder).unwrap();
    Run::new("tar").arg("-xf").arg(&bundle).in_folder(&folder).ok();

    let libraries = gpu_host::files::children(&folder.join("lib"), "");
    assert_eq!(libraries, ["libinner.so", "libouter.so"].map(|name| folder.join("lib").join(name)));
    let manifest = fs::read_to_string(folder.join("bundle.json")).unwrap();
    for local in ["a secret", project.root.to_str().unwrap(), project.target.to_str().unwrap()] {
        assert!(!manifest.contains(local), "{local} is in {manifest}");
    }

    let smoke = || Run::new(COMMAND).line("smoke --bundle").arg(&folder);
    let variables = recorded(&project, smoke());
    assert_eq!(Path::new(&variables["CARGO_MANIFEST_DIR"]), folder.join("files"));
    assert_eq!(Path::new(&variables["OWN_DATA"]), folder.join("files/tests/data"));
    let values = ["CARGO_PKG_VERSION", "OWN_SCRIPT", "OWN_PLAIN", "OWN_KEPT", "OWN_FORCED"];
    assert_eq!(
        values.map(|name| &variables[name]),
        ["0.1.0", "script", "config", "shell", "config"]
    );

    let source = crate::support::repository().join("tests/planted/src/planted.cu");
    let (kernels, record) =
        (doubles::kernels(&[source], "sound wrong_value hang"), project.beside("record"));
    let on_host = [
        ("DOUBLE_GPUS", "86"),
        ("DOUBLE_KERNELS", kernels.to_str().unwrap()),
        ("RECORD", record.to_str().unwrap()),
    ];
    let sshd = Sshd::start(&project.beside("sshd"), &on_host);
    sshd.reach(smoke()).ok().says("ok, needs a GPU");

    crate::support::write(&folder.join("files/tests/data/older.txt"), "");
    let data = recorded(&project, smoke()).remove("OWN_DATA").unwrap();
    assert!(!Path::new(&data).starts_with(&folder), "{data}");

    for file in ["lib/libinner.so", "files/tests/data/deep/input.txt"] {
        let whole = fs::read(folder.join(file)).unwrap();
        fs::write(folder.join(file), "other").unwrap();
        smoke().on_planted("86").fails(1, &format!("{file} is missing or was altered"));
        fs::write(folder.join(file), whole).unwrap();
    }
}

#[test]
#[ignore = "needs a toolkit"]
fn a_bundle_has_a_build_scripts_libraries_in_cargos_new_layout() {
    let project = Project::new();
    let test = "#[link(name = \"outer\")]\nunsafe extern \"C\" { safe fn outer() -> i32; }\n\
        #[test] fn links() { assert_eq!(outer(), 42); }";
    project.write("build.rs", BUILD_SCRIPT).write("tests/links.rs", test);
    let run = project.gpu("build --bundle ../bundle.tgz").env("RUSTC_BOOTSTRAP", "1");
    run.env("CARGO_UNSTABLE_BUILD_DIR_NEW_LAYOUT", "true")
        .env("CARGO_BUILD_BUILD_DIR", crate::support::kept("new-layout"))
        .ok();
    let listing = project.run("tar").line("-tf ../bundle.tgz").ok();
    listing.says("lib/libouter.so").says("lib/libinner.so");
}
