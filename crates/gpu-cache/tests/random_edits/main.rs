//! After any sequence of edits, some of them during a compile, a build gives what a clean one does.
//!
//! The real preprocessor stands for the compiler here, which allows thousands of steps. An
//! end-to-end test takes a few of the same steps through cargo and nvcc.

mod steps;

use std::{
    cell::Cell,
    path::{Path, PathBuf},
    process::Command,
};

use gpu_cache::{
    disk::Cache,
    input::Input,
    memo::{BlobCheck, Memo, Preview, SourceCompiler, SourceJob},
    observer::Observer,
    portable::PortablePaths,
    preprocessed::{HeaderKind, Preprocessed},
    record::Product,
    shadowing::IncludeFolders,
    storage::Storage,
};
use gpu_core::Result;
use gpu_host::store::Store;

use crate::steps::{COMPILERS_FOLDERS, PREPARATION, UserStep, UserSteps};

const SOURCE: &str = "src/kernel.cu";

struct Preprocessor<'a> {
    root: &'a Path,
    storage: &'a Storage,
    flags: &'a [String],
    /// To run once the source has been read.
    edit: Cell<Option<&'a str>>,
}

fn shell(root: &Path, command: &str) {
    Command::new("sh").args(["-c", command]).current_dir(root).output().unwrap();
}

impl Preprocessor<'_> {
    fn own_folders(&self) -> [String; 2] {
        let absolute = |folder| self.root.join(folder).canonicalize().unwrap();
        COMPILERS_FOLDERS.map(|folder| absolute(folder).display().to_string())
    }

    fn run(&self) -> Vec<u8> {
        let mut command = Command::new("g++");
        command.args(["-E", "-xc++", "-nostdinc", SOURCE]).args(self.flags).current_dir(self.root);
        let output = command
            .args(self.own_folders().map(|folder| format!("-idirafter{folder}")))
            .output()
            .unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        output.stdout
    }

    /// As the build script does it. It gives the code, and the inputs for the receipt.
    fn build(&self) -> (Vec<u8>, Vec<Input>) {
        let folders = self.flags.iter().filter_map(|flag| flag.strip_prefix("-I"));
        let job = SourceJob {
            inputs: vec![Input::setting("the source", SOURCE)],
            preprocessing: vec![Input::setting("a flag", self.flags.join(" "))],
            include_folders: IncludeFolders {
                named: folders.map(str::to_owned).collect(),
                compilers_own: self.own_folders().to_vec(),
                pre_included: Vec::new(),
            },
            depends_on_text_only: true,
            shows_its_text: true,
        };
        let observer = Observer::new(self.root);
        // One of the compiler's own folders stands for a part of the store.
        let store = Store::at(self.own_folders()[0].clone().into());
        let paths = PortablePaths::new(&store, None);
        let memo = Memo::new(self.storage, &observer, &paths, BlobCheck::Exists);
        let attempt =
            memo.current_attempt(&job).unwrap_or_else(|| memo.compile(&job, self).unwrap());
        let code = self.storage.blob(attempt.product.content.as_ref().unwrap()).unwrap();
        (code, memo.current_inputs(&[attempt]).unwrap())
    }
}

/// The one line that is not a marker.
fn code_in(output: &[u8]) -> Vec<u8> {
    String::from_utf8_lossy(output).lines().find(|line| line.starts_with("int ")).unwrap().into()
}

impl SourceCompiler for Preprocessor<'_> {
    type State = Vec<u8>;

    fn preprocess(&self) -> Result<Preview<Vec<u8>>> {
        let output = self.run();
        if let Some(edit) = self.edit.take() {
            shell(self.root, edit);
        }
        let mut text = Preprocessed::read(std::slice::from_ref(&output));
        text.files.insert(SOURCE.to_owned(), HeaderKind::User);
        Ok(Preview { text, diagnostics: String::new(), state: code_in(&output) })
    }

    fn compile(
        &self,
        preview: Option<Preview<Vec<u8>>>,
        _: Option<String>,
    ) -> Result<(Product, Preprocessed)> {
        let preview = preview.map_or_else(|| self.preprocess(), Ok)?;
        let content = Some(self.storage.put_blob(&preview.state)?);
        Ok((Product { content, ..Product::default() }, preview.text))
    }
}

#[test]
#[ignore = "needs g++"]
fn a_build_always_ends_with_the_code_of_a_clean_one() {
    let folder = tempfile::tempdir().unwrap();
    let root: PathBuf = folder.path().canonicalize().unwrap().join("work/package");
    gpu_host::files::write_atomically(
        &root.join(SOURCE),
        b"#include \"a.h\"\nint value = VALUE;\n",
    )
    .unwrap();
    shell(&root, PREPARATION);
    let storage = Storage::new(None, Cache::at(&folder.path().join("cache")));

    let mut flags = UserSteps::first_flags();
    let mut last_build: Option<(Vec<u8>, Vec<Input>)> = None;
    let steps = UserSteps::take(400);
    for (index, step) in steps.iter().enumerate() {
        let during = match step {
            UserStep::Edit(command) => {
                shell(&root, command);
                continue;
            }
            UserStep::Flags(new) => {
                (flags, last_build) = (new.clone(), None);
                continue;
            }
            UserStep::Build { during } => during.as_deref(),
        };
        let compiler =
            Preprocessor { root: &root, storage: &storage, flags: &flags, edit: Cell::new(during) };
        // As the command does it: the script runs while its receipt is stale, and at most twice.
        let is_current = |build: &Option<(Vec<u8>, Vec<Input>)>| {
            build
                .as_ref()
                .is_some_and(|(_, inputs)| Observer::new(&root).first_changed(inputs).is_none())
        };
        for _ in 0..2 {
            if !is_current(&last_build) {
                last_build = Some(compiler.build());
            }
        }
        let recent = &steps[index.saturating_sub(8)..=index];
        assert!(is_current(&last_build), "step {index} stays stale: {recent:#?}");
        let built = String::from_utf8_lossy(&last_build.as_ref().unwrap().0);
        assert_eq!(
            built,
            String::from_utf8_lossy(&code_in(&compiler.run())),
            "step {index}: {recent:#?}"
        );
    }
}
