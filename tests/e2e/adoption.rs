//! A newcomer's way in: install the tool, `init`, and edit with clangd.

use std::{fs, path::Path};

use gpu_core::{built::FUNCTION_MARK, vars};
use gpu_host::files;

use crate::support::{COMMAND, Project, Run, doubles, repository, tools, write};

/// A crate as `cargo new` leaves it, with the lock that spares a solve.
fn without_kernels(manifest: &str) -> Project {
    let project = Project::new();
    ["src", "include", "build.rs"]
        .into_iter()
        .for_each(|it| files::remove(&project.root.join(it)).unwrap());
    project.write("Cargo.toml", manifest).write("src/main.rs", "fn main() {}");
    project
}

const MANIFEST: &str = "# Mine.\n[package]\nname   = \"fixture\"  # aligned\nedition = \"2024\"\n\n\
    [workspace.metadata.gpu]\ntoolkit = [12.9, 13.1]\nhost-compiler = \"gcc 11\"\narchs = 80\n\n[profile.dev]\ndebug = false\nincremental = false\n";

#[test]
#[ignore = "needs a toolkit and the network"]
fn installed_from_git_it_takes_a_new_crate_to_smoke_and_a_workflow() {
    let project = Project::new();
    let (clone, root, demo) =
        (project.beside("clone"), project.beside("installed"), project.beside("fixture-demo"));
    let git = |folder: &Path, line| Run::new("git").in_folder(folder).line(line).ok().stdout;
    for name in
        git(repository(), "ls-files -z --cached --others --exclude-standard").split_terminator('\0')
    {
        fs::read(repository().join(name))
            .into_iter()
            .for_each(|content| write(&clone.join(name), content));
    }
    for line in [
        "init",
        "add .",
        "-c user.name=test -c user.email=test@example.com commit --no-gpg-sign -m test",
    ] {
        git(&clone, line);
    }
    let url = format!("file://{}", clone.display());
    // With the profile and target folder of this very run, only our own crates compile.
    let install = project
        .cargo("install --debug --locked cargo-gpu-cuda --git")
        .arg(&url)
        .arg("--root")
        .arg(&root);
    install.env("CARGO_TARGET_DIR", Path::new(COMMAND).ancestors().nth(2).unwrap()).ok();

    project.cargo("new").arg(&demo).ok();
    let cargo = |line| {
        let run =
            project.cargo(line).in_folder(&demo).first_on_path(&root.join("bin")).on_gpus("86");
        run.env("DOUBLE_DRIVER", "12090")
            .env("CARGO_PROFILE_DEV_DEBUG", "false")
            .env("CARGO_PROFILE_DEV_INCREMENTAL", "false")
    };
    cargo("gpu init").ok().says("Locked CUDA 12.9.");
    let manifest = fs::read_to_string(demo.join("Cargo.toml")).unwrap();
    assert!(
        manifest.contains(&format!("gpu-build = {{ git = \"{url}\", rev = "))
            && manifest.contains("archs = [\"86\"]")
            && manifest.contains("host-compiler = \"gcc 11\""),
        "{manifest}"
    );
    cargo("gpu build").ok().says("Verified 1 kernel").says("no program that was built holds");
    let kernels = doubles::kernels(&[demo.join("src/scale.cu")], "scale");
    cargo("gpu smoke")
        .env("DOUBLE_KERNELS", kernels)
        .ok()
        .says("ok, 1026 values")
        .never_says("warning");
    cargo("gpu matrix")
        .ok()
        .never_says(&format!("--git {url}"))
        .says("which a runner will not have");
    cargo("gpu init").ok().says("is set up already");
    assert_eq!(fs::read_to_string(demo.join("Cargo.toml")).unwrap(), manifest);
}

