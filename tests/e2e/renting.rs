//! `runpod` hosts, against a mock of RunPod whose pods are real sshds.

use std::{
    fs,
    time::{SystemTime, UNIX_EPOCH},
};

use gpu_core::vars;

use crate::support::{
    Project, Run, Running, doubles,
    runpod::{API_KEY, H100, MockRunPod, OTHER_ACCOUNTS_KEY, POD_KEY, POWERLESS_KEY, RentalFault},
    script, wait_until,
};

const NO_PODS: [&str; 0] = [];

/// A project with a bundle and a `runpod` host, and the mock that it rents from.
struct RentingProject {
    runpod: MockRunPod,
    project: Project,
}

impl RentingProject {
    fn new() -> Self {
        let project = Project::planted();
        let host = format!("{{ runpod = ['NVIDIA B200', '{H100}'], max-minutes = 20 }}");
        project.policy(&format!("toolkit = [12.9, 13.1]\narchs = 80\nhosts.h100 = {host}"));
        let kernels =
            doubles::kernels(&[project.root.join("src/planted.cu")], "sound wrong_value hang");
        let child = project.beside("child");
        let on_pod = [
            ("DOUBLE_GPUS", "86"),
            ("DOUBLE_KERNELS", kernels.to_str().unwrap()),
            ("CHILD_ID", child.to_str().unwrap()),
        ];
        let runpod = MockRunPod::start(&project.beside("runpod"), &on_pod);
        runpod.reach(project.gpu("build --bundle bundle.tgz")).ok();
        Self { runpod, project }
    }

    /// The store is empty, which shows that nothing is installed. Its name is awkward for ssh.
    fn gpu(&self, line: &str) -> Run {
        let run = self.project.gpu(line).env(vars::HOME, self.project.beside("a store 100%"));
        self.runpod.reach(run).env("RUNNER_NAME", "first")
    }

    fn smoke(&self, line: &str) -> Run {
        self.gpu("smoke --bundle bundle.tgz --remote h100").line(line)
    }

    fn hang(&self, line: &str) -> Running {
        let child = self.project.beside("child");
        gpu_host::files::remove(&child).unwrap();
        let running = self.smoke(line).arg("--env=PLANTED=hang").start();
        wait_until("the case runs", || child.metadata().is_ok_and(|file| file.len() > 0));
        running
    }

    fn with_fault(&self, fault: RentalFault) -> Run {
        self.runpod.account().faults.push_back(fault);
        self.smoke("--load-only")
    }

    fn states(&self) -> Vec<String> {
        let report = self.gpu("hosts").report();
        let pods = report["pods"].as_array().unwrap();
        pods.iter().map(|pod| pod["state"].as_str().unwrap().to_owned()).collect()
    }
}

#[test]
#[ignore = "needs a toolkit and sshd"]
fn a_pod_serves_a_run_or_several_and_is_released_whatever_their_result() {
    let renting = RentingProject::new();
    let RentingProject { runpod, project } = &renting;
    renting.smoke("").without(vars::RUNPOD_KEY).fails(2, "RUNPOD_API_KEY is not set");
    renting.gpu("hosts --release").without(vars::RUNPOD_KEY).ok();
    renting.smoke(&format!("--env=TOKEN={API_KEY}")).fails(2, "TOKEN would").never_says(API_KEY);
    renting.smoke("--env RUNPOD_API_KEY").fails(2, "RUNPOD_API_KEY would").never_says(API_KEY);
    let unbuilt = runpod.reach(project.gpu("smoke --remote h100 --features absent"));
    unbuilt.exits(2);
    assert!(runpod.account().requests.is_empty());

    runpod.account().faults.push_back(RentalFault::Status(429));
    let passed = renting.smoke("-v --expect 86 --test-jobs 3").ok().says("ok, needs a GPU");
    let passed = passed.says("up to 3 at a time, as `--test-jobs` asks");
    passed.says("at $2.69 an hour").says("Released pod pod1 after 0 min").never_says(API_KEY);
    assert_eq!(runpod.pod_ids(), NO_PODS);
    let requests = runpod.account().requests.clone();
    let asked = Vec::from_iter(requests.iter().map(|request| &request["gpu"]["id"]));
    assert_eq!(asked, ["NVIDIA B200", H100, H100]);
    assert_eq!(requests[2]["gpu"]["minCudaVersion"], "12.9");
    assert!(!requests[2].to_string().contains(API_KEY));

    renting.smoke("--keep --expect 90").fails(3, "sm_90 was expected").says("Released pod pod2");
    let request = runpod.account().requests.last().unwrap().clone();
    assert_ne!(request["env"]["PUBLIC_KEY"], requests[2]["env"]["PUBLIC_KEY"]);

    let failed = renting.smoke("--keep --env PLANTED=wrong_value").fails(1, "2 smoke runs failed");
    failed.says("Kept pod pod3").says("`--remote h100` until 20");
    assert_eq!(renting.states(), ["kept"]);
    // Another job has the same store, and a clone of this machine has another one.
    renting.gpu("hosts --release").env("RUNNER_NAME", "second").ok().says("elsewhere");
    renting.gpu("hosts --release").env(vars::HOME, project.beside("clone")).ok().says("elsewhere");
    renting.gpu("hosts --release").without(vars::RUNPOD_KEY).fails(3, "pod3 could not be");
    let other_account = renting.gpu("hosts --release").env(vars::RUNPOD_KEY, OTHER_ACCOUNTS_KEY);
    other_account.fails(3, "pod3 could not be").says("rented with another API key");
    let test = renting.gpu("test --bundle bundle.tgz --remote h100 --env PLANTED=wrong_value");
    test.exits(1).says("Reusing pod pod3").says("Released pod pod3");
    assert_eq!(runpod.pod_ids(), NO_PODS);
    let records = gpu_host::files::children(&project.beside("a store 100%/rentals"), "");
    assert_eq!(gpu_host::files::children(&records[0], "cargo-gpu"), [] as [std::path::PathBuf; 0]);

    ends_itself_in_time(&renting, &requests[2]);
}

