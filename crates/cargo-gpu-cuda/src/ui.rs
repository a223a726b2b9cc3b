//! The one place that prints. Results go to stdout; progress and diagnostics go to stderr.

use std::{
    fmt::Display,
    io::{IsTerminal, Write},
    path::Path,
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};
use gpu_core::{Error, config::reword_for_policy_file};
use gpu_host::command::LOG_TARGET;
use gpu_process::Cancel;
use gpu_runner::listener::{Activity, RunEvent, RunListener};
use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use serde::Serialize;
use serde_json::{Value, json};

use crate::flags::OutputFlags;

/// Of the JSON document. It goes up only if a field goes or changes its meaning.
const JSON_FORMAT: u32 = 1;

const GOOD: Style = AnsiColor::Green.on_default().bold();
const WARNING: Style = AnsiColor::Yellow.on_default().bold();
const BAD: Style = AnsiColor::Red.on_default().bold();
const NOTE: Style = AnsiColor::Cyan.on_default().bold();

pub(crate) struct Ui {
    /// Whether the user has pressed Ctrl-C.
    pub(crate) cancel: Cancel,
    pub(crate) verbosity: u8,
    pub(crate) is_quiet: bool,
    pub(crate) is_json: bool,
    is_stdout_taken: AtomicBool,
    /// Whether the project's policy goes in a gpu.toml, and not in a Cargo.toml.
    has_policy_file: AtomicBool,
    bars: MultiProgress,
    report: Mutex<Value>,
    warnings: Mutex<Vec<String>>,
}

impl Ui {
    pub(crate) fn new(flags: &OutputFlags, cancel: &Cancel) -> Self {
        let from_cargo = gpu_host::env::text("CARGO_TERM_COLOR").and_then(|when| when.parse().ok());
        match flags.color.or(from_cargo) {
            Some(clap::ColorChoice::Always) => ColorChoice::Always.write_global(),
            Some(clap::ColorChoice::Never) => ColorChoice::Never.write_global(),
            Some(clap::ColorChoice::Auto) | None => {}
        }
        let shows_bars = std::io::stderr().is_terminal() && !flags.quiet;
        let target =
            if shows_bars { ProgressDrawTarget::stderr() } else { ProgressDrawTarget::hidden() };
        Self {
            cancel: cancel.clone(),
            verbosity: flags.verbose,
            is_quiet: flags.quiet,
            is_json: flags.json,
            is_stdout_taken: AtomicBool::new(false),
            has_policy_file: AtomicBool::new(false),
            bars: MultiProgress::with_draw_target(target),
            report: Mutex::default(),
            warnings: Mutex::default(),
        }
    }

