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

/// The error completes a sentence about what was asked, such as "crashed with signal 6".
pub(crate) type Outcome<T> = Result<T, String>;
