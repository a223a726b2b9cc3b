//! `lock` and `sync`, and the toolkit that a lock leads to.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    os::unix::fs::symlink,
};

use gpu_core::{
    lock::{self, Lock},
    vars,
};
use gpu_host::{
    file_lock::{Access, FileLock},
    files,
};

use crate::support::{Project, Run, tools, wait_until};

/// With a store that has no toolkit and no index.
fn anew(project: &Project, line: &str) -> Run {
    project.gpu(line).env(vars::HOME, project.store_without_toolkits())
}

#[test]
fn a_stale_lock_fails_the_check_and_only_what_changed_moves() {
    let project = Project::new();
    let before = project.read("gpu.lock");
    project.gpu("lock --check").ok();
    project.policy("toolkit = [12.9, 13.1]\narchs = [80, 8.6]");
    for line in ["lock --check", "lock --locked", "build --locked", "sync --frozen"] {
        project.cargo("generate-lockfile --offline").ok();
        project.gpu(line).fails(1, "gpu.lock is out of date").says("needs [sm_80, sm_86]");
    }
    assert_eq!(project.read("gpu.lock"), before);

    anew(&project, "lock").without_network().ok();
    assert_eq!(project.read("gpu.lock"), before.replace("[\"80\"]", "[\"80\", \"86\"]"));
    fs::remove_file(project.root.join("gpu.lock")).unwrap();
    project.gpu("lock --check").fails(1, "gpu.lock does not exist");
}

#[test]
fn a_lock_that_cannot_be_read_is_explained_and_left_alone() {
    let project = Project::new();
    let text = project.edit("gpu.lock", "archs =", "<<<<<<< HEAD\narchs =").read("gpu.lock");
    project.gpu("build").fails(2, "merge conflict at line 3");
    assert_eq!(project.read("gpu.lock"), text);
}

#[test]
fn with_no_network_or_no_store_nothing_is_half_written() {
    let project = Project::new();
    project.edit("gpu.lock", "nvcc = \"12.9.", "nvcc = \"12.9.0");
    let before = project.read("gpu.lock");
    anew(&project, "lock --update")
        .without_network()
        .fails(3, "cannot read the index")
        .says("Fetching the index");
    anew(&project, "lock --update --offline").fails(3, "without `--offline`");
    anew(&project, "sync").without_network().fails(3, "check the network");
    anew(&project, "sync --offline").fails(3, "the network is off");
    project
        .gpu("sync")
        .env(vars::HOME, project.root.join("build.rs/store"))
        .fails(3, "build.rs/store");
    assert_eq!(project.read("gpu.lock"), before);
}

#[test]
fn pruning_removes_only_the_folders_that_an_install_made() {
    let project = Project::new();
    let store = project.beside("own-store");
    let ours = [
        "environments/12.9-0123456789abcdef/.complete",
        "toolkits/12.9-0123456789abcdef/bin",
        "toolkits/12.9-0123456789abcdef.packages/nvcc",
    ];
    let kept = [
        "tools/mine/script",
        "libraries/mine/.complete",
        "environments/build-0123456789abcdef/notes",
        "toolkits/12.9-0123456789abcdef.backup/.complete",
        "toolkits/12.9-0123456789abcdef.lock",
        "libraries/12.9-aaaaaaaaaaaaaaaa.packages/being-downloaded",
    ];
    for file in ours.iter().chain(&kept).map(|name| store.join(name)) {
        files::write_atomically(&file, b"").unwrap();
        files::back_date(&file).unwrap();
        files::back_date(file.parent().unwrap()).unwrap();
    }
    let install = FileLock::open(&store.join("libraries/12.9-aaaaaaaaaaaaaaaa.lock")).unwrap();
    assert!(install.try_take(Access::Exclusive).unwrap());

    project.gpu("cache --max-age 1d").env(vars::HOME, &store).ok().never_says("mine");
    assert_eq!(ours.map(|name| store.join(name).exists()), [false; 3]);
    assert_eq!(kept.map(|name| store.join(name).exists()), [true; 6]);
}

#[test]
#[ignore = "needs the network"]
fn solving_gives_a_sorted_lock_with_no_url() {
    let project = Project::new();
    fs::remove_file(project.root.join("gpu.lock")).unwrap();
    project
        .policy("toolkit = \"12.4\"")
        .gpu("lock")
        .ok()
        .says("Solving CUDA 12.4 for")
        .says("Locked CUDA 12.4.");
    let lock = project.read("gpu.lock");
    for part in ["cuda-cuobjdump", "cuda-sanitizer-api", "cuda-cudart-static", "ptx-isa = \"8.4\""]
    {
        assert!(lock.contains(part), "no {part} in\n{lock}");
    }
    assert!(!lock.contains("://"));
    let entry = &Lock::parse(&lock, "gpu.lock").unwrap().toolkits[0];
    assert!(entry.packages.is_sorted() && entry.host_compiler.is_sorted());
    let has = |name| lock::version_in(&entry.packages, name).is_some();
    assert!(has("cuda-driver-dev") && has("libcublas-dev") && !has("libcublas"));

    project.policy("toolkit = \"12.7\"").gpu("lock").fails(2, "has no CUDA 12.7");
    assert_eq!(project.read("gpu.lock"), lock);
}

