//! `sanitize`, with a scripted sanitizer and with the real ones.

use std::{fs, path::PathBuf};

use gpu_core::vars;
use serde_json::json;

use crate::support::{Project, Run, has_ended, repository, script, tools, wait_until, write};

const TESTS: &str = r#"
    #[test] fn passes() { assert_eq!(std::env::var("CONFIGURED").unwrap(), "yes"); }
    #[test] fn fails() { panic!("on purpose"); }
    #[test] fn crashes() { std::process::abort(); }
    #[test] fn hangs() { loop { std::thread::park(); } }
    #[test] #[ignore] fn passes_later() {}
"#;

pub(crate) fn log(name: &str) -> PathBuf {
    repository().join(format!("crates/gpu-sanitizer/tests/it/logs/{name}.log"))
}

/// A toolkit whose sanitizer writes the log `$LOG`, runs the program, and like the real one exits 0.
pub(crate) fn scripted_toolkit(project: &Project) -> PathBuf {
    let root = project.beside("toolkit");
    let own = root.join("compute-sanitizer/compute-sanitizer");
    tools::wrapped_toolkit(&root, "compute-sanitizer", &format!("exec {own:?} \"$@\""));
    fs::remove_file(root.join("compute-sanitizer")).unwrap();
    let body = format!(
        "[ \"$1\" = --help ] && exec {:?} --help\n\
         echo \"$@\"\nuntil [ \"$1\" = --log-file ]; do shift; done\n\
         file=${{2//%%/%}}\nshift 2\ncp \"$LOG\" \"$file\"\nLOG_FILE=$file \"$@\"\nexit 0",
        tools::program("compute-sanitizer")
    );
    script(&own, &body);
    root
}

/// A workspace with no kernel crate.
fn plain() -> Project {
    let project = Project::new();
    let policy =
        "[workspace.metadata.gpu]\ntoolkit = [12.9, 13.1]\narchs = 80\nenv.CONFIGURED = \"yes\"\n";
    project.write(
        "Cargo.toml",
        format!("[package]\nname = \"fixture\"\nedition = \"2024\"\nbuild = false\n{policy}"),
    );
    project.write("src/main.rs", "fn main() {}").write("tests/all.rs", TESTS);
    project
}

/// The tests of [`plain`] launch nothing, and stand for tests that do.
fn scripted(project: &Project, line: &str, log_name: &str) -> Run {
    let run = project
        .gpu("sanitize --no-watch --log-dir 100%")
        .line(line)
        .on_gpus("86")
        .env("LOG", log(log_name));
    run.env(vars::TOOLKIT, project.beside("toolkit"))
}

#[test]
#[ignore = "needs a toolkit"]
fn a_test_is_clean_only_by_its_own_status_and_its_log() {
    let project = plain();
    scripted_toolkit(&project);
    let clean = scripted(&project, "passes", "clean")
        .ok()
        .says("1 clean, 0 failed, 0 no CUDA, 0 no launch, 1 ignored");
    clean.says("logs: 100%");
    scripted(&project, "--test all -- --include-ignored --exact passes passes_later", "clean")
        .ok()
        .says("2 clean")
        .never_says("at a time");
    scripted(&project, "passes --test-jobs 2 -- --include-ignored", "clean")
        .ok()
        .says("up to 2 at a time")
        .says("2 clean");
    for (line, log, code, words) in [
        ("passes", "out-of-bounds", 1, "error[invalid-access]"),
        ("passes --tool racecheck", "race", 1, "[race]"),
        ("fails", "clean", 1, "on purpose"),
        ("crashes", "clean", 1, "killed by signal 6"),
        ("hangs --timeout 1", "clean", 1, "did not finish in time"),
        ("passes", "absent", 1, "unreadable log"),
        ("passes", "no-cuda", 1, "1 no CUDA"),
        ("nothing", "clean", 1, "no test"),
        ("passes", "unsupported-device", 3, "cannot check this GPU"),
        ("passes", "sanitizer-off", 3, "CUDA was initialized before the sanitizer"),
        ("passes --tool memchek", "clean", 2, "did you mean `memcheck`?"),
    ] {
        scripted(&project, line, log).fails(code, words);
    }
    scripted(&project, "passes", "clean").on_gpus("").fails(3, "the driver sees no GPU");
}

