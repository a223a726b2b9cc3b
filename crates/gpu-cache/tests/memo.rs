//! When the memo gives an earlier result, with a compiler that only copies its header.

use std::{
    cell::{Cell, RefCell},
    fs,
    path::PathBuf,
};

use gpu_cache::{
    disk::Cache,
    input::{Input, Subject},
    memo::{BlobCheck, Memo, Preview, SourceCompiler, SourceJob},
    observer::Observer,
    portable::PortablePaths,
    preprocessed::{HeaderKind, Preprocessed},
    record::{Attempt, Product},
    shadowing::IncludeFolders,
    storage::Storage,
};
use gpu_core::Result;
use gpu_host::{files, store::Store};

/// A package with `a.h`, which includes a header from outside it.
struct Fixture {
    folder: tempfile::TempDir,
    storage: Storage,
    job: SourceJob,
    warning: &'static str,
    /// What `a.h` becomes after each of the next reads, last first.
    edits: RefCell<Vec<&'static str>>,
    compiles: Cell<usize>,
}

impl Fixture {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let storage = Storage::new(None, Cache::at(&folder.path().join("cache")));
        let job = SourceJob {
            inputs: vec![Input::setting("the source", "a.cu")],
            preprocessing: Vec::new(),
            include_folders: IncludeFolders::default(),
            depends_on_text_only: true,
            shows_its_text: true,
        };
        let (edits, compiles) = Default::default();
        let fixture = Self { folder, storage, job, warning: "", edits, compiles };
        fixture.write("package/a.h", "1");
        fixture.write("outside/b.h", "b");
        fixture
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        files::write_atomically(&self.path(name), text.as_bytes()).unwrap();
    }

    fn with_memo<T>(&self, blob_check: BlobCheck, work: impl FnOnce(&Memo<'_>) -> T) -> T {
        let (observer, store) =
            (Observer::new(&self.path("package")), Store::at(self.path("store")));
        work(&Memo::new(&self.storage, &observer, &PortablePaths::new(&store, None), blob_check))
    }

    fn cached(&self) -> Option<Attempt> {
        self.with_memo(BlobCheck::HasItsDigest, |memo| memo.current_attempt(&self.job))
    }

    /// Gives the code, and the inputs for the receipt.
    fn build(&self) -> (String, Vec<Input>) {
        self.with_memo(BlobCheck::Exists, |memo| {
            let compile = || memo.compile(&self.job, self).unwrap();
            let attempt = memo.current_attempt(&self.job).unwrap_or_else(compile);
            let code = self.storage.blob(attempt.product.content.as_ref().unwrap()).unwrap();
            (String::from_utf8(code).unwrap(), memo.current_inputs(&[attempt]).unwrap())
        })
    }

    fn is_current(&self, inputs: &[Input]) -> bool {
        Observer::new(&self.path("package")).first_changed(inputs).is_none()
    }
}

impl SourceCompiler for Fixture {
    type State = String;

    fn preprocess(&self) -> Result<Preview<String>> {
        let outside = self.path("outside/b.h");
        let both = fs::read_to_string(self.path("package/a.h"))? + &fs::read_to_string(&outside)?;
        if let Some(text) = self.edits.borrow_mut().pop() {
            self.write("package/a.h", text);
        }
        let mut text = Preprocessed::read(&[both.clone().into()]);
        text.files.insert("a.h".to_owned(), HeaderKind::User);
        text.files.insert(outside.display().to_string(), HeaderKind::System);
        Ok(Preview { text, diagnostics: self.warning.to_owned(), state: both.trim().to_owned() })
    }

    fn compile(
        &self,
        preview: Option<Preview<String>>,
        _: Option<String>,
    ) -> Result<(Product, Preprocessed)> {
        self.compiles.set(self.compiles.get() + 1);
        let Preview { text, state, .. } = preview.map_or_else(|| self.preprocess(), Ok)?;
        let content = Some(self.storage.put_blob(state.as_bytes())?);
        Ok((Product { content, diagnostics: self.warning.to_owned(), ..Product::default() }, text))
    }
}

