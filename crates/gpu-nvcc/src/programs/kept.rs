//! Reads the files that `nvcc --keep` leaves in a folder.

use std::path::{Path, PathBuf};

use gpu_core::{Error, Result, digest::Digest};
use gpu_host::files;

use crate::declarations::kernels;

pub(super) fn with_ending(folder: &Path, ending: &str) -> Vec<PathBuf> {
    let mut files = files::children(folder, "");
    files.retain(|file| file.to_string_lossy().ends_with(ending));
    files
}

/// The content of the one file with this ending.
pub(super) fn read(folder: &Path, ending: &str) -> Result<Vec<u8>> {
    match &with_ending(folder, ending)[..] {
        [file] => Ok(fs_err::read(file)?),
        files => Err(Error::check(format!(
            "nvcc wrote {} {ending} files where exactly one was expected",
            files.len()
        ))
        .hint("look for a flag, or a wrapper around nvcc, that changes the output")),
    }
}

/// For each arch, the front end leaves the device code as C beside the PTX.
pub(super) fn declarations(folder: &Path) -> Result<String> {
    const DEVICE_CODE: &str = ".cudafe1.gpu";
    let text =
        |file: &Path| fs_err::read(file).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    let mut all = String::new();
    for file in with_ending(folder, DEVICE_CODE) {
        let ptx = file.with_extension("").with_extension("ptx");
        let stub = file.with_extension("stub.c");
        let input = file.with_extension("").with_extension("cpp1.ii");
        let read_input = || text(&input).unwrap_or_default();
        if !input.is_file() {
            return Err(Error::check("nvcc did not keep the preprocessed device code")
                .hint("look for a flag, or a wrapper around nvcc, that changes the output"));
        }
        all += &kernels::excerpt(&text(&file)?, &text(&ptx)?, &text(&stub)?, &read_input);
    }
    Ok(all)
}

/// Stands for the host code that launches and registers the kernels of one arch's pass.
/// `None` if nvcc did not keep it.
pub(super) fn host_interface(folder: &Path) -> Option<Digest> {
    let stub = read(folder, ".stub.c").ok()?;
    Some(Digest::new(without_incidentals(&String::from_utf8_lossy(&stub))))
}

/// Line markers name the scratch folder, and temporaries are numbered on from the device code's.
fn without_incidentals(stub: &str) -> String {
    let code: String = stub.split_inclusive('\n').filter(|line| !line.starts_with("# ")).collect();
    code.split("__T").map(|part| part.trim_start_matches(|c: char| c.is_ascii_digit())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stubs_differ_by_what_they_register_and_not_by_their_folder() {
        let stub = |folder: &str, temporary: u32, name: &str| {
            without_incidentals(&format!(
                "# 1 \"{folder}/a.stub.c\"\nregister(__T{temporary}, {name});"
            ))
        };
        assert_eq!(stub("one", 5, "table"), stub("other", 17, "table"));
        assert_ne!(stub("one", 5, "table"), stub("one", 5, "table_90"));
    }
}
