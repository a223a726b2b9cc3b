//! Looks up the device code of some files in the ledger.

use std::{
    cell::{OnceCell, RefCell},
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
use memchr::memmem;

use super::CodeStore;
use crate::build::{executables, prepared::Prepared, verified::CheckedPackage, wrapping::Wrapping};

pub(crate) struct Examiner<'a> {
    pub(super) prepared: &'a Prepared<'a>,
    pub(super) wrapping: &'a Wrapping,
    /// When the build started.
    pub(super) started: SystemTime,
    pub(super) store: CodeStore,
    /// Of NVIDIA's static libraries, which are large, and so are read only if need be.
    nvidias_code: OnceCell<BTreeSet<Fingerprint>>,
    touched: RefCell<BTreeSet<PathBuf>>,
}

#[derive(Default)]
pub(super) struct Findings<'r> {
    pub(super) current: Vec<CurrentCode<'r>>,
    pub(super) stale: Vec<StaleCode<'r>>,
    /// Stale objects that may have been linked in. Their device code does not show it, since they
    /// have none, or the same as a current one.
    pub(super) maybe_stale: Vec<StaleCode<'r>>,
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
        let (nvidias_code, touched) = Default::default();
        Self { prepared, wrapping, started, store, nvidias_code, touched }
    }

    /// Every builder compiles a source again that is newer than its output.
    pub(super) fn touch_sources(&self, stale: &StaleCode<'_>) {
        for source in &stale.record.sources {
            // What stays stale is reported after the next try.
            let _ = files::set_modified(source, SystemTime::now());
            self.touched.borrow_mut().insert(source.clone());
        }
    }

    /// Whether the builder did not write it during this build.
    pub(super) fn was_there_before(&self, source: &Path) -> bool {
        self.touched.borrow().contains(source)
            || source.metadata().is_ok_and(|file| files::change_time(&file) < self.started)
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
        findings.add_stale_host_code(files, records, &mut freshness);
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

impl<'r> Findings<'r> {
    fn add_stale_host_code(
        &mut self,
        files: &[PathBuf],
        records: &'r [Record],
        freshness: &mut FreshnessCheck<'_>,
    ) {
        let objects = records.iter().filter(|record| {
            let is_host_code = !record.command_line().mode.is_device_code_only();
            record.failure.is_none() && !record.sources.is_empty() && is_host_code
        });
        let objects = objects.filter(|record| record.output.is_file());
        let objects = Vec::from_iter(objects.map(|it| (it, freshness.changed_input(it))));
        let current = objects.iter().filter(|(_, why)| why.is_none()).map(|(record, _)| record);
        for (record, why) in &objects {
            let is_shipped =
                |found: &CurrentCode<'_>| record.code.contains(&found.code.fingerprint);
            let could_ship = record.code.is_empty() || self.current.iter().any(is_shipped);
            let Some(why) = why.clone().filter(|_| could_ship) else { continue };
            let bytes = std::fs::read(&record.output).unwrap_or_default();
            let mut twins = current.clone().filter(|other| other.sources == record.sources);
            if twins.any(|twin| std::fs::read(&twin.output).is_ok_and(|other| other == bytes)) {
                continue;
            }
            // An archive holds its members as they are.
            let holds_it = |file: &&PathBuf| {
                executables::map(file).is_ok_and(|all| memmem::find(&all, &bytes).is_some())
            };
            let (list, place) = match files.iter().find(holds_it) {
                Some(file) => (&mut self.stale, file),
                None => (&mut self.maybe_stale, &record.output),
            };
            list.push(StaleCode { place: place.display().to_string(), record, why });
        }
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

    /// Whether a builder that goes by times takes it for current. If not, and the builder has just
    /// run, it has no use for this output any more.
    pub(super) fn looks_current(&self) -> bool {
        let modified = |file: &PathBuf| file.metadata().and_then(|it| it.modified()).ok();
        let made = modified(&self.record.output);
        self.record.sources.iter().all(|source| modified(source).is_some_and(|it| Some(it) <= made))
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
