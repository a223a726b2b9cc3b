//! A kernel crate in a temporary folder.

use std::{
    cell::RefCell,
    fs::{self, File},
    path::{Path, PathBuf},
    time::Duration,
};

use gpu_core::{lock::Lock, vars};
use gpu_host::{files, store::Store};
use tempfile::TempDir;

use super::{COMMAND, Run, kept, repository, tools, write};

/// Stores a number that can be read back from the PTX.
pub(crate) const KERNEL: &str = "#include \"value.h\"\n\
    extern \"C\" __global__ void store(int* out) { *out = VALUE; }\n";

const MAIN: &str = "include!(concat!(env!(\"OUT_DIR\"), \"/gpu.rs\"));\n\
    fn main() { println!(\"{}\", std::hint::black_box(STORE).len()); }\n";

const LOCKED_COMPILER: &str = "host-compiler = \"gcc 11\"\n";
const POLICY: &str = "toolkit = [\"12.9\", \"13.1\"]\narchs = [\"80\"]";

/// Most of a first build is the dependencies, so projects take turns in a few target folders.
const TARGET_FOLDERS: usize = 4;

pub(crate) struct Project {
    pub(crate) root: PathBuf,
    pub(crate) target: PathBuf,
    /// `[package.metadata.gpu]`, `[workspace.metadata.gpu]`, and any other tables.
    tables: RefCell<[String; 3]>,
    folder: TempDir,
    _turn: File,
}

impl Project {
    /// A program named `fixture` with one kernel, `src/store.cu`, locked for sm_80.
    pub(crate) fn new() -> Self {
        Self::named("project")
    }

    pub(crate) fn named(name: &str) -> Self {
        let folder = tempfile::Builder::new().prefix("cargo-gpu-test-").tempdir().unwrap();
        let (target, turn) = take_target_folder();
        let tables = RefCell::new([
            "include = [\"include\"]".into(),
            [LOCKED_COMPILER, POLICY].concat(),
            String::new(),
        ]);
        let root = folder.path().canonicalize().unwrap().join(name);
        let project = Self { root, target, tables, folder, _turn: turn };
        project.clean();
        project.write_manifest();
        project.write("build.rs", "fn main() { gpu_build::build(); }");
        project.write("src/main.rs", MAIN);
        project.write("src/store.cu", KERNEL);
        project.write("include/value.h", "#ifndef VALUE\n#define VALUE 1001\n#endif\n");
        let ours = |name| fs::read_to_string(repository().join(name)).unwrap();
        project.write("Cargo.lock", ours("Cargo.lock"));
        project.write("gpu.lock", ours("gpu.lock").replace("[\"80\", \"90\"]", "[\"80\"]"));
        project
    }

    /// Makes it a project with a gpu.toml, which has the policy and these tables.
    pub(crate) fn without_cargo(&self, tables: &str) -> &Self {
        for name in ["Cargo.toml", "Cargo.lock", "build.rs", "src/main.rs"] {
            files::remove(&self.root.join(name)).unwrap();
        }
        self.write("gpu.toml", format!("{}\n{tables}", self.tables.borrow()[1]))
    }

    /// Makes it a crate whose build script has this body, and these build dependencies.
    pub(crate) fn with_builder(&self, dependencies: &str, main: &str) -> &Self {
        let [_, policy, others] = &*self.tables.borrow();
        let manifest = format!(
            "[package]\nname = \"fixture\"\nedition = \"2024\"\n[build-dependencies]\n{dependencies}\n\
             [workspace.metadata.gpu]\n{policy}\n{others}\n[profile.dev]\ndebug = false\nincremental = false\n"
        );
        self.write("Cargo.toml", manifest).write("build.rs", format!("fn main() {{\n{main}\n}}\n"))
    }

    /// A copy at another path, without what was built. It shares the cache.
    pub(crate) fn second_checkout(&self) -> PathBuf {
        let second = self.beside("second checkout");
        super::copy_folder(&self.root, &second);
        ["build", "dist"].iter().for_each(|name| files::remove(&second.join(name)).unwrap());
        second
    }

    /// Sets `[package.metadata.gpu]`, besides its `include`.
    pub(crate) fn config(&self, text: &str) -> &Self {
        self.table(0, format!("include = [\"include\"]\n{text}"))
    }

    pub(crate) fn policy(&self, text: &str) -> &Self {
        self.table(1, format!("{LOCKED_COMPILER}{text}"))
    }

