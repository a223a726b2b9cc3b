//! A pack moves compiled kernels to a machine with another store, folder and cache.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    path::Path,
};

use gpu_core::vars;
use gpu_host::{files, lockfile::LockFile, store::Store};

use crate::{
    stages,
    support::{COMMAND, Project, Run, copy_folder, kept, repository},
};

/// Has the locked toolkits and compiler as files of its own, as another user's store would.
fn other_store() -> Store {
    let (own, other) = (Store::locate().unwrap(), Store::at(kept("other-store")));
    let lock = LockFile::read(&repository().join("gpu.lock")).unwrap().unwrap().lock;
    for locked in &lock.toolkits {
        let compilers = own.host_compiler(locked).zip(other.host_compiler(locked));
        for (from, to) in [(own.toolkit(locked), other.toolkit(locked)), compilers.unwrap()] {
            if !to.is_complete() {
                fs::create_dir_all(&to.0).unwrap();
                let copy =
                    |how| Run::new("cp").arg(how).arg(from.0.join(".")).arg(&to.0).succeeds();
                assert!(copy("-alf") || copy("-af"));
            }
        }
    }
    other
}

#[test]
#[ignore = "needs a toolkit"]
fn after_an_import_not_even_the_preprocessor_runs_and_the_code_is_that_of_plain_nvcc() {
    let project = Project::new();
    // Plain nvcc names a kernel without linkage after its folder.
    let source = stages::LAUNCHED.replace("namespace {", "inline namespace named {");
    project
        .config("output = 'static'")
        .write("src/store.cu", source)
        .write("src/main.rs", stages::MAIN);
    let (there, store) = (project.beside("elsewhere"), other_store());
    copy_folder(&project.root, &there);
    let cache = project.beside("their-cache");
    let elsewhere = |line: &str| {
        project.gpu(line).in_folder(&there).env(vars::HOME, store.root()).env(vars::CACHE, &cache)
    };

    for (release, toolkit) in ["12.9", "13.1"].into_iter().zip(crate::support::tools::toolkits()) {
        project.clean();
        project.gpu(&format!("cache --export ../pack --toolkit {release}")).ok();
        project.clean();
        elsewhere("cache --import ../pack").ok().says("imported fixture for sm_80");
        // A run of the preprocessor would record an attempt of this machine's own.
        let before = contents(&cache);
        let report = elsewhere(&format!("build --toolkit {release}")).report();
        assert!(report["jobs"].as_array().unwrap().is_empty() && contents(&cache) == before);
        let plain = stages::plain(
            &project,
            &toolkit,
            "-c -gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_80,code=compute_80",
        );
        stages::assert_same_object(&stages::artifact(&report), &plain);
    }

    fs::write(there.join("src/store.cu"), project.read("src/store.cu").replace("{1, 2", "{7, 2"))
        .unwrap();
    assert_eq!(elsewhere("build").jobs().len(), 2);
}

fn contents(folder: &Path) -> String {
    Run::new("find")
        .arg(folder)
        .args(["-type", "f", "-size", "+0", "-exec", "cksum", "{}", "+"])
        .ok()
        .stdout
}

/// Answers every request with the content, but one for `/gone`.
fn serve(content: Vec<u8>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let request = String::from_iter(lines.take_while(|line| !line.is_empty()));
            let status = if request.contains("/gone") { 404 } else { 200 };
            let head = format!(
                "HTTP/1.1 {status} X\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
                content.len()
            );
            let _ = stream.write_all(&[head.as_bytes(), &content].concat());
        }
    });
    url
}

#[test]
#[ignore = "needs a toolkit"]
fn a_pack_has_only_what_the_build_used_and_a_wrong_one_changes_nothing() {
    let project = Project::new();
    project.gpu("build").ok();
    project.edit("include/value.h", "1001", "1002").gpu("build --arch locked").ok();
    let sha256 = project.gpu("cache --export pack").report()["sha256"].as_str().unwrap().to_owned();
    let pack = fs::read(project.root.join("pack")).unwrap();

    // Cargo takes the kernels for fresh, and the cache no longer has them.
    files::remove(&project.beside("cache")).unwrap();
    project.gpu("cache --export again").ok().says("to sm_80");
    files::remove(&project.beside("cache")).unwrap();

    let url = serve(pack.clone());
    let import = |arguments: &str| {
        project.gpu(&format!("cache --import {arguments}")).env("NO_PROXY", "127.0.0.1")
    };
    project.write("cut", &pack[..pack.len() - 9]);
    import("cut").fails(2, "not a pack");
    import(&format!("{url} --sha256 {}", "0".repeat(64))).fails(1, "differs from `--sha256`");
    import(&format!("{url}/gone?token=secret --sha256 {sha256}"))
        .fails(3, "404")
        .never_says("secret");
    let lock = project.read("gpu.lock");
    project.use_lock_of_format_1();
    import("pack").fails(2, "another toolkit or host compiler");
    assert!(!project.beside("cache").exists());

    project.write("gpu.lock", lock).policy("toolkit = [12.9, 13.1]\narchs = 80").clean();
    import(&format!("{url} --sha256 {sha256}")).ok().says("3 results, 3 new");
    assert!(project.gpu("build").jobs().is_empty());
    project.assert_stores(1002);
    assert_eq!(project.edit("include/value.h", "1002", "1001").gpu("build").jobs().len(), 2);

    project.config("flags = '-Xcompiler=-march=native'");
    project.gpu("cache --export empty").fails(1, "the pack would be empty");
    assert!(!project.root.join("empty").exists());
}

#[test]
#[ignore = "needs a toolkit"]
fn a_pack_or_a_bundle_on_stdout_is_whole_and_spares_the_log() {
    let project = Project::new();
    for (writing, reading) in
        [("cache --export", "cache --import"), ("build --bundle", "sync --store-only --bundle")]
    {
        let script =
            format!("{{ printf before; \"$0\" {writing} /dev/stdout; printf after; }} >> log");
        project.write("log", "old ").run("sh").args(["-ec", &script, COMMAND]).ok();
        let log = fs::read(project.root.join("log")).unwrap();
        let file = log.strip_prefix(b"old before").unwrap().strip_suffix(b"after").unwrap();
        project.write("file", file).run("gzip").line("--test file").ok();
        project.gpu(&format!("{reading} file")).ok();
        project.gpu(&format!("{writing} /dev/fd/1 --json")).fails(2, "both need stdout");
    }
}
