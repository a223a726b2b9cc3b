//! What the watcher reports of a program, in front of the driver double and of NVIDIA's driver.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    process::Command,
};

use gpu_watch::{
    BlindSpot, Denial, DriverError, Dropping, ImageFingerprint, Launches, Naming, Watcher,
};
use tempfile::TempDir;

use crate::support::{Run, doubles, repository, tools, write};

const KERNELS: &str = r#"
extern "C" __global__ void add(int* sum, int term) { *sum += term; }
extern "C" __global__ void times(int* product, int factor) { *product *= factor; }
extern "C" __global__ void traps() { __trap(); }
extern "C" __global__ void spins() { for (volatile bool ever = true; ever;) {} }
"#;

const TRAPPED: Option<DriverError> = Some(DriverError(719));

/// Runs the functions of `watcher.py` under a watcher.
struct Watched {
    watcher: Watcher,
    folder: TempDir,
    variables: Vec<(&'static str, String)>,
    naming: Naming,
}

impl Watched {
    fn new(driver: &Path) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let watcher = Watcher::new(folder.path(), driver).unwrap();
        Self { watcher, folder, variables: Vec::new(), naming: Naming::AskTheDriver }
    }

    /// A GPU of 1,024 MiB, of which 24 are free.
    fn on_the_double() -> Self {
        let watched = Self::new(&doubles::folder().join("libcuda.so.1"));
        let source = watched.folder.path().join("kernels.cu");
        write(&source, KERNELS);
        let kernels = doubles::kernels(&[source], "add times traps spins");
        watched
            .env("DOUBLE_GPUS", "90,mem=1024,used=1000")
            .env("DOUBLE_KERNELS", kernels.to_str().unwrap())
    }

    fn env(mut self, name: &'static str, value: &str) -> Self {
        self.variables.push((name, value.to_owned()));
        self
    }

    /// Also gives what the program printed.
    fn dropping(&self, dropping: Dropping<'_>, line: &str) -> (Launches, String) {
        let mut command = Command::new(tools::folder("GPU_TEST_PYTHON"));
        command.arg("-B").arg(repository().join("tests/e2e/watcher.py")).args(line.split(' '));
        command.current_dir(&self.folder).env_remove("CUDA_VISIBLE_DEVICES");
        command.envs(self.variables.clone());
        let log = self.watcher.watch(&mut command, dropping, self.naming).unwrap();
        let output = command.output().unwrap();
        assert!(output.status.success(), "{line}: {output:?}");
        (log.read().unwrap(), String::from_utf8(output.stdout).unwrap())
    }

    fn run(&self, line: &str) -> Launches {
        self.dropping(Dropping::Nothing, line).0
    }
}

fn refusals(launches: &Launches) -> Vec<(&str, i32)> {
    let refused = launches.refused.iter();
    refused.map(|(kernel, error)| (kernel.symbol.as_deref().unwrap(), error.0)).collect()
}

#[test]
#[ignore = "needs Python"]
fn a_fault_is_found_however_its_context_ends() {
    let watched = Watched::on_the_double();
    for ending in ["exit", "destroy", "leave", "release", "reset", "close"] {
        for (kernel, fault) in [("traps", TRAPPED), ("cargo_gpu_empty", None)] {
            let launches = watched.run(&format!("launches {kernel} {ending}"));
            assert_eq!((launches.fault, launches.blind_spots), (fault, [].into()), "{ending}");
        }
    }
    assert_eq!(watched.run("launches traps catch").fault, TRAPPED);

    let launches = watched.run("launches_after_a_fault");
    assert_eq!((launches.fault, refusals(&launches)), (TRAPPED, vec![]));
    let faulting = watched.env("DOUBLE_LAUNCH", "fault");
    assert_eq!(faulting.run("launches add exit").fault, Some(DriverError(700)));
}

#[test]
#[ignore = "needs Python"]
fn a_context_is_not_asked_by_a_fork_nor_while_it_is_retained_nor_under_the_sanitizer() {
    let watched = Watched::on_the_double();
    for ending in ["_exit", "fork", "release_another"] {
        let launches = watched.run(&format!("launches traps {ending}"));
        assert_eq!(launches.fault, None, "{ending}");
        assert_eq!(launches.blind_spots, [BlindSpot::UnaskedContext].into(), "{ending}");
    }
    let silent = Watched { naming: Naming::NeverAsk, ..watched };
    assert_eq!(silent.run("launches traps exit").fault, None);
}