    /// The process's own, which also gets the log.
    pub(crate) fn install(flags: &OutputFlags, cancel: &Cancel) -> &'static Self {
        let ui = &*Box::leak(Box::new(Self::new(flags, cancel)));
        if flags.verbose > 0 && log::set_logger(ui).is_ok() {
            log::set_max_level(log::LevelFilter::Debug);
        }
        ui
    }

    pub(crate) fn has_colour(&self) -> bool {
        AutoStream::choice(&std::io::stderr()) != ColorChoice::Never
    }

    pub(crate) fn has_bars(&self) -> bool {
        !self.bars.is_hidden()
    }

    /// If the command is to write `file` to stdout, results go to stderr, so that they do not spoil it.
    pub(crate) fn reserve_stdout_for(&self, file: &Path) -> Result<(), Error> {
        if !gpu_host::files::is_stdout(file) {
            return Ok(());
        }
        if self.is_json {
            let error = Error::input(format!("`--json` and {} both need stdout", file.display()));
            return Err(error.hint("name a file, or leave out `--json`"));
        }
        self.is_stdout_taken.store(true, Ordering::Relaxed);
        Ok(())
    }

    /// From now on, hints and warnings name the tables of a gpu.toml.
    pub(crate) fn advise_for_policy_file(&self) {
        self.has_policy_file.store(true, Ordering::Relaxed);
    }

    pub(crate) fn reword_hint(&self, error: &mut Error) {
        error.hint = error.hint.take().map(|hint| self.for_this_project(hint));
    }

    fn for_this_project(&self, advice: String) -> String {
        if self.has_policy_file.load(Ordering::Relaxed) {
            reword_for_policy_file(&advice)
        } else {
            advice
        }
    }

    /// A result, for people. With `--json` the report stands in its place.
    pub(crate) fn result(&self, text: impl Display) {
        if self.is_stdout_taken.load(Ordering::Relaxed) {
            self.relay(text);
        } else if !self.is_json {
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
        let text = self.for_this_project(text.to_string());
        self.relay(format_args!("{WARNING}warning{WARNING:#}: {text}"));
        self.keep_warnings(vec![text]);
    }

    pub(crate) fn warn_all(&self, warnings: impl IntoIterator<Item = impl Display>) {
        for warning in warnings {
            self.warn(warning);
        }
    }

    /// Puts warnings that were already shown into the JSON document.
    pub(crate) fn keep_warnings(&self, warnings: Vec<String>) {
        self.warnings.lock().unwrap_or_else(PoisonError::into_inner).extend(warnings);
    }

    pub(crate) fn warnings(&self) -> Vec<String> {
        self.warnings.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Another program's line, as it is.
    pub(crate) fn relay(&self, text: impl Display) {
        self.write(anstream::stderr(), text);
    }

    pub(crate) fn finish(&self, exit_code: u8, mut error: Option<Error>) {
        if let Some(error) = &mut error {
            self.reword_hint(error);
            self.relay(format_args!("{BAD}error{BAD:#}: {error}"));
        }
        if self.is_json {
            let document = json!({
                "format": JSON_FORMAT,
                "exit-code": exit_code,
                "error": error,
                "warnings": self.warnings(),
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

/// Progress bars show only on a terminal, and are cleared when they are dropped.
impl Ui {
    /// For work of unknown length.
    pub(crate) fn spinner(&self, verb: &str, text: impl Into<String>) -> ProgressBar {
        self.bar("{wide_msg} {elapsed}", verb, text.into(), 0)
    }

    pub(crate) fn counter(&self, verb: &str, text: impl Into<String>, total: usize) -> ProgressBar {
        self.bar("[{bar:25}] {pos}/{len} {wide_msg}", verb, text.into(), total as u64)
    }

    pub(crate) fn download(&self, text: impl Into<String>, bytes: u64) -> ProgressBar {
        self.bar("[{bar:25}] {bytes}/{total_bytes} {wide_msg}", "Downloading", text.into(), bytes)
    }

    fn bar(&self, layout: &str, verb: &str, text: String, length: u64) -> ProgressBar {
        let verb_style = if self.has_colour() { ".cyan.bold" } else { "" };
        let style = ProgressStyle::with_template(&format!("{{prefix:>12{verb_style}}} {layout}"));
        let bar = self.bars.add(ProgressBar::new(length).with_finish(ProgressFinish::AndClear));
        bar.set_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()).progress_chars("=> "));
        bar.set_prefix(verb.to_owned());
        bar.set_message(text);
        if self.has_bars() {
            bar.enable_steady_tick(Duration::from_millis(200));
        }
        bar
    }
}

impl RunListener for Ui {
    fn tell(&self, event: RunEvent) {
        match event {
            RunEvent::TestEnded(_) if self.has_bars() => {}
            RunEvent::TestEnded(text) => self.status("Ran", text),
            RunEvent::Status { verb, text } => self.status(verb, text),
            RunEvent::Note(text) => self.note(text),
            RunEvent::Warning(text) => self.warn(text),
            RunEvent::RemoteLine(line) => self.relay(line),
            RunEvent::RemoteWarnings(warnings) => self.keep_warnings(warnings),
        }
    }

    fn begin(&self, verb: &str, text: &str, steps: Option<usize>) -> Box<dyn Activity> {
        Box::new(ActivityBar(match steps {
            Some(steps) => self.counter(verb, text, steps),
            None => self.spinner(verb, text),
        }))
    }
}

struct ActivityBar(ProgressBar);

impl Activity for ActivityBar {
    fn advance(&self) {
        self.0.inc(1);
    }
}

/// Shows the command lines that are logged, under `-v`.
impl log::Log for Ui {
    fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
        metadata.target() == LOG_TARGET
    }

    fn log(&self, record: &log::Record<'_>) {
        if self.enabled(record.metadata()) {
            self.detail("Running", record.args());
        }
    }

    fn flush(&self) {}
}
