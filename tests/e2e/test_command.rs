//! `[test]` and `--command`, on the Python package in tests/extension.

use std::{fs, path::PathBuf};

use gpu_core::vars;
use gpu_host::files;

use crate::{
    libraries::Venv,
    sanitize::{log, scripted_toolkit},
    support::{
        Project, Run, copy_folder, doubles, repository,
        runpod::{H100, MockRunPod},
        sshd::Sshd,
        write,
    },
    workflow::{run_cpu_jobs, run_job},
};

const PYTEST: &str = "PYTHONPATH=site python3 -m pytest";
const PASSES: &str = "2 passed with a launch, 1 passed without, 0 failed, 0 ignored, 1 skipped";

struct Extension {
    project: Project,
    kernels: PathBuf,
}

impl Extension {
    fn new() -> Self {
        let project = Project::new();
        copy_folder(&repository().join("tests/extension"), &project.without_cargo("").root);
        project.edit("gpu.toml", "[\"80\", \"90\"]", "[\"80\"]");
        write(&project.beside("other.cu"), "extern \"C\" __global__ void generic_multiply() {}");
        let sources = [project.root.join("csrc/scale.cu"), project.beside("other.cu")];
        Self { kernels: doubles::kernels(&sources, "scale generic_multiply"), project }
    }

    fn with_bundle() -> Self {
        let extension = Self::new();
        extension.gpu("build --bundle ../bundle.tgz").ok().says("needs libcuda.so.1");
        extension
    }

    fn on_gpu(&self, run: Run) -> Run {
        run.with_builders().on_gpus("80").env("DOUBLE_KERNELS", &self.kernels)
    }

    fn gpu(&self, line: &str) -> Run {
        self.on_gpu(self.project.gpu(line))
    }

    /// Runs the script on the bundle.
    fn script(&self, flags: &str, script: &str) -> Run {
        self.gpu("test --bundle ../bundle.tgz").line(flags).arg("--command").arg(script)
    }

    fn pytest(&self, flags: &str, arguments: &str) -> Run {
        self.script(flags, &format!("{PYTEST} {arguments}"))
    }

    fn on_remote(&self) -> [(&str, &str); 2] {
        [("DOUBLE_GPUS", "80"), ("DOUBLE_KERNELS", self.kernels.to_str().unwrap())]
    }
}

#[test]
#[ignore = "needs a toolkit and pytest"]
fn each_test_shows_what_it_launched_and_a_machine_without_a_gpu_is_no_pass() {
    let extension = Extension::new();
    let outcome =
        extension.gpu("test --coverage 100 --knock-out --junit ours.xml").ok().says(PASSES);
    let outcome = outcome
        .says("pytest tests/test_scale.py::test_scales[-1]")
        .says("ok, needs its kernels  scale");
    outcome.says("skipped tests/test_scale.py::test_on_two_gpus: it needs two GPUs");
    assert!(extension.project.read("ours.xml").contains("<skipped message=\"it needs two GPUs\""));
    assert!(!extension.project.root.join("site").exists());

    extension.gpu("test scales[2]").ok().says("1 passed with a launch, 0 passed without");
    extension.gpu("test nothing").fails(1, "no test was selected");
    extension.project.gpu("test").with_builders().exits(3);
}

#[test]
#[ignore = "needs a toolkit and pytest"]
fn each_dishonest_form_fails_for_its_own_reason() {
    let extension = Extension::with_bundle();
    let project = &extension.project;
    let none = "launched none of the project's kernels";
    extension.pytest("", "dishonest/test_fallback.py").fails(1, none).says("generic_multiply");
    extension.pytest("--launches generic*", "dishonest/test_fallback.py").ok();
    extension
        .pytest("--knock-out", "-x dishonest/test_ignores_result.py tests")
        .fails(1, "1 test failed")
        .says("test_only_counts: it still passes when its launches are dropped");

    // Its kernel is the same, and only its host code differs.
    let older = project.beside("older");
    project
        .run("sh")
        .with_builders()
        .arg("-c")
        .arg("python3 -m zipfile -e dist/*.whl \"$0\"")
        .arg(&older)
        .ok();
    let with_older =
        || extension.gpu("test --command 'python3 -m pytest tests'").env("PYTHONPATH", &older);
    with_older().ok();
    project.edit("csrc/launch.c", "cuInit(0)", "cuInit(count_nothing)");
    project.edit("csrc/launch.c", "static CUfunction", "int count_nothing;\nstatic CUfunction");
    with_older().fails(1, none).says("came from another copy than this build's: scale");

    project.edit("setup.py", "which(\"nvcc\")", "which(\"nvcc-12\")");
    files::remove(&project.root.join("build")).unwrap();
    extension.gpu("test").fails(1, ".whl holds no kernel");
}