#[test]
#[ignore = "needs a toolkit"]
fn a_suppression_is_counted_and_an_idle_one_is_warned_of() {
    let project = plain();
    scripted_toolkit(&project);
    scripted(&project, "passes", "nccl-probes").ok().says("3 errors: NCCL's probes");
    scripted(&project, "passes", "leak").fails(1, "error[leak]");
    let suppression = "[[workspace.metadata.gpu.suppressions]]\nkind = \"leak\"\nreason = \"kept\"";
    project.write("Cargo.toml", project.read("Cargo.toml") + suppression);
    scripted(&project, "passes", "leak").ok().says(": kept").never_says("matched nothing");
    scripted(&project, "passes", "clean").ok().says("a suppression matched nothing: kept");
}

#[test]
#[ignore = "needs a toolkit"]
fn a_finding_shows_its_source_line_and_only_its_source_is_compiled_again() {
    let project = Project::new();
    scripted_toolkit(&project);
    project.write("src/other.cu", "__global__ void other() {}");
    // Like the real sanitizer, this gives a line only if the kernel has line numbers.
    let test = r#"include!(concat!(env!("OUT_DIR"), "/gpu.rs"));
        #[test] fn passes() {
            let has_lines = STORE.windows(11).any(|bytes| bytes == b".debug_line");
            let [log, then] = ["LOG_FILE", "LOG_WITH_LINES"].map(std::env::var);
            if let (true, Ok(log), Ok(then)) = (has_lines, log, then) { std::fs::copy(then, log).unwrap(); }
        }"#;
    project.write("tests/all.rs", test);
    let build = || project.gpu("build").on_gpus("86").env(vars::TOOLKIT, project.beside("toolkit"));
    let artifact = PathBuf::from(build().report()["modules"][1]["artifact"].as_str().unwrap());

    scripted(&project, "", "clean").ok().never_says(".cu to ");

    let place = format!(" in {}:2", project.root.join("src/store.cu").display());
    let text = fs::read_to_string(log("out-of-bounds")).unwrap().replace("at fill(", "at store(");
    write(&project.beside("log"), text.replace(" in /app/my kernels/fill.cu:12", &place));
    write(&project.beside("bare"), text.replace(" in /app/my kernels/fill.cu:12", ""));
    let sanitize = |then: PathBuf| {
        let run = scripted(&project, "--junit junit.xml", "").env("LOG", project.beside("bare"));
        run.env("LOG_WITH_LINES", then)
            .env("GITHUB_ACTIONS", "true")
            .env("GITHUB_WORKSPACE", &project.root)
    };
    // A finding that does not come again still fails.
    sanitize(log("clean"))
        .fails(1, "invalid-access")
        .says("store.cu to sm_86")
        .never_says("other.cu to");
    assert!(project.read("junit.xml").contains("invalid-access"));
    sanitize(project.beside("log"))
        .exits(1)
        .says("2 | extern \"C\" __global__ void store")
        .says("::error file=src/store.cu,line=2,");
    assert!(project.read("junit.xml").contains("invalid-access"));
    assert!(tools::cuobjdump("-ptx", &artifact).contains(".loc"));

    // A bundle has the source, and knows its place in the checkout.
    let bundle = project.gpu("build --arch 86 --with-sanitizer --bundle bundle.tgz");
    bundle.env(vars::TOOLKIT, project.beside("toolkit")).ok();
    let (source, away) = (project.root.join("src/store.cu"), project.beside("store.cu"));
    fs::rename(&source, &away).unwrap();
    scripted(&project, "--bundle bundle.tgz", "")
        .env("LOG", project.beside("log"))
        .env("GITHUB_ACTIONS", "true")
        .fails(1, "2 | extern \"C\" __global__ void store")
        .says("::error file=src/store.cu,line=2,");
    fs::rename(away, source).unwrap();

    assert_eq!(build().report()["jobs"], json!([]));
    assert!(!tools::cuobjdump("-ptx", &artifact).contains(".loc"));
}

