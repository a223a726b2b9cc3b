//! The driver double itself, called through Python's ctypes.

use std::path::Path;

use crate::support::{Run, doubles, repository, tools, write};

/// Runs a function of `double.py` on an sm_90 GPU with a CUDA 13.0 driver.
fn python(function: &str) -> Run {
    let script = repository().join("tests/e2e/double.py");
    let run = Run::new(tools::folder("GPU_TEST_PYTHON")).arg(script).arg(function);
    run.on_gpus("90").env("DOUBLE_DRIVER", "13000").without("CUDA_CACHE_DISABLE")
}

/// Like [`python`], with a host build of the kernel `add`.
fn python_with_kernel(function: &str) -> Run {
    let folder = tempfile::tempdir().unwrap();
    let source = folder.path().join("add.cu");
    write(&source, "extern \"C\" __global__ void add(int* sum, int term) { *sum += term; }");
    python(function).env("DOUBLE_KERNELS", doubles::kernels(&[source], "add"))
}

/// The double runs no GPU code, so the kernel's name says which image it came from.
const NAMED_FOR_ITS_ARCH: &str = r#"
#define PASTE(arch) arch_##arch
#define NAME(arch) PASTE(arch)
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
extern "C" __global__ void arch_901() {}
#else
extern "C" __global__ void NAME(__CUDA_ARCH__)() {}
#endif
"#;

/// Compiles one image, such as `sm_90` or `compute_80`, unless it is there already.
fn compile(toolkit: &Path, folder: &Path, image: &str) {
    let (source, output) = (folder.join("kernel.cu"), folder.join(image));
    if !output.exists() {
        write(&source, NAMED_FOR_ITS_ARCH);
        let nvcc = Run::new(toolkit.join("bin/nvcc")).arg("-ccbin").arg(tools::locked_compiler());
        let format = if image.starts_with("sm_") { "-cubin" } else { "-ptx" };
        nvcc.args([format, "-arch", image, "-o"]).arg(output).arg(source).ok();
    }
}

/// Makes the file that a row of the table describes, and returns its path.
fn make_file(root: &Path, description: &str) -> String {
    let words = Vec::from_iter(description.split(' '));
    let [release, container, images @ ..] = words.as_slice() else { panic!("{description}") };
    let [old, new] = tools::toolkits();
    let toolkit = if *release == "12.9" { old } else { new };
    let folder = root.join(release);
    for image in images {
        compile(&toolkit, &folder, image);
    }
    if *container == "bare" {
        return format!("{release}/{}", images[0]);
    }
    let name = format!("{}.fatbin", images.join("-"));
    let mut fatbinary = Run::new(toolkit.join("bin/fatbinary")).arg(format!("--create={name}"));
    for image in images {
        let (prefix, sm) = image.split_once('_').unwrap();
        let kind = if prefix == "sm" { "elf" } else { "ptx" };
        fatbinary = fatbinary.arg(format!("--image3=kind={kind},sm={sm},file={image}"));
    }
    fatbinary.arg("-64").in_folder(&folder).ok();
    format!("{release}/{name}")
}

const FORCE: &str = "CUDA_FORCE_PTX_JIT";
const DISABLE: &str = "CUDA_DISABLE_PTX_JIT";

/// What an H100 with driver 580 did: by default, with `FORCE`, with `DISABLE` and with both.
/// A number is the arch of the code that ran, with 901 for 90a. After `E`, it is an error from
/// `cuModuleLoadData`.
const ON_THE_CARD: [(&str, [&str; 4]); 14] = [
    ("12.9 fatbin sm_90", ["900", "E209", "900", "E209"]),
    ("13.1 fatbin sm_90", ["900", "E209", "900", "E209"]),
    ("12.9 fatbin sm_90 compute_80", ["900", "800", "900", "E223"]),
    ("12.9 fatbin compute_80", ["800", "800", "E223", "E223"]),
    ("12.9 bare compute_80", ["800", "800", "E223", "E223"]),
    ("12.9 fatbin compute_75 compute_86", ["860", "860", "E223", "E223"]),
    ("12.9 fatbin sm_90 sm_90a", ["901", "E209", "901", "E209"]),
    ("12.9 fatbin sm_90a sm_90", ["901", "E209", "901", "E209"]),
    ("12.9 fatbin sm_90 compute_90a", ["900", "901", "900", "E223"]),
    ("12.9 fatbin sm_80", ["E209", "E209", "E209", "E209"]),
    ("12.9 fatbin sm_100 compute_100", ["E209", "E209", "E209", "E209"]),
    ("13.1 fatbin compute_80", ["E222", "E222", "E223", "E223"]),
    ("13.1 fatbin sm_90 compute_80", ["900", "E222", "900", "E223"]),
    ("12.9 bare sm_90", ["900", "900", "900", "900"]),
];

