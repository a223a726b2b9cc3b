//! Remembers what each step made from which inputs.
//!
//! Which headers a source includes is known only after compiling it. So a source's entry holds
//! several attempts, each with the files that it read, and the one whose files match is the hit.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use gpu_core::{Result, digest::Digest};

use crate::{
    change_detector::ChangeDetector,
    disk,
    input::{self, Input, Subject},
    observer::Observer,
    portable::PortablePaths,
    preprocessed::{HeaderKind, Preprocessed},
    record::{Attempt, MOST_ATTEMPTS, Product, ResultName},
    shadowing::{self, IncludeFolders},
    storage::Storage,
};

const LOST: &str = "the cache lost it";

/// A source to compile, and all that is known to decide the result before it is read.
pub struct SourceJob {
    pub inputs: Vec<Input>,
    /// The inputs that reach the result only through the preprocessed text.
    pub preprocessing: Vec<Input>,
    pub include_folders: IncludeFolders,
    /// Whether two texts with the same [`Preprocessed::code`] give the same result.
    pub depends_on_text_only: bool,
    /// Whether the text that a compile gives back is the very one that it compiled. A compiler launcher
    /// preprocesses once more, out of sight.
    pub shows_its_text: bool,
}

/// A source that has been through the preprocessor, and no further.
pub struct Preview<State> {
    pub text: Preprocessed,
    pub diagnostics: String,
    /// What lets the compiler go on from here.
    pub state: State,
}

pub trait SourceCompiler {
    type State;

    fn preprocess(&self) -> Result<Preview<Self::State>>;

    /// `why` is the reason against the latest attempt, if there was one.
    fn compile(
        &self,
        preview: Option<Preview<Self::State>>,
        why: Option<String>,
    ) -> Result<(Product, Preprocessed)>;
}

/// How sure the memo has to be of a blob before it calls that a hit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BlobCheck {
    Exists,
    HasItsDigest,
}

/// The inputs outside the package. They are judged once, since most sources share one list.
#[derive(Default)]
struct OutsideList {
    inputs: Vec<Input>,
    change: Option<String>,
}

pub struct Memo<'a> {
    pub storage: &'a Storage,
    observer: &'a Observer,
    paths: &'a PortablePaths,
    blob_check: BlobCheck,
    outside_lists: Mutex<HashMap<Digest, Option<Arc<OutsideList>>>>,
    used: Mutex<BTreeSet<ResultName>>,
}

impl<'a> Memo<'a> {
    pub fn new(
        storage: &'a Storage,
        observer: &'a Observer,
        paths: &'a PortablePaths,
        blob_check: BlobCheck,
    ) -> Self {
        let (outside_lists, used) = Default::default();
        Self { storage, observer, paths, blob_check, outside_lists, used }
    }

    /// The product of a step that reads nothing but `inputs`.
    pub fn product(&self, inputs: &[Input]) -> Option<Product> {
        let key = input::key(inputs);
        self.storage
            .entry(&key)
            .filter(|product| self.has(product))
            .inspect(|_| self.note_use(key, None))
    }

    pub fn put_product(&self, inputs: &[Input], product: &Product) -> Result<()> {
        let key = input::key(inputs);
        self.storage.put_entry(&key, product).inspect(|()| self.note_use(key, None))
    }

    /// An attempt whose every input is as it was.
    pub fn current_attempt(&self, job: &SourceJob) -> Option<Attempt> {
        let mut attempts = self.attempts(job).into_iter();
        let current = attempts.find(|attempt| self.why_stale(job, attempt).is_none())?;
        self.note_use(input::key(&job.inputs), Some(&current));
        Some(current)
    }

    /// The results that were read or written so far.
    pub fn used(&self) -> Vec<ResultName> {
        self.used.lock().unwrap_or_else(PoisonError::into_inner).iter().cloned().collect()
    }

    fn note_use(&self, key: Digest, attempt: Option<&Attempt>) {
        let name = ResultName { key, attempt: attempt.map(Attempt::identity) };
        self.used.lock().unwrap_or_else(PoisonError::into_inner).insert(name);
    }

