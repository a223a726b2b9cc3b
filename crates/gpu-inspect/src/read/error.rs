//! Why a part cannot be read, before the part's name is known.

use std::io;

use gpu_core::Error;

#[derive(Debug)]
pub(super) enum ReadError {
    Damaged(String),
    OverLimit(String),
    /// The system refused a read.
    Unreadable(io::Error),
    /// The system refused room for a wheel's member.
    NoTempSpace(io::Error),
}

impl ReadError {
    pub(super) fn damaged(how: impl Into<String>) -> Self {
        Self::Damaged(how.into())
    }

    pub(super) fn into_error(self, name: &str) -> Error {
        match self {
            Self::Damaged(how) => Error::input(format!("`{name}` is damaged: {how}"))
                .hint("build or download it again"),
            Self::OverLimit(what) => {
                Error::input(format!("`{name}` is too large to inspect: {what}"))
                    .hint("if it is not damaged, unpack it and inspect the pieces")
            }
            Self::Unreadable(error) => Error::input(format!("cannot read `{name}`: {error}"))
                .hint("check the path, and that it names a regular file that you may read"),
            Self::NoTempSpace(error) => Error::machine(format!("cannot expand `{name}`: {error}"))
                .hint("free some space, or set TMPDIR to a folder that has room"),
        }
    }
}

impl From<io::Error> for ReadError {
    /// Decoders report bad data as IO errors too, but those have no OS error code.
    fn from(error: io::Error) -> Self {
        match error.kind() {
            _ if error.raw_os_error().is_some() => Self::Unreadable(error),
            io::ErrorKind::UnexpectedEof => Self::damaged("it ends too early"),
            _ => Self::Damaged(error.to_string()),
        }
    }
}

impl From<object::Error> for ReadError {
    fn from(error: object::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}

impl From<zip::result::ZipError> for ReadError {
    fn from(error: zip::result::ZipError) -> Self {
        match error {
            zip::result::ZipError::Io(error) => error.into(),
            error => Self::Damaged(error.to_string()),
        }
    }
}
