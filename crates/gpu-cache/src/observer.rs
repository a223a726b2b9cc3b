//! Looks at inputs as they are now.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use gpu_core::digest::Digest;
use gpu_host::{cmd, command::Cmd, files};

use crate::{
    change_detector::ChangeDetector,
    hashing,
    input::{Input, Subject},
    listing,
};

/// A file can change again within one tick of the file system's clock, and keep its stamp.
const COARSEST_TICK: Duration = Duration::from_secs(2);

/// It remembers what it saw, since most sources of a crate read the same headers.
#[derive(Debug)]
pub struct Observer {
    root: PathBuf,
    seen: Mutex<HashMap<Subject, Input>>,
}

impl Observer {
    /// Relative paths start at `root`.
    pub fn new(root: &Path) -> Self {
        Self { root: root.to_owned(), seen: Mutex::default() }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Takes these as current. It has no other way to know a setting.
    pub(crate) fn assume<'a>(&self, inputs: impl IntoIterator<Item = &'a Input>) {
        self.seen().extend(inputs.into_iter().map(|input| (input.subject.clone(), input.clone())));
    }

    pub fn observe(&self, subject: Subject) -> Input {
        self.remembered(&Input { subject, digest: None, stamp: None })
    }

    /// The input as it is now, whatever was seen before.
    pub(crate) fn observe_again(&self, subject: Subject) -> Input {
        self.look(&self.observe(subject))
    }

    /// Reads in one go those files whose stamps have changed, as all have on another machine.
    pub(crate) fn look_at_all(&self, earlier: &[Input]) {
        let (mut unread, mut files) = (Vec::new(), Vec::new());
        for input in earlier.iter().filter(|input| !self.seen().contains_key(&input.subject)) {
            let Subject::File(path) = &input.subject else { continue };
            let file = self.root.join(path);
            let stamp = settled_stamp(&file);
            if stamp.is_some() && stamp != input.stamp {
                unread.push(Input { stamp, ..input.clone() });
                files.push(file);
            }
        }
        for (input, digest) in unread.into_iter().zip(hashing::digest_files(&files)) {
            let now = Input { digest: Some(digest), ..input };
            self.seen().entry(now.subject.clone()).or_insert(now);
        }
    }

    pub(crate) fn is_current(&self, input: &Input) -> bool {
        input.digest.is_some() && self.remembered(input).digest == input.digest
    }

    pub fn first_changed<'a>(&self, inputs: &'a [Input]) -> Option<&'a Input> {
        inputs.iter().find(|input| !self.is_current(input))
    }

    /// The input with today's stamp, if it is current, so that the next check need not read it.
    pub(crate) fn restamped(&self, input: &Input) -> Input {
        if self.is_current(input) { self.remembered(input) } else { input.clone() }
    }

    /// The input as a compiler that has just ended saw it. It has no digest if that is not certain.
    pub(crate) fn observe_after_use(
        &self,
        subject: Subject,
        changes: &mut ChangeDetector,
    ) -> Input {
        let mut input = self.observe_again(subject);
        let is_unchanged = match &input.subject {
            Subject::File(path) => changes.is_content_unchanged(&self.root.join(path)),
            Subject::HeadersUnder(folder) => {
                let mut paths =
                    listing::headers(&self.root, folder).into_iter().chain([folder.clone()]);
                paths.all(|path| changes.is_name_unchanged(&self.root.join(path)))
            }
            Subject::NamesIn(folder) => changes.is_content_unchanged(&self.root.join(folder)),
            _ => true,
        };
        input.digest = input.digest.filter(|_| is_unchanged);
        input
    }

    fn remembered(&self, earlier: &Input) -> Input {
        if let Some(input) = self.seen().get(&earlier.subject) {
            return input.clone();
        }
        let input = self.look(earlier);
        self.seen().insert(input.subject.clone(), input.clone());
        input
    }

    fn look(&self, earlier: &Input) -> Input {
        let subject = earlier.subject.clone();
        match &earlier.subject {
            Subject::Setting(_) => Input { subject, digest: None, stamp: None },
            Subject::Variable(name) => Input::variable(name),
            Subject::Program(name) => {
                let output = cmd!("{name} --version").and_then(|mut command| command.capture());
                Input::new(subject, Digest::from_parts(output.map(|output| output.stdout)))
            }
            Subject::WatchedVariable(_) | Subject::WatchedPath(_) => Input::watched(subject),
            Subject::HeadersUnder(folder) => {
                let paths = listing::headers(&self.root, folder);
                let names = paths.iter().map(|path| path.strip_prefix(folder).unwrap_or(path));
                Input::new(subject, Digest::from_parts(names))
            }
            Subject::SourcesUnder(folder) => {
                Input::new(subject, Digest::from_parts(listing::sources(&self.root, folder).files))
            }
            Subject::File(path) => look_unless_stamped(&self.root.join(path), earlier, |file| {
                std::fs::read(file)
                    .map_or(Digest::from_parts(["absent"]), |bytes| hashing::digest(&bytes))
            }),
            Subject::NamesIn(path) => {
                look_unless_stamped(&self.root.join(path), earlier, |folder| {
                    let entries = files::children(folder, "");
                    Digest::from_parts(
                        entries
                            .iter()
                            .filter_map(|entry| Some(entry.file_name()?.as_encoded_bytes())),
                    )
                })
            }
        }
    }

    fn seen(&self) -> MutexGuard<'_, HashMap<Subject, Input>> {
        self.seen.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Calls `read`, unless the path has the stamp that it had `earlier`.
