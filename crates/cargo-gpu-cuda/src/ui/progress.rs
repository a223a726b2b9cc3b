//! Progress bars, which show only on a terminal and leave nothing behind.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::Ui;

/// Cleared when it is dropped.
pub(crate) type Bar = ProgressBar;

impl Ui {
    /// For work of unknown length.
    pub(crate) fn spinner(&self, verb: &str, text: impl Into<String>) -> Bar {
        self.bar("{wide_msg} {elapsed}", verb, text.into(), 0)
    }

    pub(crate) fn counter(&self, verb: &str, text: impl Into<String>, total: usize) -> Bar {
        self.bar("[{bar:25}] {pos}/{len} {wide_msg}", verb, text.into(), total as u64)
    }

    pub(crate) fn download(&self, text: impl Into<String>, bytes: u64) -> Bar {
        self.bar("[{bar:25}] {bytes}/{total_bytes} {wide_msg}", "Downloading", text.into(), bytes)
    }

    fn bar(&self, layout: &str, verb: &str, text: String, length: u64) -> Bar {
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
