//! `--remote NAME` for hosts that are a command.

use std::fs;

use gpu_core::vars;

use crate::support::{Project, Run, has_ended, script, slurm::Slurm, wait_until};

const HOSTS: &str = r#"toolkit = [12.9, 13.1]
archs = 80
hosts.cluster.command = ["srun", "-N1", "-n1"]
hosts.container.command = ["scripts/enter", "--rm"]
hosts.absent.command = ["no-such-program"]"#;

/// A project with a bundle, whose runs on a `command` host have a temporary folder of their own.
fn project() -> Project {
    let project = Project::planted();
    project.policy(HOSTS).gpu("build --bundle bundle.tgz").ok();
    fs::create_dir(project.beside("tmp")).unwrap();
    project
}

/// These commands pass their variables on, so the host gets the driver double from here.
fn smoke(project: &Project, line: &str) -> Run {
    let run = project.gpu("smoke --bundle").arg(project.root.join("bundle.tgz")).line(line);
    run.on_planted("86").env("TMPDIR", project.beside("tmp"))
}

fn interrupt_a_hanging_case(project: &Project, run: Run) {
    let child = project.beside("child");
    let running = run.arg("--env=PLANTED=hang").env("CHILD_ID", &child).start();
    wait_until("the case runs", || child.metadata().is_ok_and(|file| file.len() > 0));
    running.signal(libc::SIGINT);
    running.exits(130);
    let is_tidy = || fs::read_dir(project.beside("tmp")).unwrap().next().is_none();
    wait_until("the host is tidy", || is_tidy() && has_ended(&child));
}

#[test]
#[ignore = "needs a toolkit"]
fn a_command_host_may_chatter_but_must_send_a_report() {
    let project = project();
    let enter = |body: &str| script(&project.root.join("scripts/enter"), &format!("shift\n{body}"));
    let remote = || smoke(&project, "--remote container --junit junit.xml");

    // Like a container, it is outside the terminal's process group. It ends only when its stdin does.
    enter(
        "{ env; echo \"arguments: $*\"; } > seen; printf 'pulling'; echo 'error: no cache' >&2\n\
         cat | setsid \"$@\"; echo bye; echo done >&2",
    );
    let from_below = remote()
        .in_folder(&project.root.join("src"))
        .line("--keep --env TOKEN")
        .env("TOKEN", "hidden");
    let in_ci = from_below.env(vars::RUNPOD_KEY, "rpa_secret").env("GITHUB_ACTIONS", "true");
    in_ci.env("GITHUB_STEP_SUMMARY", project.root.join("summary")).ok().says("ok, needs a GPU");
    assert_eq!(project.read("summary").matches("### cargo gpu").count(), 1);
    let seen = project.read("seen");
    assert!(!seen.contains("rpa_secret"), "{seen}");
    assert!(!seen.split_once("arguments: ").unwrap().1.contains("hidden"), "{seen}");
    interrupt_a_hanging_case(&project, remote());

    enter("\"$@\" < /dev/null");
    remote().fails(3, "container sent no report").says("use `-i`");
    enter(
        r#"echo '{"exit-code": 0, "error": null, "warnings": [], "report": {"runs": 1}}' > document.json
        echo cargo-gpu-reply; tar -czf - document.json"#,
    );
    remote().fails(3, "the report from container cannot be read");
    let junit = project.read("junit.xml");
    assert!(junit.contains("failures=\"1\"") && junit.contains("cannot be read"), "{junit}");

    // The name is looked up without cargo.
    let elsewhere = smoke(&project, "--remote absent --manifest-path").env("CARGO", "false");
    let elsewhere =
        elsewhere.arg(project.root.join("Cargo.toml")).in_folder(&project.beside("tmp"));
    elsewhere.fails(3, "`no-such-program` cannot be started");
    let ssh = script(&project.beside("bin/ssh"), "exit 255");
    let mistyped = smoke(&project, "--remote clustre").first_on_path(ssh.parent().unwrap());
    mistyped.fails(3, "did you mean `cluster`?");
    project.gpu("hosts --release").ok().says("cluster    command  srun -N1 -n1");
}

#[test]
#[ignore = "needs a toolkit and Debian's Slurm"]
fn a_suite_runs_through_a_real_srun() {
    let project = project();
    let slurm = Slurm::start(&project.beside("slurm"));
    let remote = |line: &str| slurm.reach(smoke(&project, "--remote cluster").line(line));
    interrupt_a_hanging_case(&project, remote(""));
    // The node has room for one job, so these also show that the first was given up.
    remote("").ok().says("ok, needs a GPU");
    remote("--env PLANTED=wrong_value").fails(1, "2 smoke runs failed").says("on cluster");
}
