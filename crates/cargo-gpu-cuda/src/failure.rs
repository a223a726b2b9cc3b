//! Gives every error a kind, which decides the exit code.

use gpu_core::Error;

/// An error without a kind of its own came from the operating system.
pub(crate) fn classify(error: anyhow::Error) -> Error {
    let message = format!("{error:#}");
    match error.downcast::<Error>() {
        Ok(error) => error,
        Err(error) => match error.downcast::<std::io::Error>() {
            Ok(error) => Error { message, ..error.into() },
            Err(_) => Error::machine(message).hint("run it again with `-v`"),
        },
    }
}