    /// Takes `host-compiler` out of the policy and the lock.
    pub(crate) fn use_machines_compiler(&self) -> &Self {
        let policy = self.tables.borrow()[1].replace(LOCKED_COMPILER, "");
        let mut lock = Lock::parse(&self.read("gpu.lock"), "gpu.lock").unwrap();
        lock.requirements.host_compiler = None;
        lock.toolkits.iter_mut().for_each(|entry| entry.host_compiler.clear());
        self.write("gpu.lock", lock.to_string()).table(1, policy)
    }

    /// Takes the policy and the lock that the first release had.
    pub(crate) fn use_lock_of_format_1(&self) -> &Self {
        let lock = fs::read_to_string(repository().join("tests/fixtures/format-1/gpu.lock"));
        self.write("gpu.lock", lock.unwrap()).table(1, "archs = 80".to_owned())
    }

    /// A store of its own, which has nothing but the host compiler.
    pub(crate) fn store_without_toolkits(&self) -> PathBuf {
        let (store, shared) = (self.beside("store"), Store::locate().unwrap());
        files::link(&store.join("compilers"), &shared.root().join("compilers")).unwrap();
        store
    }

    pub(crate) fn other_tables(&self, text: &str) -> &Self {
        self.table(2, text.to_owned())
    }

    fn table(&self, index: usize, text: String) -> &Self {
        self.tables.borrow_mut()[index] = text;
        self.write_manifest()
    }

    fn write_manifest(&self) -> &Self {
        let [config, policy, others] = &*self.tables.borrow();
        let manifest = format!(
            "{}\n[package.metadata.gpu]\n{config}\n[workspace.metadata.gpu]\n{policy}\n{others}\n\
             [profile.dev]\ndebug = false\nincremental = false\n",
            Self::package("fixture")
        );
        self.write("Cargo.toml", manifest)
    }

    /// The start of a manifest that builds with this repository's gpu-build.
    pub(crate) fn package(name: &str) -> String {
        let gpu_build = repository().join("crates/gpu-build");
        format!(
            "[package]\nname = \"{name}\"\nversion = \"0.1.0\"\nedition = \"2024\"\n\
             [build-dependencies]\ngpu-build = {{ path = {gpu_build:?} }}"
        )
    }

    pub(crate) fn write(&self, path: &str, content: impl AsRef<[u8]>) -> &Self {
        write(&self.root.join(path), content);
        self
    }

    pub(crate) fn read(&self, path: &str) -> String {
        fs::read_to_string(self.root.join(path)).unwrap()
    }

    #[track_caller]
    pub(crate) fn edit(&self, path: &str, old: &str, new: &str) -> &Self {
        let text = self.read(path);
        assert!(text.contains(old), "no {old:?} in {path}");
        self.write(path, text.replace(old, new))
    }

    /// A path beside the project, which goes when it goes.
    pub(crate) fn beside(&self, name: &str) -> PathBuf {
        self.folder.path().canonicalize().unwrap().join(name)
    }

    /// As `cargo clean` would, but sparing the dependencies.
    pub(crate) fn clean(&self) {
        for folder in ["build", ".fingerprint"].map(|it| self.target.join("debug").join(it)) {
            files::children(&folder, "fixture").iter().for_each(|it| files::remove(it).unwrap());
        }
        files::remove(&self.executable()).unwrap();
    }

    pub(crate) fn run(&self, program: impl AsRef<Path>) -> Run {
        Run::new(program.as_ref())
            .in_folder(&self.root)
            .env("CARGO_TARGET_DIR", &self.target)
            .env(vars::CACHE, self.beside("cache"))
    }

    pub(crate) fn gpu(&self, line: &str) -> Run {
        self.run(COMMAND).line(line)
    }

    pub(crate) fn cargo(&self, line: &str) -> Run {
        self.run(env!("CARGO")).line(line)
    }

    pub(crate) fn executable(&self) -> PathBuf {
        self.target.join("debug/fixture")
    }

    /// What cuobjdump, run by hand, finds in the final program.
    pub(crate) fn dump(&self) -> String {
        tools::cuobjdump("-ptx", &self.executable())
    }

    #[track_caller]
    pub(crate) fn assert_stores(&self, value: u32) {
        let dump = self.dump();
        assert!(dump.contains(&format!(", {value};")), "{value} is not in\n{dump}");
    }
}

fn take_target_folder() -> (PathBuf, File) {
    loop {
        for index in 0..TARGET_FOLDERS {
            let turn = File::create(kept(&format!("target-{index}.lock"))).unwrap();
            if turn.try_lock().is_ok() {
                return (kept(&format!("target-{index}")), turn);
            }
        }
        std::thread::sleep(Duration::from_millis(50));
    }
}
