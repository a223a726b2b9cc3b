//! A crate ships its kernels compiled, and its users get those or a compile, and never old code.

use std::{collections::BTreeMap, fs, path::PathBuf};

use gpu_core::vars;
use gpu_host::files;

use crate::{
    launchers::cudarc,
    support::{KERNEL, Project, Run, copy_folder, doubles, repository, tools, write},
};

const LIBRARY: &str = "include!(concat!(env!(\"OUT_DIR\"), \"/gpu.rs\"));";
const USES_STORE: &str =
    "fn main() { println!(\"{}\", std::hint::black_box(fixture::STORE).len()); }";
const MANIFEST: &str = "prebuilt/manifest.json";

/// The author's crate, and a program of someone else's beside it.
struct Published {
    author: Project,
    app: PathBuf,
    /// What the program depends on.
    package: PathBuf,
    path: PathBuf,
}

fn library(config: &str) -> Project {
    let project = Project::new();
    files::remove(&project.root.join("src/main.rs")).unwrap();
    project.write("src/lib.rs", LIBRARY).config(&format!("prebuilt = 'prebuilt'\n{config}"));
    project
}

fn folder(root: &std::path::Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let read =
        |file: PathBuf| (file.strip_prefix(root).unwrap().to_owned(), fs::read(file).unwrap());
    files::children(&root.join("prebuilt"), "").into_iter().map(read).collect()
}

impl Published {
    /// Packages the crate as it is, and unpacks that as a registry's user would.
    fn new(author: Project, main: &str, dependencies: &str) -> Self {
        let (app, package) = (author.beside("app"), author.beside("fixture-0.1.0"));
        author.edit("Cargo.toml", "gpu-build = { path", "gpu-build = { version = \"0.2\", path");
        author.cargo("package --no-verify --exclude-lockfile --allow-dirty").ok();
        let archive = author.target.join("package/fixture-0.1.0.crate");
        Run::new("tar").arg("-xmf").arg(archive).in_folder(&author.beside("")).ok();
        let manifest = format!(
            "[package]\nname = 'fixture-user'\nedition = '2024'\n[dependencies]\nfixture.path = {package:?}\n{dependencies}\n\
             [patch.crates-io]\ngpu-build.path = {:?}\n[profile.dev]\ndebug = false\nincremental = false\n",
            repository().join("crates/gpu-build")
        );
        write(&app.join("Cargo.toml"), manifest);
        write(&app.join("Cargo.lock"), author.read("Cargo.lock"));
        write(&app.join("src/main.rs"), main);
        let path = tools::only_rust_and_a_linker(&author.beside("bin"));
        Self { author, app, package, path }
    }

    /// On a machine with only Rust and a linker.
    fn cargo(&self, line: &str) -> Run {
        let run = self.author.cargo(line).in_folder(&self.app).env("PWD", &self.app);
        let run = vars::TOOLKIT_ROOTS.into_iter().fold(run, Run::without);
        run.env("PATH", &self.path).env(vars::HOME, self.author.beside("empty-store"))
    }

    fn with_toolkit(&self, line: &str) -> Run {
        let run = self.author.cargo(line).in_folder(&self.app).env("PWD", &self.app);
        run.env(vars::TOOLKIT, &tools::toolkits()[0]).env("NVCC_CCBIN", tools::locked_compiler())
    }

    fn program(&self) -> PathBuf {
        self.author.target.join("debug/fixture-user")
    }

    /// Runs `test` while a file of the package has this text in place of `old`.
    fn with_edit(&self, file: &str, old: &str, new: &str, test: impl FnOnce()) {
        let (path, text) =
            (self.package.join(file), fs::read_to_string(self.package.join(file)).unwrap());
        assert!(text.contains(old), "no {old:?} in {file}");
        write(&path, text.replace(old, new));
        test();
        write(&path, text);
    }
}

