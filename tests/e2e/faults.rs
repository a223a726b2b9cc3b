//! A machine that lacks something, or fails in the middle, leaves everything whole.

use std::{fs, path::Path};

use gpu_core::vars;
use gpu_host::{env, files};

use crate::support::{Project, script, tools, wait_until};

fn real_compiler() -> std::path::PathBuf {
    env::programs("g++").next().unwrap()
}

#[test]
#[ignore = "needs a toolkit"]
fn a_missing_or_too_new_compiler_is_named_and_an_older_one_is_used() {
    let project = Project::new();
    project.use_machines_compiler();
    let bin = project.beside("bin");
    for name in ["cc", "gcc", "as", "ld", "rustc", "sh"] {
        fs::create_dir_all(&bin).unwrap();
        std::os::unix::fs::symlink(env::programs(name).next().unwrap(), bin.join(name)).unwrap();
    }
    project.gpu("build").env("PATH", &bin).fails(3, "nvcc needs g++");
    script(&bin.join("g++"), "echo 99");
    project.gpu("build").env("PATH", &bin).fails(3, "CUDA 12.9 accepts gcc 14 at most");
    project.gpu("detect --check").env("PATH", &bin).fails(3, "host-compiler = \"gcc 11\"");
    script(&bin.join("g++-12"), &format!("exec {:?} -DVALUE=12 \"$@\"", real_compiler()));
    project.gpu("build").env("PATH", &bin).ok();
    project.assert_stores(12);
}

#[test]
#[ignore = "needs a toolkit"]
fn a_compiler_that_is_killed_blames_the_machine() {
    let project = Project::new();
    let dies = "[[ $* == *store.cu* ]] && kill -9 $$\nexec g++ \"$@\"";
    let compiler = script(&project.beside("bin/g++"), dies);
    project.gpu("build").env("NVCC_CCBIN", compiler).fails(3, "most likely for memory");
}

#[test]
#[ignore = "needs a toolkit"]
fn a_build_that_is_interrupted_or_killed_leaves_nothing_stale() {
    let project = Project::new();
    let (hold, held) = (project.beside("hold"), project.beside("held"));
    let waits = format!("[[ $* == *-cubin* && -e {hold:?} ]] && touch {held:?} && sleep 600");
    let toolkit = tools::wrapped_toolkit(&project.beside("toolkit"), "nvcc", &waits);
    let build = || project.gpu("build").env(vars::TOOLKIT, &toolkit);
    for (signal, value) in [(libc::SIGINT, 2), (libc::SIGKILL, 3)] {
        project.write("include/value.h", format!("#define VALUE {value}"));
        fs::write(&hold, "").unwrap();
        let running = build().start();
        wait_until("ptxas would run", || held.exists());
        running.signal(signal);
        running.exits(128 + signal);
        [&hold, &held].into_iter().for_each(|file| fs::remove_file(file).unwrap());
        build().ok();
        project.assert_stores(value);
    }
}

#[test]
#[ignore = "needs a toolkit"]
fn two_builds_at_once_share_a_cache() {
    let (first, second) = (Project::new(), Project::new());
    second.edit("include/value.h", "1001", "1002");
    let running = [&first, &first, &second]
        .map(|it| it.gpu("build").env(vars::CACHE, first.beside("cache")).start());
    running.into_iter().for_each(|it| drop(it.exits(0)));
    first.assert_stores(1001);
    second.assert_stores(1002);
}

#[test]
#[ignore = "needs a toolkit"]
fn damaged_cache_files_are_made_again() {
    fn damage(path: &Path, is_hit: &dyn Fn(&[u8]) -> bool) -> usize {
        match fs::read(path) {
            Ok(content) if is_hit(&content) => {
                fs::write(path, &content[..content.len() / 2]).map(|()| 1).unwrap()
            }
            _ => files::children(path, "").iter().map(|it| damage(it, is_hit)).sum(),
        }
    }

    let project = Project::new();
    project.gpu("build").ok();
    let is_code = |content: &[u8]| !content.starts_with(b"[");
    for (kind, is_hit) in [
        ("blobs", &is_code as &dyn Fn(&[u8]) -> bool),
        ("blobs", &|_| true),
        ("entries", &|_| true),
    ] {
        assert!(damage(&project.beside("cache/kernels-v1").join(kind), is_hit) > 0);
        project.clean();
        project.gpu("build").ok().says("to sm_80");
        project.assert_stores(1001);
    }
}

#[test]
#[ignore = "needs a toolkit"]
fn a_cache_that_is_off_or_cannot_be_written_only_costs_time() {
    let project = Project::new();
    project.gpu("build").env(vars::CACHE, "off").ok();
    project.clean();
    let under_a_file = project.root.join("build.rs/cache");
    project
        .gpu("build")
        .env(vars::CACHE, under_a_file)
        .ok()
        .says("building without the cache")
        .says("to sm_80");
    project.assert_stores(1001);
}
