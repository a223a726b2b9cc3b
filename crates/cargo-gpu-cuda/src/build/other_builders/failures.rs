//! Finds the nvcc calls that failed on the project's own sources, although the builder may have gone on.

use std::path::Path;

use gpu_core::Error;
use gpu_host::files::near;
use gpu_wrapper::record::Record;

use super::Examiner;
use crate::build::annotations;

/// The first of this build, anywhere in the project.
pub(crate) fn failed_call(examiner: &Examiner<'_>) -> Option<Error> {
    let ledger = examiner.wrapping.settings.ledger();
    let records = Vec::from_iter(ledger.sections().flat_map(|section| section.records()));
    let failures = own_failures(examiner, &records, &examiner.prepared.project.root);
    failures
        .filter(|record| record.time >= examiner.started)
        .min_by_key(|record| record.time)
        .map(|record| report(examiner, record))
}

/// A builder also tries out sources that it writes itself, and flags on one of the project's. A later
/// call for the same output replaces a failure's record.
pub(super) fn own_failures<'r>(
    examiner: &Examiner<'_>,
    records: &'r [Record],
    root: &Path,
) -> impl Iterator<Item = &'r Record> {
    let is_own = move |record: &Record, source: &Path| {
        let was_there = examiner.was_there_before(source);
        let is_generated = source
            .ancestors()
            .any(|folder| folder.join("CACHEDIR.TAG").exists() && folder.starts_with(root));
        source.starts_with(root) && !is_generated && (was_there || record.time < examiner.started)
    };
    let was_a_trial = |failed: &Record| {
        let is_later_success = |other: &Record| other.failure.is_none() && other.time > failed.time;
        failed.output == Path::new("/dev/null")
            && records
                .iter()
                .any(|other| other.sources == failed.sources && is_later_success(other))
    };
    records.iter().filter(move |record| {
        record.failure.is_some()
            && record.sources.iter().any(|source| is_own(record, source))
            && !was_a_trial(record)
    })
}

/// The error for a failure that ends the build.
pub(super) fn report(examiner: &Examiner<'_>, record: &Record) -> Error {
    let (error, source) = (error(record), record.sources.first().unwrap_or(&record.output));
    annotations::show_error(examiner.prepared.ui, &error, &record.folder, source);
    error
}

pub(super) fn error(record: &Record) -> Error {
    let sources = gpu_core::join(record.sources.iter().map(|source| near(source).display()), ", ");
    Error::compile(format!("could not compile {sources}"))
        .notes(record.failure.iter().map(|said| said.trim_end()))
        .hint("correct the first error above, and build again")
}
