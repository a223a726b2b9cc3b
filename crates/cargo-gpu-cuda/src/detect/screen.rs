//! The report of `detect`, as one screen.

use std::fmt;

use gpu_core::{config::ByteSize, join};
use itertools::chain;

use super::survey::{GpuForecast, MachineSurvey};

impl fmt::Display for MachineSurvey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sections = [
            ("GPUs", self.gpu_lines()),
            ("Driver", self.driver_lines()),
            ("Toolkits", self.toolkit_lines()),
            ("Compiler", Vec::from_iter(self.host_compiler.clone())),
            ("Libraries", self.library_lines()),
            ("MPI", self.mpi_lines()),
            (
                "/dev/shm",
                Vec::from_iter(self.details.shared_memory.map(|bytes| ByteSize(bytes).to_string())),
            ),
            ("Targets", self.verdict_lines()),
        ];
        for (title, lines) in sections {
            for (index, line) in lines.iter().enumerate() {
                writeln!(f, "{:<10} {line}", if index == 0 { title } else { "" })?;
            }
        }
        Ok(())
    }
}

impl MachineSurvey {
    fn gpu_lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for (gpu, detail) in self.driver.gpus.iter().zip(&self.details.visible) {
            let is_mig = detail.mig == Some(true);
            let facts = [
                Some(gpu.name.clone()),
                Some(gpu.arch.to_string()),
                gpu.memory.map(|bytes| ByteSize(bytes).to_string()),
                is_mig.then(|| "MIG".to_owned()),
            ];
            lines.push(format!("{}: {}", gpu.index, join(facts.iter().flatten(), ", ")));
            lines.push(format!("   {}-{}", if is_mig { "MIG" } else { "GPU" }, gpu.uuid));
        }
        if lines.is_empty() {
            lines.push("none visible".to_owned());
        }
        lines.extend(self.details.hidden.iter().map(|gpu| format!("hidden: {gpu}")));
        lines
    }

    fn driver_lines(&self) -> Vec<String> {
        let version = [
            self.details.driver_version.clone(),
            self.driver.cuda.map(|cuda| format!("supports CUDA {cuda}")),
        ];
        let mut lines = Vec::from_iter(
            Some(join(version.iter().flatten(), ", ")).filter(|line| !line.is_empty()),
        );
        lines.extend(self.driver.library.iter().map(|path| path.display().to_string()));
        if let Some(problem) = self.driver.problem() {
            lines.push(problem.message);
            lines.extend(problem.hint.map(|hint| format!("  fix: {hint}")));
        }
        lines
    }

    fn toolkit_lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for found in &self.toolkits {
            let version = join(found.nvcc.iter().map(|nvcc| format!("CUDA {nvcc} at ")), "");
            lines.push(format!("{version}{}", found.path.display()));
            let verdict = found
                .objection
                .as_ref()
                .map_or("used".to_owned(), |why| format!("not used: {why}"));
            lines.push(format!("  from {}; {verdict}", found.origin));
        }
        if let Some(missing) = &self.missing_toolkit {
            lines.push(missing.message.clone());
            lines.extend(missing.hint.iter().map(|hint| format!("  fix: {hint}")));
        }
        lines
    }

    fn library_lines(&self) -> Vec<String> {
        let Some(libraries) = &self.libraries else { return vec!["unknown".to_owned()] };
        let line = |copy: &gpu_probe::libraries::LibraryCopy| {
            format!("{copy}{}", if copy.picked { "; the loader picks this" } else { "" })
        };
        match libraries.copies.as_slice() {
            [] => vec!["none found".to_owned()],
            copies => copies.iter().map(line).collect(),
        }
    }

    fn mpi_lines(&self) -> Vec<String> {
        let Some(mpi) = &self.mpi else { return vec!["none found".to_owned()] };
        let switch = mpi.switch.iter().map(|setting| format!("  to switch CUDA on: {setting}"));
        chain!([mpi.to_string(), format!("  {}", mpi.library.display())], switch).collect()
    }

    fn verdict_lines(&self) -> Vec<String> {
        let Some(verdict) = &self.verdict else { return vec!["none can be chosen".to_owned()] };
        let head = format!(
            "{} (from {}), with CUDA {}",
            join(&verdict.targets, " "),
            verdict.targets_from,
            verdict.toolkit
        );
        let gpus = self.driver.gpus.iter().zip(&verdict.gpus).map(|(gpu, runs)| match runs {
            GpuForecast::Sass => format!("  GPU {} would run SASS", gpu.index),
            GpuForecast::Jit => format!("  GPU {} would run PTX, by JIT", gpu.index),
            GpuForecast::DriverTooOld { needs } => {
                format!("  GPU {} would run nothing before driver {}", gpu.index, needs.as_driver())
            }
            GpuForecast::Nothing => format!("  GPU {} would run nothing", gpu.index),
        });
        [head].into_iter().chain(gpus).collect()
    }
}
