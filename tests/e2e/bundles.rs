//! A bundle runs where there is nothing else, and a damaged one does not run.

use std::{
    fs,
    path::{Path, PathBuf},
};

use gpu_core::vars;
use gpu_host::files;

use crate::{
    support::{COMMAND, Project, Run, script, tools, wait_until, write},
    watching::DISHONEST_CASES,
};

fn unpack(bundle: &Path, folder: &Path) {
    files::remove(folder).unwrap();
    fs::create_dir(folder).unwrap();
    Run::new("tar").arg("-xf").arg(bundle).in_folder(folder).ok();
}

#[test]
#[ignore = "needs a toolkit"]
fn a_bundle_runs_alone_and_only_while_it_is_whole() {
    let project = Project::planted();
    project
        .policy("toolkit = [12.9, 13.1]\narchs = [80, 90]\nenv = { CONFIGURED = \"it's $HOME\" }");
    let (bundle, folder) = (project.beside("bundle.tar.gz"), project.beside("unpacked"));
    project
        .gpu("build --bundle")
        .arg(&bundle)
        .on_gpus("120")
        .ok()
        .says("sm_80 sm_90")
        .says("needs glibc 2.");
    assert!(bundle.metadata().unwrap().len() < 40_000_000);
    project.clean();
    fs::remove_dir_all(&project.root).unwrap();
    unpack(&bundle, &folder);
    write(&folder.join("logs/smoke.log"), "");

    let own = |line: &str| {
        let run = Run::new(folder.join("cargo-gpu")).line(line).in_folder(&folder).on_planted("90");
        run.env("PATH", "").without("CARGO").env(vars::HOME, project.beside("store"))
    };
    own("smoke --bundle .")
        .env("PLANTED", "variable,newer")
        .env("EXPECTED", "it's $HOME")
        .ok()
        .says("SASS");
    own("smoke --bundle ../bundle.tar.gz").ok();
    for (case, words) in DISHONEST_CASES {
        own("smoke --bundle .").env("PLANTED", case).fails(1, words);
    }
    own("test --knock-out --bundle .").ok().says("ok, needs its kernels");
    own("lock --from-host --bundle .").ok();
    own("detect --check --expect hopper --bundle .").ok().says("GPU 0 would run SASS");
    own("sync --bundle .").ok();
    own("smoke --bundle .").on_planted("75").fails(1, "has no code that runs on GPU 0");

    let refused = |path: &Path, why: &str| {
        Run::new(COMMAND)
            .line("smoke --bundle")
            .arg(path)
            .on_planted("90")
            .fails(1, why)
            .never_says("loaded");
    };
    for stray in ["lib/libgcc_s.so.1", "tests/9-of-another-bundle"] {
        write(&folder.join(stray), "");
        refused(&folder, &format!("has {stray}, which its manifest does not list"));
        fs::remove_file(folder.join(stray)).unwrap();
    }
    let test = files::children(&folder.join("tests"), "").pop().unwrap();
    fs::write(&test, [fs::read(&test).unwrap(), vec![0]].concat()).unwrap();
    refused(&folder, "is missing or was altered");
    write(
        &folder.join("bundle.json"),
        fs::read_to_string(folder.join("bundle.json")).unwrap().replace("HOME", "PATH"),
    );
    refused(&folder, "bundle.json was altered");

    let (whole, damaged) = (fs::read(&bundle).unwrap(), project.beside("damaged"));
    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 1;
    for bytes in [&whole[..whole.len() / 2], &whole[..whole.len() - 4], &flipped, &[]] {
        write(&damaged, bytes);
        refused(&damaged, "is damaged");
    }
}

#[test]
fn a_tar_with_paths_or_links_out_of_its_folder_writes_nothing_there() {
    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| folder.path().join(name);
    write(&at("made/file"), "text");
    ["tmp", "outside"].into_iter().for_each(|name| fs::create_dir(at(name)).unwrap());
    std::os::unix::fs::symlink(at("outside"), at("made/link")).unwrap();
    for (name, members) in [
        ("../../outside/file".into(), "file"),
        (at("outside/file"), "file"),
        ("link/file".into(), "link file"),
    ] {
        let tar = Run::new("tar")
            .line("-P -cf ../bad.tar")
            .arg(format!("--transform=s|^file$|{}|", name.display()));
        tar.line(members).in_folder(&at("made")).ok();
        Run::new(COMMAND)
            .line("smoke --bundle")
            .arg(at("bad.tar"))
            .env("TMPDIR", at("tmp"))
            .fails(1, "is damaged");
        assert!(["tmp", "outside"].iter().all(|it| files::children(&at(it), "").is_empty()));
    }
    Run::new(COMMAND).line("smoke --bundle").arg(at("absent")).fails(2, "does not exist");
}

/// The folder of a `strip` that first runs `before`. Packing starts with that program.
fn strip_after(project: &Project, before: &str) -> PathBuf {
    script(&project.beside("bin/strip"), &format!("{before}\nPATH=${{PATH#*:}} exec strip \"$@\""));
    project.beside("bin")
}

#[test]
#[ignore = "needs a toolkit"]
fn two_bundles_made_at_once_in_one_target_folder_each_get_their_own_modules() {
    let project = Project::new();
    let pausing = strip_after(
        &project,
        "touch packing; timeout 240 sh -c 'until [ -e go ]; do sleep 0.1; done'",
    );
    let first = project.gpu("build --arch 80 --bundle 80.tgz").first_on_path(&pausing).start();
    wait_until("the first is packing", || project.root.join("packing").exists());
    let line = "exec \"$0\" build --arch 90 --bundle 90.tgz 2>said";
    let second = project.write("said", "").run("sh").args(["-c", line, COMMAND]).start();
    wait_until("the second waits", || project.read("said").contains("Waiting for another"));
    project.write("go", "");
    first.exits(0);
    second.exits(0);
    for arch in ["80", "90"] {
        let folder = project.beside("unpacked");
        unpack(&project.root.join(format!("{arch}.tgz")), &folder);
        let module = files::children(&folder.join("modules"), "").remove(0);
        assert!(tools::cuobjdump("-ptx", &module).contains(&format!(".target sm_{arch}")));
    }
}

#[test]
#[ignore = "needs a toolkit"]
fn what_plain_cargo_rebuilds_during_packing_is_not_packed() {
    let project = Project::new();
    let rebuild = format!("{}=90 {:?} test --no-run", vars::ARCH, env!("CARGO"));
    let build =
        project.gpu("build --bundle 80.tgz").first_on_path(&strip_after(&project, &rebuild));
    build.fails(1, "changed after it was verified");
    assert!(!project.root.join("80.tgz").exists());
}