#[test]
#[ignore = "needs a toolkit"]
fn init_configures_existing_sources_and_keeps_what_the_user_wrote() {
    let manifest = format!("\u{feff}{}", MANIFEST.replace('\n', "\r\n"));
    let project = without_kernels(&manifest);
    project.write(
        "cuda/[old]/add.cu",
        "\u{feff}#include \"value.h\"\r\n__global__ void add(int* x) { *x = VALUE; }\r\n",
    );
    project.write("include/value.h", "#define VALUE 5").write("build.rs", "fn main() {}");
    project.edit("gpu.lock", "\n", "\r\n");

    project.gpu("init").in_folder(&project.root.join("src")).ok().says("  gpu_build::build();");
    let written = project.read("Cargo.toml");
    let mut lines = written.split_inclusive('\n');
    assert!(manifest.split_inclusive('\n').all(|own| lines.any(|line| line == own)), "{written}");
    assert!(written.split_inclusive('\n').all(|line| line.ends_with("\r\n")));
    assert_eq!(project.read("build.rs"), "fn main() {}");
    project
        .write("build.rs", "fn main() { gpu_build::build(); }")
        .gpu("build")
        .ok()
        .says("Verified 1 kernel");
}

#[test]
#[ignore = "needs the network"]
fn init_writes_nothing_when_it_cannot_finish() {
    let project = without_kernels(MANIFEST);
    project.write("src/gpu.rs", "// Mine.").gpu("init").fails(2, "src/gpu.rs, which is taken");
    fs::remove_file(project.root.join("src/gpu.rs")).unwrap();
    fs::remove_file(project.root.join("gpu.lock")).unwrap();
    project
        .gpu("init --offline")
        .env(vars::HOME, project.beside("store"))
        .fails(3, "cannot read the index");
    assert_eq!(project.read("Cargo.toml"), MANIFEST);
    assert!(!project.root.join("build.rs").exists());

    let lone = "[package]\nname = \"fixture\"\n[dependencies]\ninner.path = \"inner\"\n";
    project.write("Cargo.toml", lone).write("inner/src/lib.rs", "");
    project.write("inner/Cargo.toml", "[package]\nname = \"inner\"\n[workspace]");
    project.gpu("init").fails(2, "multiple workspace roots").says("nothing was changed");
    assert_eq!(project.read("Cargo.toml"), lone);
    assert!(!project.root.join("build.rs").exists());
}

#[test]
#[ignore = "needs a toolkit"]
fn a_virtual_workspace_with_two_kernel_crates_builds_from_a_subfolder() {
    let project = without_kernels(&MANIFEST.replace(
        "[package]\nname   = \"fixture\"  # aligned\nedition = \"2024\"",
        "[workspace]\nmembers = [\"a\", \"b\"]\nresolver = \"3\"",
    ));
    for name in ["a", "b"] {
        project.write(
            &format!("{name}/Cargo.toml"),
            format!("[package]\nname = \"fixture-{name}\"\nedition = \"2024\"\n"),
        );
        project
            .write(&format!("{name}/src/lib.rs"), "")
            .write(&format!("{name}/src/k.cu"), format!("__global__ void {name}() {{}}"));
    }
    project.gpu("init").fails(2, "choose one with `-p`: fixture-a, fixture-b");
    project.gpu("init -p fixture-a").ok();
    project.gpu("init --manifest-path b/Cargo.toml").ok();
    let in_a = |line| {
        project
            .gpu(line)
            .in_folder(&project.root.join("a/src"))
            .without("CARGO_TARGET_DIR")
            .arg("--target-dir")
            .arg(&project.target)
    };
    in_a("build --workspace").ok().says("fixture-a/k").says("fixture-b/k");
    in_a("build").ok().says("Verified 1 kernel");
}

#[test]
#[ignore = "needs a toolkit and clangd"]
fn clangd_resolves_the_includes_and_defines() {
    let project = Project::new();
    let checks = "#include <cuda_fp16.h>\n#include \"value.h\"\nstatic_assert(VALUE == 1001 && TILE == 128, \"\");\n\
        __global__ void store(__half* out) { out[threadIdx.x] = __float2half(1); }";
    project.config("defines = { TILE = 128 }").write("src/store.cu", checks);
    let clangd = || {
        project
            .run(tools::folder("GPU_TEST_CLANG").join("bin/clangd"))
            .line("--check=src/store.cu --check-locations=false")
    };
    clangd().exits(3).says("not found");
    for toolkit in ["12.9", "13.1"] {
        project.gpu("build --compile-commands --toolkit").arg(toolkit).ok();
        clangd().ok().says("0 errors");
    }
    project
        .write("compile_commands.json", "[{}]")
        .gpu("build --compile-commands")
        .fails(2, "another tool");
}

