//! `[build]`: projects that CMake, make or pip builds.

use gpu_core::vars;
use gpu_host::files;

use crate::support::{Project, Run, tools};

const LISTS: &str = "cmake_minimum_required(VERSION 3.24)\nproject(k CUDA)\nfind_package(CUDAToolkit REQUIRED)\n\
    add_library(k SHARED src/store.cu)\ntarget_include_directories(k PRIVATE include)\ntarget_link_libraries(k CUDA::cudart)\n";

/// Like PyTorch's, it compiles only if the source is newer than the library. Like many, it leaves
/// the extension out if it cannot import its helper.
const SETUP: &str = r#"import os, subprocess
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

class Build(build_ext):
    def build_extension(self, extension):
        library = self.get_ext_fullpath(extension.name)
        if not os.path.exists(library) or os.path.getmtime(library) < os.path.getmtime("src/store.cu"):
            os.makedirs(os.path.dirname(library), exist_ok=True)
            subprocess.check_call("nvcc -c -Xcompiler -fPIC -Iinclude src/store.cu -o build/store.o".split())
            subprocess.check_call(["nvcc", "-shared", "build/store.o", "-o", library])
try:
    import helper
    extensions = [Extension("k", [])]
except ImportError:
    extensions = []
setup(name="k", version="1", py_modules=[], ext_modules=extensions, cmdclass={"build_ext": Build})
"#;

fn with_command(command: &str, artifacts: &str) -> Project {
    let project = Project::new();
    project.without_cargo(&format!("[build]\ncommand = {command:?}\nartifacts = {artifacts:?}"));
    project
}

fn with_cmake(options: &str) -> Project {
    let configure =
        format!("cmake -S . -B build -DCMAKE_CUDA_ARCHITECTURES=\"$CUDAARCHS\" {options}");
    let project = with_command(&format!("{configure}\ncmake --build build"), "build/*.so");
    project.write("CMakeLists.txt", LISTS);
    project
}

fn gpu(project: &Project, line: &str) -> Run {
    project.gpu(line).with_builders()
}

#[track_caller]
fn assert_stores(project: &Project, value: u32) {
    let dump = tools::cuobjdump("-ptx", &project.root.join("build/libk.so"));
    assert!(dump.contains(&format!(", {value};")), "{value} is not in\n{dump}");
}

#[test]
#[ignore = "needs a toolkit and CMake"]
fn cmake_builds_through_the_cache_with_either_generator_and_later_by_itself() {
    for generator in ["-GNinja", "'-GUnix Makefiles'"] {
        let project = with_cmake(generator);
        gpu(&project, "build -v").ok().says("Verified 1 kernel in 1 module").never_says("Uncached");
        assert!(!project.root.join("target").exists());
        assert!(
            project
                .read("build/CMakeCache.txt")
                .lines()
                .filter(|line| line.ends_with("/nvcc"))
                .all(|line| line.contains("/wrapped/"))
        );
        assert_eq!(gpu(&project, "build").in_folder(&project.second_checkout()).jobs(), [""; 0]);
        project.write("include/value.h", "// A comment.\n#define VALUE 1001");
        assert_eq!(gpu(&project, "build").jobs(), [""; 0]);

        project.write("include/value.h", "#define VALUE 2002");
        project.run("cmake").line("--build build").with_builders().ok();
        assert_stores(&project, 2002);
        gpu(&project, "build").ok().never_says("Stale").never_says("Compiling");
        assert_eq!(
            gpu(&project, "build --arch 80,90").jobs(),
            ["src/store.cu to compute_90", "src/store.cu to sm_90"]
        );
    }
}

#[test]
#[ignore = "needs a toolkit and CMake"]
fn what_the_machines_compiler_made_links_with_the_kernels() {
    let project = with_cmake("-GNinja");
    // The locked gcc's glibc lacks this function.
    project.write(
        "host.c",
        "#include <unistd.h>\nint gettid(void);\nint main() { return !gettid(); }",
    );
    let programs = "enable_language(C CXX)\nadd_executable(by_nvcc host.c src/store.cu)\n\
        target_include_directories(by_nvcc PRIVATE include)\n\
        add_executable(by_cxx host.c)\ntarget_link_libraries(by_cxx k m)\n\
        set_target_properties(by_cxx PROPERTIES LINKER_LANGUAGE CXX)";
    project.write("CMakeLists.txt", [LISTS, programs].concat());
    gpu(&project, "build").ok();
    project.run(project.root.join("build/by_nvcc")).ok();
}

#[test]
#[ignore = "needs a toolkit and CMake"]
fn code_that_holds_its_path_is_compiled_again_in_another_checkout() {
    let project = with_cmake("-GNinja");
    project.write(
        "src/store.cu",
        "#include <cassert>\n__global__ void store(int* out) { assert(out); }",
    );
    gpu(&project, "build").ok();
    let second = project.second_checkout();
    assert_ne!(gpu(&project, "build").in_folder(&second).jobs(), [""; 0]);
}

