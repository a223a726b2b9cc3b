//! Whatever harness a test program has, it fails `test` and `sanitize` when it fails `cargo test`.

use std::fs;

use gpu_core::vars;

use crate::{
    sanitize::{log, scripted_toolkit},
    support::{Project, Run, script},
};

/// Each program calls this with its own name, and fails if `FAIL` has that name.
const CHECK: &str =
    "fn check(name: &str) { assert_ne!(std::env::var(\"FAIL\").unwrap_or_default(), name); }";

/// The name of each program with `harness = false`, and the body of its `main`.
const OWN_HARNESSES: [(&str, &str); 7] = [
    ("bare", r#"check("bare")"#),
    ("bare_with_text", r#"println!("--include-ignored"); check("bare_with_text")"#),
    ("mimic", r#"mimic!(libtest_mimic, libtest_mimic::Trial::test("a", || Ok(check("mimic"))))"#),
    (
        "mimic_with_kind",
        r#"mimic!(old_mimic, old_mimic::Trial::test("a", || Ok(check("mimic_with_kind"))).with_kind("k"))"#,
    ),
    (
        "mimic_with_new_names",
        r#"let name = std::process::id().to_string();
        mimic!(libtest_mimic, libtest_mimic::Trial::test(name, || Ok(check("mimic_with_new_names"))))"#,
    ),
    (
        "with_criterion",
        r#"let mut criterion = criterion::Criterion::default().configure_from_args();
        criterion.bench_function("a", |bencher| bencher.iter(|| check("with_criterion")));"#,
    ),
    ("with_divan", r#"#[divan::bench] fn a() { check("with_divan") } divan::main()"#),
];

const MIMIC: &str = "#[allow(unused)] macro_rules! mimic { ($mimic:ident, $trial:expr) => \
    { $mimic::run(&$mimic::Arguments::from_args(), vec![$trial]).exit() } }";

/// A library with no kernel, whose manifest ends with `tables`.
fn library(tables: &str) -> Project {
    let project = Project::new();
    let manifest = "[package]\nname = 'fixture'\nedition = '2024'\nbuild = false\n\
        [workspace.metadata.gpu]\ntoolkit = [12.9, 13.1]\narchs = 80\n[profile.dev]\ndebug = false\n";
    fs::remove_file(project.root.join("src/main.rs")).unwrap();
    project.write("Cargo.toml", [manifest, tables].concat());
    project.write("src/lib.rs", format!("#[test] fn unit() {{ {CHECK} check(\"libtest\") }}"));
    project
}

fn test(project: &Project, line: &str) -> Run {
    project.gpu("test --no-watch").line(line).on_gpus("86")
}

#[test]
#[ignore = "needs a toolkit and the network"]
fn a_run_fails_whenever_cargo_test_does() {
    let mut tables = "[dev-dependencies]\nlibtest-mimic = '0.8'\ndivan = '0.1'\n\
        old-mimic = { package = 'libtest-mimic', version = '0.6' }\n\
        criterion = { version = '0.8', default-features = false }\n"
        .to_owned();
    tables.extend(
        OWN_HARNESSES.map(|(name, _)| format!("[[bench]]\nname = '{name}'\nharness = false\n")),
    );
    let project = library(&tables);
    for (name, body) in OWN_HARNESSES {
        let text = format!("{CHECK}\n{MIMIC}\nfn main() {{ {body} }}");
        project.write(&format!("benches/{name}.rs"), text);
    }
    let toolkit = scripted_toolkit(&project);
    let programs = OWN_HARNESSES.map(|(name, _)| name).into_iter().chain(["libtest"]);
    for failing in programs.map(Some).chain([None]) {
        let failing_in = |run: Run| run.arg("--all-targets").env("FAIL", failing.unwrap_or(""));
        failing_in(project.cargo("test")).exits(if failing.is_some() { 101 } else { 0 });
        let sanitize = project.gpu("sanitize --no-watch").on_gpus("86").env("LOG", log("clean"));
        let runs =
            [(test(&project, ""), "passed"), (sanitize.env(vars::TOOLKIT, &toolkit), "clean")];
        for (run, good) in runs {
            match failing {
                Some(_) => failing_in(run).exits(1).says(&format!("7 {good}, 1 failed")),
                None => failing_in(run).ok().says(&format!("8 {good}, 0 failed")),
            };
        }
    }
}

#[test]
#[ignore = "needs a toolkit"]
fn a_test_that_exits_early_fails_and_a_program_that_a_filter_cannot_reach_is_not_run() {
    let project = library("[[test]]\nname = 'bare'\nharness = false");
    project.write("tests/bare.rs", "fn main() {}");
    project.write("tests/early.rs", "#[test] fn exits() { std::process::exit(0) }");
    test(&project, "exits").fails(1, "did not report that it passed");
    test(&project, "unit").ok().says("not run: 1 test of fixture::bare");
}

#[test]
#[ignore = "needs a toolkit"]
fn doctests_and_the_tests_of_a_proc_macro_run() {
    let project = library("[workspace]\nmembers = ['derive']");
    let doctest =
        format!("/// ```\n/// {CHECK} check(\"doc\");\n/// ```\npub fn documented() {{}}");
    project.write("src/lib.rs", doctest);
    let manifest = "[package]\nname = 'fixture-derive'\nedition = '2024'\n[lib]\nproc-macro = true";
    project.write("derive/Cargo.toml", manifest);
    project.write("derive/src/lib.rs", format!("#[test] fn unit() {{ {CHECK} check(\"macro\") }}"));

    test(&project, "--workspace").ok().says("2 passed, 0 failed");
    test(&project, "--workspace --env FAIL=macro").fails(1, "fixture-derive unit");
    let failed = test(&project, "-q --env FAIL=doc --junit junit.xml --json").exits(1).json();
    assert_eq!(failed["report"]["tests"][0]["program"], "fixture::doc");
    assert!(project.read("junit.xml").contains("documented (line 1)"));
    test(&project, "--workspace --tests --env FAIL=doc").ok().says("1 passed");
}

#[test]
#[ignore = "needs a toolkit"]
fn a_bundle_lists_doctests_as_not_run() {
    let project = Project::new();
    project
        .write("src/lib.rs", "/// ```\n/// panic!();\n/// ```\npub fn a() {}\n#[test] fn b() {}");
    project.gpu("build --bundle tests.tar.gz").ok();
    let run = test(&project, "-q --bundle tests.tar.gz --junit junit.xml");
    run.ok().says("not run: 1 test of fixture::doc");
    assert!(project.read("junit.xml").contains("tests=\"2\" skipped=\"1\""));
}

#[test]
#[ignore = "needs a toolkit"]
fn the_target_runner_starts_each_test() {
    let project = Project::new();
    project.write("tests/all.rs", "#[test] fn a() { std::env::var(\"FROM_RUNNER\").unwrap(); }");
    test(&project, "").exits(1);
    let set_runner = |runner: &str| {
        project.write(".cargo/config.toml", format!("[target.'cfg(unix)']\nrunner = '{runner}'"));
    };
    set_runner("true");
    test(&project, "").fails(2, "printed no list of its tests");
    script(&project.root.join("tools/run"), "FROM_RUNNER=$1 exec \"${@:2}\"");
    set_runner("tools/run yes");
    test(&project, "").ok().says("1 passed");

    project.gpu("build --bundle tests.tar.gz").fails(2, "add it to `test-files`");
    project.policy("toolkit = [12.9, 13.1]\narchs = 80\ntest-files = 'tools'");
    project.gpu("build --bundle tests.tar.gz").ok();
    fs::remove_dir_all(project.root.join("tools")).unwrap();
    test(&project, "--bundle tests.tar.gz").ok().says("1 passed");

    fs::remove_dir_all(project.root.join(".cargo")).unwrap();
    let personal = "[target.'cfg(unix)']\nrunner = 'env TOKEN=secret'";
    crate::support::write(&project.beside(".cargo/config.toml"), personal);
    project.policy("toolkit = [12.9, 13.1]\narchs = 80");
    project.gpu("build --bundle tests.tar.gz").ok().says("leaves out your target runner");
    let manifest = project.run("tar").line("-xOf tests.tar.gz bundle.json").ok();
    manifest.says("fixture").never_says("secret");
}

#[test]
#[ignore = "needs a toolkit"]
fn tests_run_one_at_a_time_unless_jobs_are_asked_for() {
    let project = library("");
    let tests = "use std::{fs, thread::sleep, time::Duration};\n\
        static FILE: std::sync::Mutex<&str> = std::sync::Mutex::new(\"taken\");\n\
        fn take() { let file = FILE.lock().unwrap(); fs::create_dir(*file).unwrap();\n\
            sleep(Duration::from_millis(500)); fs::remove_dir(*file).unwrap(); }\n\
        #[test] fn a() { take() }\n#[test] fn b() { take() }";
    project.write("src/lib.rs", tests);
    test(&project, "").ok().says("2 passed").never_says("at a time");
}