#[test]
#[ignore = "needs a toolkit and pytest"]
fn a_fault_is_blamed_on_its_test_and_the_later_ones_are_not_run() {
    let extension = Extension::with_bundle();
    let outcome = extension.pytest("", "dishonest/test_fault.py").fails(1, "1 test failed");
    let outcome =
        outcome.says("test_writes_nowhere: a kernel faulted").says("1 passed with a launch");
    outcome.says(
        "not run: 1 test of pytest: the fault of dishonest/test_fault.py::test_writes_nowhere",
    );
}

#[test]
#[ignore = "needs a toolkit and pytest"]
fn xdist_the_users_junit_and_several_calls_all_work() {
    let extension = Extension::with_bundle();
    extension.pytest("--knock-out", "-n 2 tests --junitxml=out/mine.xml").ok().says(PASSES);
    assert!(extension.project.read("out/mine.xml").contains("failures=\"0\""));
    let twice = format!("{PYTEST} tests -k scales\n{PYTEST} -q tests -k scales | cat");
    extension
        .script("--knock-out", &twice)
        .ok()
        .says("4 passed with a launch")
        .says("test_scales[2] (2)");

    let plain = "PYTHONPATH=site python3 -c 'import scaling; assert scaling.scale([1], 2) == [2]'";
    extension.script("--knock-out", plain).ok().says("command main").says("needs its kernels");
    extension.script("--knock-out", &plain.replace("== [2]", "")).fails(1, "it still passes");
}

#[test]
#[ignore = "needs a toolkit and pytest"]
fn a_shared_fixtures_launch_is_not_put_down_to_the_first_test_that_uses_it() {
    let extension = Extension::with_bundle();
    let with_check = |check: &str, flags: &str| {
        let file = format!(
            "import pytest, scaling\n@pytest.fixture(scope='module')\n\
             def doubled(): return scaling.scale([1], 2)\n\
             def test_length(doubled, tmp_path): assert len(doubled) == 1\n\
             def test_values(doubled): assert {check}"
        );
        let script = format!("echo \"{file}\" > test_a.py\n{PYTEST} {flags} test_a.py");
        extension.script("--knock-out", &script)
    };
    for flags in ["", "-n 2"] {
        with_check("doubled == [2]", flags).ok().says("1 passed with a launch, 2 passed without");
    }
    with_check("doubled", "").fails(1, "test_a.py::doubled (fixture): it still passes");
}

#[test]
#[ignore = "needs a toolkit and pytest"]
fn neither_a_warm_up_nor_an_earlier_versions_wheel_stands_in() {
    let extension = Extension::with_bundle();
    let warm_up = "PYTHONPATH=site python3 -c 'import scaling; scaling.scale([1], 2)'";
    for script in [warm_up.to_owned(), format!("{warm_up}\n{PYTEST} tests")] {
        extension.script("mistyped", &script).fails(1, "no test was selected");
    }
    extension.project.edit("setup.py", "version=\"", "version=\"7.");
    extension.gpu("test").ok().says("is left from another version").says(PASSES);
    assert_eq!(files::children(&extension.project.root.join("dist"), "").len(), 2);
}

#[test]
#[ignore = "needs a toolkit and pytest"]
fn each_mistake_has_its_own_message_and_none_is_a_pass() {
    let extension = Extension::with_bundle();
    let test = |body: &str| {
        format!(
            "echo -e 'import os, time\\ndef test_a(): {body}' > test_a.py\n{PYTEST} tests test_a.py"
        )
    };
    for (script, code, words) in [
        (format!("{PYTEST} tests -k two_gpus"), 1, "pytest skipped every test"),
        (format!("{PYTEST} tests --collect-only"), 1, "pytest ran no test"),
        (format!("{PYTEST} absent"), 1, "file or directory not found"),
        ("python3 -m pytest tests".to_owned(), 1, "No module named 'scaling'"),
        (test("assert 0") + " || true", 1, "test_a: pytest reports a failure"),
        (test("os._exit(0)"), 1, "test_a: its process ended in the middle of it"),
        (format!("{PYTEST} tests\nfalse"), 1, "command main: it exited with status 1"),
        (format!("{PYTEST} tests\necho '<' >> ../journal"), 1, "pytest's results cannot be read"),
        ("no-such-runner".to_owned(), 2, "no-such-runner: command not found"),
    ] {
        extension.script("", &script).fails(code, words);
    }
    extension.script("--timeout 10", &test("time.sleep(99)")).fails(1, "test_a: it did not finish");
    extension.pytest("--launches absent", "tests").fails(1, "no kernel that matches `absent`");

    let project = &extension.project;
    project.edit("gpu.toml", "--no-index", "--no-such-flag");
    extension.gpu("test").fails(1, "`setup` of [test] exited with status 2");
    project.edit("gpu.toml", "\"dishonest\"", "\"absent\"");
    extension.gpu("test").fails(2, "`absent` in `test-files` matches no file");
    project.without_cargo("");
    extension.gpu("test").fails(2, "has no test command");
    extension.gpu("test --command true").fails(2, "--launches GLOB");
}

