//! What a parent asks its child, and the form of the answer.

use std::path::PathBuf;

use gpu_core::library::Library;
use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Question {
    Nvml,
    Resolve { name: String, symbol: String },
    Search { libraries: Vec<Library>, folders: Vec<PathBuf> },
    Build { library: Library, path: PathBuf },
    Owner { path: PathBuf },
    Pick { library: Library, name: String },
    FindMpi,
    MpiBanner { library: PathBuf },
    MpiSupport { library: PathBuf, banner: String },
    MpiQuery { library: PathBuf },
}

/// The error is a fault: words that follow the name of what was asked, such as "lacks cuInit".
pub(crate) type ProbeResult<T> = Result<T, String>;