#[test]
#[ignore = "needs a toolkit, CMake, sccache and ccache"]
fn a_compiler_launcher_in_front_turns_no_check_off() {
    for launcher in ["sccache", "ccache"] {
        let project = with_cmake(&format!("-GNinja -DCMAKE_CUDA_COMPILER_LAUNCHER={launcher}"));
        let with_own_cache = |run: Run| {
            let run = run
                .env("SCCACHE_SERVER_UDS", project.beside("socket"))
                .env("SCCACHE_IDLE_TIMEOUT", "60");
            run.env("SCCACHE_DIR", project.beside("theirs"))
                .env("CCACHE_DIR", project.beside("theirs"))
        };
        let build = || with_own_cache(gpu(&project, "build"));
        build().ok().says("Verified 1 kernel");
        files::remove(&project.root.join("build")).unwrap();
        build().ok().says("Verified 1 kernel");
        project.write("include/value.h", "#define VALUE 2002");
        files::back_date(&project.root.join("include/value.h")).unwrap();
        build().ok().says("include/value.h changed");
        assert_stores(&project, 2002);
        with_own_cache(project.run("sccache").arg("--stop-server").with_builders()).start().end();
    }
}

#[test]
#[ignore = "needs a toolkit and CMake"]
fn archs_that_cmake_has_kept_fail_with_the_way_out() {
    let project = with_command("cmake -S . -B build -GNinja && ninja -C build", "build/*.so");
    project.write("CMakeLists.txt", LISTS);
    gpu(&project, "build --arch 90").ok();
    gpu(&project, "build")
        .fails(1, "build/libk.so has no kernel that runs on sm_80")
        .says("CMake keeps");
}

#[test]
#[ignore = "needs a toolkit, Python and the network"]
fn a_wheel_without_its_extension_fails_and_one_with_it_follows_its_headers() {
    let project = Project::new();
    project
        .without_cargo("")
        .write("setup.py", SETUP)
        .write("pyproject.toml", "")
        .write("site/helper.py", "");
    gpu(&project, "init").ok().says("this is a setuptools project");
    let build = || gpu(&project, "build").env("PYTHONPATH", project.root.join("site"));
    build().fails(1, ".whl holds no kernel").says("never called nvcc").says("build isolation");

    files::remove(&project.root.join("dist")).unwrap();
    project.edit("gpu.toml", "--no-deps", "--no-deps --no-build-isolation");
    build().ok().says("Verified 1 kernel");
    project.write("include/value.h", "#define VALUE 2002");
    let report = build().report();
    let module = report["modules"][0]["artifact"].as_str().unwrap();
    assert!(tools::cuobjdump("-ptx", module.as_ref()).contains(", 2002;"));
}

#[test]
#[ignore = "needs a toolkit"]
fn each_mistake_of_a_command_has_its_own_error() {
    const COMPILE: &str = "nvcc -Iinclude -c src/store.cu";
    let (other, compiler) = (tools::program("nvcc"), tools::locked_compiler());
    let with_other_nvcc =
        format!("{} -ccbin {} -Iinclude -c src/store.cu", other.display(), compiler.display());
    for (command, artifacts, code, words) in [
        ("no-such-builder", "a", 2, "no-such-builder"),
        ("false\ntrue", "a", 4, "the command of [build] failed"),
        (
            &format!("{COMPILE} && ar rc libk.a store.o"),
            "*.so",
            1,
            "hold the project's kernels: libk.a",
        ),
        (
            &format!("{COMPILE} && nvcc -c src/store.cu -o b.o || true"),
            "store.o",
            4,
            "went on without it",
        ),
        (&with_other_nvcc, "store.o", 1, "this toolkit did not compile"),
        (
            &format!("{COMPILE} && echo '// more' >> include/value.h"),
            "store.o",
            1,
            "holds stale kernels",
        ),
        ("true", "gpu.toml", 2, "is not a kind of file that holds GPU code"),
        (&format!("{} build", crate::support::COMMAND), "a", 4, "starts another build"),
    ] {
        with_command(command, artifacts).gpu("build").fails(code, words);
    }
    let project = with_command(COMPILE, "store.o");
    project.gpu("build --features cuda").fails(2, "`--features=cuda` is for cargo");
    project.without_cargo("").gpu("build").fails(2, "has no [build] table");
}

#[test]
#[ignore = "needs a toolkit"]
fn device_linked_code_is_as_current_as_its_parts() {
    let command = "test twice.o -nt src/twice.cu || nvcc -Iinclude -dc src/twice.cu\n\
        nvcc -dc src/main.cu\nnvcc main.o twice.o -o app";
    let project = with_command(command, "app");
    project.write(
        "src/twice.cu",
        "#include \"value.h\"\n__device__ int twice() { return 2 * VALUE; }",
    );
    project.write("src/main.cu", "__device__ int twice();\n__global__ void k(int* x) { *x = twice(); }\nint main() { k<<<1, 1>>>(0); }");
    project.gpu("build").ok().says("Verified 1 kernel in 1 module");
    project
        .write("include/value.h", "#define VALUE 1")
        .gpu("build")
        .ok()
        .says("include/value.h changed");
}

