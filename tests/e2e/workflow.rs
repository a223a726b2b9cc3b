//! `matrix`, and the steps of its workflow run for real against the driver double.

use std::{fs, path::Path};

use gpu_core::vars;
use gpu_host::files;
use serde_json::Value;

use crate::{
    libraries::Venv,
    support::{
        COMMAND, Project, Run, doubles, repository,
        runpod::{API_KEY, H100, MockRunPod},
        script, tools,
    },
};

const FILE: &str = ".github/workflows/gpu.yml";

/// Runs a job's scripts for its first row, as GitHub would. Gives the name of the first that failed.
pub(crate) fn run_job(job: &Value, temp: &Path, machine: &dyn Fn() -> Run) -> Option<String> {
    let row = &job["strategy"]["matrix"]["include"][0];
    let evaluate = |value: &Value| {
        let text = value.as_str().unwrap().replace("${{ runner.temp }}", temp.to_str().unwrap());
        let text = text.replace("${{ secrets.RUNPOD_API_KEY }}", API_KEY);
        let keys = row.as_object().into_iter().flatten();
        keys.fold(text, |text, (key, value)| {
            let value = value.as_str().map_or(value.to_string(), str::to_owned);
            text.replace(&format!("${{{{ matrix.{key} }}}}"), &value)
        })
    };
    let fails = |step: &Value| {
        let variables =
            [job, step].into_iter().filter_map(|owner| owner["env"].as_object()).flatten();
        let shell =
            variables.fold(machine(), |shell, (name, value)| shell.env(name, evaluate(value)));
        let shell = shell.env("RUNNER_TEMP", temp).line("--noprofile --norc -e -o pipefail -c");
        !shell.arg(step["run"].as_str().unwrap()).succeeds()
    };
    // That step would install packages on this machine.
    let is_run = |step: &&Value| step["run"].is_string() && step["name"] != "Prepare the image";
    let is_for_a_push = |step: &&Value| {
        !step["if"].as_str().is_some_and(|it| it.starts_with("github.event_name == 'pull_request'"))
    };
    let mut failed = None;
    for step in job["steps"].as_array().unwrap().iter().filter(is_run).filter(is_for_a_push) {
        if (failed.is_none() || step["if"] == "always()") && fails(step) {
            failed.get_or_insert(step["name"].as_str().unwrap().to_owned());
        }
    }
    failed
}

/// Writes the workflow, and runs its CPU jobs. Gives its jobs.
pub(crate) fn run_cpu_jobs(project: &Project, temp: &Path) -> Value {
    if project.root.join("Cargo.toml").exists() {
        project.cargo("generate-lockfile --offline").ok();
    }
    project.gpu("matrix --output").arg(FILE).ok().never_says("warning");
    let mut workflow: Value = serde_saphyr::from_str(&project.read(FILE)).unwrap();
    let installed = script(&project.beside("bin/cargo-gpu"), &format!("exec {COMMAND:?} \"$@\""));
    let builder = || project.run("bash").with_builders().first_on_path(installed.parent().unwrap());
    fs::create_dir(temp).unwrap();
    for id in ["check", "build"] {
        assert_eq!(run_job(&workflow["jobs"][id], temp, &builder), None);
    }
    workflow["jobs"].take()
}

#[test]
#[ignore = "needs a toolkit and Python"]
fn the_steps_are_green_only_on_the_right_card_with_the_right_libraries() {
    let project = Project::planted();
    // The tests that need no GPU must compile no kernel, although the bundle's have line numbers.
    let matrix = r#"matrix.cpu.install = "true"
        matrix.cpu.test = """
            cached=$(find "$CARGO_GPU_CACHE" -type f | sort)
            cargo test --locked
            [[ $cached && $cached == $(find "$CARGO_GPU_CACHE" -type f | sort) ]]"""
        matrix.jobs = [{ suites = ["smoke", "sanitize"], toolkits = "12.9", setup = "pip install $WANTED" }]"#;
    project.policy(&format!("toolkit = [12.9, 13.1]\narchs = 80\n{matrix}"));
    let temp = project.beside("runner temp");
    let jobs = run_cpu_jobs(&project, &temp);

    let venv = Venv::new(&project.beside("venv"));
    let gpu_job = |gpu: &str, wanted: &str| {
        ["bundle", "snapshot"]
            .into_iter()
            .for_each(|name| files::remove(&temp.join(name)).unwrap());
        let store = project.beside("store");
        let runner = || {
            venv.activate(project.run("bash"))
                .on_planted(gpu)
                .env(vars::HOME, &store)
                .env("WANTED", wanted)
        };
        run_job(&jobs["gpu-smoke"], &temp, &runner)
    };
    assert_eq!(gpu_job("80", "bystander"), None, "with no NCCL in the image");
    assert_eq!(gpu_job("86", "bystander").as_deref(), Some("Check the GPU"));
    venv.pip("install nvidia-nccl-cu12==2.27.7");
    assert_eq!(gpu_job("80", "bystander"), None);
    assert_eq!(gpu_job("80", "nvidia-nccl-cu12==2.21.5").as_deref(), Some("Check the libraries"));
}

