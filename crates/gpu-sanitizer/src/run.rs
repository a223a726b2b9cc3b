//! The verdict of a whole run.

use std::collections::BTreeMap;

use crate::{Outcome, Verdict};
use gpu_core::{Error, ErrorKind, Result, join};

/// Succeeds only if no test went wrong and each tool found at least one clean.
pub fn conclude<'a>(outcomes: impl IntoIterator<Item = &'a Outcome>) -> Result<()> {
    let outcomes: Vec<_> = outcomes.into_iter().collect();
    if outcomes.is_empty() {
        return Err(Error::check("no test matched, so nothing was checked")
            .hint("check the filter and the selected packages; doctests are left out"));
    }
    let errors: Vec<_> = outcomes.iter().filter_map(|outcome| outcome.error()).collect();
    // CI may retry the machine's failure elsewhere, which must not bury a real one.
    let worst = errors.iter().find(|error| error.kind == ErrorKind::Check).or(errors.first());
    if let Some(worst) = worst {
        let message = format!("{} of {} test runs did not pass", errors.len(), outcomes.len());
        return Err(Error { message, notes: vec![census(&outcomes)], ..worst.clone() });
    }
    let checked = |tool| outcomes.iter().any(|it| it.tool == tool && it.verdict == Verdict::Clean);
    match outcomes.iter().map(|outcome| outcome.tool).find(|tool| !checked(*tool)) {
        Some(tool) => Err(Error::check(format!("no test used CUDA, so {tool} checked nothing"))
            .hint("select tests that launch kernels, and the features that enable them")),
        None => Ok(()),
    }
}

/// `clean: 3, findings: 1`.
fn census(outcomes: &[&Outcome]) -> String {
    let mut counts = BTreeMap::<Verdict, usize>::new();
    for outcome in outcomes {
        *counts.entry(outcome.verdict).or_default() += 1;
    }
    join(counts.iter().map(|(verdict, count)| format!("{verdict}: {count}")), ", ")
}