/// Runs the pod's start command against the mock, with a stand-in for the clock.
fn ends_itself_in_time(renting: &RentingProject, request: &serde_json::Value) {
    let RentingProject { runpod, project } = renting;
    let deadline: u64 =
        request["name"].as_str().unwrap().rsplit('-').next().unwrap().parse().unwrap();
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
    assert!((now + 10 * 60..=now + 20 * 60).contains(&deadline));
    let folder = project.beside("container");
    let stand_in = |name: &str, body: &str| script(&folder.join(name), body);
    let start = stand_in("start", "touch started");
    stand_in("date", "cat clock");
    // The longer pause follows the first try to end the pod.
    stand_in("sleep", "[ $1 = 30 ] && exec kill $PPID; echo $(($(cat clock) + $1)) > clock");
    stand_in("runpodctl", "exit 1");
    let command = request["args"].as_str().unwrap().replace("/start.sh", start.to_str().unwrap());
    let command = command.replace("https://api.runpod.io", &runpod.url());
    assert!(command.contains(&runpod.url()) && !command.contains("runpod.io"), "{command}");

    let time_of_end = |start: u64| -> u64 {
        fs::write(folder.join("clock"), start.to_string()).unwrap();
        let id = runpod.account().add_pod("timed");
        let container = runpod.reach(Run::new("env").line(&command)).env("RUNPOD_POD_ID", id);
        container.env(vars::RUNPOD_KEY, POD_KEY).in_folder(&folder).first_on_path(&folder).ok();
        fs::read_to_string(folder.join("clock")).unwrap().trim().parse().unwrap()
    };
    assert_eq!(time_of_end(deadline - 20), deadline);
    assert!(folder.join("started").exists());
    // The renter's clock is a day ahead.
    let start = deadline - 24 * 60 * 60;
    assert_eq!(time_of_end(start), start + 20 * 60);
    assert_eq!(runpod.pod_ids(), NO_PODS);

    runpod.account().failing_deletions = 1;
    time_of_end(deadline);
    assert_eq!(runpod.account().pods[0].status(), "EXITED");
}

#[test]
#[ignore = "needs a toolkit and sshd"]
fn no_fault_of_runpod_leaves_a_pod() {
    let renting = RentingProject::new();
    let runpod = &renting.runpod;
    let wrong_key = renting.smoke("").env(vars::RUNPOD_KEY, "rpa_wrong");
    wrong_key.fails(3, "does not accept the API key").never_says("rpa_wrong");
    let powerless = renting.smoke("").env(vars::RUNPOD_KEY, POWERLESS_KEY);
    powerless.fails(3, "RunPod forbids the request").never_says("does not accept");
    let read_only = renting.smoke("").env(vars::RUNPOD_KEY, OTHER_ACCOUNTS_KEY);
    read_only.fails(3, "RunPod forbids renting a pod").never_says("try again later");
    renting.with_fault(RentalFault::Status(402)).fails(3, "balance is too low");
    let no_stock = renting.with_fault(RentalFault::Status(400)).fails(3, "RunPod has no pod for");
    no_stock.says("NVIDIA B200: 400 Bad Request: no machine has capacity");
    renting.with_fault(RentalFault::Stuck("ERROR")).fails(3, "stopped before it answered");
    let deaf = renting.with_fault(RentalFault::DeafSshd).env(vars::POD_TIMEOUT, "2");
    deaf.fails(3, "did not answer in 2 s").says("ssh exited with status 255");
    renting.with_fault(RentalFault::LostAnswer).ok().says("no clear answer").says("Released");
    assert_eq!(runpod.pod_ids(), NO_PODS);

    renting.with_fault(RentalFault::LostAnswerAndLatePod).fails(3, "may still appear");
    let late = runpod.account().pods[0].name.clone();
    renting.gpu("hosts --release").ok().says(&format!("{late} got no clear answer"));
    runpod.account().pods[0].is_listed = true;
    renting.gpu("hosts --release").ok().says("Released pod pod4");

    runpod.account().failing_deletions = u32::MAX;
    renting.smoke("--load-only --junit junit.xml").fails(3, "pod pod5 could not be released");
    assert!(renting.project.read("junit.xml").contains("failures=\"1\""));
    renting.gpu("hosts --release").fails(3, "pod pod5 could not be released");
    runpod.account().failing_deletions = 2;
    assert_eq!(renting.gpu("hosts --release").report()["released"], serde_json::json!(["pod5"]));
    assert_eq!(runpod.pod_ids(), NO_PODS);
}