    /// Makes a new attempt. It stops after the preprocessor if an earlier one had the same code.
    pub fn compile(&self, job: &SourceJob, compiler: &impl SourceCompiler) -> Result<Attempt> {
        let attempts = self.attempts(job);
        let folders = job.include_folders.named.iter().map(String::as_str).chain([""]);
        let likely: Vec<_> = folders.map(|folder| self.observer.root().join(folder)).collect();
        let changes = ChangeDetector::start(&likely);
        let may_stop_early = job.depends_on_text_only && !attempts.is_empty();
        let preview = if may_stop_early { Some(compiler.preprocess()?) } else { None };
        if let Some(preview) = &preview
            && let Some(same) = attempts.iter().find(|attempt| self.has_same_code(attempt, preview))
        {
            let inputs = self.inputs_of_text(job, &preview.text, compiler, changes);
            return self.record(job, &preview.text, same.product.clone(), inputs);
        }
        let why = attempts.first().and_then(|latest| self.why_stale(job, latest));
        let (product, text) = compiler.compile(preview, why)?;
        let inputs = self.inputs_of_text(job, &text, compiler, changes);
        self.record(job, &text, product, inputs)
    }

    /// Every input of these attempts, for the receipt. `None` if the cache has lost some.
    pub fn current_inputs(&self, attempts: &[Attempt]) -> Option<Vec<Input>> {
        let lists: BTreeSet<_> = attempts.iter().map(|attempt| &attempt.outside_inputs).collect();
        let lists: Vec<_> =
            lists.into_iter().map(|list| self.outside_list(list)).collect::<Option<_>>()?;
        let in_package = attempts.iter().flat_map(|attempt| &attempt.package_inputs);
        let all: BTreeSet<_> =
            in_package.chain(lists.iter().flat_map(|list| &list.inputs)).collect();
        Some(all.into_iter().map(|input| self.observer.restamped(input)).collect())
    }

    /// The files that the preprocessor read in these attempts. `None` if the cache has lost some.
    pub fn files_read(&self, attempts: &[Attempt]) -> Option<BTreeMap<String, HeaderKind>> {
        let mut all = BTreeMap::new();
        for attempt in attempts {
            let files: Vec<(String, _)> =
                serde_json::from_slice(&self.storage.blob(&attempt.files)?).ok()?;
            all.extend(files.into_iter().map(|(file, kind)| (self.paths.local(&file), kind)));
        }
        Some(all)
    }

    fn attempts(&self, job: &SourceJob) -> Vec<Attempt> {
        self.storage.entry(&input::key(&job.inputs)).unwrap_or_default()
    }

    fn why_stale(&self, job: &SourceJob, attempt: &Attempt) -> Option<String> {
        if attempt.preprocessing != input::key(&job.preprocessing) {
            return Some("the defines, include folders or target list changed".to_owned());
        }
        if attempt.project.as_deref().is_some_and(|root| Some(root) != self.paths.project()) {
            return Some("its code holds the path of another checkout".to_owned());
        }
        if let Some(changed) = self.observer.first_changed(&attempt.package_inputs) {
            return Some(changed.describe_change());
        }
        match self.outside_list(&attempt.outside_inputs) {
            Some(list) if self.has(&attempt.product) && self.has_blob(&attempt.files) => {
                list.change.clone()
            }
            _ => Some(LOST.to_owned()),
        }
    }

    /// Whether the attempt's product is right for this text, although an input changed.
    fn has_same_code<State>(&self, attempt: &Attempt, preview: &Preview<State>) -> bool {
        let warnings = self.paths.with_project(&attempt.product.diagnostics);
        // A new `#warning` leaves the code as it was.
        let has_no_new_warning = preview.diagnostics.lines().all(|line| warnings.contains(line));
        // A warning names a line, which may have moved if its file changed.
        let is_named = |input: &&Input| matches!(&input.subject, Subject::File(path) if warnings.contains(path));
        let outside = self.outside_list(&attempt.outside_inputs).unwrap_or_default();
        let mut named = attempt.package_inputs.iter().chain(&outside.inputs).filter(is_named);
        attempt.code == preview.text.code
            && has_no_new_warning
            && named.all(|input| self.observer.is_current(input))
            && self.has(&attempt.product)
    }

