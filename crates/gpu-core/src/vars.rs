//! The environment variables that the command and a build script share.

pub const ARCH: &str = "CARGO_GPU_ARCH";
pub const TOOLKIT: &str = "CARGO_GPU_TOOLKIT";
pub const HOME: &str = "CARGO_GPU_HOME";
pub const CACHE: &str = "CARGO_GPU_CACHE";
/// What the compile cache is kept under.
pub const CACHE_SIZE: &str = "CARGO_GPU_CACHE_SIZE";
/// A program to put in front of nvcc, such as sccache.
pub const LAUNCHER: &str = "CARGO_GPU_LAUNCHER";
pub const REQUIRE: &str = "CARGO_GPU_REQUIRE";
/// `off` compiles no kernel under plain cargo, so that an editor never waits for nvcc.
pub const KERNELS: &str = "CARGO_GPU_KERNELS";
/// `off` compiles a crate's kernels although it ships them.
pub const PREBUILT: &str = "CARGO_GPU_PREBUILT";
/// `1` builds with this machine's toolkit, although it is not the locked one.
pub const UNLOCKED: &str = "CARGO_GPU_UNLOCKED";
/// The URL that conda channels are found under.
pub const MIRROR: &str = "CARGO_GPU_MIRROR";
/// Seconds that a driver or library may take to answer.
pub const PROBE_TIMEOUT: &str = "CARGO_GPU_PROBE_TIMEOUT";
/// Seconds that a rented pod may take to answer.
pub const POD_TIMEOUT: &str = "CARGO_GPU_POD_TIMEOUT";
pub const RUNPOD_KEY: &str = "RUNPOD_API_KEY";
/// Another address for RunPod's API.
pub const RUNPOD_URL: &str = "RUNPOD_API_URL";
/// The file that `lock --from-host` writes.
pub const SNAPSHOT: &str = "CARGO_GPU_SNAPSHOT";
/// `1` compiles every kernel with `-lineinfo`.
pub const LINEINFO: &str = "CARGO_GPU_LINEINFO";

/// From the command to build scripts: the sources to compile with `-lineinfo`, one on each line.
pub const LINEINFO_SOURCES: &str = "CARGO_GPU_INTERNAL_LINEINFO_SOURCES";
/// From the command to build scripts: `1` for `--quick`.
pub const QUICK: &str = "CARGO_GPU_INTERNAL_QUICK";
/// From `kernels` to build scripts, which track it only then: `1` lets a kernel pass its budget.
pub const OVER_BUDGET: &str = "CARGO_GPU_INTERNAL_OVER_BUDGET";
/// From the command to build scripts, which do not track it: `1` lets them write their launchers.
pub const MAY_WRITE: &str = "CARGO_GPU_INTERNAL_MAY_WRITE";
/// From the command to build scripts: the top workspace's lock. Only a script that plain cargo has
/// to run at every build tracks it.
pub const LOCK: &str = "CARGO_GPU_INTERNAL_LOCK";
/// From the command to build scripts, which do not track it: the file to append events to.
pub const EVENTS: &str = "CARGO_GPU_INTERNAL_EVENTS";

/// From the command to the nvcc wrapper: its settings, as JSON.
pub const WRAPPER: &str = "CARGO_GPU_INTERNAL_WRAPPER";
/// From the command to the wrapper's script: the command's own program.
pub const PROGRAM: &str = "CARGO_GPU_INTERNAL_PROGRAM";
/// From the wrapper to the script that stands in for g++ when nvcc links: the locked one.
pub const LOCKED_COMPILER: &str = "CARGO_GPU_INTERNAL_LOCKED_COMPILER";

/// From the command to the command of `[build]`, so that it cannot start another build.
pub const IN_BUILD: &str = "CARGO_GPU_INTERNAL_IN_BUILD";

/// From the command to what it runs: `1` says that there is no driver, and the stub is on the
/// loader's path in its place.
pub const DRIVER_STUB: &str = "CARGO_GPU_INTERNAL_DRIVER_STUB";

/// From a build script to rustc: a `CrateGroups`. `gpu_smoke::run!` has to spell the name out.
pub const GROUPS: &str = "CARGO_GPU_GROUPS";
/// From the command to a smoke test: the file to write its listing to, in place of running.
pub const SMOKE_LIST: &str = "CARGO_GPU_INTERNAL_SMOKE_LIST";
/// From the command to a smoke test: the file to write the outcome of its one case to.
pub const SMOKE_OUTCOME: &str = "CARGO_GPU_INTERNAL_SMOKE_OUTCOME";
/// From the command to a smoke test: `1` runs a case with no context, whatever it needs.
pub const SMOKE_CONTROL: &str = "CARGO_GPU_INTERNAL_SMOKE_CONTROL";

/// Name targets. The first that is set wins.
pub const TARGET_LISTS: [&str; 3] = [ARCH, "CUDA_COMPUTE_CAP", "CUDAARCHS"];
/// Name a toolkit's folder.
pub const TOOLKIT_ROOTS: [&str; 4] =
    ["CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "CUDA_TOOLKIT_ROOT_DIR"];
/// Name the host compiler. The first that is set wins.
pub const HOST_COMPILERS: [&str; 2] = ["NVCC_CCBIN", "CUDAHOSTCXX"];
pub const PREPEND_FLAGS: &str = "NVCC_PREPEND_FLAGS";
pub const APPEND_FLAGS: &str = "NVCC_APPEND_FLAGS";
/// Goes in [`APPEND_FLAGS`], and means nothing to nvcc on Linux. sccache runs nvcc's steps by itself,
/// which would hide them from the wrapper. But it takes this for a second source, and steps aside.
pub const SCCACHE_BYPASS: &str = "--input-drive-prefix cargo-gpu";
/// Add to the host preprocessor's search path.
pub const INCLUDE_PATHS: [&str; 3] = ["CPATH", "CPLUS_INCLUDE_PATH", "C_INCLUDE_PATH"];
/// Read by the host compiler on its own, and able to change what it makes.
pub const HOST_COMPILER_INPUTS: [&str; 3] =
    ["GCC_EXEC_PREFIX", "COMPILER_PATH", "SOURCE_DATE_EPOCH"];
/// nvcc.profile appends to these and pastes them into shell commands unchecked. The names are
/// common in makefiles for other uses, so nvcc does not get them.
pub const WITHHELD_FROM_NVCC: [&str; 8] = [
    "INCLUDES",
    "SYSTEM_INCLUDES",
    "LIBRARIES",
    "CUDAFE_FLAGS",
    "PTXAS_FLAGS",
    "OPENCC_FLAGS",
    "CICC_PATH",
    "NVVMIR_LIBRARY_DIR",
];

/// Whether the command or a kernel crate's build script reads this variable.
pub fn is_read(name: &str) -> bool {
    let others = [PREPEND_FLAGS, APPEND_FLAGS, "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"];
    let lists: [&[&str]; 6] = [
        &TARGET_LISTS,
        &TOOLKIT_ROOTS,
        &HOST_COMPILERS,
        &INCLUDE_PATHS,
        &HOST_COMPILER_INPUTS,
        &others,
    ];
    name.starts_with("CARGO_GPU_") || lists.iter().any(|list| list.contains(&name))
}
