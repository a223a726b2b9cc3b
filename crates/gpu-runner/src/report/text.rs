//! The report for people: the failures in full, a table, and what the run adds up to.

use std::fmt::{self, Formatter};

use gpu_core::{ErrorKind, count, join_first, symbol::abbreviate};
use gpu_host::files::near;
use gpu_sanitizer::SanitizerVerdict;
use itertools::Itertools;

use super::{CodeKind, NotRun, Report, Status, TestResult, table::Table};
use crate::Suite;

impl fmt::Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for tests in self
            .not_run
            .chunk_by(|one, next| (&one.program, &one.reason) == (&next.program, &next.reason))
        {
            let NotRun { program, reason, .. } = &tests[0];
            writeln!(f, "not run: {} of {program}: {reason}", count(tests.len(), "test"))?;
        }
        for (result, _) in self.failures() {
            let separator = if result.sanitized.is_some() { "\n\n" } else { ": " };
            let problems = result.problems().into_iter().map(|problem| problem.text).join("\n\n");
            writeln!(
                f,
                "{} {}{separator}{problems}\n",
                result.describe_status(),
                self.label(result)
            )?;
        }
        for load in &self.loads {
            let gpu = self.gpus.iter().filter(|gpu| gpu.index == load.gpu).join("");
            let (kernels, modules) = (count(load.kernels, "kernel"), count(load.modules, "module"));
            writeln!(f, "{gpu}: loaded {kernels} in {modules}")?;
        }
        if !self.results.is_empty() {
            match self.suite {
                Suite::Smoke { .. } => self.write_cases(f)?,
                Suite::Test { .. } => self.write_tests(f)?,
                Suite::Sanitize { .. } => self.write_sanitized_tests(f)?,
            }
            self.write_remarks(f)?;
        }
        if let Some(exchange) = &self.mpi {
            let result = if exchange.error.is_some() { "FAILED" } else { "ok" };
            writeln!(
                f,
                "\n{}: halo exchange {}: {result}",
                exchange.implementation,
                exchange.route()
            )?;
        }
        if self.suite.is_load_only() && !self.loads.is_empty() {
            writeln!(
                f,
                "\n--load-only: none of these kernels was launched, and no value was compared"
            )?;
        }
        Ok(())
    }
}

impl Report {
    /// Tells a result from all others.
    pub(crate) fn label(&self, result: &TestResult) -> String {
        let TestResult { program, test, gpu, code, sanitized, .. } = result;
        if !self.suite.is_smoke() {
            let tool = sanitized.iter().map(|it| format!(" with {}", it.outcome.tool)).join("");
            return format!("{program} {}{tool}", result.name());
        }
        let gpu = gpu.map(|_| format!("GPU {}", self.describe_gpu(*gpu)));
        format!("{test} ({})", gpu.into_iter().chain(code.map(|code| code.to_string())).join(", "))
    }

    pub(crate) fn progress_line(&self, result: &TestResult) -> String {
        let verdict = result.sanitizer_verdict().map(|verdict| verdict.to_string());
        format!("{}: {}", self.label(result), verdict.unwrap_or_else(|| result.describe_status()))
    }

    pub(super) fn describe_gpu(&self, index: Option<usize>) -> String {
        let gpu = self.gpus.iter().find(|gpu| Some(gpu.index) == index);
        gpu.map_or("none".to_owned(), |gpu| format!("{} {}", gpu.index, gpu.arch))
    }

    fn write_cases(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let is_one_package = self.results.iter().map(|run| &run.package).all_equal();
        let did_run =
            |run: &TestResult| matches!(run.status, Status::Passed { .. } | Status::Failed { .. });
        let mut table = Table::new(["case", "GPU", "code", ">time", "result"]);
        for run in &self.results {
            table.row([
                if is_one_package {
                    run.test.clone()
                } else {
                    format!("{}/{}", run.package, run.test)
                },
                self.describe_gpu(run.gpu),
                run.code.map_or("-".to_owned(), |code| code.to_string()),
                if did_run(run) { run.time() } else { "-".to_owned() },
                run.describe_status().split(':').take(1).collect(),
            ]);
        }
        writeln!(f, "\n{table}")?;
        for run in self.results.iter().filter(|run| !did_run(run)) {
            writeln!(f, "{} {}", run.test, run.describe_status())?;
        }
        writeln!(f)
    }

