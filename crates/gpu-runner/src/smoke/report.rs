//! What `smoke` ran, and how each run ended.

use std::fmt;

use gpu_core::{Error, arch::Sm, count, join, machine::Gpu, version::Version};
use serde::{Deserialize, Serialize};

use super::fit::Mode;
use crate::{
    run::{Item, Status},
    ui::Table,
};

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(crate) struct Report {
    /// The CUDA release that the driver supports.
    pub(super) driver: Option<Version>,
    pub(super) gpus: Vec<Gpu>,
    pub(super) loads: Vec<Load>,
    pub(super) load_only: bool,
    pub(super) runs: Vec<Run>,
    pub(super) mpi: Option<Exchange>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Load {
    pub(super) gpu: usize,
    pub(super) modules: usize,
    pub(super) kernels: usize,
    pub(super) seconds: f64,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Run {
    pub(super) package: String,
    pub(super) case: String,
    pub(super) group: Option<String>,
    /// `None` for the control run.
    pub(super) gpu: Option<usize>,
    /// `None` for a case that did not start.
    pub(super) mode: Option<Mode>,
    #[serde(flatten)]
    pub(super) outcome: Outcome,
    pub(super) seconds: f64,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", tag = "outcome")]
pub(super) enum Outcome {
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
pub(super) struct Exchange {
    pub(super) implementation: String,
    /// Whether MPI was given device pointers. If not, buffers were staged through the host.
    pub(super) device_pointers: bool,
    pub(super) error: Option<Error>,
    pub(super) seconds: f64,
}

impl Report {
    fn gpu(&self, index: Option<usize>) -> String {
        let arch = |index| self.gpus.iter().find(|gpu| gpu.index == index).map(|gpu| gpu.arch);
        index
            .and_then(|index| arch(index).map(|arch: Sm| format!("{index} {arch}")))
            .unwrap_or("none".into())
    }

    pub(super) fn failures(&self) -> impl Iterator<Item = (&Run, &Error)> {
        self.runs.iter().filter_map(|run| match &run.outcome {
            Outcome::Failed { error } => Some((run, error)),
            _ => None,
        })
    }

    pub(super) fn label(&self, run: &Run) -> String {
        match (run.gpu, run.mode) {
            (Some(_), Some(mode)) => format!("{} (GPU {}, {mode})", run.case, self.gpu(run.gpu)),
            (Some(_), None) => format!("{} (GPU {})", run.case, self.gpu(run.gpu)),
            (None, _) => format!("{} (control)", run.case),
        }
    }

    pub(crate) fn items(&self) -> Vec<Item> {
        let failed = |error: &Error| Status::Failed(vec![(error.to_string(), None)]);
        let loads = self.loads.iter().map(|load| Item {
            suite: "load".to_owned(),
            name: format!("GPU {}", self.gpu(Some(load.gpu))),
            seconds: load.seconds,
            status: Status::Passed,
        });
        let runs = self.runs.iter().map(|run| Item {
            suite: format!("{}::smoke", run.package),
            name: self.label(run),
            seconds: run.seconds,
            status: match &run.outcome {
                Outcome::Passed { .. } => Status::Passed,
                Outcome::Failed { error } => failed(error),
                other => Status::Skipped(other.describe(run.mode)),
            },
        });
        let exchange = self.mpi.iter().map(|exchange| Item {
            suite: "mpi".to_owned(),
            name: format!("halo exchange {}", exchange.route()),
            seconds: exchange.seconds,
            status: exchange.error.as_ref().map_or(Status::Passed, failed),
        });
        loads.chain(runs).chain(exchange).collect()
    }
}

impl Outcome {
    fn did_run(&self) -> bool {
        matches!(self, Self::Passed { .. } | Self::Failed { .. })
    }

    pub(super) fn describe(&self, mode: Option<Mode>) -> String {
        match self {
            Self::Passed { .. } if mode == Some(Mode::Control) => "ok, needs a GPU".to_owned(),
            Self::Passed { values } => format!("ok, {}", count(*values as usize, "value")),
            Self::Skipped { reason } => format!("skipped: {reason}"),
            Self::DriverTooOld { needs } => format!("not run: needs driver {}", needs.as_driver()),
            Self::Failed { .. } => "FAILED".to_owned(),
        }
    }
}

impl Exchange {
    fn route(&self) -> &'static str {
        if self.device_pointers { "with device pointers" } else { "staged through the host" }
    }
}

impl fmt::Display for Report {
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
