//! The child's side of a probe: answers one question.

use std::ffi::OsStr;

use gpu_core::Result;
use gpu_process::mailbox::ReplySlot;
use serde::Serialize;
use serde_json::Value;

use crate::{
    foreign, gpus, libraries, mpi,
    protocol::{ProbeResult, Question},
};

/// Answers a `Prober`, and ends the process. The first of `args` is the mailbox's address.
pub fn serve(args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<()> {
    let (slot, question) = ReplySlot::open(args.into_iter().next())?;
    forbid_core_dump();
    slot.answer(&answer(question))?;
    // SAFETY: it takes a plain integer. It skips the libraries' exit handlers, which may hang.
    unsafe { libc::_exit(0) }
}

fn answer(question: Question) -> Value {
    match question {
        Question::Nvml => json(gpus::nvml::inventory()),
        Question::Resolve { name, symbol } => json(foreign::resolve(&name, &symbol)),
        Question::Search { libraries, folders } => {
            json(Ok(libraries::search::find(&libraries, folders)))
        }
        Question::Build { library, path } => json(libraries::identify::build(library, &path)),
        Question::Owner { path } => json(Ok(libraries::owner::find(&path))),
        Question::Pick { library, name } => json(libraries::pick::pick(library, &name)),
        Question::FindMpi => json(mpi::find::installation()),
        Question::MpiBanner { library } => {
            json(foreign::load(library).and_then(mpi::world::banner))
        }
        Question::MpiSupport { library, banner } => {
            json(Ok(mpi::support::detect(&library, &banner)))
        }
        Question::MpiQuery { library } => json(mpi::world::query_alone(&library)),
    }
}

fn json(answer: ProbeResult<impl Serialize>) -> Value {
    serde_json::to_value(&answer).unwrap_or_else(
        |error| serde_json::json!({ "Err": format!("cannot be described: {error}") }),
    )
}

/// A library that aborts would leave a core dump in the user's project.
fn forbid_core_dump() {
    // SAFETY: the pointer is to a live value, which is only read.
    unsafe { libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 }) };
}