#[test]
#[ignore = "needs a toolkit"]
fn two_crates_may_define_one_launcher_only_in_different_programs() {
    let project = Project::new();
    let launcher = "__global__ void idle() {}\nextern \"C\" int launch() { return 1; }";
    let call = "unsafe extern \"C\" { safe fn launch() -> i32; }\n\
        pub fn call() -> i32 { launch() }\n";
    let alone = format!("{call}fn main() {{ call(); }}");
    project
        .config("output = \"static\"")
        .write("src/store.cu", launcher)
        .write("src/main.rs", &alone);
    project.other_tables("[dependencies]\nfixture-other.path = \"other\"");
    let manifest =
        Project::package("fixture-other") + "\n[package.metadata.gpu]\noutput = \"static\"";
    project.write("other/Cargo.toml", manifest).write("other/build.rs", project.read("build.rs"));
    project.write("other/src/k.cu", launcher).write("other/src/lib.rs", call);
    project.write("other/src/main.rs", "fn main() { fixture_other::call(); }");
    project.gpu("build --workspace").ok().says("Verified 2 kernels").never_says("define");

    project.write("src/main.rs", format!("{call}fn main() {{ call(); fixture_other::call(); }}"));
    project.gpu("build").fails(2, "two kernel crates in one program define `launch`");
    project.cargo("build").exits(101).says(&format!("{FUNCTION_MARK}launch"));
}

#[test]
#[ignore = "needs a toolkit"]
fn compile_commands_list_every_source_of_a_linked_module() {
    let project = Project::new();
    project.config("rdc = true").write("src/main.rs", "fn main() {}");
    project.write("src/twice.cu", "__device__ int twice(int x) { return 2 * x; }");
    project.gpu("build --compile-commands").ok().says("in 1 module");
    let entries: Vec<serde_json::Value> =
        serde_json::from_str(&project.read("compile_commands.json")).unwrap();
    let files: Vec<_> =
        entries.iter().map(|entry| Path::new(entry["file"].as_str().unwrap())).collect();
    assert_eq!(files, ["src/store.cu", "src/twice.cu"].map(|name| project.root.join(name)));
}

#[test]
#[ignore = "needs a toolkit"]
fn init_follows_includes_and_keeps_the_builder_optional() {
    let old = "[build-dependencies]\ncc = { path = \"cc\", optional = true }\n[features]\ncuda = [\"dep:cc\"]\n";
    let project = without_kernels(&format!("{MANIFEST}{old}"));
    project.write("cc/Cargo.toml", "[package]\nname = \"cc\"").write("cc/src/lib.rs", "");
    project.write("k/fill.cu", "#define VALUE 1\n#include \"body.cu\"\n#include \"launch.cuh\"");
    project.write("k/body.cu", "__global__ void fill(int* out) { *out = VALUE; }");
    project.write("k/launch.cuh", "void launch(int* out) { fill<<<1, 1>>>(out); }");
    let call = "  #[cfg(feature = \"cuda\")]\n  gpu_build::build();";
    project
        .write("build.rs", "fn main() {}")
        .gpu("init")
        .ok()
        .says(call)
        .says("next: cargo gpu build --features cuda");
    let manifest = project.read("Cargo.toml");
    for words in [
        "output = \"static\"",
        "exclude = [\"k/body.cu\"]",
        "cuda = [\"dep:cc\", \"dep:gpu-build\"]",
        "gpu-build\", optional = true }",
    ] {
        assert!(manifest.contains(words), "no {words} in {manifest}");
    }
    project.write("build.rs", format!("fn main() {{\n{call}\n}}"));
    project.gpu("build --features cuda").ok().says("Verified 1 kernel in 1 module");
    project.cargo("build").ok();
}