#[test]
#[ignore = "needs the network"]
fn a_download_with_the_wrong_hash_is_not_installed() {
    let project = Project::new();
    project.use_machines_compiler();
    let lock = project.read("gpu.lock").replace("nvcc = \"12.9.", "nvcc = \"12.9.0");
    let lines = lock.lines().filter(|it| !it.contains("{ name") || it.contains("\"cuda-version\""));
    let wrong = |line: &str| match line.split_once("sha256 = ") {
        Some((start, _)) => format!("{start}sha256 = \"{}\" }},\n", "0".repeat(64)),
        None => format!("{line}\n"),
    };
    project.write("gpu.lock", String::from_iter(lines.map(wrong)));
    anew(&project, "sync").fails(1, "does not have the sha256 in gpu.lock");
    let installed = files::children(&project.beside("store/toolkits"), "");
    assert!(!installed.is_empty(), "the install never began");
    assert!(installed.iter().all(|prefix| !prefix.join(".complete").exists()));
}

#[test]
#[ignore = "needs the network"]
fn an_install_survives_being_killed_being_run_twice_at_once_and_losing_a_file() {
    let project = Project::new();
    let toolkits = project.beside("store/toolkits");
    let sync = || anew(&project, "sync --toolkit 12.9");
    let running = sync().start();
    let has_begun =
        |it: &std::path::PathBuf| !files::children(&it.join("conda-meta"), "cuda").is_empty();
    wait_until("a package is linked", || files::children(&toolkits, "12.9").iter().any(has_begun));
    running.signal(libc::SIGKILL);
    running.exits(137);
    sync().arg("--offline").fails(3, "not installed");

    [sync().start(), sync().start()].into_iter().for_each(|it| drop(it.exits(0)));
    anew(&project, "build").without_network().ok().says(toolkits.to_str().unwrap());
    project.assert_stores(1001);
    assert!(!project.beside("store/index").exists(), "installing from a lock solves nothing");

    let toolkit =
        files::children(&toolkits, "12.9").into_iter().find(|path| path.is_dir()).unwrap();
    let header =
        toolkit.join(format!("targets/{}-linux/include/cuda_fp16.h", std::env::consts::ARCH));
    fs::remove_file(&header).unwrap();
    sync().arg("--offline").fails(3, "the network is off");
    sync().ok().says("has lost").says("cuda_fp16.h");
    assert!(header.exists());
    sync().ok().never_says("Repairing");
}

#[test]
#[ignore = "needs a toolkit"]
fn a_matching_toolkit_on_the_machine_is_used_with_no_download() {
    let project = Project::new();
    let [matching, other] = tools::toolkits();
    let sync = || anew(&project, "sync --offline --toolkit 12.9");
    let found = matching.to_str().unwrap();

    symlink(&matching, project.beside("cuda")).unwrap();
    sync().env("CUDA_HOME", project.beside("cuda")).ok().says(found);
    sync().env("CONDA_PREFIX", &matching).ok().says(found);
    let wheel = tools::wrapped_toolkit(
        &project.beside("venv/lib/python3.12/site-packages/nvidia/cu12"),
        "",
        "",
    );
    sync().env("VIRTUAL_ENV", project.beside("venv")).ok().says(wheel.to_str().unwrap());

    fs::create_dir(project.beside("bin")).unwrap();
    symlink(matching.join("bin/nvcc"), project.beside("bin/nvcc")).unwrap();
    let build = anew(&project, "build --offline").first_on_path(&project.beside("bin"));
    build.env("CUDA_HOME", &other).ok().says("passing over CUDA_HOME").says(found);
    project.assert_stores(1001);
}

#[test]
#[ignore = "needs a toolkit"]
fn a_named_toolkit_with_one_part_off_the_lock_is_refused() {
    let project = Project::new();
    let newer = format!("exec {:?} \"$@\"", tools::toolkits()[1].join("bin/ptxas"));
    let mixed = tools::wrapped_toolkit(&project.beside("mixed"), "ptxas", &newer);
    project.gpu("build").env(vars::TOOLKIT, mixed).fails(3, "its ptxas is 13.1.");
}

#[test]
#[ignore = "needs a toolkit"]
fn a_mirror_that_wants_a_login_is_not_taken_for_no_network() {
    let mirror = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", mirror.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in mirror.incoming().flatten() {
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            let _ = stream.write_all(b"HTTP/1.1 401 No\r\nConnection: close\r\n\r\n");
        }
    });
    let project = Project::new();
    project.policy("toolkit = 12.9").use_machines_compiler();
    fs::remove_file(project.root.join("gpu.lock")).unwrap();
    let lock = || anew(&project, "lock").env("CUDA_HOME", &tools::toolkits()[0]).without_network();
    lock().env(vars::MIRROR, url).fails(3, "401");
    assert!(!project.root.join("gpu.lock").exists());
    lock().ok().says("is locked by its versions");
}
