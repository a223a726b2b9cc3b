//! The one place that prints. Results go to stdout; progress and diagnostics go to stderr.

mod progress;
mod table;

use std::{
    fmt::Display,
    io::{IsTerminal, Write},
    path::Path,
    sync::{Mutex, PoisonError},
};

use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};
use gpu_core::Error;
use indicatif::{MultiProgress, ProgressDrawTarget};
use serde::Serialize;
use serde_json::{Value, json};

pub(crate) use self::{progress::Bar, table::Table};
use crate::cli::OutputFlags;

/// Of the JSON document. It goes up only if a field goes or changes its meaning.
const JSON_FORMAT: u32 = 1;

const GOOD: Style = AnsiColor::Green.on_default().bold();
const WARNING: Style = AnsiColor::Yellow.on_default().bold();
const BAD: Style = AnsiColor::Red.on_default().bold();
const NOTE: Style = AnsiColor::Cyan.on_default().bold();

pub(crate) struct Ui {
    pub(crate) verbosity: u8,
    pub(crate) is_quiet: bool,
    pub(crate) is_json: bool,
    bars: MultiProgress,
    report: Mutex<Value>,
    warnings: Mutex<Vec<String>>,
}

impl Ui {
    pub(crate) fn new(flags: &OutputFlags) -> Self {
        let from_cargo = gpu_host::env::text("CARGO_TERM_COLOR").and_then(|it| it.parse().ok());
        match flags.color.or(from_cargo) {
            Some(clap::ColorChoice::Always) => ColorChoice::Always.write_global(),
            Some(clap::ColorChoice::Never) => ColorChoice::Never.write_global(),
            Some(clap::ColorChoice::Auto) | None => {}
        }
        let target = match std::io::stderr().is_terminal() && !flags.quiet {
            true => ProgressDrawTarget::stderr(),
            false => ProgressDrawTarget::hidden(),
        };
        Self {
            verbosity: flags.verbose,
            is_quiet: flags.quiet,
            is_json: flags.json,
            bars: MultiProgress::with_draw_target(target),
            report: Mutex::default(),
            warnings: Mutex::default(),
        }
    }

    pub(crate) fn has_colour(&self) -> bool {
        AutoStream::choice(&std::io::stderr()) != ColorChoice::Never
    }

    pub(crate) fn has_bars(&self) -> bool {
        !self.bars.is_hidden()
    }

    /// A result, for people. With `--json` the report stands in its place.
    pub(crate) fn result(&self, text: impl Display) {
        if !self.is_json {
            self.write(anstream::stdout(), text);
        }
    }

    /// A result, for programs. It is printed last, and also if the command then fails.
    pub(crate) fn report(&self, report: &impl Serialize) {
        if self.is_json {
            let value =
                serde_json::to_value(report).unwrap_or_else(|error| error.to_string().into());
            *self.report.lock().unwrap_or_else(PoisonError::into_inner) = value;
        }
    }

    /// A line like cargo's `   Compiling`.
    pub(crate) fn status(&self, verb: &str, text: impl Display) {
        if !self.is_quiet {
            self.relay(format_args!("{GOOD}{verb:>12}{GOOD:#} {text}"));
        }
    }

    pub(crate) fn detail(&self, verb: &str, text: impl Display) {
        if self.verbosity > 0 {
            self.status(verb, text);
        }
    }

    pub(crate) fn note(&self, text: impl Display) {
        if !self.is_quiet {
            self.relay(format_args!("{NOTE}note{NOTE:#}: {text}"));
        }
    }

    pub(crate) fn warn(&self, text: impl Display) {
        self.relay(format_args!("{WARNING}warning{WARNING:#}: {text}"));
        self.keep_warnings(vec![text.to_string()]);
    }

    /// Puts warnings that were already shown into the JSON document.
    pub(crate) fn keep_warnings(&self, warnings: Vec<String>) {
        self.warnings.lock().unwrap_or_else(PoisonError::into_inner).extend(warnings);
    }

    /// Another program's line, as it is.
    pub(crate) fn relay(&self, text: impl Display) {
        self.write(anstream::stderr(), text);
    }

    pub(crate) fn finish(&self, exit_code: u8, error: Option<&Error>) {
        if let Some(error) = error {
            self.relay(format_args!("{BAD}error{BAD:#}: {error}"));
        }
        if self.is_json {
            let document = json!({
                "format": JSON_FORMAT,
                "exit-code": exit_code,
                "error": error,
                "warnings": *self.warnings.lock().unwrap_or_else(PoisonError::into_inner),
                "report": *self.report.lock().unwrap_or_else(PoisonError::into_inner),
            });
            self.write(std::io::stdout(), format_args!("{document:#}"));
        }
    }

    /// A reader that has gone, as `head` does, changes neither the work nor the exit code.
    fn write(&self, mut stream: impl Write, text: impl Display) {
        let _ = self.bars.suspend(|| stream.write_all(format!("{text}\n").as_bytes()));
    }
}

/// The path from the current folder on, if it is under it.
pub(crate) fn near(path: &Path) -> &Path {
    let here = std::env::current_dir().ok();
    here.and_then(|here| path.strip_prefix(here).ok()).unwrap_or(path)
}
