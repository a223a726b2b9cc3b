//! What a locked build can see: the headers of every lock, pinned libraries, and nothing else.

use std::fs;

use gpu_core::vars;
use gpu_host::files;

use crate::support::{Project, Run, tools, write};

const CURAND: &str = "#include <curand_kernel.h>\n\
    extern \"C\" __global__ void store(curandState* s, int* out) { *out = curand(s); }";

#[test]
#[ignore = "needs a toolkit"]
fn the_small_headers_need_no_pin() {
    let project = Project::new();
    let headers =
        ["cublas_v2.h", "cuda_profiler_api.h", "cusparse.h", "nvml.h", "nvtx3/nvToolsExt.h"];
    let includes = String::from_iter(headers.map(|header| format!("#include <{header}>\n")));
    project.write("src/store.cu", includes + CURAND);
    for toolkit in ["12.9", "13.1"] {
        project.gpu("build --offline --toolkit").arg(toolkit).ok().says("Verified 1 kernel");
    }
}

#[test]
#[ignore = "needs a toolkit and the network"]
fn a_missing_header_gets_the_line_to_add_and_that_line_works() {
    let project = Project::new();
    let source = "#include <cutlass/version.h>\n#include <cudnn.h>\n#include <zlib.h>\n\
        extern \"C\" __global__ void store(int* out) { *out = CUTLASS_MAJOR * 1000 + CUTLASS_MINOR * 100 + CUDNN_MAJOR; }";
    project.write("src/store.cu", source);
    project.gpu("build").fails(4, "add `libraries.cutlass = \"*\"` to [workspace.metadata.gpu]");

    let policy = "toolkit = 12.9\narchs = 80\nlibraries.cutlass = \"3.8\"\n";
    project.policy(policy).gpu("build").fails(4, "add `libraries.cudnn = \"*\"`");

    let more = "libraries.cudnn = { version = \"9\", headers-only = true }\nlibraries.zlib = \"*\"";
    project.policy(&format!("{policy}{more}")).gpu("build").ok();
    project.assert_stores(3809);
    let lock = project.read("gpu.lock");
    assert!(
        lock.contains("\"libcudnn-dev\"")
            && !lock.contains("\"libcudnn\"")
            && !lock.contains("://")
    );
    project.gpu("detect --check").ok();

    project
        .policy("toolkit = 12.9\nlibraries.cutlas = 3")
        .gpu("lock")
        .fails(2, "did you mean `cutlass`?");
    assert_eq!(project.read("gpu.lock"), lock);
}

#[test]
#[ignore = "needs a toolkit"]
fn a_full_toolkit_on_the_machine_gives_the_same_result_as_the_store() {
    let (project, locked) = (Project::new(), &tools::toolkits()[0]);
    let full = project.beside("cuda");
    Run::new("cp").arg("-Rs").arg(locked).arg(&full).ok();
    files::remove(&full.join("bin/nvcc")).unwrap();
    Run::new("cp").arg(locked.join("bin/nvcc")).arg(full.join("bin")).ok();
    let include = full.join(format!("targets/{}-linux/include", std::env::consts::ARCH));
    write(&include.join("nccl.h"), "");

    let store = project.store_without_toolkits();
    let from_store = || project.gpu("build --offline").env("CUDA_HOME", &full);
    let from_machine = || from_store().env(vars::HOME, &store);
    project.write("src/store.cu", CURAND);
    from_machine().ok().says(full.to_str().unwrap());
    let code = project.dump();
    from_store().ok().never_says(full.to_str().unwrap());
    assert_eq!(project.dump(), code);

    project.write("src/store.cu", "#include <nccl.h>");
    from_machine().fails(4, "libraries.nccl");
    from_store().fails(4, "libraries.nccl");

    fs::remove_file(include.join("curand_kernel.h")).unwrap();
    from_machine().fails(3, "it lacks curand_kernel.h, which gpu.lock requires");
}

#[test]
#[ignore = "needs a toolkit"]
fn a_store_that_cannot_take_the_environment_or_has_lost_it_still_builds() {
    let project = Project::new();
    let store = project.store_without_toolkits();
    let build =
        || project.gpu("build").env(vars::HOME, &store).env("CUDA_HOME", &tools::toolkits()[0]);
    project.config("link = [\"cudart\"]");
    build().ok();
    files::remove(&store.join("environments")).unwrap();
    write(&store.join("environments"), "a file, where the folder should be");
    project.edit("src/main.rs", "println", "print");
    build().ok();
    project.assert_stores(1001);
}