    /// The inputs that gave this text. One that is not certain has no digest.
    fn inputs_of_text(
        &self,
        job: &SourceJob,
        text: &Preprocessed,
        compiler: &impl SourceCompiler,
        mut changes: ChangeDetector,
    ) -> Vec<Input> {
        let subjects = || {
            let mut subjects =
                shadowing::subjects(self.observer.root(), text, &job.include_folders);
            subjects.extend(text.files.keys().cloned().map(Subject::File));
            subjects.into_iter()
        };
        let inputs: Vec<_> = subjects()
            .map(|subject| self.observer.observe_after_use(subject, &mut changes))
            .collect();
        if are_certain(&inputs) || !job.shows_its_text {
            return inputs;
        }

        // Change times also move when an editor saves a neighbour, or when a file server has another
        // clock. Files that give the same text again are as good as those that the compiler read.
        let look =
            || Vec::from_iter(subjects().map(|subject| self.observer.observe_again(subject)));
        let before = look();
        let gives_same_text = compiler.preprocess().is_ok_and(|preview| preview.text == *text);
        let after = look();
        let digests =
            |inputs: &[Input]| Vec::from_iter(inputs.iter().map(|input| input.digest.clone()));
        if gives_same_text && digests(&before) == digests(&after) { after } else { inputs }
    }

    /// Keeps the attempt, unless something that it depends on may have changed under the compiler.
    fn record(
        &self,
        job: &SourceJob,
        text: &Preprocessed,
        product: Product,
        inputs: Vec<Input>,
    ) -> Result<Attempt> {
        let may_keep = are_certain(&inputs);
        let (outside, package_inputs): (Vec<_>, Vec<_>) =
            inputs.into_iter().partition(is_outside_package);
        let portable = with_paths(outside.clone(), |path| self.paths.portable(path));
        let files = text.files.iter().map(|(file, kind)| (self.paths.portable(file), kind));
        let files = self.storage.put_blob(disk::to_json(&Vec::from_iter(files))?.as_bytes())?;
        let outside_inputs = self.storage.put_blob(disk::to_json(&portable)?.as_bytes())?;
        self.outside_lists().insert(outside_inputs.clone(), Some(self.judged(outside)));
        let preprocessing = input::key(&job.preprocessing);
        let attempt = Attempt {
            preprocessing,
            package_inputs,
            outside_inputs,
            files,
            code: text.code.clone(),
            project: self.paths.project().filter(|_| text.holds_project_path).map(str::to_owned),
            product,
        };
        if may_keep {
            let mut attempts = self.attempts(job);
            attempts.insert(0, attempt.clone());
            attempts.truncate(MOST_ATTEMPTS);
            self.storage.put_entry(&input::key(&job.inputs), &attempts)?;
        }
        self.note_use(input::key(&job.inputs), Some(&attempt));
        Ok(attempt)
    }

    fn has(&self, product: &Product) -> bool {
        product.blobs().all(|digest| self.has_blob(digest))
    }

    fn has_blob(&self, digest: &Digest) -> bool {
        match self.blob_check {
            BlobCheck::Exists => self.storage.has_blob(digest),
            BlobCheck::HasItsDigest => self.storage.blob(digest).is_some(),
        }
    }

    fn outside_list(&self, digest: &Digest) -> Option<Arc<OutsideList>> {
        let read = || {
            let portable = serde_json::from_slice(&self.storage.blob(digest)?).ok()?;
            Some(self.judged(with_paths(portable, |path| self.paths.local(path))))
        };
        self.outside_lists().entry(digest.clone()).or_insert_with(read).clone()
    }

    fn judged(&self, inputs: Vec<Input>) -> Arc<OutsideList> {
        self.observer.look_at_all(&inputs);
        let change = self.observer.first_changed(&inputs).map(Input::describe_change);
        Arc::new(OutsideList { inputs, change })
    }

    fn outside_lists(&self) -> MutexGuard<'_, HashMap<Digest, Option<Arc<OutsideList>>>> {
        self.outside_lists.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn are_certain(inputs: &[Input]) -> bool {
    inputs.iter().all(|input| input.digest.is_some())
}

fn is_outside_package(input: &Input) -> bool {
    input.subject.clone().path_mut().is_some_and(|path| path.starts_with('/'))
}

fn with_paths(mut inputs: Vec<Input>, change: impl Fn(&str) -> String) -> Vec<Input> {
    for path in inputs.iter_mut().filter_map(|input| input.subject.path_mut()) {
        *path = change(path);
    }
    inputs
}