    fn write_tests(&self, f: &mut Formatter<'_>) -> fmt::Result {
        // Most tests of most workspaces launch nothing, and would bury those that do.
        let is_shown =
            |it: &&TestResult| it.has_launched || it.status.error().is_some() || !self.is_watched;
        let ran = self.results.iter().filter(|it| it.skip_reason().is_none());
        let (shown, idle): (Vec<_>, Vec<_>) = ran.partition(is_shown);
        let mut table = Table::new(["test", ">time", "result", "launched"]);
        for test in &shown {
            let names = match abbreviate(test.kernels.iter().map(String::as_str), 4) {
                names if names.is_empty() && test.has_launched => "an unnamed kernel".to_owned(),
                names => names,
            };
            table.row([self.label(test), test.time(), test.describe_status(), names]);
        }
        if !shown.is_empty() {
            writeln!(f, "{table}\n")?;
        }
        let (failed, ignored) = (self.failures().count(), self.ignored);
        write!(f, "{} passed", shown.len() - failed)?;
        if self.is_watched {
            write!(f, " with a launch, {} passed without", idle.len())?;
        }
        write!(f, ", {failed} failed, {ignored} ignored")?;
        self.write_skipped(f)
    }

    /// Ends the line of the totals, and gives the reasons.
    fn write_skipped(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let skipped = self.results.iter().filter_map(|it| Some((it.skip_reason()?, &it.test)));
        let by_reason = skipped.into_group_map();
        match by_reason.values().map(Vec::len).sum() {
            0 => writeln!(f)?,
            total => writeln!(f, ", {total} skipped")?,
        }
        for (reason, tests) in by_reason.into_iter().sorted() {
            writeln!(f, "  skipped {}: {reason}", join_first(tests.into_iter().unique(), 3))?;
        }
        Ok(())
    }

    fn write_sanitized_tests(&self, f: &mut Formatter<'_>) -> fmt::Result {
        use SanitizerVerdict::{Clean, NoCuda, NoLaunch};
        let mut table = Table::new(["test", "tool", ">time", "verdict"]);
        let shown =
            self.results.iter().filter(|test| !matches!(test.status, Status::Skipped { .. }));
        for test in shown.clone() {
            let tool = test.sanitized.iter().map(|sanitized| sanitized.outcome.tool).join("");
            let verdict = test.sanitizer_verdict().iter().join("");
            table.row([format!("{} {}", test.program, test.name()), tool, test.time(), verdict]);
        }
        if shown.count() > 0 {
            writeln!(f, "{table}\n")?;
        }
        let [clean, no_cuda, no_launch] = [Clean, NoCuda, NoLaunch].map(|verdict| {
            self.results.iter().filter(|test| test.sanitizer_verdict() == Some(verdict)).count()
        });
        let (failed, ignored) = (self.failures().count(), self.ignored);
        write!(
            f,
            "{clean} clean, {failed} failed, {no_cuda} no CUDA, {no_launch} no launch, {ignored} ignored"
        )?;
        self.write_skipped(f)
    }

    fn write_remarks(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.coverage.iter().try_for_each(|coverage| write!(f, "{coverage}"))?;
        if !self.is_watched {
            writeln!(f, "launches were not watched, so a test can pass without running a kernel")?;
        }
        if self.results.iter().any(|result| result.lacks_no_code_control) {
            writeln!(
                f,
                "the control in which no code loads was left out: this driver loads it anyway"
            )?;
        }
        for tally in self.suppressions.iter().filter(|tally| tally.errors > 0) {
            let errors = count(tally.errors as usize, "error");
            writeln!(f, "suppressed {errors}: {}", tally.suppression.reason)?;
        }
        let logs = self.results.iter().filter_map(|it| it.sanitized.as_ref()?.log.as_ref());
        let folder = logs.filter_map(|log| log.parent()).min();
        folder.map_or(Ok(()), |folder| writeln!(f, "logs: {}", near(folder).display()))
    }
}

impl TestResult {
    /// With the GPU that it had as device 0, unless that is the first.
    pub(super) fn name(&self) -> String {
        match self.gpu {
            Some(gpu @ 1..) => format!("{} on GPU {gpu}", self.test),
            _ => self.test.clone(),
        }
    }

    pub(super) fn describe_status(&self) -> String {
        match &self.status {
            Status::Passed { .. } if self.code == Some(CodeKind::Control) => {
                "ok, needs a GPU".to_owned()
            }
            Status::Passed { .. } if self.knock_out.is_some() => "ok, needs its kernels".to_owned(),
            Status::Passed { values: 0 } => "ok".to_owned(),
            Status::Passed { values } => format!("ok, {}", count(*values as usize, "value")),
            Status::Skipped { reason } => format!("skipped: {reason}"),
            Status::DriverTooOld { needs } => {
                format!("not run: needs driver {}", needs.as_driver())
            }
            Status::Failed { error } if error.kind == ErrorKind::Machine => "NOT RUN".to_owned(),
            Status::Failed { .. } => "FAILED".to_owned(),
        }
    }

    fn time(&self) -> String {
        format!("{:.2} s", self.seconds)
    }
}