#[test]
#[ignore = "needs a toolkit"]
fn a_packaged_crate_builds_and_runs_with_only_rust_and_a_linker() {
    let author = library(
        "sources = 'src'\nlaunchers = 'src/launchers.rs'\n\
         groups.text = { sources = 'src/text.cu', output = 'ptx' }\n\
         groups.linked = { sources = 'src/linked.cu', output = 'static' }",
    );
    author
        .policy("toolkit = [12.9, 13.1]\narchs = [80, 90]")
        .other_tables(&format!("[dependencies]\n{}", cudarc()));
    author
        .write("src/lib.rs", "pub mod launchers;")
        .write("src/text.cu", "__global__ void text() {}");
    let linked = "#include <string>\n__global__ void idle() {}\n\
        extern \"C\" int digits(int n) { if (!n) idle<<<1, 1>>>(); return std::to_string(n).size(); }";
    author.write("src/linked.cu", linked).write("src/plain.c", "int seven(void) { return 7; }");
    let report = author.gpu("build").report();
    let images = |module: &serde_json::Value| {
        tools::cuobjdump("-sass", module["artifact"].as_str().unwrap().as_ref())
    };
    let modules = report["modules"].as_array().unwrap().iter().filter(|it| it["output"] != "ptx");
    let authors_code = Vec::from_iter(modules.map(images));

    let main = r#"
        use cudarc::driver::*;
        use fixture::launchers::{StoreKernels, ffi, modules};
        fn main() -> Result<(), DriverError> {
            let stream = CudaContext::new(0)?.default_stream();
            let mut out = stream.alloc_zeros(1)?;
            unsafe {
                StoreKernels::load(stream.context())?.store(&stream, LaunchConfig::for_num_elems(1), &mut out)?;
                let has_text = modules::TEXT.contains(".target sm_80");
                println!("{:?} {} {} {has_text}", stream.clone_dtoh(&out)?, ffi::digits(123), ffi::seven());
            }
            Ok(())
        }"#;
    let published = Published::new(author, main, &cudarc());
    published.cargo("build").env(vars::REQUIRE, "1").ok().never_says("warning");
    published.cargo("build").env(vars::REQUIRE, "1").ok().never_says("Compiling");
    let in_program = tools::cuobjdump("-sass", &published.program());
    for code in authors_code.iter().flat_map(|dump| dump.split("Fatbin ").skip(1)) {
        assert!(in_program.contains(code.trim()), "{code}");
    }
    let for_double = published.author.beside("for-double.cu");
    write(&for_double, KERNEL.replace("#include \"value.h\"", "#define VALUE 1001"));
    let run = Run::new(published.program()).on_gpus("86");
    run.env("DOUBLE_KERNELS", doubles::kernels(&[for_double], "store"))
        .ok()
        .says("[1001] 3 7 true");

    published.with_toolkit("build").ok().never_says("compiled, since");
    let newer = published
        .with_toolkit("build")
        .env(vars::TOOLKIT, &tools::toolkits()[1])
        .env(vars::ARCH, "80");
    newer.ok().says("needs the runtime of CUDA 12.9");
}

#[test]
#[ignore = "needs a toolkit"]
fn any_other_input_leads_to_a_compile_or_an_error_and_line_endings_do_not() {
    let author = library(
        "defines = { UNUSED = 1 }\ngroups.extra = { sources = 'src/extra.cu', features = 'extra' }",
    );
    author
        .other_tables("[features]\nextra = []\nunrelated = []")
        .write("src/extra.cu", "__global__ void k() {}");
    author.gpu("build").ok().says("Wrote prebuilt");
    let published = Published::new(author, USES_STORE, "");
    let refused =
        |run: Run, why: &str| drop(run.exits(101).says(why).says("cannot be compiled here"));
    let build = || published.cargo("build");
    let stores = |value: u32| {
        tools::cuobjdump("-ptx", &published.program()).contains(&format!(", {value};"))
    };

    published
        .with_edit("src/store.cu", "VALUE", "7", || refused(build(), "src/store.cu has changed"));
    published.with_edit("Cargo.toml", "UNUSED = 1", "VALUE = 1", || {
        refused(build(), "has the flag `-DVALUE=1`")
    });
    published.with_edit("include/value.h", "1001", "2002", || {
        refused(build(), "include/value.h has changed");
        published.with_toolkit("build").ok().says("compiled, since");
        assert!(stores(2002));
    });
    build().ok();
    assert!(stores(1001));
    for (file, why) in [
        ("src/value.h", "src/value.h is new"),
        ("include/features.h", "include/features.h is new"),
        ("src/new.cu", "has the source `src/new.cu`"),
    ] {
        write(&published.package.join(file), "");
        refused(build(), why);
        files::remove(&published.package.join(file)).unwrap();
        build().ok();
    }
    refused(
        published.cargo("build --features fixture/extra"),
        "this build has the feature `extra`",
    );
    published.cargo("build --features fixture/unrelated").ok();
    refused(build().env(vars::APPEND_FLAGS, "-G"), "has the flag `-G`");
    refused(build().env(vars::ARCH, "75"), "`store` has no code for sm_75");
    refused(build().on_gpus("75"), "`store` has no code for sm_75");
    refused(build().on_gpus("120").env("DOUBLE_DRIVER", "12080"), "needs driver 575");
    build().on_gpus("120").ok();
    build().env(vars::PREBUILT, "off").exits(101).never_says("prebuilt kernels");
    published.with_toolkit("build").env(vars::PREBUILT, "off").env(vars::ARCH, "90").ok();
    assert!(tools::images(&published.program()).contains("sm_90"));

    for file in
        ["src/store.cu", "include/value.h", MANIFEST].map(|name| published.package.join(name))
    {
        write(&file, fs::read_to_string(&file).unwrap().replace('\n', "\r\n"));
    }
    build().ok();
    assert!(stores(1001));
}