#[test]
fn a_result_is_stale_after_a_change_to_any_header_or_define() {
    let mut fixture = Fixture::new();
    for (file, text, code) in [("package/a.h", "2", "2b"), ("outside/b.h", "c", "2c")] {
        let (_, inputs) = fixture.build();
        assert!(fixture.cached().is_some() && fixture.is_current(&inputs));
        fixture.write(file, text);
        assert!(fixture.cached().is_none() && !fixture.is_current(&inputs));
        assert_eq!(fixture.build().0, code);
    }
    fixture.job.preprocessing.push(Input::setting("a define", "A"));
    assert!(fixture.cached().is_none());
}

#[test]
fn only_relative_paths_are_inputs_of_the_package() {
    let fixture = Fixture::new();
    fixture.build();
    let subjects = fixture.cached().unwrap().package_inputs.into_iter().map(|input| input.subject);
    assert_eq!(
        Vec::from_iter(subjects),
        [Subject::File("a.h".into()), Subject::HeadersUnder(String::new())]
    );
}

#[test]
fn moved_lines_spare_the_compile_unless_a_flag_or_a_warning_can_see_them() {
    for (depends_on_text_only, warning, compiles) in [
        (true, "", 1),
        (true, "other.h(1): warning", 1),
        (true, "a.h(1): warning", 2),
        (false, "", 2),
    ] {
        let mut fixture = Fixture { warning, ..Fixture::new() };
        fixture.job.depends_on_text_only = depends_on_text_only;
        fixture.build();
        fixture.write("package/a.h", "\n1");
        assert_eq!(fixture.build().0, "1b");
        assert_eq!(fixture.compiles.get(), compiles, "{warning}");
    }
}

#[test]
fn a_new_warning_from_the_preprocessor_is_not_lost() {
    let mut fixture = Fixture::new();
    fixture.build();
    fixture.warning = "#warning do not ship";
    fixture.write("package/a.h", "\n1");
    fixture.build();
    assert_eq!(fixture.cached().unwrap().product.diagnostics, fixture.warning);
}

#[test]
fn a_result_is_kept_only_if_its_header_is_known_to_be_the_one_that_was_compiled() {
    for (edits, shows_its_text, is_kept) in [
        (vec!["1"], true, true),
        (vec!["1"], false, false),
        (vec!["2"], true, false),
        (vec!["2", "1"], true, false),
    ] {
        let mut fixture = Fixture::new();
        fixture.job.shows_its_text = shows_its_text;
        fixture.edits.replace(edits.clone());
        let (_, inputs) = fixture.build();
        assert_eq!(fixture.cached().is_some(), is_kept, "{edits:?}");
        assert_eq!(fixture.is_current(&inputs), is_kept, "{edits:?}");
        assert!(inputs.iter().any(|input| input.subject == Subject::File("a.h".into())));
    }
}

#[test]
fn a_result_whose_blob_is_lost_is_made_again() {
    let fixture = Fixture::new();
    fixture.build();
    let product = fixture.cached().unwrap().product;
    let inputs = [Input::setting("its PTX", "1")];
    let stored = || fixture.with_memo(BlobCheck::Exists, |memo| memo.product(&inputs));
    fixture.with_memo(BlobCheck::Exists, |memo| memo.put_product(&inputs, &product)).unwrap();
    assert_eq!(stored().unwrap().content, product.content);

    let blob = product.content.unwrap().to_string();
    fs::remove_file(fixture.path(&format!("cache/kernels-v1/blobs/{}/{blob}", &blob[..2])))
        .unwrap();
    assert!(stored().is_none() && fixture.cached().is_none());
    assert_eq!(fixture.build().0, "1b");
}
