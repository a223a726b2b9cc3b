//! Tells rustc what was built, and people what to know about it.

use gpu_core::{built::BuildOutcome, config::Kernels, crate_groups::CrateGroups, join, vars};

use crate::cargo;

/// Cargo repeats warnings at every build, and one deprecated template can fill a thousand lines.
const MOST_WARNING_LINES: usize = 40;

pub(crate) fn announce(config: &Kernels, outcome: &BuildOutcome) {
    let groups = join(config.groups.keys().map(|name| format!("{name:?}")), ", ");
    cargo::tell("rustc-check-cfg", "cfg(gpu_kernels)");
    cargo::tell("rustc-check-cfg", format!("cfg(gpu_group, values({groups}))"));
    cargo::tell("rustc-env", format!("{}={}", vars::GROUPS, CrateGroups::from(outcome)));
    match outcome {
        BuildOutcome::NoKernels(reason) => {
            let advice =
                if cfg!(target_os = "linux") { "; `cargo gpu build` builds them" } else { "" };
            cargo::tell(
                "warning",
                format!("built without its CUDA kernels, since {reason}{advice}"),
            );
        }
        BuildOutcome::Built(built) => {
            if !built.is_empty() {
                cargo::tell("rustc-cfg", "gpu_kernels");
            }
            for group in built.groups().keys() {
                cargo::tell("rustc-cfg", format!("gpu_group={group:?}"));
            }
            for warning in &built.warnings {
                cargo::tell("warning", abridged(warning));
            }
        }
    }
}

fn abridged(warning: &str) -> String {
    match warning.lines().count().saturating_sub(MOST_WARNING_LINES) {
        0 => warning.to_owned(),
        more => format!(
            "{}\n... and {more} more lines, which `cargo gpu build --json` has",
            join(warning.lines().take(MOST_WARNING_LINES), "\n")
        ),
    }
}
