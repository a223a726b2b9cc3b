//! `link`, `run` and `bench`: programs that need CUDA's libraries link and start.

use std::fs;

use crate::support::{Project, tools};

/// One spelling for every test, so that the store downloads it once.
pub(crate) const CUBLAS: &str = "libraries = { cublas = \"12\" }";

const CALLS_CUBLAS: &str = "#include <cublas_v2.h>\n__global__ void idle() {}\n\
    extern \"C\" int version() { int major; cublasGetProperty(MAJOR_VERSION, &major); return major; }";

const PRINTS_VERSION: &str = "unsafe extern \"C\" { safe fn version() -> i32; }\n\
    fn main() { print!(\"{} {:?}\", version(), Vec::from_iter(std::env::args().skip(1))); }\n\
    #[test] fn is_12() { assert_eq!(version(), 12); }";

#[test]
#[ignore = "needs a toolkit and the network"]
fn pinned_cublas_is_linked_from_a_group_and_found_under_plain_cargo() {
    let project = Project::new();
    project.config(
        "groups.blas = { sources = \"src/blas.cu\", output = \"static\", link = [\"cublas\"] }",
    );
    project.write("src/blas.cu", CALLS_CUBLAS).write("src/main.rs", PRINTS_VERSION);
    project.gpu("build").ok().says("`cublas` is not pinned").says("libraries.cublas");

    project.policy(&format!("toolkit = 12.9\narchs = 80\n{CUBLAS}"));
    let run =
        project.gpu("run -- --json 'a b'").ok().says("Verified 2 kernels").never_says("warning");
    assert_eq!(run.stdout, "12 [\"--json\", \"a b\"]");
    assert_eq!(project.cargo("run").ok().never_says("Compiling").stdout, "12 []");
    project.cargo("test").ok().says("1 passed");
    project.gpu("run").ok().never_says("Compiling");
}

#[test]
#[ignore = "needs a toolkit"]
fn a_library_that_cannot_be_linked_or_loaded_gets_the_line_to_add() {
    let project = Project::new();
    project.config("link = \"nccl\"").gpu("build").fails(2, "add `libraries.nccl = \"*\"`");
    project.config("link = \"cublaslt\"").gpu("build").fails(2, "did you mean `cublasLt`?");

    let calls = |library, function| {
        let block = format!(
            "#[link(name = \"{library}\")] unsafe extern \"C\" {{ safe fn {function}(); }}"
        );
        format!("{block}\nfn main() {{ {function}() }}")
    };
    project.config("").write("src/main.rs", calls("cudss", "cudssCreate"));
    project.gpu("build").fails(4, "add `libraries.cudss = \"*\"`");
    project.write("src/main.rs", calls("cusolverMg", "cusolverMgCreate"));
    project.gpu("run").fails(3, "needs libcusolverMg.so.").says("add `libraries.cusolver = \"*\"`");
}

#[test]
#[ignore = "needs a toolkit and the network"]
fn cudarc_with_candles_features_links_and_starts_with_or_without_a_driver() {
    let project = Project::new();
    let features = [
        "std",
        "cublas",
        "cublaslt",
        "curand",
        "driver",
        "nvrtc",
        "cuda-version-from-build-system",
        "dynamic-linking",
    ];
    project.other_tables(&format!(
        "[dependencies]\ncudarc = {{ version = \"0.19.10\", default-features = false, features = {features:?} }}"
    ));
    let main = "fn main() { print!(\"{:?}\", unsafe { cudarc::driver::sys::cuInit(0) }); }";
    project.write("src/main.rs", main).gpu("build").ok();
    project.cargo("build").ok().never_says("Compiling");
    project.gpu("build").ok().never_says("Compiling");

    let exec = || project.gpu("exec --").arg(project.executable());
    let has_driver = project.run(project.executable()).succeeds();
    let expected = if has_driver { "CUDA_ERROR_NO_DEVICE" } else { "CUDA_ERROR_STUB_LIBRARY" };
    assert_eq!(exec().ok().stdout, expected);
    assert_eq!(project.gpu("run").ok().stdout, expected);
    assert_eq!(exec().on_gpus("80").ok().stdout, "CUDA_SUCCESS");

    // A job scheduler takes the variables to another machine, where no stub may be in them.
    let path = project.gpu("exec -- printenv LD_LIBRARY_PATH").ok().stdout;
    let is_stub = |folder| fs::exists(format!("{folder}/libcuda.so.1")).unwrap_or(false);
    assert!(!path.trim().split(':').any(is_stub), "{path}");
}

#[test]
#[ignore = "needs a toolkit"]
fn bench_verifies_and_then_runs_with_the_programs_own_status() {
    let project = Project::new();
    project.other_tables("[[bench]]\nname = \"speed\"\nharness = false");
    let bench = "fn main() { print!(\"{:?}\", Vec::from_iter(std::env::args().skip(1))); }";
    project.write("benches/speed.rs", bench);
    let run = project
        .gpu("bench --no-watch --profile dev --bench speed axpy -- --quick")
        .ok()
        .says("Verified 1 kernel");
    assert_eq!(run.stdout, "[\"axpy\", \"--quick\", \"--bench\"]");

    project.write("src/main.rs", "fn main() { std::process::exit(42) }").gpu("run").exits(42);
    project.config("require = \"absent\"").gpu("run").fails(1, "`absent` is missing");
}

#[test]
#[ignore = "needs a toolkit"]
fn a_dependencys_script_gets_the_locked_toolkit_in_place_of_another() {
    let project = Project::new();
    let script = r#"fn main() {
        let nvcc = std::env::var("CUDA_HOME").unwrap() + "/bin/nvcc";
        let banner = std::process::Command::new(nvcc).arg("--version").output().unwrap().stdout;
        assert!(String::from_utf8(banner).unwrap().contains("V12.9."));
    }"#;
    project.other_tables("[dependencies]\nfixture-sys.path = \"sys\"");
    project.write("sys/Cargo.toml", "[package]\nname = \"fixture-sys\"\nedition = \"2024\"");
    project.write("sys/build.rs", script).write("sys/src/lib.rs", "");
    project.gpu("build").env("CUDA_HOME", &tools::toolkits()[1]).ok();
}

#[test]
#[ignore = "needs a toolkit"]
fn host_code_links_the_compilers_and_the_systems_libraries() {
    let project = Project::new();
    let threads = "#include <omp.h>\nextern \"C\" int threads() { int n = 0;\n\
        #pragma omp parallel num_threads(3)\nif (omp_get_thread_num() == 0) n = omp_get_num_threads();\n\
        return n; }";
    let main = "unsafe extern \"C\" { safe fn threads() -> i32; }\n\
        fn main() { println!(\"{} threads\", threads()); }";
    project.write("src/store.cu", [&project.read("src/store.cu"), threads].join("\n"));
    let config = "output = 'static'\nflags = ['-Xcompiler', '-fopenmp']\nlink = ['gomp', 'm']";
    project.write("src/main.rs", main).config(config).gpu("build").ok();
    project.cargo("run").ok().says("3 threads");
    project.config(&config.replace("gomp", "gmop")).gpu("build").fails(2, "nor this machine has");
}