#[test]
#[ignore = "needs a toolkit"]
fn it_chooses_the_image_that_the_card_chose() {
    let folder = tempfile::tempdir().unwrap();
    let files = ON_THE_CARD.map(|(description, _)| make_file(folder.path(), description));
    let columns: [&[&str]; 4] = [&[], &[FORCE], &[DISABLE], &[FORCE, DISABLE]];
    for loading in ["LAZY", "EAGER"] {
        for (column, variables) in columns.into_iter().enumerate() {
            let mut run = python("print_choices").args(&files).in_folder(folder.path());
            for variable in variables {
                run = run.env(variable, "1");
            }
            let printed = run.env("CUDA_MODULE_LOADING", loading).ok().stdout;
            assert_eq!(printed.lines().count(), ON_THE_CARD.len());
            for ((description, cells), choice) in ON_THE_CARD.iter().zip(printed.lines()) {
                assert_eq!(choice, cells[column], "{description}, {loading}, with {variables:?}");
            }
        }
    }
}

#[test]
#[ignore = "needs a toolkit"]
fn a_warm_cache_defeats_disabling_the_jit_unless_it_is_disabled_too() {
    let folder = tempfile::tempdir().unwrap();
    let files = ["12.9 fatbin compute_80", "13.1 fatbin compute_80"]
        .map(|description| make_file(folder.path(), description));
    let warm = || {
        let run = python("print_choices").args(&files).in_folder(folder.path());
        run.env(DISABLE, "1").env("DOUBLE_JIT_CACHE", "warm")
    };
    assert_eq!(warm().ok().stdout, "800\nE223\n");
    assert_eq!(warm().env("CUDA_CACHE_DISABLE", "1").ok().stdout, "E223\nE223\n");
}

#[test]
#[ignore = "needs a toolkit"]
fn cudarts_wrapper_loads_as_the_fatbin_that_it_points_at() {
    let folder = tempfile::tempdir().unwrap();
    let file = make_file(folder.path(), "12.9 fatbin compute_80");
    python("check_wrapper").arg(folder.path().join(file)).ok();
}

#[test]
#[ignore = "needs Python"]
fn every_launch_call_runs_a_function_or_a_kernel() {
    python_with_kernel("check_launches").ok();
}

#[test]
#[ignore = "needs Python"]
fn functions_and_kernels_are_told_apart_and_lead_back_to_their_owners() {
    python("check_handles").ok();
}

#[test]
#[ignore = "needs Python"]
fn a_captured_launch_runs_only_when_its_graph_does() {
    python_with_kernel("check_graphs").ok();
}

#[test]
#[ignore = "needs Python"]
fn only_the_empty_kernel_needs_no_host_build() {
    python("check_empty_kernel").ok().says("has a host build of this kernel: add");
}

#[test]
#[ignore = "needs Python"]
fn a_lookup_gives_the_doubles_own_function_with_another_driver_in_front() {
    let in_front = doubles::old_driver_folder().join("libcuda.so.1");
    python("check_lookups").env("LD_PRELOAD", &in_front).arg(in_front).ok();
}

#[test]
#[ignore = "needs Python"]
fn the_old_driver_lacks_the_newer_calls_and_still_launches() {
    python_with_kernel("check_old_driver")
        .env("LD_LIBRARY_PATH", doubles::old_driver_folder())
        .ok();
}

#[test]
fn no_entry_point_reaches_another_through_the_loader() {
    for folder in [doubles::folder(), doubles::old_driver_folder()] {
        let relocations = Run::new("readelf").line("--relocs --wide");
        relocations.arg(folder.join("libcuda.so.1")).ok().says(" dlsym").never_says(" cu");
    }
}
