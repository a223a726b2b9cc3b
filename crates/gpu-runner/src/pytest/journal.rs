//! What the pytest processes of one script have reported. It does no IO.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    ops::Range,
    path::PathBuf,
};

use gpu_core::Error;
use serde::Deserialize;

#[derive(Debug, Default)]
pub(crate) struct Journal {
    /// Empty if the script ran no pytest.
    pub(crate) processes: BTreeSet<u32>,
    /// In the order in which they started.
    pub(crate) tests: Vec<PytestTest>,
    /// The reason for each.
    pub(crate) skipped_files: BTreeMap<String, String>,
    /// Those of the user's own `--junitxml`.
    pub(crate) junit_files: BTreeSet<PathBuf>,
}

#[derive(Debug)]
pub(crate) struct PytestTest {
    /// What the watcher knows it by.
    pub(crate) key: String,
    pub(crate) process: u32,
    pub(crate) node_id: String,
    /// Its node id, with a number if the script ran it before.
    pub(crate) name: String,
    pub(crate) outcome: Outcome,
    /// Why it failed or was skipped.
    pub(crate) text: String,
    pub(crate) seconds: f64,
    /// The bytes that the sanitizer's log gained while it ran.
    pub(crate) log: Range<u64>,
    /// Set if this is no test, but a fixture that several share. What it launches is then not put
    /// down to the test that happened to come first.
    pub(crate) fixture: Option<SharedFixture>,
    /// The names of those that it uses.
    pub(crate) fixtures: Vec<String>,
}

#[derive(Debug, Deserialize)]
pub(crate) struct SharedFixture {
    name: String,
    /// How the node ids of the tests that can see it start.
    place: String,
}

impl PytestTest {
    /// Whether `other` is this very test, or one that uses this fixture.
    pub(crate) fn is_tested_by(&self, other: &Self) -> bool {
        match &self.fixture {
            None => self.key == other.key,
            Some(_) if other.fixture.is_some() => false,
            // A test can also ask for a fixture while it runs.
            Some(_) if self.node_id == other.node_id => true,
            Some(it) => other.node_id.starts_with(&it.place) && other.fixtures.contains(&it.name),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Outcome {
    Passed,
    Failed,
    Skipped,
    /// It cannot capture its graph under the sanitizer.
    Unchecked,
    /// Its process crashed, exited or was stopped.
    Unfinished,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case", tag = "event")]
enum Event {
    Session { process: u32, junit: Option<PathBuf> },
    Started { key: String, process: u32, name: String, fixtures: Vec<String>, at: u64 },
    Fixture { key: String, process: u32, fixture: SharedFixture, test: String, log: Range<u64> },
    Ended { key: String, outcome: Outcome, text: String, seconds: f64, at: u64 },
    SkippedFile { name: String, text: String },
}

impl Journal {
    pub(crate) fn parse(bytes: &[u8]) -> Result<Self, Error> {
        let (mut journal, mut runs) = (Self::default(), HashMap::new());
        for event in serde_json::Deserializer::from_slice(bytes).into_iter() {
            match event.map_err(|error| unreadable(error.to_string()))? {
                Event::Session { process, junit } => {
                    journal.processes.insert(process);
                    journal.junit_files.extend(junit);
                }
                Event::SkippedFile { name, text } => _ = journal.skipped_files.insert(name, text),
                // Each module, class or process may set it up again.
                Event::Fixture { key, .. } if journal.tests.iter().any(|it| it.key == key) => {}
                Event::Fixture { key, process, fixture, test, log } => {
                    journal.tests.push(PytestTest {
                        key,
                        process,
                        node_id: test,
                        name: format!("{}::{} (fixture)", fixture.place, fixture.name),
                        outcome: Outcome::Passed,
                        text: String::new(),
                        seconds: 0.0,
                        log,
                        fixture: Some(fixture),
                        fixtures: Vec::new(),
                    });
                }
                Event::Started { key, process, name: node_id, fixtures, at } => {
                    let name =
                        match runs.entry(node_id.clone()).and_modify(|n| *n += 1).or_insert(1) {
                            1 => node_id.clone(),
                            number => format!("{node_id} ({number})"),
                        };
                    let (outcome, text) = (Outcome::Unfinished, String::new());
                    let (seconds, log) = (0.0, at..u64::MAX);
                    journal.tests.push(PytestTest {
                        key,
                        process,
                        node_id,
                        name,
                        outcome,
                        text,
                        seconds,
                        log,
                        fixture: None,
                        fixtures,
                    });
                }
                Event::Ended { key, outcome, text, seconds, at } => {
                    let test = journal.tests.iter_mut().rfind(|test| test.key == key);
                    let test =
                        test.ok_or_else(|| unreadable("a test ends that never started".into()))?;
                    (test.outcome, test.text, test.seconds, test.log.end) =
                        (outcome, text, seconds, at);
                }
            }
        }
        Ok(journal)
    }
}

pub(crate) fn unreadable(why: String) -> Error {
    Error::check("pytest's results cannot be read")
        .note(why)
        .hint("check that TMPDIR has room, and that the script writes nothing above its folder")
}

#[cfg(test)]
mod tests {
    use super::*;

    const STARTED: &str =
        r#"{"event":"started","key":"1.1","process":1,"name":"a","fixtures":[],"at":5}"#;
    const ENDED: &str =
        r#"{"event":"ended","key":"1.1","outcome":"passed","text":"","seconds":1,"at":9}"#;

    #[test]
    fn a_test_that_runs_again_gets_a_number_and_one_with_no_end_is_unfinished() {
        let tests = Journal::parse([STARTED, ENDED, STARTED].concat().as_bytes()).unwrap().tests;
        assert_eq!(
            (&*tests[0].name, tests[0].outcome, &tests[0].log),
            ("a", Outcome::Passed, &(5..9))
        );
        assert_eq!((&*tests[1].name, tests[1].outcome), ("a (2)", Outcome::Unfinished));
    }

    #[test]
    fn a_damaged_journal_is_never_taken_for_an_empty_one() {
        for text in [&STARTED[..20], ENDED, "<xml/>"] {
            assert!(Journal::parse(text.as_bytes()).is_err(), "{text}");
        }
    }
}