#[test]
#[ignore = "needs Python"]
fn a_kernel_that_never_ends_does_not_keep_its_process() {
    let launches = Watched::on_the_double().run("launches spins exit");
    assert_eq!((launches.fault, launches.blind_spots), (None, [BlindSpot::StillRunning].into()));
}

#[test]
#[ignore = "needs Python"]
fn a_refused_kernel_is_named_whichever_call_refuses_it() {
    let watched = Watched::on_the_double();
    for how in ["launch", "shared", "block", "node"] {
        let launches = watched.run(&format!("is_refused {how}"));
        assert_eq!(refusals(&launches), [("cargo_gpu_empty", 1)], "{how}");
        assert!(!launches.any() && launches.fault.is_none(), "{how}");
    }
}

#[test]
#[ignore = "needs Python"]
fn an_image_from_a_file_is_known_by_its_content_whether_it_loads_or_not() {
    let watched = Watched::on_the_double();
    let load = |target: &str| {
        let ptx = format!(".version 7.0\n.target {target}\n.visible .entry cargo_gpu_empty() {{}}");
        write(&watched.folder.path().join("image.ptx"), &ptx);
        (watched.run("loads image.ptx"), ImageFingerprint::new(ptx.as_bytes()))
    };
    let (launches, image) = load("sm_75");
    assert_eq!(launches.kernels.first().unwrap().image, Some(image));
    assert!(launches.refused.is_empty() && launches.refused_images.is_empty());

    let (launches, image) = load("sm_100");
    assert_eq!(launches.refused_images, BTreeMap::from([(image, DriverError(209))]));
    assert_eq!(refusals(&launches), [("absent_or_not", 209)]);
}

#[test]
#[ignore = "needs Python"]
fn a_refused_context_is_a_denial() {
    let busy = Watched::on_the_double().env("DOUBLE_CONTEXT", "46");
    let denial = |code| Some(Denial::Context(DriverError(code)));
    for how in ["Retain", "v2", "v3", "v4"] {
        assert_eq!(busy.run(&format!("wants_a_context {how}")).denial, denial(46), "{how}");
    }
    assert_eq!(busy.env("DOUBLE_INIT", "802").run("wants_a_context Retain").denial, denial(802));
}

#[test]
#[ignore = "needs Python"]
fn refused_memory_is_a_denial_if_the_gpu_is_large_enough_and_no_launch_follows() {
    let watched = Watched::on_the_double();
    let denial = Some(Denial::Memory { bytes: 100 << 20 });
    for how in
        ["Alloc_v2", "AllocAsync", "AllocFromPoolAsync", "AllocManaged", "AllocPitch_v2", "Create"]
    {
        assert_eq!(watched.run(&format!("wants_memory cuMem{how} 100")).denial, denial, "{how}");
        assert_eq!(watched.run(&format!("wants_memory cuMem{how} 1025")).denial, None, "{how}");
    }
    for (steps, stands) in [
        ("launch denied", true),
        ("launch denied launch", false),
        ("denied launch denied", true),
        ("launch denied_in_a_fork", true),
        ("launch denied_in_a_fork launch", false),
    ] {
        for dropping in [Dropping::Nothing, Dropping::Everything] {
            let (launches, _) = watched.dropping(dropping, &format!("takes_steps {steps}"));
            assert_eq!(launches.denial.is_some(), stands, "{steps}, dropping {dropping:?}");
        }
    }
}

#[test]
#[ignore = "needs Python"]
fn the_legacy_launch_calls_are_seen_and_dropped() {
    let watched = Watched::on_the_double();
    for how in ["", "Grid", "GridAsync", "CooperativeKernelMultiDevice"] {
        let line = format!("launches_the_old_way cuLaunch{how}");
        let launches = watched.run(&line);
        assert_eq!(
            (Vec::from_iter(launches.symbols()), launches.fault),
            (vec!["traps"], TRAPPED),
            "{how}"
        );
        let (launches, _) = watched.dropping(Dropping::Kernels(&["traps"]), &line);
        assert!(launches.has_dropped && launches.fault.is_none(), "{how}");
    }
}

