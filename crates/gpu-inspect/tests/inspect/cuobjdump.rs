//! The reader agrees with cuobjdump's plain dump on what real toolkits make.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use gpu_core::{
    arch::Sm,
    dump,
    image::{Code, Image},
    version::Version,
};
use gpu_inspect::{
    Compression, Container, ContainerEntry, GpuVerdict, InspectRequest, inspect, read_file,
};
use tempfile::TempDir;

use crate::bytes::wheel;

const TARGETS: &str = "-gencode arch=compute_80,code=[sm_80,compute_80] \
                       -gencode arch=compute_90a,code=[sm_90a,compute_90a] \
                       -gencode arch=compute_100f,code=[sm_100f,compute_100f]";

#[derive(Debug, Clone, PartialEq)]
struct ComparedImage {
    image: Image,
    isa: Option<Version>,
    is_compressed: bool,
}

/// A toolkit, and a folder with sources for it.
struct ToolkitSandbox {
    toolkit: PathBuf,
    folder: TempDir,
}

impl ToolkitSandbox {
    fn all() -> Vec<Self> {
        let list = env::var_os("GPU_TEST_TOOLKITS").expect("set GPU_TEST_TOOLKITS");
        env::split_paths(&list).map(Self::new).collect()
    }

    fn new(toolkit: PathBuf) -> Self {
        let bench = Self { toolkit, folder: tempfile::tempdir().unwrap() };
        fs::write(bench.path("k.cu"), "__global__ void k(float* x) { *x += 1; }").unwrap();
        fs::write(bench.path("main.cpp"), "int main() {}").unwrap();
        bench
    }

    fn path(&self, file: &str) -> PathBuf {
        self.folder.path().join(file)
    }

    fn run(
        &self,
        tool: &str,
        arguments: impl IntoIterator<Item: AsRef<std::ffi::OsStr>>,
    ) -> String {
        let mut command = Command::new(self.toolkit.join("bin").join(tool));
        let output = command.args(arguments).current_dir(&self.folder).output().unwrap();
        assert!(output.status.success(), "{command:?}: {}", output.stderr.escape_ascii());
        String::from_utf8(output.stdout).unwrap()
    }

    fn nvcc(&self, arguments: &str) -> String {
        self.run("nvcc", arguments.split_whitespace())
    }

    fn release(&self) -> Version {
        let banner = self.nvcc("--version");
        Version::leading(banner.split_once(", V").unwrap().1).unwrap()
    }

    fn dump(&self, file: &Path) -> Vec<ComparedImage> {
        let text = self.run("cuobjdump", [file]);
        let listed = text.split("\nFatbin ").skip(1).map(|block| {
            let image = dump::parse(&format!("\nFatbin {block}"))[0].image;
            let version =
                block.split_once("code version = [").unwrap().1.split_once(']').unwrap().0;
            let isa = (image.code == Code::Ptx).then(|| version.replace(',', ".").parse().unwrap());
            ComparedImage {
                image,
                isa,
                is_compressed: block.lines().any(|line| line == "compressed"),
            }
        });
        listed.collect()
    }

    #[track_caller]
    fn assert_agrees(&self, file: &Path) {
        let dump = self.dump(file);
        assert!(!dump.is_empty(), "{file:?}");
        assert_eq!(ours(file), dump, "{file:?} by {:?}", self.toolkit);
    }
}

fn containers(file: &Path) -> Vec<Container> {
    read_file(file).unwrap().parts.into_iter().flat_map(|part| part.containers).collect()
}

fn ours(file: &Path) -> Vec<ComparedImage> {
    let entries = containers(file).into_iter().flat_map(|container| container.entries);
    let listed = entries.map(|entry| match entry {
        ContainerEntry::Image { shipped, isa, compression, .. } => ComparedImage {
            image: shipped.image,
            isa,
            is_compressed: compression != Compression::None,
        },
        undecoded => panic!("{file:?} has {undecoded}"),
    });
    listed.collect()
}

fn verdict(file: &Path, gpu: u32) -> GpuVerdict {
    let request = InspectRequest { gpus: vec![Sm(gpu)], ..Default::default() };
    inspect(&[file], request).unwrap().files[0].gpus[0].verdict
}

