//! Pinned libraries, and the snapshot that guards the others.

use std::{
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use gpu_core::vars;
use gpu_host::files;

use crate::support::{
    Project, Run, doubles,
    fakes::{Fake, Wheel},
    tools,
};

/// A virtual environment whose index has two versions of NCCL, and a bystander.
pub(crate) struct Venv {
    root: PathBuf,
}

impl Venv {
    pub(crate) fn new(root: &Path) -> Self {
        let python = tools::folder("GPU_TEST_PYTHON");
        Run::new(&python).line("-m venv").arg(root).ok();
        let wheels = root.join("wheels");
        for (version, needs) in [("2.27.7", "bystander==1.0"), ("2.21.5", "bystander==2.0")] {
            let libraries = &[Fake::nccl(version, "12.9")];
            Wheel { name: "nvidia-nccl-cu12", version, libraries, requires: &[needs] }
                .pack(&python, &wheels);
            Wheel { name: "bystander", version: &needs[11..], libraries: &[], requires: &[] }
                .pack(&python, &wheels);
        }
        Self { root: root.to_owned() }
    }

    pub(crate) fn activate(&self, run: Run) -> Run {
        let run = run.env("VIRTUAL_ENV", &self.root).first_on_path(&self.root.join("bin"));
        run.env("PIP_NO_INDEX", "1").env("PIP_FIND_LINKS", self.root.join("wheels"))
    }

    pub(crate) fn pip(&self, line: &str) -> String {
        self.activate(Run::new(self.root.join("bin/python")).line("-m pip").line(line)).ok().stdout
    }
}

#[test]
#[ignore = "needs a toolkit and Python"]
fn drift_is_caught_by_every_check_and_only_sync_puts_it_back() {
    let project = Project::new();
    let venv = Venv::new(&project.beside("venv"));
    let gpu = |line| {
        venv.activate(project.gpu(line))
            .on_gpus("86")
            .env(vars::SNAPSHOT, project.beside("snapshot"))
    };
    gpu("detect --check").fails(3, "does not exist");
    gpu("lock --from-host").ok();
    venv.pip("install nvidia-nccl-cu12==2.27.7");
    gpu("detect --check").ok();

    let lock = project.read("gpu.lock");
    gpu("lock --from-host").ok().says("NCCL 2.27.7");
    venv.pip("install nvidia-nccl-cu12==2.21.5");
    for line in ["detect --check", "smoke", "sanitize"] {
        gpu(line).fails(3, "2.27.7").says("2.21.5").never_says("Compiling");
    }
    gpu("sync --store-only").ok();
    assert_eq!(venv.pip("freeze"), "bystander==2.0\nnvidia-nccl-cu12==2.21.5\n");
    gpu("sync").ok().says("restored NCCL 2.27.7");
    assert_eq!(venv.pip("freeze"), "bystander==2.0\nnvidia-nccl-cu12==2.27.7\n");
    gpu("detect --check").ok();
    assert_eq!(project.read("gpu.lock"), lock);
}

#[test]
#[ignore = "needs a toolkit and the network"]
fn a_pinned_library_is_installed_for_compiling_linking_and_running() {
    let project = Project::new();
    project
        .policy("toolkit = 12.9\narchs = 80\nlibraries = { nvrtc = \"12.9\" }")
        .config("output = \"static\"");
    let call = "#include <nvrtc.h>\n__global__ void idle() {}\n\
        extern \"C\" int version() { int major, minor; nvrtcVersion(&major, &minor); return major * 10 + minor; }";
    project.write("src/store.cu", call);
    project.write("src/main.rs", "#[link(name = \"nvrtc\")]\nunsafe extern \"C\" { safe fn version() -> i32; }\nfn main() { print!(\"{}\", version()); }");
    let store = project.store_without_toolkits();
    let gpu =
        |line| project.gpu(line).env(vars::HOME, &store).env("CUDA_HOME", &tools::toolkits()[0]);

    let before = project.read("gpu.lock");
    gpu("lock").ok();
    let lock = project.read("gpu.lock");
    assert!(
        lock.contains("cuda-nvrtc-dev")
            && lock.lines().filter(|it| it.contains("cuda-nvcc")).all(|it| before.contains(it))
    );
    gpu("detect --check").fails(3, "NVRTC");
    gpu("build --bundle bundle.tgz").ok();
    gpu("build").ok();
    gpu("detect --check").ok().says("NVRTC 12.9").says("the loader picks this");
    assert_eq!(gpu("exec --").arg(project.executable()).ok().stdout, "129");

    let version = "int nvrtcVersion(int* major, int* minor) { *major = 12; *minor = 1; return 0; }";
    let other = Fake::new("libnvrtc.so.12", version).build(&project.beside("other"));
    let path = std::env::join_paths([other.parent().unwrap(), doubles::folder()]).unwrap();
    gpu("detect --check").env("LD_LIBRARY_PATH", path).ok();
    gpu("detect --check").env("LD_PRELOAD", other).fails(3, "12.1");

    files::remove(&store.join("libraries")).unwrap();
    gpu("smoke --load-only --bundle bundle.tgz").on_gpus("86").fails(3, "cargo gpu sync");
    ctrl_c_ends_the_download(gpu("sync --bundle bundle.tgz"));
    gpu("sync --bundle bundle.tgz").ok();
    gpu("smoke --load-only --bundle bundle.tgz").on_gpus("86").ok();
}

/// The mirror sends the start of a package, and then nothing.
fn ctrl_c_ends_the_download(run: Run) {
    let mirror = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", mirror.local_addr().unwrap());
    let running = run.env(vars::MIRROR, url).env("NO_PROXY", "127.0.0.1").start();
    let (mut stream, _) = mirror.accept().unwrap();
    BufReader::new(&stream).read_line(&mut String::new()).unwrap();
    stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 9999\r\n\r\nPK").unwrap();
    std::thread::sleep(Duration::from_millis(500));
    let start = Instant::now();
    running.signal(libc::SIGINT);
    running.exits(128 + libc::SIGINT);
    assert!(start.elapsed() < Duration::from_secs(30), "{:?}", start.elapsed());
}

#[test]
#[ignore = "needs a toolkit"]
fn a_snapshot_of_one_workspace_does_not_fail_another() {
    let (first, second) = (Project::new(), Project::new());
    let nccl = Fake::nccl("2.27.7", "12.9").build(&first.beside("lib"));
    let folder = nccl.parent().unwrap();
    first.policy(&format!("toolkit = [12.9, 13.1]\narchs = 80\nenv.LD_LIBRARY_PATH = {folder:?}"));
    let store = first.store_without_toolkits();
    let gpu = |project: &Project, line| {
        project.gpu(line).env(vars::HOME, &store).env("CUDA_HOME", &tools::toolkits()[0])
    };
    gpu(&first, "lock --from-host").ok().says("NCCL 2.27.7");
    gpu(&second, "detect --check").ok().says("there is no snapshot");
    files::remove(&nccl).unwrap();
    gpu(&first, "detect --check").fails(3, "NCCL changed");
}