#[test]
#[ignore = "needs a toolkit"]
fn figures_budgets_quick_builds_and_packs_serve_it() {
    let project =
        with_command("test store.o -nt src/store.cu || nvcc -Iinclude -c src/store.cu", "store.o");
    project.gpu("kernels store --sass").ok().says("EXIT");
    let quick = project.gpu("build --quick -v").ok().says("`--quick` changed").says("-Ofc=mid");
    quick.says("not the code that you ship");

    project.gpu("cache --export ../pack").ok();
    files::remove(&project.beside("cache")).unwrap();
    project.gpu("cache --export ../pack").ok().says("is not in the cache");
    let (second, cache) = (project.second_checkout(), project.beside("another cache"));
    files::remove(&second.join("store.o")).unwrap();
    let elsewhere = |line| project.gpu(line).in_folder(&second).env(vars::CACHE, &cache);
    elsewhere("cache --import ../pack").ok();
    assert_eq!(elsewhere("build").jobs(), [""; 0]);

    project.edit("gpu.toml", "[build]", "budgets.'*'.registers = 1\n[build]");
    for archs in ["80", "80-virtual"] {
        project.gpu("build --arch").arg(archs).fails(1, "`store` is over its budget on sm_80");
    }
}

#[test]
#[ignore = "needs a toolkit"]
fn an_artifact_may_hold_the_modules_of_a_kernel_crate() {
    let project = Project::new();
    let command = format!("{} build && cp $CARGO_TARGET_DIR/debug/fixture shipped", env!("CARGO"));
    project.other_tables(&format!(
        "[workspace.metadata.gpu.build]\ncommand = {command:?}\nartifacts = 'shipped'"
    ));
    project.gpu("build").ok().says("Verified 1 kernel");
    project.write("src/main.rs", "fn main() {}").gpu("build").fails(1, "shipped holds no kernel");
    project.gpu("build -p fixture").ok();
}

/// It watches no header.
const MAKEFILE: &str = "CU = nvcc -c -Xcompiler -fPIC -Iinclude\n\
    libk.so: store.o host.o; nvcc -shared $^ -o $@\n\
    libk.a: store.o; ar rc $@ $^\n\
    %.o: src/%.cu; $(CU) $< -o $@\n\
    other.o:: ; $(CU) src/store.cu -o $@\n";

fn with_make(command: &str, artifact: &str) -> Project {
    let project = with_command(command, artifact);
    project.write("Makefile", MAKEFILE).write("include/tile.h", "#define TILE 128");
    project.write("src/host.cu", "#include <tile.h>\nextern \"C\" int tile() { return TILE; }");
    project
}

#[test]
#[ignore = "needs a toolkit and make"]
fn host_code_that_nvcc_compiled_stays_current_and_a_leftover_is_no_obstacle() {
    let project = with_make("make libk.so", "libk.so");
    let library = || std::fs::read(project.root.join("libk.so")).unwrap();
    gpu(&project, "build").ok();
    let before = library();
    project.write("include/tile.h", "#define TILE 256");
    gpu(&project, "build").ok().says("include/tile.h changed");
    assert!(library() != before);

    project.edit("Makefile", " host.o", "").write("include/tile.h", "#define TILE 512");
    gpu(&project, "build").ok();
    gpu(&project, "build").ok().never_says("Stale");
}

#[test]
#[ignore = "needs a toolkit and make"]
fn an_object_with_the_same_kernels_does_not_vouch_for_a_stale_one() {
    let project = with_make("make other.o libk.a", "libk.a");
    let source = [project.read("src/store.cu"), project.read("src/host.cu")].join("\n");
    project.write("src/store.cu", source);
    gpu(&project, "build").ok();
    project.write("include/tile.h", "#define TILE 256");
    gpu(&project, "build").ok().says("libk.a: include/tile.h changed");
}

#[test]
#[ignore = "needs a toolkit and make"]
fn an_error_is_hidden_neither_by_the_second_try_nor_by_another_variant() {
    let project = with_make("make libk.a || true", "libk.a");
    gpu(&project, "build").ok();
    project.write("include/value.h", "#define VALUE oops");
    let on_github = gpu(&project, "build").env("GITHUB_ACTIONS", "true");
    let outcome = on_github.env("GITHUB_WORKSPACE", &project.root).exits(4);
    outcome.says("could not compile src/store.cu").says("::error file=src/store.cu,line=2,");

    let project = with_make("nvcc -c src/store.cu -o first.o || make libk.a", "libk.a");
    gpu(&project, "build").fails(4, "could not compile src/store.cu");
}
