//! `--remote`, against a real sshd on loopback.

use std::fs;

use gpu_core::vars;

use crate::{
    sanitize::{log, scripted_toolkit},
    support::{Project, Run, doubles, has_ended, script, sshd::Sshd, wait_until},
    watching::DISHONEST_CASES,
};

const AWKWARD: &str = "it's \"$HOME\" `id`\n\\!";

fn process_file(id: &str, name: &str) -> String {
    String::from_utf8_lossy(&fs::read(format!("/proc/{id}/{name}")).unwrap()).into_owned()
}

/// The command lines of a process and of its ancestors, up to this one.
fn command_lines_above(id: &str) -> String {
    if id == std::process::id().to_string() {
        return String::new();
    }
    let status = process_file(id, "status");
    let parent = status.lines().find_map(|line| line.strip_prefix("PPid:")).unwrap();
    process_file(id, "cmdline") + &command_lines_above(parent.trim())
}

#[test]
#[ignore = "needs a toolkit and sshd"]
fn a_run_over_ssh_keeps_its_variables_reports_and_exit_code_and_leaves_nothing() {
    let project = Project::planted();
    project.policy(&format!("toolkit = [12.9, 13.1]\narchs = 80\nenv.CONFIGURED = {AWKWARD:?}"));
    let kernels =
        doubles::kernels(&[project.root.join("src/planted.cu")], "sound wrong_value hang");
    let child = project.beside("child");
    let variables = [
        ("DOUBLE_GPUS", "86"),
        ("DOUBLE_KERNELS", kernels.to_str().unwrap()),
        ("EXPECTED", AWKWARD),
        ("CHILD_ID", child.to_str().unwrap()),
    ];
    let sshd = Sshd::start(&project.beside("sshd"), &variables);

    sshd.reach(project.gpu("smoke --env PLANTED=variable"))
        .ok()
        .says("Ran variable")
        .says("ok, needs a GPU");
    assert!(sshd.is_tidy());

    let by_name = || sshd.reach(project.gpu("smoke -v --env PLANTED"));
    by_name().without("PLANTED").fails(2, "PLANTED is not set");
    by_name().env("PLANTED", "variable").ok().says("Ran variable");

    let toolkit = scripted_toolkit(&project);
    project.gpu("build --with-sanitizer --bundle bundle.tgz").env(vars::TOOLKIT, toolkit).ok();
    let remote = |line: &str| sshd.reach(project.gpu(line).line("--bundle bundle.tgz"));
    remote("smoke --env PLANTED=wrong_value --junit junit.xml")
        .fails(1, "2 smoke runs failed")
        .says("on gpu-host");
    assert!(project.read("junit.xml").contains("failures=\"2\""));
    for (case, words) in DISHONEST_CASES {
        remote("smoke").arg(format!("--env=PLANTED={case}")).fails(1, words);
    }
    remote("smoke --no-watch --env PLANTED=loads_only").ok().says("launches were not watched");
    remote("test --coverage 90 --knock-out sound").fails(1, "12% of the kernels").says("needs its");
    remote("smoke --expect 90").fails(3, "sm_90 was expected");
    let sanitize = remote("sanitize sound --log-dir logs --json")
        .arg(format!("--env=LOG={}", log("out-of-bounds").display()));
    let document = sanitize.exits(1).json();
    let brought_back = document["report"]["tests"][0]["log"].as_str().unwrap();
    assert!(brought_back.starts_with(project.root.join("logs").to_str().unwrap()));
    assert_eq!(fs::read(brought_back).unwrap(), fs::read(log("out-of-bounds")).unwrap());

    let secret = format!("secret-{}", std::process::id());
    for is_ctrl_c in [true, false] {
        let running =
            remote("smoke -v --env PLANTED=hang --env TOKEN").env("TOKEN", &secret).start();
        wait_until("the case runs", || child.metadata().is_ok_and(|it| it.len() > 0));
        let case = fs::read_to_string(&child).unwrap();
        // A process has no environment while it is being replaced by another program.
        wait_until("its child has started", || {
            process_file(case.trim(), "cmdline").starts_with("sleep")
                && !process_file(case.trim(), "environ").is_empty()
        });
        assert!(process_file(case.trim(), "environ").contains(&format!("TOKEN={secret}")));
        assert!(!command_lines_above(case.trim()).contains(&secret));
        Run::new("grep").args(["-rqF", &secret]).arg(project.beside("sshd/tmp")).exits(1);
        if is_ctrl_c {
            running.signal(libc::SIGINT);
            running.exits(130).never_says(&secret);
        } else {
            sshd.drop_connections();
            running.exits(3).says("the connection to gpu-host failed").never_says(&secret);
        }
        wait_until("the host is tidy", || sshd.is_tidy() && has_ended(&child));
        fs::remove_file(&child).unwrap();
    }

    let recorder = script(&project.beside("bin/ssh"), "printf '[%s]' \"$@\" >&2; exit 255");
    let option_like = project.gpu("smoke --bundle bundle.tgz --remote=-oProxyCommand=true");
    option_like.first_on_path(recorder.parent().unwrap()).fails(3, "[--][-oProxyCommand=true]");
}