#[test]
#[ignore = "needs a toolkit and cuda-compat"]
fn with_the_real_sanitizers_and_no_gpu_nothing_comes_out_green() {
    let project = plain();
    let compat = tools::folder("GPU_TEST_NVIDIA").join("cuda-compat");
    for toolkit in ["12.9", "13.1"] {
        let sanitize = |line| project.gpu("sanitize --toolkit").arg(toolkit).line(line);
        for test in ["passes", "fails"] {
            sanitize(test).env("LD_LIBRARY_PATH", &compat).fails(3, "the driver sees no GPU");
        }

        // The double gets the command past its own check, and the sanitizer has the real libcuda.
        let before = format!(
            "export LD_LIBRARY_PATH={compat:?}; exec {:?} \"$@\"",
            tools::toolkits()[usize::from(toolkit == "13.1")].join("bin/compute-sanitizer")
        );
        let wrapped =
            tools::wrapped_toolkit(&project.beside("toolkit"), "compute-sanitizer", &before);
        let run = project
            .gpu("sanitize --no-watch --tool all --json -- --exact passes fails")
            .on_gpus("86");
        let document = run.env(vars::TOOLKIT, wrapped).exits(1).json();
        let verdicts = document["report"]["tests"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["verdict"].as_str().unwrap());
        assert_eq!(
            Vec::from_iter(verdicts),
            [&["failed"; 4][..], &["no-cuda"]].concat(),
            "{toolkit}"
        );
    }
}

#[test]
#[ignore = "needs a toolkit"]
fn every_program_is_checked_on_every_arch_and_leaves_no_process() {
    let project = plain();
    scripted_toolkit(&project);
    project.write(
        "Cargo.toml",
        project.read("Cargo.toml") + "[[test]]\nname = \"own\"\nharness = false",
    );
    let main = r#"fn main() {
        let child = std::process::Command::new("sleep").arg("600").spawn().unwrap();
        std::fs::write("child", child.id().to_string()).unwrap();
        assert_eq!(std::env::var("CUDA_VISIBLE_DEVICES").ok(), None, "the second arch");
    }"#;
    project.write("tests/own.rs", main);
    let outcome =
        scripted(&project, "--test own", "clean").on_gpus("86;86;90").fails(1, "1 clean, 1 failed");
    outcome.says("FAILED fixture::own main on GPU 2").says("2,0,1");
    wait_until("the child has ended", || has_ended(&project.root.join("child")));
}

#[test]
#[ignore = "needs a toolkit"]
fn a_program_that_is_replaced_while_the_suite_runs_fails_it() {
    let project = plain();
    scripted_toolkit(&project);
    let test = r#"#[test] fn replaces_itself() {
        let own = std::env::current_exe().unwrap();
        std::fs::copy(&own, own.with_extension("new")).unwrap();
        std::fs::rename(own.with_extension("new"), &own).unwrap();
    }"#;
    project.write("tests/all.rs", test);
    scripted(&project, "--test all", "clean")
        .fails(1, "changed after it was verified")
        .says("1 clean");
}

#[test]
#[ignore = "needs a toolkit"]
fn only_a_test_that_launches_is_clean() {
    let project = Project::planted();
    let toolkit = scripted_toolkit(&project);
    let sanitize = |cases| {
        let run = project.gpu("sanitize --test smoke --tool memcheck,initcheck").on_planted("86");
        run.env(vars::TOOLKIT, &toolkit).env("LOG", log("clean")).env("PLANTED", cases)
    };
    sanitize("sound,loads_only").ok().says("2 clean, 0 failed, 0 no CUDA, 2 no launch");
    sanitize("loads_only").fails(1, "launched a kernel");
    sanitize("sound").env("LOG", log("no-cuda")).fails(1, "unreadable log");
}

#[test]
#[ignore = "needs a toolkit"]
fn the_checks_that_are_off_by_default_are_on_and_a_full_log_stops_its_test() {
    let project = plain();
    scripted_toolkit(&project);
    // A test that fails shows its output, which starts with the scripted sanitizer's arguments.
    scripted(&project, "fails --tool memcheck,racecheck", "clean")
        .fails(1, "--padding 256 --track-stream-ordered-races all")
        .says("--ignore-getprocaddress-notfound")
        .says("--racecheck-report hazard");

    let own_limit = "sanitizer-args.memcheck = ['--print-limit', '1']";
    project.write("Cargo.toml", project.read("Cargo.toml") + own_limit);
    let whole = fs::read_to_string(log("out-of-bounds")).unwrap();
    write(&project.beside("log"), whole.split("========= ERROR SUMMARY").next().unwrap());
    scripted(&project, "hangs", "")
        .env("LOG", project.beside("log"))
        .fails(1, "the test was stopped");
}