#[test]
#[ignore = "needs a toolkit"]
fn a_new_header_beside_the_target_folder_is_noticed_though_only_a_flag_names_it() {
    let author = library("flags = ['-include', 'cuda_fp16.h']");
    author.edit("Cargo.toml", "include = [\"include\"]", "include = ['include', '.']");
    author.gpu("build").ok();
    let published = Published::new(author, USES_STORE, "");
    let target = published.package.join("target");
    let check = || published.cargo("check").env("CARGO_TARGET_DIR", &target);
    check().ok();
    check().ok().never_says("Compiling");
    write(&published.package.join("cuda_fp16.h"), "");
    check().exits(101).says("cuda_fp16.h is new");
}

#[test]
#[ignore = "needs a toolkit"]
fn a_new_header_in_the_packages_folder_shadows_one_that_a_flag_includes() {
    let author = library("output = 'ptx'\nflags = ['-include', 'first.h']");
    author.write("include/first.h", "#define VALUE 3003").gpu("build").ok();
    let published = Published::new(author, USES_STORE, "");
    let stores = |value: &str| {
        fs::read(published.program()).unwrap().windows(7).any(|it| it == value.as_bytes())
    };
    published.cargo("build").ok();
    assert!(stores(", 3003;"));
    write(&published.package.join("first.h"), "#define VALUE 4004");
    published.cargo("build").exits(101).says("first.h is new");

    // The same holds for a compile and its cache.
    files::remove(&published.package.join("prebuilt")).unwrap();
    files::remove(&published.package.join("first.h")).unwrap();
    published.with_toolkit("build").env(vars::ARCH, "80").ok();
    assert!(stores(", 3003;"));
    write(&published.package.join("first.h"), "#define VALUE 4004");
    published.with_toolkit("build").env(vars::ARCH, "80").ok();
    assert!(stores(", 4004;"));
}

#[test]
#[ignore = "needs a toolkit"]
fn the_driver_is_linked_from_wherever_the_loader_finds_it() {
    let author = library("link = 'cuda'");
    author.gpu("build").ok();
    let main = "use fixture as _;\nunsafe extern \"C\" { safe fn cuInit(flags: u32) -> i32; }\n\
        fn main() { println!(\"cuInit gave {}\", cuInit(0)); }";
    let published = Published::new(author, main, "");
    // The loader stops at this file, whatever the machine has.
    let no_driver = published.author.beside("no-driver");
    write(&no_driver.join("libcuda.so.1"), "");
    published.cargo("check").env("LD_LIBRARY_PATH", &no_driver).ok().says("install a driver");
    published.cargo("run").on_gpus("86").ok().says("cuInit gave 0").never_says("warning");
    let needed = Run::new("readelf").arg("-d").arg(published.program());
    needed.ok().says("[libcuda.so.1]").never_says("cuda-installed");
}