#[test]
#[ignore = "needs a toolkit"]
fn kernels_behind_a_feature_are_built_and_tested_with_their_coverage_in_the_summary() {
    let project = Project::planted();
    let matrix = "matrix.cpu.install = 'true'\nmatrix.jobs = [{ suites = 'test', coverage = 1 }]";
    project.policy(&format!("toolkit = [12.9, 13.1]\narchs = 80\n{matrix}"));
    project
        .edit("Cargo.toml", "gpu-build = { ", "gpu-build = { optional = true, ")
        .edit("Cargo.toml", "[lib]", "[features]\ncuda = ['dep:gpu-build']\n[lib]")
        .edit("Cargo.toml", "harness = false", "harness = false\nrequired-features = ['cuda']")
        .edit("build.rs", "gpu_build::", "#[cfg(feature = \"cuda\")] gpu_build::")
        .edit("src/lib.rs", "include!", "#[cfg(feature = \"cuda\")]\ninclude!");
    project.gpu("matrix").ok().says("`fixture` compiles its kernels only under a feature");
    project.edit("Cargo.toml", "matrix.jobs", "matrix.cpu.features = 'cuda'\nmatrix.jobs");
    let (temp, summary) = (project.beside("runner temp"), project.beside("summary.md"));
    let jobs = run_cpu_jobs(&project, &temp);

    let runner = || {
        let shell = project.run("bash").on_planted("80").env("PLANTED", "sound");
        shell.env("GITHUB_ACTIONS", "true").env("GITHUB_STEP_SUMMARY", &summary)
    };
    assert_eq!(run_job(&jobs["gpu-test"], &temp, &runner), None);
    let summary = fs::read_to_string(&summary).unwrap();
    assert!(summary.contains("\n\n    launched 1 of "), "{summary}");
}

#[test]
#[ignore = "needs a toolkit and sshd"]
fn a_remote_jobs_suites_share_one_pod_which_is_released_after_a_failure_too() {
    let project = Project::planted();
    let matrix = format!(
        "hosts.rented.runpod = '{H100}'
        matrix.cpu.install = 'true'
        matrix.runners.80.host = 'rented'
        [[workspace.metadata.gpu.matrix.jobs]]
        suites = ['smoke', 'test']
        toolkits = '12.9'
        env.PLANTED = 'sound'
        coverage = 100"
    );
    project.policy(&format!("toolkit = [12.9, 13.1]\narchs = 80\n{matrix}"));
    let temp = project.beside("runner temp");
    fs::create_dir(&temp).unwrap();
    project.gpu("build --bundle").arg(temp.join("bundle.tar.gz")).ok();
    let workflow: Value = serde_saphyr::from_str(&project.gpu("matrix").ok().stdout).unwrap();

    let kernels = doubles::kernels(&[project.root.join("src/planted.cu")], "sound");
    let on_pod = [("DOUBLE_GPUS", "80"), ("DOUBLE_KERNELS", kernels.to_str().unwrap())];
    let runpod = MockRunPod::start(&project.beside("runpod"), &on_pod);
    // The key has to come from the steps' own variables.
    let runner = || {
        let shell = runpod.reach(project.run("bash")).without(vars::RUNPOD_KEY);
        shell.env(vars::HOME, project.beside("store"))
    };
    let failed = run_job(&workflow["jobs"]["gpu-rented"], &temp, &runner);
    assert_eq!(failed.as_deref(), Some("Run test"));
    let report = |name: &str| fs::read_to_string(temp.join("reports").join(name)).unwrap();
    assert!(report("smoke.xml").contains("failures=\"0\""));
    assert!(report("test.xml").contains("100% are required"));
    assert_eq!(runpod.account().requests.len(), 1);
    assert_eq!(runpod.pod_ids(), [""; 0]);
}

#[test]
fn only_its_own_file_is_replaced_and_a_stale_one_fails_the_check() {
    let project = Project::new();
    project.gpu("matrix --check").fails(1, "gpu.yml does not exist");
    project
        .write(FILE, "name: Mine")
        .gpu("matrix --output")
        .arg(FILE)
        .fails(2, "was not written by");
    assert_eq!(project.read(FILE), "name: Mine");

    fs::remove_file(project.root.join(FILE)).unwrap();
    project.gpu("matrix --output").arg(FILE).ok().says("gpu-sm80").says("a runner will not have");
    assert_eq!(project.gpu("matrix").ok().stdout, project.read(FILE));
    project.edit(FILE, "\n", "\r\n");
    project
        .gpu("matrix --check --output")
        .arg(format!("../{FILE}"))
        .in_folder(&project.root.join("src"))
        .ok();
    project.policy("toolkit = [12.9, 13.1]\narchs = 86").gpu("lock").ok();
    project.gpu("matrix --check").fails(1, "gpu.yml is out of date").says("gpu-sm86");
    assert_eq!(project.gpu("matrix").report()["jobs"].as_array().unwrap().len(), 2);
}

#[test]
#[ignore = "needs actionlint"]
fn this_repositorys_own_lock_and_workflow_are_current() {
    for line in ["lock --check", "matrix --check"] {
        Run::new(COMMAND).line(line).in_folder(repository()).ok();
    }
    let bin = tools::folder("GPU_TEST_TOOLS").join("bin");
    let actionlint = Run::new(bin.join("actionlint")).first_on_path(&bin).in_folder(repository());
    // It does not know the labels of self-hosted runners.
    actionlint.args(["-ignore", "label \"gpu-sm[0-9]+\" is unknown", FILE]).ok();
}
