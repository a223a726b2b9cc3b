//! Knock-out for the tests of a command. Each run of it answers for many tests at once.

use std::collections::{BTreeMap, BTreeSet, btree_map::Entry};

use anyhow::Result;
use gpu_core::machine::Gpu;
use gpu_watch::Dropping;

use super::{CommandRunner, Round};
use crate::{
    judge::{
        command::{CommandRun, MAIN},
        knock_out::{self, DroppedRun},
    },
    plan::{Mode, Unit},
    pytest::Outcome::{Failed, Unfinished},
    report::{Status, TestResult},
};

/// By the name of each test that ran.
type Outcomes = BTreeMap<String, DroppedRun>;

impl CommandRunner<'_> {
    /// Fails each of the `results` of `first` that passes without its kernels too.
    pub(super) fn knock_out(
        &self,
        first: &CommandRun,
        gpu: &Gpu,
        results: &mut [TestResult],
    ) -> Result<()> {
        let is_candidate = |it: &TestResult| it.has_launched && it.status == Status::PASSED;
        let candidates = results.iter().filter(|it| is_candidate(it));
        let launched =
            BTreeMap::from_iter(candidates.map(|it| (it.test.clone(), it.kernels.clone())));
        let all =
            Vec::from_iter(BTreeSet::from_iter(launched.values().flatten().map(String::as_str)));
        let mut runs: BTreeMap<String, Outcomes> = BTreeMap::new();
        for result in results.iter_mut().filter(|it| is_candidate(it)) {
            let symbols = Vec::from_iter(launched[&result.test].iter().map(String::as_str));
            let verdict = knock_out::knock_out(Dropping::Kernels(&all), &symbols, |dropping| {
                let dropped = if let Dropping::Kernels(symbols) = dropping { symbols } else { &[] };
                let outcomes = match runs.entry(dropped.join("\n")) {
                    Entry::Occupied(run) => run.into_mut(),
                    Entry::Vacant(run) => {
                        let is_affected = |kernels: &[String]| {
                            dropped.is_empty()
                                || kernels.iter().any(|it| dropped.contains(&it.as_str()))
                        };
                        let tests = launched.iter().filter(|(_, kernels)| is_affected(kernels));
                        let tests = tests.map(|(name, _)| name.as_str()).collect();
                        run.insert(self.run_again(first, gpu, dropping, tests)?)
                    }
                };
                let missing = DroppedRun { has_passed: false, has_dropped: false };
                Ok(outcomes.get(&result.test).copied().unwrap_or(missing))
            })?;
            result.status = verdict.error(&symbols).map_or(Status::PASSED, Status::from);
            result.knock_out = Some(verdict);
        }
        Ok(())
    }

    /// A test may crash, hang or fault without its kernels. The ones after it then get another run.
    fn run_again(
        &self,
        first: &CommandRun,
        gpu: &Gpu,
        dropping: Dropping<'_>,
        mut left: BTreeSet<&str>,
    ) -> Result<Outcomes> {
        let unit = Unit::new(gpu, Mode::Watched(dropping));
        let timeout = knock_out::timeout_after(first.execution.process.duration);
        let (mut all, mut only) = (Outcomes::new(), None);
        loop {
            let mut outcomes = outcomes(&self.execute(&unit, Round::Again(only), timeout)?);
            outcomes.retain(|name, _| left.remove(name.as_str()));
            let is_last = outcomes.is_empty() || left.is_empty();
            all.append(&mut outcomes);
            if is_last {
                return Ok(all);
            }
            let tests = &first.journal.tests;
            let missing = tests.iter().filter(|test| left.contains(test.name.as_str()));
            let needed = missing.flat_map(|it| tests.iter().filter(|test| it.is_tested_by(test)));
            only = Some(needed.map(|test| test.node_id.as_str()).collect());
        }
    }
}

fn outcomes(run: &CommandRun) -> Outcomes {
    let spoiled = run.spoiled();
    let dropped_run =
        |key, has_passed| DroppedRun { has_passed, has_dropped: run.launches(key).has_dropped };
    let tests = run.journal.tests.iter().filter(|test| !spoiled.contains_key(test.key.as_str()));
    let is_cut_short = run.journal.tests.iter().any(|test| test.outcome == Unfinished);
    let mut outcomes = Outcomes::new();
    for test in tests {
        let mut judges = run.journal.tests.iter().filter(|other| test.is_tested_by(other));
        let has_passed = judges.all(|it| !matches!(it.outcome, Failed | Unfinished));
        // The test that would have failed without this fixture's kernels may not have run.
        if test.fixture.is_none() || !has_passed || !is_cut_short {
            outcomes.insert(test.name.clone(), dropped_run(&test.key, has_passed));
        }
    }
    // The script's status says nothing of its other programs if a test took pytest down.
    if !is_cut_short {
        outcomes.insert(MAIN.into(), dropped_run("", run.execution.process.has_succeeded()));
    }
    outcomes
}
