//! Looks up the device code of some files in the ledger.

use std::{
    cell::OnceCell,
    collections::BTreeSet,
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::Result;
use gpu_core::Error;
use gpu_host::files::{self, near};
use gpu_wrapper::{
    device_code::{self, DeviceCode, Fingerprint},
    freshness::FreshnessCheck,
    ledger::Section,
    record::Record,
};
use itertools::Itertools;

use super::CodeStore;
use crate::build::{prepared::Prepared, verified::CheckedPackage, wrapping::Wrapping};

pub(crate) struct Examiner<'a> {
    pub(super) prepared: &'a Prepared<'a>,
    pub(super) wrapping: &'a Wrapping,
    /// When the build started.
    pub(super) started: SystemTime,
    pub(super) store: CodeStore,
    /// Of NVIDIA's static libraries, which are large, and so are read only if need be.
    nvidias_code: OnceCell<BTreeSet<Fingerprint>>,
}

#[derive(Default)]
pub(super) struct Findings<'r> {
    pub(super) current: Vec<CurrentCode<'r>>,
    pub(super) stale: Vec<StaleCode<'r>>,
    /// What no recorded call has made.
    pub(super) unknown: Vec<DeviceCode>,
    /// Whether some of the code is a kernel crate's, which has been verified as that.
    pub(super) has_kernel_crates_code: bool,
}

pub(super) struct CurrentCode<'r> {
    pub(super) code: DeviceCode,
    pub(super) record: &'r Record,
    /// Of the relocatable code that it was linked from.
    pub(super) parts: Vec<&'r Record>,
}

pub(super) struct StaleCode<'r> {
    pub(super) place: String,
    pub(super) record: &'r Record,
    pub(super) why: String,
}

enum Lookup<'r> {
    Current(&'r Record),
    Stale(&'r Record, String),
    Unknown,
}

impl<'a> Examiner<'a> {
    pub(crate) fn new(
        prepared: &'a Prepared<'a>,
        wrapping: &'a Wrapping,
        started: SystemTime,
    ) -> Self {
        let store = CodeStore::open(wrapping.settings.ledger());
        Self { prepared, wrapping, started, store, nvidias_code: OnceCell::new() }
    }

    /// `section` has the time when these records were last verified.
    pub(super) fn examine<'r>(
        &self,
        files: &[PathBuf],
        records: &'r [Record],
        section: &Section,
        kernel_crates: &[CheckedPackage],
    ) -> Result<Findings<'r>> {
        let known = records.iter().flat_map(|record| record.code.clone());
        let crates_code = BTreeSet::from_iter(kernel_crates.iter().flat_map(fingerprints));
        let known = BTreeSet::from_iter(known.chain(crates_code.iter().cloned()));
        let scans = files.iter().map(|file| self.store.scan(file, &known));
        let found = scans.collect::<Result<Vec<_>>>()?.concat();

        let mut freshness = FreshnessCheck::new(&self.wrapping.settings, section, self.started);
        let mut findings = Findings::default();
        for code in found.into_iter().unique_by(|code| code.fingerprint.digest.clone()) {
            if crates_code.contains(&code.fingerprint) {
                findings.has_kernel_crates_code = true;
                continue;
            }
            let mut pending = vec![code.fingerprint.clone()];
            let mut current = Vec::new();
            while let Some(fingerprint) = pending.pop() {
                match look_up(&fingerprint, records, &mut freshness) {
                    Lookup::Current(record) => {
                        pending.extend(
                            record.linked_code.iter().filter(|_| current.is_empty()).cloned(),
                        );
                        current.push(record);
                    }
                    Lookup::Stale(record, why) => {
                        findings.stale.push(StaleCode { place: code.place.clone(), record, why });
                    }
                    Lookup::Unknown if self.is_third_party(&code, &fingerprint) => {}
                    Lookup::Unknown => findings.unknown.push(code.clone()),
                }
            }
            if let [record, parts @ ..] = &current[..] {
                findings.current.push(CurrentCode { code, record, parts: parts.to_vec() });
            }
        }
        let linked = findings.current.iter().flat_map(|found| found.record.linked_code.clone());
        let linked = BTreeSet::from_iter(linked);
        findings.current.retain(|found| !linked.contains(&found.code.fingerprint));
        Ok(findings)
    }

    fn is_third_party(&self, code: &DeviceCode, fingerprint: &Fingerprint) -> bool {
        let globs = self.prepared.project.policy.third_party.iter();
        let read_nvidias = || {
            let libraries = files::children(&self.wrapping.setup.environment.lib(), "lib");
            let archives = libraries.iter().filter(|file| file.extension() == Some("a".as_ref()));
            archives.flat_map(|archive| device_code::fingerprints(archive)).collect()
        };
        globs.flat_map(|glob| glob::Pattern::new(glob)).any(|glob| glob.matches(&code.binary))
            || self.nvidias_code.get_or_init(read_nvidias).contains(fingerprint)
    }
}

fn fingerprints(package: &CheckedPackage) -> impl Iterator<Item = Fingerprint> {
    package.built.modules.iter().flat_map(|module| device_code::fingerprints(&module.artifact))
}

/// Several calls may have made the same bytes, and one that is current is enough.
fn look_up<'r>(
    fingerprint: &Fingerprint,
    records: &'r [Record],
    freshness: &mut FreshnessCheck<'_>,
) -> Lookup<'r> {
    let candidates = records.iter().filter(|record| record.code.contains(fingerprint));
    let mut lookup = Lookup::Unknown;
    for record in candidates.sorted_by_key(|record| record.time) {
        match freshness.why_stale(record) {
            None => return Lookup::Current(record),
            Some(why) => lookup = Lookup::Stale(record, why),
        }
    }
    lookup
}

impl StaleCode<'_> {
    pub(super) fn error(&self) -> Error {
        let made_from = self.record.sources.first().unwrap_or(&self.record.output);
        Error::check(format!("{} holds stale kernels: {}", shown(&self.place), self.why))
            .note(format!("they are from {}", near(made_from).display()))
            .hint("the builder takes them for current even now: delete its build folder, and check that nothing is writing to the sources")
    }

    /// Every builder compiles a source again that is newer than its output.
    pub(super) fn touch_sources(&self) {
        for source in &self.record.sources {
            // What stays stale is reported after the next try.
            let _ = files::set_modified(source, SystemTime::now());
        }
    }
}

pub(super) fn unknown_code_error(code: &DeviceCode) -> Error {
    Error::check(format!("{} holds kernels that this toolkit did not compile", shown(&code.place)))
        .note("they are left from another build, or the builder has an nvcc of its own")
        .hint(format!(
            "delete its build folder, and have it take nvcc from PATH, CUDACXX, NVCC or CUDA_HOME; \
             if the code is someone else's, add {:?} to `third-party`",
            code.binary
        ))
}

fn shown(place: &str) -> std::path::Display<'_> {
    near(Path::new(place)).display()
}