#[test]
#[ignore = "needs Python"]
fn the_kernels_of_a_launched_graph_are_named() {
    let mut watched = Watched::on_the_double();
    for naming in [Naming::AskTheDriver, Naming::NeverAsk] {
        watched.naming = naming;
        for (how, kernels, result) in [
            ("captured", &["add", "times"][..], "15"),
            ("by_hand", &["add"], "4"),
            ("child", &["add"], "5"),
            ("updated", &["times"], "6"),
            ("node_updated", &["times"], "3"),
            ("child_updated", &["times"], "6"),
            ("disabled", &[], "1"),
            ("never_launched", &[], "1"),
            ("copies", &[], "2"),
            ("empty", &[], "1"),
        ] {
            let (launches, printed) =
                watched.dropping(Dropping::Nothing, &format!("runs_a_graph {how}"));
            assert_eq!(
                (&*Vec::from_iter(launches.symbols()), &*printed),
                (kernels, result),
                "{how}"
            );
            assert_eq!(launches.any(), !kernels.is_empty(), "{how}");
            assert_eq!(launches.blind_spots, BTreeSet::new(), "{how}");
        }
        let launches = watched.run("runs_a_graph conditional");
        assert!(!launches.any() && launches.blind_spots == [BlindSpot::UnseenNode].into());
    }
}

#[test]
#[ignore = "needs Python"]
fn a_kernel_is_dropped_from_its_graph_or_else_with_it() {
    let watched = Watched::on_the_double();
    let (add, times) = (Dropping::Kernels(&["add"]), Dropping::Kernels(&["times"]));
    for (how, dropping, result, has_dropped) in [
        ("captured", add, "6", true),
        ("captured", times, "5", true),
        ("captured", Dropping::Everything, "2", true),
        ("enabled", add, "1", true),
        ("node_updated", times, "1", true),
        ("node_updated", add, "3", false),
        ("child", add, "1", true),
        ("updated", times, "1", true),
        ("updated", add, "2", false),
        ("conditional", Dropping::Everything, "1", true),
        ("copies", Dropping::Everything, "2", false),
        ("never_launched", Dropping::Everything, "1", false),
    ] {
        let (launches, printed) = watched.dropping(dropping, &format!("runs_a_graph {how}"));
        assert_eq!((&*printed, launches.has_dropped), (result, has_dropped), "{how}, {dropping:?}");
    }
}

#[test]
#[ignore = "needs Python"]
fn the_driver_finds_its_libraries_by_its_own_run_path() {
    let root = tempfile::tempdir().unwrap();
    write(&root.path().join("lib/part.c"), "int part() { return 42; }");
    write(&root.path().join("compat/cuda.c"), "int part(); int cuInit() { return part(); }");
    let link = |line| Run::new("gcc").line("-shared -fPIC").line(line).in_folder(root.path()).ok();
    link("lib/part.c -o lib/libpart.so");
    link("compat/cuda.c -o compat/libcuda.so.1 -Llib -lpart -Wl,-rpath,$ORIGIN/../lib");
    let watched = Watched::new(&root.path().join("compat/libcuda.so.1"));
    let (launches, printed) = watched.dropping(Dropping::Nothing, "starts");
    assert_eq!((&*printed, launches.denial), ("42", Some(Denial::Context(DriverError(42)))));
}

#[test]
#[ignore = "needs Python"]
fn a_watcher_inside_another_reaches_the_driver() {
    let outer = Watched::on_the_double();
    let inner = Watched::new(&outer.folder.path().join("libcuda.so.1"));
    let inner = Watched { variables: outer.variables.clone(), ..inner };
    assert_eq!(inner.run("launches traps exit").fault, TRAPPED);
}

#[test]
#[ignore = "needs Python and cuda-compat"]
fn every_wrapper_is_handed_out_for_the_form_that_nvidias_driver_means() {
    let driver = tools::folder("GPU_TEST_NVIDIA").join("cuda-compat/libcuda.so.1");
    let watched = Watched::new(&driver).env("CUDA_VISIBLE_DEVICES", "");
    let list = Run::new("nm").line("--dynamic --defined-only --format=just-symbols");
    let wrapped = list.arg(watched.folder.path().join("libcuda.so.1")).ok().stdout;
    let wrapped = gpu_core::join(wrapped.lines(), " ");
    let launches = watched.run(&format!("compares_lookups {} {wrapped}", driver.display()));
    assert!(launches.lookups.contains("cuCtxCreate_v4"), "{:?}", launches.lookups);

    assert_eq!(watched.run("starts").denial, Some(Denial::Context(DriverError(100))));
}
