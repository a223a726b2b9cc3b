//! A run that is stopped leaves no test running, and no report that looks green.

use std::{fs, os::unix::fs::PermissionsExt};

use gpu_host::files;

use crate::support::{COMMAND, Project, has_ended, wait_until};

const TESTS: &str = r#"
    #[test] fn passes() {}
    #[test] fn hangs() {
        let child = std::process::Command::new("setsid").args(["sleep", "600"]).spawn().unwrap();
        std::fs::write("child.id", child.id().to_string()).unwrap();
        std::fs::write("test.id", std::process::id().to_string()).unwrap();
        loop { std::thread::park() }
    }
    #[test] fn chatters() { println!("first {}", "\u{ffff}".repeat(50_000)); panic!("last") }
"#;

#[test]
#[ignore = "needs a toolkit"]
fn no_signal_leaves_a_test_running_or_an_older_report() {
    let project = Project::new();
    project.write("tests/all.rs", TESTS);
    let temporary = project.beside("tmp");
    fs::create_dir(&temporary).unwrap();
    let test = |line| project.gpu("test --junit junit.xml").line(line).on_gpus("86");
    let ids = ["test.id", "child.id"].map(|name| project.root.join(name));
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGQUIT, libc::SIGKILL] {
        test("--no-watch passes").ok();
        let running = test("hangs").env("TMPDIR", &temporary).start();
        wait_until("the test runs", || fs::read(&ids[0]).is_ok_and(|id| !id.is_empty()));
        let folders = files::children(&temporary, "cargo-gpu-");
        let modes = folders.iter().map(|it| it.metadata().unwrap().permissions().mode() & 0o777);
        assert_eq!(modes.max(), Some(0o700));
        running.signal(signal);
        running.exits(128 + signal);
        wait_until("both have ended", || ids.iter().all(|id| has_ended(id)));
        assert!(project.read("junit.xml").contains("the run did not finish"));
        fs::remove_file(&ids[0]).unwrap();
    }

    let log = project.beside("ci.log");
    fs::write(&log, "earlier\n").unwrap();
    let line = "\"$0\" test --no-watch passes --junit /dev/stdout >> \"$1\"";
    project.run("sh").args(["-c", line, COMMAND]).arg(&log).on_gpus("86").ok();
    let log = fs::read_to_string(log).unwrap();
    assert!(log.starts_with("earlier\n<?xml") && log.matches("<?xml").count() == 1, "{log}");

    test("chatters").fails(1, "bytes of output are left out here").says("first").says("last");
    assert!(!project.read("junit.xml").contains('\u{ffff}'));
}