fn look_unless_stamped(path: &Path, earlier: &Input, read: impl FnOnce(&Path) -> Digest) -> Input {
    let stamp = settled_stamp(path);
    let known = earlier.digest.clone().filter(|_| stamp.is_some() && stamp == earlier.stamp);
    Input {
        subject: earlier.subject.clone(),
        digest: Some(known.unwrap_or_else(|| read(path))),
        stamp,
    }
}

fn settled_stamp(path: &Path) -> Option<String> {
    let has_settled =
        |metadata: &_| files::change_time(metadata).elapsed().is_ok_and(|age| age > COARSEST_TICK);
    path.metadata().ok().filter(has_settled).map(|metadata| files::stamp(&metadata))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_that_keeps_size_and_mtime_is_a_change() {
        let folder = tempfile::tempdir().unwrap();
        let write = |text: &str| {
            std::fs::write(folder.path().join("a.h"), text).unwrap();
            files::back_date(&folder.path().join("a.h")).unwrap();
        };
        write("1");
        let input = Observer::new(folder.path()).observe(Subject::File("a.h".into()));
        assert!(Observer::new(folder.path()).is_current(&input));
        write("2");
        assert!(!Observer::new(folder.path()).is_current(&input));
    }

    #[test]
    fn only_an_equal_stamp_of_a_settled_file_spares_reading_it() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("new.h"), "").unwrap();
        let observe = |path: &str| Observer::new(folder.path()).observe(Subject::File(path.into()));
        assert_eq!(observe("new.h").stamp, None);

        let is_current = |input: &Input| Observer::new(folder.path()).is_current(input);
        let trusted = Input { digest: Some(Digest::new("other")), ..observe("/etc/passwd") };
        assert!(is_current(&trusted));
        for stamp in [None, Some("other".to_owned())] {
            assert!(!is_current(&Input { stamp, ..trusted.clone() }));
        }
    }

    #[test]
    fn files_that_are_read_in_one_go_get_their_own_digests() {
        let subjects =
            (0..20).map(|dots| Subject::File(format!("/etc/{}passwd", "./".repeat(dots))));
        let earlier =
            Vec::from_iter(subjects.map(|subject| Input::new(subject, Digest::new("other"))));
        let observer = Observer::new("/".as_ref());
        observer.look_at_all(&earlier);
        assert_eq!(observer.seen().len(), earlier.len());
        for Input { subject, .. } in earlier {
            assert_eq!(
                observer.observe(subject.clone()),
                Observer::new("/".as_ref()).observe(subject)
            );
        }
    }

    #[test]
    fn a_header_that_appears_during_a_compile_leaves_its_file_and_folder_uncertain() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir(folder.path().join("inc")).unwrap();
        let mut changes = ChangeDetector::start(&[]);
        std::fs::write(folder.path().join("inc/new.h"), "").unwrap();
        let observer = Observer::new(folder.path());
        for subject in [
            Subject::File("inc/new.h".into()),
            Subject::HeadersUnder("inc".into()),
            Subject::NamesIn("inc".into()),
        ] {
            let input = observer.observe_after_use(subject, &mut changes);
            assert_eq!(input.digest, None, "{input:?}");
        }
    }

    #[test]
    fn restamping_never_makes_a_changed_input_current() {
        let observer = Observer::new("/".as_ref());
        let now = observer.observe(Subject::File("/etc/passwd".into()));
        assert_eq!(observer.restamped(&Input { stamp: None, ..now.clone() }), now);
        let changed = Input::new(now.subject, Digest::new("other"));
        assert_eq!(observer.restamped(&changed), changed);
    }

    #[test]
    fn a_setting_is_current_only_if_it_is_known_and_equal() {
        let (observer, toolkit) =
            (Observer::new("/".as_ref()), Input::setting("the toolkit", "12.9"));
        observer.assume([&toolkit]);
        assert!(observer.is_current(&toolkit));
        assert!(!observer.is_current(&Input::setting("the toolkit", "13.1")));
        assert!(!observer.is_current(&Input::setting("a flag", "12.9")));
    }
}