#[test]
#[ignore = "needs a toolkit"]
fn a_damaged_folder_is_never_embedded() {
    let author = library("");
    author.gpu("build").ok();
    let published = Published::new(author, USES_STORE, "");
    published.cargo("build").ok();
    let module = files::children(&published.package.join("prebuilt"), "store-").remove(0);
    let whole = fs::read(&module).unwrap();
    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 1;
    for damaged in [&flipped[..], &whole[..whole.len() / 2], &[]] {
        write(&module, damaged);
        published.cargo("build").exits(101).says(".fatbin.zst is damaged");
    }
    write(&module, whole);
    for (old, new, why) in [
        ("sm_80", "sm_75", "manifest.json is damaged"),
        ("\"format\": 1", "\"format\": 2", "a newer release"),
    ] {
        published
            .with_edit(MANIFEST, old, new, || drop(published.cargo("build").exits(101).says(why)));
    }
    files::remove(&published.package.join("prebuilt")).unwrap();
    published.cargo("build").exits(101).says("manifest.json is missing");
}

#[test]
#[ignore = "needs a toolkit"]
fn the_command_takes_a_dependencys_kernels_unless_they_need_a_newer_driver() {
    let author = library("");
    author.policy("toolkit = 13.1\narchs = 80").gpu("build").ok();
    let published = Published::new(author, USES_STORE, "");
    let manifest = fs::read_to_string(published.app.join("Cargo.toml")).unwrap();
    let policy =
        "[workspace.metadata.gpu]\ntoolkit = [12.9, 13.1]\narchs = 86\nhost-compiler = 'gcc 11'";
    write(&published.app.join("Cargo.toml"), manifest + policy);
    fs::copy(repository().join("gpu.lock"), published.app.join("gpu.lock")).unwrap();
    let gpu = |line| published.author.gpu(line).in_folder(&published.app);
    gpu("build --toolkit 13.1").ok().says("Prebuilt fixture").never_says(".cu to ");
    gpu("kernels --toolkit 13.1").ok().says("store");
    gpu("build").ok().says("the locked toolkit stands for").says("store.cu to sm_86");
}

#[test]
#[ignore = "needs a toolkit"]
fn the_folder_follows_the_sources_for_archs_and_is_the_same_in_any_checkout() {
    let author = library("groups.linked = { sources = 'src/linked.cu', output = 'static' }");
    let private =
        "namespace { __global__ void k() {} }\nextern \"C\" void run() { k<<<1, 1>>>(); }";
    author.write("src/linked.cu", private).write("src/hidden.cu", private);
    let script = r##"fn main() {
        let made = std::env::var("OUT_DIR").unwrap() + "/made.cu";
        std::fs::write(&made, "#include <assert.h>\n__global__ void m(int n) { assert(n); }").unwrap();
        gpu_build::Build::new().source(made).build();
    }"##;
    author.write("build.rs", script);
    author.gpu("build --quick").ok();
    author.gpu("build --locked").fails(1, "prebuilt is out of date");
    assert!(!author.root.join("prebuilt").exists());
    author.gpu("build").ok().says("Wrote prebuilt");
    let first = folder(&author.root);
    author.gpu("build --locked").ok().never_says("Compiling");
    author.gpu("build --toolkit 13.1").ok().never_says("Wrote");

    let second = author.second_checkout();
    files::remove(&second.join("prebuilt")).unwrap();
    author.clean();
    author.gpu("build").in_folder(&second).env(vars::CACHE, "off").ok();
    assert!(folder(&second) == first, "the two checkouts differ");

    author.clean();
    author.edit("include/value.h", "1001", "2002").write("prebuilt/README.md", "mine");
    author.gpu("build --locked").fails(1, "include/value.h has changed");
    author.gpu("build").on_gpus("90").ok().says("Targets sm_90").says("Wrote prebuilt");
    author.gpu("build --locked").ok();
    assert_eq!(
        (folder(&author.root).len(), author.read("prebuilt/README.md")),
        (first.len() + 1, "mine".into())
    );

    write(&files::children(&author.root.join("prebuilt"), "store-")[0], "cut");
    author.gpu("build --locked").fails(1, "is damaged");
    author.edit(MANIFEST, "\"variants\"", "<<<<<<<").gpu("build").ok().says("Wrote prebuilt");
    author.gpu("build --locked").ok();
}

