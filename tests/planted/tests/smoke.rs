//! Runs the cases that `PLANTED` names, with commas between them. By default only sound ones run.

use std::process::Command;

use cudarc::{
    driver::{CudaContext, LaunchConfig, PushKernelArg},
    nvrtc::Ptx,
};
use gpu_smoke::{Case, Check, Result};

const BLOCK: LaunchConfig =
    LaunchConfig { grid_dim: (1, 1, 1), block_dim: (64, 1, 1), shared_mem_bytes: 0 };

#[cfg(gpu_group = "hopper")]
const NEWER: &[u8] = planted::NEWER;
#[cfg(not(gpu_group = "hopper"))]
const NEWER: &[u8] = &[];

fn main() {
    let names = std::env::var("PLANTED").unwrap_or("sound,newer".to_owned());
    gpu_smoke::run!(names.split_terminator(',').map(case));
}

/// A name with no case of its own launches the kernel of that name in planted.cu.
fn case(name: &str) -> Case {
    let kernel = name.to_owned();
    match name {
        "newer" => {
            Case::new(name, |check| compare(check, &launch(NEWER, "newer")?)).group("hopper")
        }
        "sass_only" => Case::new(name, sound).no_forced_jit(),
        "fallback" => Case::new(name, |check| {
            compare(check, &launch(planted::PLANTED, "sound").unwrap_or(expected()))
        }),
        "dispatch" => Case::new(name, |check| {
            let _device = CudaContext::new(0)?;
            compare(check, &launch(planted::PLANTED, "absent").unwrap_or(expected()))
        }),
        "loads_only" => Case::new(name, |check| {
            let image = Ptx::from_binary(planted::PLANTED.to_vec());
            CudaContext::new(0)?.load_module(image)?.load_function("sound")?;
            compare(check, &expected())
        }),
        "ignores_result" => Case::new(name, |check| {
            launch(planted::PLANTED, "sound")?;
            compare(check, &expected())
        }),
        "unchecked" => Case::new(name, |_| launch(planted::PLANTED, "sound").map(drop)),
        "late_fault" => Case::new(name, late_fault),
        #[cfg(gpu_group = "launchers")]
        "launcher" => Case::new(name, launcher).group("launchers"),
        "hang" => Case::new(name, hang),
        "crash" => Case::new(name, |_| std::process::abort()),
        "variable" => Case::new(name, |check| {
            let (found, wanted) = (std::env::var("CONFIGURED")?, std::env::var("EXPECTED")?);
            check.exact("the variable", found.as_bytes(), wanted.as_bytes())?;
            sound(check)
        }),
        _ => Case::new(name, move |check| compare(check, &launch(planted::PLANTED, &kernel)?)),
    }
}

fn sound(check: &Check) -> Result {
    compare(check, &launch(planted::PLANTED, "sound")?)
}

fn expected() -> Vec<i32> {
    (1..=64).map(|value| 2 * value).collect()
}

fn compare(check: &Check, found: &[i32]) -> Result {
    Ok(check.exact("out", found, &expected())?)
}

fn launch(fatbin: &[u8], kernel: &str) -> Result<Vec<i32>> {
    let context = CudaContext::new(0)?;
    let stream = context.default_stream();
    let kernel = context.load_module(Ptx::from_binary(fatbin.to_vec()))?.load_function(kernel)?;
    let input = stream.clone_htod(&Vec::from_iter(1..=64))?;
    // SAFETY: any bytes are an `i32`. It is left unwritten for the kernel that reads it too soon.
    let mut output = unsafe { stream.alloc::<i32>(64) }?;
    // SAFETY: every kernel takes these two pointers. A planted fault stays in device memory.
    unsafe { stream.launch_builder(&kernel).arg(&input).arg(&mut output).launch(BLOCK) }?;
    Ok(stream.clone_dtoh(&output)?)
}

#[cfg(gpu_group = "launchers")]
fn launcher(check: &Check) -> Result {
    use cudarc::driver::{DevicePtr, DevicePtrMut};

    unsafe extern "C" {
        fn launch_doubled(input: *const i32, output: *mut i32) -> i32;
    }

    let stream = CudaContext::new(0)?.default_stream();
    let input = stream.clone_htod(&Vec::from_iter(1..=64))?;
    let mut output = stream.clone_htod(&[-1; 64])?;
    // SAFETY: both are device buffers of 64 values, and the launcher waits for its kernel.
    let code = unsafe {
        launch_doubled(input.device_ptr(&stream).0 as _, output.device_ptr_mut(&stream).0 as _)
    };
    check.exact("cudart's result", &[code], &[0])?;
    compare(check, &stream.clone_dtoh(&output)?)
}

/// Passes its comparison, and leaves a launch on null pointers behind that nobody waits for.
fn late_fault(check: &Check) -> Result {
    sound(check)?;
    let context = CudaContext::new(0)?;
    let kernel =
        context.load_module(Ptx::from_binary(planted::PLANTED.to_vec()))?.load_function("sound")?;
    // SAFETY: the fault is the device's, and the host reads nothing that it wrote.
    unsafe {
        context.default_stream().launch_builder(&kernel).arg(&0u64).arg(&0u64).launch(BLOCK)
    }?;
    std::mem::forget(kernel);
    Ok(())
}

/// Also starts a child in another process group, and writes its id to the file `CHILD_ID`.
fn hang(check: &Check) -> Result {
    if let Some(file) = std::env::var_os("CHILD_ID") {
        let child = Command::new("setsid").args(["sleep", "600"]).spawn()?;
        std::fs::write(file, child.id().to_string())?;
    }
    compare(check, &launch(planted::PLANTED, "hang")?)
}
