//! The ways to ask for a lock on a file.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Shared,
    Exclusive,
}

#[derive(Clone, Copy)]
pub(crate) enum IfTaken {
    Wait,
    GiveUp,
}