#[test]
#[ignore = "needs a toolkit"]
fn no_folder_of_anyone_elses_is_overwritten_and_nothing_of_this_machine_is_shipped() {
    let author = library("");
    for name in ["prebuilt/by-hand.ptx", MANIFEST] {
        author.write(name, "{}").gpu("build").fails(2, "which cargo gpu did not write");
        assert_eq!(folder(&author.root), [(name.into(), b"{}".to_vec())].into());
        files::remove(&author.root.join("prebuilt")).unwrap();
    }
    author.gpu("build").env(vars::APPEND_FLAGS, "-DVALUE=1").fails(2, "cannot be prebuilt");
    write(&author.beside("outside.h"), "");
    author.write("include/value.h", "#include OUTSIDE\n#define VALUE 1");
    let outside =
        format!("prebuilt = 'prebuilt'\ndefines.OUTSIDE = '{:?}'", author.beside("outside.h"));
    author.config(&outside).gpu("build").fails(2, "outside.h is in no folder");
    author.write("include/value.h", "#define VALUE 1").config("prebuilt = 'prebuilt'");
    author.write(".gitignore", "*.zst").run("git").arg("init").ok();
    author.run("git").line("add Cargo.toml").ok();
    author.gpu("build").ok().says("`cargo package` would leave out prebuilt");
    author
        .edit(MANIFEST, "\"format\": 1", "\"format\": 2")
        .gpu("build")
        .fails(2, "a newer release");
    for name in ["..", "", "target/x"] {
        author
            .config(&format!("prebuilt = '{name}'"))
            .gpu("build")
            .fails(2, "is not a folder that ships");
    }
}

#[test]
#[ignore = "needs a toolkit"]
fn kernels_for_other_features_stay_until_their_sources_change() {
    let author = library("groups.extra = { sources = 'src/extra', features = 'extra' }");
    author.other_tables("[features]\nextra = []").write("src/extra/a.cu", "__global__ void k() {}");
    author.gpu("build --features extra").ok();
    author.gpu("build").ok().never_says("warning");
    author.gpu("build --features extra --locked").ok();
    author
        .write("src/extra/b.cu", "")
        .gpu("build --locked")
        .fails(1, "the list of sources has changed");
    author.gpu("build").ok().says("no longer has kernels for the feature `extra`");
}

#[test]
#[ignore = "needs a toolkit"]
fn a_dependencys_own_lock_does_not_choose_its_users_targets() {
    let author = library("");
    author.gpu("build").ok();
    let published = Published::new(author, USES_STORE, "");
    let manifest = fs::read_to_string(published.app.join("Cargo.toml")).unwrap();
    let manifest =
        manifest.replace("fixture-0.1.0", "project") + "[workspace.metadata.gpu]\narchs = 75";
    write(&published.app.join("Cargo.toml"), manifest);
    published.cargo("build").exits(101).says("`store` has no code for sm_75");
}

#[test]
#[ignore = "needs a toolkit"]
fn static_libraries_for_two_runtimes_do_not_link() {
    let source = |name| {
        format!(
            "__global__ void {name}_k() {{}}\nextern \"C\" int {name}() {{ return cudaFree(0); }}"
        )
    };
    let author = library("output = 'static'");
    author.write("src/store.cu", source("newer")).policy("toolkit = 13.1\narchs = 80");
    author.edit("Cargo.toml", "name = \"fixture\"", "name = \"fixture-other\"").gpu("build").ok();
    let other = author.second_checkout();
    author
        .write("src/store.cu", source("older"))
        .policy("toolkit = 12.9\narchs = 80")
        .gpu("build")
        .ok();

    let main = "use {fixture as _, fixture_other as _};\n\
        unsafe extern \"C\" { safe fn older() -> i32; safe fn newer() -> i32; }\nfn main() { older(); newer(); }";
    let published = Published::new(author, main, &format!("fixture-other.path = {other:?}"));
    published.cargo("build").exits(101).says("prebuilt_crates_need_different_cuda_runtimes");
}

#[test]
#[ignore = "needs a toolkit"]
fn a_folder_of_format_1_is_embedded() {
    let author = library("");
    copy_folder(&repository().join("tests/fixtures/prebuilt-1"), &author.root.join("prebuilt"));
    let published = Published::new(author, USES_STORE, "");
    published.cargo("build").ok();
    assert!(tools::cuobjdump("-ptx", &published.program()).contains(", 1001;"));
}
