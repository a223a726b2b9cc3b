//! Says whether a recorded output is still what its call would make.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    time::SystemTime,
};

use gpu_cache::{input::Subject, listing, observer::Observer};
use gpu_host::files::{self, near};

use crate::{ledger::Section, record::Record, settings::Settings};

pub struct FreshnessCheck<'a> {
    settings: &'a Settings,
    /// When the command started.
    started: SystemTime,
    verified_at: Option<SystemTime>,
    observer: Observer,
    /// By folder: the headers in it that have changed since the section was verified, with the time.
    recent_headers: HashMap<PathBuf, Vec<(PathBuf, SystemTime)>>,
}

impl<'a> FreshnessCheck<'a> {
    pub fn new(settings: &'a Settings, section: &Section, started: SystemTime) -> Self {
        let (verified_at, observer) = (section.verified_at(), Observer::new("/".as_ref()));
        Self { settings, started, verified_at, observer, recent_headers: HashMap::new() }
    }

    /// `None` if it is current.
    pub fn why_stale(&mut self, record: &Record) -> Option<String> {
        if let Some(difference) = record.choices.difference(&self.settings.choices(&record.sources))
        {
            return Some(difference.to_owned());
        }
        self.changed_input(record).or_else(|| match self.verified_at {
            _ if record.time >= self.started => None,
            None => Some("its result is not in the cache".to_owned()),
            Some(verified_at) => self.shadowing_header(record, verified_at),
        })
    }

    /// Says which of the files that the call read has changed, if any has.
    pub fn changed_input(&mut self, record: &Record) -> Option<String> {
        let is_new = record.time >= self.started;
        record.inputs.files.iter().find_map(|input| {
            let Subject::File(path) = &input.subject else { return None };
            let path = Path::new(path);
            // pip compiles in folders that it deletes when it is done.
            let was_temporary = is_new && input.digest.is_some() && !path.exists();
            (!was_temporary && self.observer.first_changed(std::slice::from_ref(input)).is_some())
                .then(|| format!("{} changed", near(path).display()))
        })
    }

    /// A build writes headers of its own, so only a new one counts that could be found in place of
    /// one that was read.
    fn shadowing_header(&mut self, record: &Record, verified_at: SystemTime) -> Option<String> {
        let inputs = &record.inputs;
        for folder in &inputs.header_folders {
            let recent = self.recent_headers.entry(folder.clone());
            for (name, changed) in recent.or_insert_with(|| headers_since(folder, verified_at)) {
                let path = folder.join(&*name);
                let mut read =
                    inputs.paths().chain(inputs.store_headers.iter().map(PathBuf::as_path));
                if *changed > record.time
                    && !inputs.paths().any(|input| input == path)
                    && read.any(|header| header.ends_with(&*name))
                {
                    return Some(format!(
                        "{} is new, and may be found first",
                        near(&path).display()
                    ));
                }
            }
        }
        None
    }
}

/// Each is spelled from the folder.
fn headers_since(folder: &Path, time: SystemTime) -> Vec<(PathBuf, SystemTime)> {
    let with_time = |name: String| {
        let changed = files::change_time(&folder.join(&name).symlink_metadata().ok()?);
        (changed > time).then(|| (PathBuf::from(name), changed))
    };
    listing::headers(folder, "").into_iter().filter_map(with_time).collect()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use gpu_host::store::Prefix;

    use super::*;
    use crate::{
        command_line::tests::parse, plan::Plan, record::RecordedInputs, settings::tests::settings,
    };

    /// Why `a.cu`, which read `second/v.h` from `-Ifirst -Isecond`, is stale after `change`.
    fn why_stale(is_new: bool, change: impl FnOnce(&Path, &mut Settings)) -> Option<String> {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path();
        let mut settings = Settings {
            project: root.into(),
            ledger: Prefix(root.join(".ledger")),
            ..settings("80")
        };
        write(root, "second/v.h");
        let subjects = [Subject::File("second/v.h".into()), Subject::HeadersUnder("first".into())];
        let inputs = subjects.map(|subject| Observer::new(root).observe(subject));
        let (line, host_compiler) = (&parse("-c a.cu"), settings.host_compiler.clone());
        let plan = Plan { line, settings: &settings, folder: root, host_compiler };
        let mut record = Record::new(&plan, plan.sources(), "a.o".as_ref(), SystemTime::now());
        record.inputs = RecordedInputs::new(&plan, inputs);
        let section = settings.ledger().section(None);
        section.mark_verified().unwrap();

        std::thread::sleep(Duration::from_millis(20));
        change(root, &mut settings);
        let started = if is_new { record.time } else { SystemTime::now() };
        FreshnessCheck::new(&settings, &section, started).why_stale(&record)
    }

    fn write(root: &Path, file: &str) {
        files::write_atomically(&root.join(file), file.as_bytes()).unwrap();
    }

    #[test]
    fn an_edit_or_other_targets_make_an_output_stale_and_a_touch_does_not() {
        assert_eq!(why_stale(false, |root, _| write(root, "second/v.h")), None);
        for is_new in [false, true] {
            let edited =
                why_stale(is_new, |root, _| std::fs::write(root.join("second/v.h"), "").unwrap());
            assert!(edited.unwrap().ends_with("v.h changed"));
        }
        let for_90 = why_stale(false, |_, now| now.targets = settings("90").targets);
        assert_eq!(for_90.unwrap(), "the target list changed");
    }

    #[test]
    fn a_header_that_is_gone_is_excused_only_right_after_the_call() {
        let remove = |root: &Path, _: &mut Settings| files::remove(&root.join("second")).unwrap();
        assert_eq!(why_stale(true, remove), None);
        assert!(why_stale(false, remove).is_some());
    }

    #[test]
    fn a_new_header_counts_only_if_it_could_be_found_first() {
        assert!(why_stale(false, |root, _| write(root, "first/v.h")).unwrap().contains("is new"));
        assert_eq!(why_stale(false, |root, _| write(root, "first/other.h")), None);
        assert_eq!(why_stale(false, |root, _| write(root, "first/install/v.h")), None);
    }
}