#[test]
#[ignore = "needs a toolkit and pytest"]
fn a_setup_that_changes_a_library_fails_the_run() {
    let extension = Extension::new();
    let venv = Venv::new(&extension.project.beside("venv"));
    venv.pip("install nvidia-nccl-cu12==2.27.7");
    extension
        .project
        .without_cargo("[test]\nsetup = 'pip install nvidia-nccl-cu12==2.21.5'\ncommand = 'true'");
    let run = venv.activate(extension.project.gpu("test --no-watch")).on_gpus("80");
    run.fails(3, "during `setup` of [test]").says("2.21.5");
}

#[test]
#[ignore = "needs a toolkit and pytest"]
fn a_sanitizers_finding_goes_to_its_test_and_the_interpreters_leaks_to_none() {
    let extension = Extension::new();
    let project = &extension.project;
    let record = |name: &str| {
        let text = fs::read_to_string(log(name)).unwrap();
        text.split_once('\n').unwrap().1.split_inclusive("=========\n").next().unwrap().to_owned()
    };
    project.write("tests/finding", record("out-of-bounds").replace("fill", "scale"));
    project.write("tests/leak", record("leak").replace("app-5d1f", "python3.12"));
    project.write("header", "========= COMPUTE-SANITIZER\n").write(
        "tests/test_more.py",
        "import os, scaling\n\
         def test_overruns():\n  scaling.scale([1], 2)\n  open(os.environ['LOG_FILE'], 'a').write(open('tests/finding').read())\n\
         def test_captures():\n  assert os.environ['PYTORCH_NO_CUDA_MEMORY_CACHING']\n  raise RuntimeError('operation not permitted when stream is capturing')\n",
    );
    let toolkit = scripted_toolkit(project);
    let sanitize = |arguments: &str, errors: u32| {
        let script = format!(
            "{PYTEST} {arguments}\ncat tests/leak - >> \"$LOG_FILE\" <<< '========= ERROR SUMMARY: {errors} errors'"
        );
        let run = extension.gpu("sanitize --command").arg(script).env(vars::TOOLKIT, &toolkit);
        run.env("LOG", project.root.join("header"))
    };
    let outcome = sanitize("tests -k 'not overruns'", 1)
        .ok()
        .says("2 clean, 0 failed, 0 no CUDA, 1 no launch");
    outcome.says("test_captures: not checked, since it cannot capture a graph");
    let outcome = sanitize("tests", 2)
        .fails(1, "test_more.py::test_overruns with memcheck: memcheck found 1 error");
    outcome.says("2 clean, 1 failed").says("error[invalid-access]").never_says("Leaked");
    sanitize("dishonest/test_fallback.py", 1).fails(1, "launched none of the project's kernels");
}

#[test]
#[ignore = "needs a toolkit, pytest and sshd"]
fn it_runs_over_ssh_and_on_a_rented_pod_with_its_script_as_text() {
    let extension = Extension::new();
    let project = &extension.project;
    project.edit("gpu.toml", "[build]", &format!("hosts.h100.runpod = '{H100}'\n[build]"));
    let gpu = |line: &str| project.gpu("test --env PATH").line(line).with_builders();
    let sshd = Sshd::start(&project.beside("sshd"), &extension.on_remote());
    let script = format!("[[ $'a\\'b' == \"a'b\" && $(echo '`x`') == '`x`' ]]\r\n{PYTEST} tests");
    sshd.reach(gpu("--knock-out --command").arg(script)).ok().says(PASSES);

    let runpod = MockRunPod::start(&project.beside("runpod"), &extension.on_remote());
    runpod.reach(gpu("--remote h100")).ok().says(PASSES);
    assert_eq!(runpod.account().requests.len(), 1);
    assert_eq!(runpod.pod_ids().len(), 0);
}

