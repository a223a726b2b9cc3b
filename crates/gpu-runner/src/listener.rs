//! How a run tells its caller what happens.

pub enum RunEvent {
    /// A step of the run, with a verb such as "Sending".
    Status {
        verb: &'static str,
        text: String,
    },
    /// One test has ended. The report will have it too.
    TestEnded(String),
    Note(String),
    Warning(String),
    /// A line that the run on a remote printed.
    RemoteLine(String),
    /// The warnings of that run, which were among its lines.
    RemoteWarnings(Vec<String>),
}

pub trait RunListener: Sync {
    fn tell(&self, event: RunEvent);
    /// Work begins, which has this many steps if that is known.
    fn begin(&self, verb: &str, text: &str, steps: Option<usize>) -> Box<dyn Activity>;
}

/// Work that goes on until this is dropped.
pub trait Activity {
    /// One more step is done.
    fn advance(&self);
}