#[test]
#[ignore = "needs GPU_TEST_TOOLKITS"]
fn every_suffix_and_compression_agrees() {
    for bench in ToolkitSandbox::all() {
        let mut all = Vec::new();
        for mode in ["--compress-mode=none", "--compress-mode=size", "-Xfatbin=-compress-all"] {
            bench.nvcc(&format!("-fatbin {TARGETS} {mode} k.cu -o k.fatbin"));
            let file = bench.path("k.fatbin");
            all.extend(fs::read(&file).unwrap());
            let GpuVerdict::Native { driver } = verdict(&file, 103) else { panic!("{mode}") };
            assert_eq!(driver.major, bench.release().major, "{mode}");
        }
        fs::write(bench.path("all.fatbin"), all).unwrap();
        bench.assert_agrees(&bench.path("all.fatbin"));
    }
}

#[test]
#[ignore = "needs GPU_TEST_TOOLKITS"]
fn every_host_format_agrees() {
    for bench in ToolkitSandbox::all() {
        bench.nvcc(&format!("-c {TARGETS} -Xcompiler=-fPIC k.cu -o k.o"));
        bench.nvcc("-c main.cpp -o main.o");
        bench.nvcc("-lib main.o k.o -o libk.a");
        bench.nvcc("-shared -arch=sm_80 k.o -o libk.so");
        bench.nvcc("-arch=sm_80 main.o k.o -o program");
        let release = bench.release();
        for file in ["k.o", "libk.a", "libk.so", "program"].map(|name| bench.path(name)) {
            bench.assert_agrees(&file);
            assert_eq!(verdict(&file, 86), GpuVerdict::Native { driver: release.first_of_major() });
            // nvcc's link adds a container with no kernel and no PTX.
            assert_eq!(verdict(&file, 120), GpuVerdict::Jit { driver: release }, "{file:?}");
        }
        let members = ["libk.so", "libk.a"].map(|name| bench.path(name));
        let [library, archive] = members.each_ref().map(|path| fs::read(path).unwrap());
        let file = bench.path("k.whl");
        fs::write(&file, wheel(&[("k/libk.so", &library), ("k/libk.a", &archive)])).unwrap();
        assert_eq!(ours(&file), members.map(|path| bench.dump(&path)).concat());
    }
}

#[test]
#[ignore = "needs GPU_TEST_TOOLKITS"]
fn a_device_link_leaves_only_its_sass() {
    for bench in ToolkitSandbox::all() {
        bench.nvcc("-dc -arch=sm_80 k.cu -o k.o");
        bench.nvcc("-arch=sm_80 k.o main.cpp -o program");
        for (name, on_hopper) in [("k.o", GpuVerdict::Unknown), ("program", GpuVerdict::WillNotRun)]
        {
            bench.assert_agrees(&bench.path(name));
            assert!(verdict(&bench.path(name), 80).runs(), "{name}");
            assert_eq!(verdict(&bench.path(name), 90), on_hopper, "{name}");
        }
    }
}

/// cuobjdump's plain dump lists no image for these.
#[test]
#[ignore = "needs GPU_TEST_TOOLKITS"]
fn bare_images_and_lto_ir_get_their_verdicts() {
    for bench in ToolkitSandbox::all() {
        let release = bench.release();
        bench.nvcc("-ptx -arch=compute_100a k.cu -o k.ptx");
        bench.run("ptxas", ["-arch=sm_100a", "k.ptx", "-o", "k.cubin"]);
        bench.nvcc("-fatbin -rdc=true -gencode arch=compute_80,code=lto_80 k.cu -o k.lto");
        let [ptx, cubin, lto] = ["k.ptx", "k.cubin", "k.lto"].map(|name| bench.path(name));
        assert_eq!(verdict(&ptx, 100), GpuVerdict::Jit { driver: release });
        assert_eq!(verdict(&ptx, 103), GpuVerdict::WillNotRun);
        assert!(verdict(&cubin, 100).runs());
        assert_eq!(verdict(&cubin, 103), GpuVerdict::Unknown);
        assert_eq!(verdict(&lto, 80), GpuVerdict::Unknown);
    }
}

#[test]
#[ignore = "needs GPU_TEST_TOOLKITS and GPU_TEST_LIBRARY"]
fn a_library_of_nvidias_agrees() {
    let library = env::var_os("GPU_TEST_LIBRARY").expect("set GPU_TEST_LIBRARY");
    let library = fs::canonicalize(library).unwrap();
    for bench in ToolkitSandbox::all() {
        bench.assert_agrees(&library);
    }
}