#[test]
#[ignore = "needs a toolkit and pytest"]
fn the_workflow_needs_no_cargo_and_its_commands_have_to_launch_the_projects_kernels() {
    let extension = Extension::new();
    let project = &extension.project;
    let matrix = format!(
        r#"[matrix]
        cpu.install = "true"
        jobs = [{{ suites = ["test", "fallback", "strict", "idle"], toolkits = "12.9" }}]
        commands.fallback = "{PYTEST} dishonest/test_fallback.py"
        commands.strict = {{ run = "{PYTEST} tests # ${{{{ x }}}}", launches = "sc*", coverage = 100, knock-out = true }}
        commands.idle = {{ run = "test -d site/scaling", launches = [] }}
        [build]"#
    );
    project.edit("gpu.toml", "[build]", &matrix);
    let temp = project.beside("runner temp");
    let jobs = run_cpu_jobs(project, &temp);
    assert!(!jobs.to_string().contains("rustup") && !jobs.to_string().contains("cargo test"));
    for (job, failed) in
        [("test", None), ("fallback", Some("Run fallback")), ("strict", None), ("idle", None)]
    {
        let runner = || extension.on_gpu(project.run("bash").in_folder(&temp));
        assert_eq!(run_job(&jobs[format!("gpu-{job}")], &temp, &runner).as_deref(), failed);
    }
}

#[test]
#[ignore = "needs a toolkit and pytest"]
fn the_run_path_that_conda_python_adds_fails_only_a_wheel_that_needs_it() {
    let extension = Extension::new();
    let project = &extension.project;
    let with_run_path = "\"-lcuda\", f\"-Wl,-rpath,{Path.cwd()}/.pixi/envs/default/lib\"";
    project.edit("setup.py", "\"-lcuda\"", with_run_path);
    extension.gpu("build").fails(1, "looks for libraries in");
    project.write(".pixi/envs/default/conda-meta/history", "");
    project.write(".pixi/envs/default/lib/helper.c", "int helper(void) { return 1; }");
    let folder = project.root.join(".pixi/envs/default/lib");
    Run::new("cc").line("-shared -fPIC helper.c -o libhelper.so").in_folder(&folder).ok();
    extension.gpu("build").ok();

    ["build", "dist"].iter().for_each(|it| files::remove(&project.root.join(it)).unwrap());
    let with_helper = "\"-lcuda\", \"-Wl,--no-as-needed,-L.pixi/envs/default/lib,-lhelper\"";
    project.edit("setup.py", "\"-lcuda\"", with_helper);
    extension.gpu("build").fails(1, "looks for libraries in");
}

#[test]
#[ignore = "needs a toolkit and pytest"]
fn a_wheel_that_would_not_load_for_its_users_fails_the_build() {
    let extension = Extension::new();
    let project = &extension.project;
    let original = project.read("setup.py");
    let stub = "shutil.copy(os.environ['CUDA_HOME'] + '/lib64/stubs/libcublas.so', library.parent)\n            compile_c =";
    for (old, new, words) in [
        ("\"-lcuda\"", "\"-lcuda\", f\"-Wl,-rpath,{Path.cwd()}/build\"", "looks for libraries in"),
        (
            "compile_c =",
            &format!("import os; {stub}"),
            "libcublas.so)` is a copy of the driver or of a stub",
        ),
        ("sysconfig.get_platform()", "'manylinux_2_1_x86_64'", "and the wheel's tag says 2.1"),
    ] {
        ["build", "dist"].iter().for_each(|it| files::remove(&project.root.join(it)).unwrap());
        project.write("setup.py", original.replace(old, new));
        extension.gpu("build").fails(1, words);
    }
    let wheel = files::children(&project.root.join("dist"), "").remove(0);
    project.gpu("inspect").arg(&wheel).ok().says("it needs glibc 2.").says("the wheel's tag says");
    project.gpu("inspect --glibc 2.1").arg(&wheel).fails(1, "and `--glibc` says 2.1");

    files::remove(&wheel).unwrap();
    project.write("setup.py", original).edit("gpu.toml", "[build]", "[build]\nglibc = '2.1'");
    extension.gpu("build").fails(1, "and `glibc` in [build] says 2.1");
}

#[test]
#[ignore = "needs a toolkit"]
fn in_a_workspace_it_is_one_more_test_program_which_cargos_selectors_leave_out() {
    let project = Project::planted();
    project.edit("Cargo.toml", "archs =", "test.command = 'exit 7'\narchs =");
    let test = |line: &str| project.gpu("test").line(line).on_planted("80").env("PLANTED", "sound");
    test("").fails(1, "command main: it exited with status 7").says("1 passed with a launch");
    test("--test smoke").ok();
    test("--command true").fails(1, "launched none of the project's kernels").never_says("smoke");
}
