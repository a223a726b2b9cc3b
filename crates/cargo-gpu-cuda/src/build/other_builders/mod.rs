//! Checks what other builders have made, against the ledger of the nvcc wrapper.
//!
//! The check starts from the files that ship. Each piece of device code in them has to be one that
//! the wrapper recorded, and that record has to be current.

mod artifacts;
mod code_store;
mod coverage;
mod examiner;
mod failures;
mod modules;
mod scripts;

pub(super) use self::{
    artifacts::{ArtifactCheck, examine_artifacts},
    code_store::CodeStore,
    examiner::Examiner,
    failures::failed_call,
    scripts::ScriptExaminer,
};