#[test]
#[ignore = "needs a toolkit and sshd"]
fn after_a_server_error_the_next_gpu_type_is_tried_and_no_pod_is_left() {
    let renting = RentingProject::new();
    let RentingProject { runpod, project } = &renting;
    project.edit("Cargo.toml", "NVIDIA B200", H100);
    // The run's own pods are not on the first page of the list.
    let spared = [runpod.account().add_pod("training")];

    renting.with_fault(RentalFault::FailureAndPod).ok().says("Released pod pod2");
    assert_eq!(runpod.account().requests.len(), 1);
    let late = renting.with_fault(RentalFault::FailureAndLatePod).ok().says("Rented pod pod4");
    late.says("Released pod pod4").says("Released pod pod3");
    renting.with_fault(RentalFault::Status(503)).ok().says("Released pod pod5");
    assert_eq!(runpod.pod_ids(), spared);
}

#[test]
#[ignore = "needs a toolkit and sshd"]
fn no_signal_leaves_a_pod_and_no_other_pod_is_touched() {
    let renting = RentingProject::new();
    let runpod = &renting.runpod;
    let starting = renting.with_fault(RentalFault::Stuck("STARTING")).start();
    wait_until("there is a pod", || !runpod.pod_ids().is_empty());
    starting.signal(libc::SIGTERM);
    starting.exits(143).says("Released pod pod1");

    let running = renting.hang("--keep");
    assert_eq!(renting.states(), ["in-use"]);
    renting.gpu("hosts --release").ok().says("in use").never_says("Released");
    // The mock answers nothing meanwhile, so both signals come before the release.
    let account = runpod.account();
    running.signal(libc::SIGINT);
    running.signal(libc::SIGTERM);
    drop(account);
    assert!(running.end().says("Released pod pod2").code > 128);
    assert_eq!(runpod.pod_ids(), NO_PODS);

    renting.hang("").kill();
    assert_eq!(renting.states(), ["abandoned"]);
    let name = runpod.account().pods[0].name.clone();
    let [_, _, workspace, place, run, deadline] = Vec::from_iter(name.split('-'))[..] else {
        panic!("{name}")
    };
    let other = "0123456789ab";
    let spared = [
        "training".to_owned(),
        format!("cargo-gpu-{other}-{place}-{run}-1000"),
        format!("cargo-gpu-{workspace}-{other}-{run}-{deadline}"),
    ];
    let spared = spared.map(|name| runpod.account().add_pod(&name));
    let overdue = runpod.account().add_pod(&format!("cargo-gpu-{workspace}-{other}-{run}-1000"));
    let next = renting.smoke("--load-only --keep").ok();
    next.says("Released pod pod3").says(&format!("Released pod {overdue}"));
    renting.gpu("hosts --release").ok().says("Released pod pod8");
    assert_eq!(runpod.pod_ids(), spared);
}

#[test]
#[ignore = "needs a toolkit and sshd"]
fn a_kept_pod_is_replaced_if_its_driver_is_too_old_and_stops_a_run_at_its_deadline() {
    let renting = RentingProject::new();
    let RentingProject { runpod, project } = &renting;
    renting.smoke("--load-only --keep").ok();
    // The mock's drivers support CUDA 13.0.
    let newer = renting.gpu("smoke --load-only --remote h100 --bundle newer.tgz");
    project.gpu("build --toolkit 13.1 --bundle newer.tgz").ok();
    newer.fails(3, "no pod for `h100` with driver 590").says("pod1 will not do");
    assert_eq!(runpod.pod_ids(), NO_PODS);

    // Only the name holds the deadline, so a new name brings it forward.
    project.edit("Cargo.toml", "max-minutes = 20", "max-minutes = 1");
    renting.smoke("--load-only --keep").ok();
    let old = runpod.account().pods[0].name.clone();
    let soon = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() + 14;
    let new = format!("{}-{soon}", old.rsplit_once('-').unwrap().0);
    let records = gpu_host::files::children(&project.beside("a store 100%/rentals"), "");
    fs::rename(records[0].join(old), records[0].join(&new)).unwrap();
    runpod.account().pods[0].name = new;
    renting.smoke("--keep --env PLANTED=hang").fails(3, "has reached `max-minutes`");
    assert_eq!(runpod.pod_ids(), NO_PODS);
}
