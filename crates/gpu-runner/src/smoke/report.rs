//! What `smoke` ran, and how each run ended.

use std::fmt;

use gpu_core::{Error, count, join, machine::Gpu, version::Version};
use serde::{Deserialize, Serialize};

use crate::{
    ci::{CiCheck, CiStatus},
    suite::NOT_WATCHED,
    table::Table,
    watch::coverage::KernelCoverage,
};

/// Which code a run is made to use.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum RunMode {
    /// Every module has SASS.
    Sass,
    /// The JIT compiler is forced, or is all that there is.
    Jit,
    /// Some modules have only PTX, and the driver chooses.
    Mixed,
    /// No GPU is visible, no code can load, or the launches are dropped.
    Control,
}

impl fmt::Display for RunMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Sass => "SASS",
            Self::Jit => "JIT",
            Self::Mixed => "SASS+JIT",
            Self::Control => "control",
        })
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct SmokeReport {
    /// The CUDA release that the driver supports.
    pub(super) driver: Option<Version>,
    pub(super) gpus: Vec<Gpu>,
    pub(super) loads: Vec<GpuLoad>,
    pub(super) load_only: bool,
    pub(super) runs: Vec<CaseRun>,
    /// Whether the control in which no code loads was left out.
    pub(super) lacks_no_code_control: bool,
    /// Of the cases that passed. `None` if launches were not watched.
    pub(super) coverage: Option<KernelCoverage>,
    pub(super) mpi: Option<MpiExchange>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct GpuLoad {
    pub(super) gpu: usize,
    pub(super) modules: usize,
    pub(super) kernels: usize,
    pub(super) seconds: f64,
}

#[derive(Serialize, Deserialize)]
pub(super) struct CaseRun {
    pub(super) package: String,
    pub(super) case: String,
    pub(super) group: Option<String>,
    /// `None` for the control run.
    pub(super) gpu: Option<usize>,
    /// `None` for a case that did not start.
    pub(super) mode: Option<RunMode>,
    #[serde(flatten)]
    pub(super) outcome: CaseOutcome,
    pub(super) seconds: f64,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", tag = "outcome")]
pub(super) enum CaseOutcome {
    /// For the control run, that the case failed as it should.
    Passed {
        values: u64,
    },
    Skipped {
        reason: String,
    },
    DriverTooOld {
        needs: Version,
    },
    Failed {
        error: Error,
    },
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct MpiExchange {
    pub(super) implementation: String,
    /// Whether MPI was given device pointers. If not, buffers were staged through the host.
    pub(super) device_pointers: bool,
    pub(super) error: Option<Error>,
    pub(super) seconds: f64,
}

impl SmokeReport {
    fn gpu(&self, index: Option<usize>) -> String {
        match self.gpus.iter().find(|gpu| Some(gpu.index) == index) {
            Some(gpu) => format!("{} {}", gpu.index, gpu.arch),
            None => "none".to_owned(),
        }
    }

    pub(super) fn passes(&self) -> impl Iterator<Item = &CaseRun> {
        self.runs.iter().filter(|run| matches!(run.outcome, CaseOutcome::Passed { .. }))
    }

    pub(super) fn failures(&self) -> impl Iterator<Item = (&CaseRun, &Error)> {
        self.runs.iter().filter_map(|run| match &run.outcome {
            CaseOutcome::Failed { error } => Some((run, error)),
            _ => None,
        })
    }

    pub(super) fn label(&self, run: &CaseRun) -> String {
        match (run.gpu, run.mode) {
            (Some(_), Some(mode)) => format!("{} (GPU {}, {mode})", run.case, self.gpu(run.gpu)),
            (Some(_), None) => format!("{} (GPU {})", run.case, self.gpu(run.gpu)),
            (None, _) => format!("{} (control)", run.case),
        }
    }

    pub(crate) fn ci_checks(&self) -> Vec<CiCheck> {
        let loads = self.loads.iter().map(|load| CiCheck {
            suite: "load".to_owned(),
            name: format!("GPU {}", self.gpu(Some(load.gpu))),
            seconds: load.seconds,
            status: CiStatus::Passed,
        });
        let runs = self.runs.iter().map(|run| CiCheck {
            suite: format!("{}::smoke", run.package),
            name: self.label(run),
            seconds: run.seconds,
            status: match &run.outcome {
                CaseOutcome::Passed { .. } => CiStatus::Passed,
                CaseOutcome::Failed { error } => CiStatus::failed(error),
                other => CiStatus::Skipped(other.describe(run.mode)),
            },
        });
        let exchange = self.mpi.iter().map(|exchange| CiCheck {
            suite: "mpi".to_owned(),
            name: format!("halo exchange {}", exchange.route()),
            seconds: exchange.seconds,
            status: exchange.error.as_ref().map_or(CiStatus::Passed, CiStatus::failed),
        });
        loads.chain(runs).chain(exchange).collect()
    }
}

impl CaseOutcome {
    fn did_run(&self) -> bool {
        matches!(self, Self::Passed { .. } | Self::Failed { .. })
    }

    pub(super) fn describe(&self, mode: Option<RunMode>) -> String {
        match self {
            Self::Passed { .. } if mode == Some(RunMode::Control) => "ok, needs a GPU".to_owned(),
            Self::Passed { values } => format!("ok, {}", count(*values as usize, "value")),
            Self::Skipped { reason } => format!("skipped: {reason}"),
            Self::DriverTooOld { needs } => format!("not run: needs driver {}", needs.as_driver()),
            Self::Failed { .. } => "FAILED".to_owned(),
        }
    }
}

impl MpiExchange {
    fn route(&self) -> &'static str {
        if self.device_pointers { "with device pointers" } else { "staged through the host" }
    }
}

impl fmt::Display for SmokeReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (run, error) in self.failures() {
            writeln!(f, "FAILED {}: {error}\n", self.label(run))?;
        }
        for load in &self.loads {
            let gpu = self.gpus.iter().find(|gpu| gpu.index == load.gpu);
            let (kernels, modules) = (count(load.kernels, "kernel"), count(load.modules, "module"));
            writeln!(f, "{}: loaded {kernels} in {modules}", join(gpu, ""))?;
        }
        if !self.runs.is_empty() {
            let is_one_package =
                self.runs.windows(2).all(|pair| pair[0].package == pair[1].package);
            let mut table = Table::new(["case", "GPU", "code", ">time", "result"]);
            for run in &self.runs {
                table.row([
                    if is_one_package {
                        run.case.clone()
                    } else {
                        format!("{}/{}", run.package, run.case)
                    },
                    self.gpu(run.gpu),
                    run.mode.map_or("-".to_owned(), |mode| mode.to_string()),
                    if run.outcome.did_run() {
                        format!("{:.2} s", run.seconds)
                    } else {
                        "-".to_owned()
                    },
                    join(run.outcome.describe(run.mode).split(':').next(), ""),
                ]);
            }
            writeln!(f, "\n{table}")?;
            for run in self.runs.iter().filter(|run| !run.outcome.did_run()) {
                writeln!(f, "{} {}", run.case, run.outcome.describe(run.mode))?;
            }
            match &self.coverage {
                Some(coverage) => write!(f, "\n{coverage}")?,
                None => writeln!(f, "\n{NOT_WATCHED}")?,
            }
            if self.lacks_no_code_control {
                writeln!(
                    f,
                    "the control in which no code loads was left out: this driver loads it anyway"
                )?;
            }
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
        if self.load_only && !self.loads.is_empty() {
            writeln!(
                f,
                "\n--load-only: none of these kernels was launched, and no value was compared"
            )?;
        }
        Ok(())
    }
}
