//! Loads foreign libraries and runs foreign programs. Either may crash or hang this process.

use std::{ffi::OsStr, io, path::PathBuf, process::Command};

use gpu_host::{command::Cmd, driver};
use libloading::{Library, os::unix};

use crate::protocol::ProbeResult;

/// Calls a C function by name. The caller's `unsafe` block vouches for the signature.
macro_rules! call {
    ($library:expr, $name:expr, ($($argument:expr => $type:ty),*) -> $result:ty) => {
        match $library.get::<unsafe extern "C" fn($($type),*) -> $result>($name) {
            Ok(function) => Ok(function($($argument),*)),
            Err(_) => Err(format!("lacks {}", $name)),
        }
    };
}

/// As `call!`, for a function that returns zero on success.
macro_rules! call_checked {
    ($library:expr, $name:expr, $arguments:tt) => {
        call!($library, $name, $arguments -> std::ffi::c_int).and_then(|code| match code {
            0 => Ok(()),
            _ => Err(format!("returned error {code} from {}", $name)),
        })
    };
}

/// Loads a library and never unloads it, since it may start threads and register exit handlers.
pub(crate) fn load(name: impl AsRef<OsStr>) -> ProbeResult<&'static Library> {
    // Open MPI's plugins take their symbols from the global scope.
    let flags = unix::RTLD_LAZY | unix::RTLD_GLOBAL;
    // SAFETY: loading runs the library's initialisers, which any program that uses it relies on.
    // It is never unloaded, so its finalisers do not run early.
    match unsafe { unix::Library::open(Some(name.as_ref()), flags) } {
        Ok(library) => Ok(Box::leak(Box::new(library.into()))),
        Err(error) => Err(format!("does not load: {}", driver::loader_message(&error))),
    }
}

/// The file that the loader picks for `name`, if it finds one. The file must define `symbol`.
pub(crate) fn resolve(name: &str, symbol: &str) -> ProbeResult<Option<PathBuf>> {
    match load(name) {
        Ok(library) => {
            driver::library_file(library, symbol).map(Some).ok_or(format!("lacks {symbol}"))
        }
        // When a dependency is missing, the message names the dependency instead.
        Err(why) if why.contains(&format!(" {name}: cannot open")) => Ok(None),
        Err(why) => Err(why),
    }
}

/// What a program printed, whatever its status. Empty if it cannot be started.
pub(crate) fn read_stdout(command: io::Result<Command>) -> String {
    command
        .and_then(|mut command| command.capture())
        .map(|output| output.stdout)
        .unwrap_or_default()
}
