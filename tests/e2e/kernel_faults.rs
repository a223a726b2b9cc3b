//! A test does not pass when its kernel faults, or when the driver refuses it something.

use crate::support::Project;

const TESTS: &str = r#"
    use cudarc::{driver::*, nvrtc::Ptx};

    fn launch(threads: u32, has_buffers: bool) -> Result<(), DriverError> {
        let context = CudaContext::new(0)?;
        let stream = context.default_stream();
        let module = context.load_module(Ptx::from_binary(planted::PLANTED.to_vec()))?;
        let (kernel, buffer) = (module.load_function("sound")?, stream.alloc_zeros::<i32>(64)?);
        let pointer = if has_buffers { buffer.device_ptr(&stream).0 } else { 0 };
        let shape = LaunchConfig { block_dim: (threads, 1, 1), ..LaunchConfig::for_num_elems(1) };
        unsafe { stream.launch_builder(&kernel).arg(&pointer).arg(&pointer).launch(shape) }?;
        if has_buffers { stream.synchronize() } else { Ok(std::mem::forget((kernel, buffer))) }
    }

    fn allocate(bytes: usize) -> bool {
        CudaContext::new(0).unwrap().default_stream().alloc_zeros::<u8>(bytes).is_ok()
    }

    #[test] fn sound() { launch(64, true).unwrap() }
    #[test] fn never_waits() { launch(64, false).unwrap() }
    #[test] fn catches() {
        launch(64, false).unwrap();
        let _on_the_cpu = CudaContext::new(0).and_then(|context| context.synchronize());
    }
    #[test] fn too_wide() { let _ = launch(2048, true); }
    #[test] fn tunes() { launch(2048, true).or_else(|_| launch(64, true)).unwrap() }
    #[test] fn no_context() {
        unsafe { std::env::set_var("DOUBLE_CONTEXT", "46") };
        let _ = launch(64, true);
    }
    #[test] fn no_memory() { assert!(!allocate(100 << 20)) }
    #[test] fn more_than_there_is() { assert!(!allocate(1 << 40)) }
    #[test] fn makes_do() { assert!(!allocate(100 << 20)); sound() }
"#;

#[test]
#[ignore = "needs a toolkit"]
fn a_fault_or_a_refusal_decides_the_verdict_unless_it_is_expected() {
    let project = Project::planted();
    project.write("tests/all.rs", TESTS);
    let test = |names: &str| {
        let run = project.gpu("test --test all -- --exact sound").line(names);
        run.on_planted("86,mem=1024,used=1000")
    };
    let cases = [
        ("never_waits", 1, "a kernel faulted with CUDA_ERROR_ILLEGAL_ADDRESS"),
        ("catches", 1, "a kernel faulted with CUDA_ERROR_ILLEGAL_ADDRESS"),
        ("too_wide", 1, "the driver refused to launch `sound`"),
        ("no_context", 3, "the driver refused it a context"),
        ("no_memory", 3, "the driver refused it 100.0 MiB of memory"),
        ("no_memory too_wide", 1, "2 tests failed"),
    ];
    for (names, code, words) in cases {
        test(names).fails(code, words);
    }
    test("tunes more_than_there_is makes_do").ok().says("3 passed with a launch, 1 passed without");

    let doctest = |call: &str| format!("/** ```\n{TESTS}\n_ = {call};\n``` */\n");
    let library = project.read("src/lib.rs");
    let both = [doctest("launch(2048, true)"), doctest("launch(64, true)")].concat();
    project.write("src/lib.rs", format!("{library}\n{both}pub fn documented() {{}}"));
    project
        .gpu("test -- documented")
        .on_planted("86")
        .fails(1, "add `doctests` to `expect-faults`");
    project.write("src/lib.rs", library);

    let expected = "expect-faults = ['never_*', 'catches', 'too_wide', 'no_*']";
    project.policy(&format!("toolkit = [12.9, 13.1]\narchs = 80\n{expected}"));
    test("never_waits catches too_wide no_context no_memory").ok().says("0 failed");
}

#[test]
#[ignore = "needs a toolkit"]
fn a_smoke_control_has_to_fail_for_its_own_reason() {
    // The first has a fallback to the CPU, and fails from its second run on.
    let cases = r#"
        "fails_again" => Case::new(name, |check| {
            std::fs::create_dir("ran")?;
            compare(check, &launch(planted::PLANTED, "sound").unwrap_or(expected()))
        }).no_forced_jit(),
        "own_words" => Case::new(name, |check| Ok(sound(check).map_err(|_| "no luck")?)),
    "#;
    let project = Project::planted();
    project.edit("tests/smoke.rs", "match name {", &format!("match name {{{cases}"));
    let smoke = |case| project.gpu("smoke --no-watch").on_planted("86").env("PLANTED", case);
    smoke("fails_again").fails(1, "it fails with no GPU, but for another reason");
    smoke("own_words").ok().says("ok, needs a GPU");
}

#[test]
#[ignore = "needs a toolkit"]
fn a_benchmark_has_to_launch_a_kernel() {
    let project = Project::planted();
    let bench = |case| {
        let run = project.gpu("bench --profile dev --bench speed");
        run.on_planted("86").env("CASE", case)
    };
    let main = "fn main() { match &*std::env::var(\"CASE\").unwrap() {\n\
        \"gpu\" => launch(64, true).unwrap(), \"fault\" => launch(64, false).unwrap(), _ => {} } }";
    project.write("benches/speed.rs", [TESTS, main].concat());
    project.edit("Cargo.toml", "[[test]]", "[[bench]]\nname = 'speed'\nharness = false\n[[test]]");
    bench("gpu").ok();
    bench("cpu").fails(1, "launched no kernel");
    bench("fault").fails(1, "a kernel faulted").never_says("expect-faults");
    bench("cpu").on_gpus("").fails(3, "the driver sees no GPU");
    bench("cpu").arg("--no-watch").on_gpus("").ok();
}
