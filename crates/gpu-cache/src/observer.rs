//! Looks at inputs as they are now.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use gpu_core::digest::Digest;
use gpu_host::files;

use crate::{
    hashing,
    input::{Input, Subject},
    listing,
    stillness::Stillness,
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
        for (input, digest) in unread.into_iter().zip(hashing::of_many_files(&files)) {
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
    pub(crate) fn observe_after_use(&self, subject: Subject, stillness: &mut Stillness) -> Input {
        let mut input = self.observe_again(subject);
        let is_still = match &input.subject {
            Subject::File(path) => stillness.of_content(&self.root.join(path)),
            Subject::HeadersUnder(folder) => {
                let mut paths =
                    listing::headers(&self.root, folder).into_iter().chain([folder.clone()]);
                paths.all(|path| stillness.of_name(&self.root.join(path)))
            }
            Subject::NamesIn(folder) => stillness.of_content(&self.root.join(folder)),
            _ => true,
        };
        input.digest = input.digest.filter(|_| is_still);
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
            Subject::WatchedVariable(_) | Subject::WatchedPath(_) => Input::watched(subject),
            Subject::HeadersUnder(folder) => {
                let paths = listing::headers(&self.root, folder);
                let names = paths.iter().map(|path| path.strip_prefix(folder).unwrap_or(path));
                Input::new(subject, Digest::of_all(names))
            }
            Subject::SourcesUnder(folder) => {
                Input::new(subject, Digest::of_all(listing::sources(&self.root, folder).files))
            }
            Subject::File(path) => look_unless_stamped(&self.root.join(path), earlier, |file| {
                std::fs::read(file)
                    .map_or(Digest::of_all(["absent"]), |bytes| hashing::digest(&bytes))
            }),
            Subject::NamesIn(path) => {
                look_unless_stamped(&self.root.join(path), earlier, |folder| {
                    let entries = files::children(folder, "");
                    Digest::of_all(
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
    fn a_setting_is_current_only_if_it_is_known_and_equal() {
        let (observer, toolkit) =
            (Observer::new("/".as_ref()), Input::setting("the toolkit", "12.9"));
        observer.assume([&toolkit]);
        assert!(observer.is_current(&toolkit));
        assert!(!observer.is_current(&Input::setting("the toolkit", "13.1")));
        assert!(!observer.is_current(&Input::setting("a flag", "12.9")));
    }
}
