//! Guesses how long a compiler takes on a source that it has not compiled before.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    time::Duration,
};

use crate::NvccCall;

/// The headers of a template library would outweigh all else, and take long to read.
const MOST_FILES: usize = 64;

/// To PTX for one arch. It goes by the size of the source and of the headers that it names in
/// quotes, since the longest jobs are often a few lines that instantiate a header's templates.
pub(super) fn compile_time(root: &Path, call: &NvccCall) -> Duration {
    let (mut unread, mut seen, mut size) = (vec![root.join(&call.source)], BTreeSet::new(), 0);
    while let Some(file) = unread.pop().filter(|_| seen.len() < MOST_FILES) {
        let Ok(file) = file.canonicalize() else { continue };
        if seen.insert(file.clone()) {
            let text = std::fs::read(&file).unwrap_or_default();
            size += text.len() as u64;
            let beside = file.parent().map(PathBuf::from);
            let named = call.flags.search_path.iter().map(|folder| root.join(folder));
            let folders = Vec::from_iter(beside.into_iter().chain(named));
            for name in quoted_includes(&String::from_utf8_lossy(&text)) {
                unread.extend(
                    folders.iter().map(|folder| folder.join(name)).find(|path| path.is_file()),
                );
            }
        }
    }
    Duration::from_millis(500 + size / 10)
}

pub(super) fn assemble_time(ptx_size: usize) -> Duration {
    Duration::from_micros(ptx_size as u64 * 2)
}

fn quoted_includes(source: &str) -> impl Iterator<Item = &str> {
    let lines = source.lines().filter_map(|line| line.strip_prefix("#include"));
    lines.filter_map(|rest| rest.trim_ascii_start().strip_prefix('"')?.split('"').next())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_headers_in_quotes_count() {
        let source = "#include <cuda.h>\r\n#include \"a b.cuh\" // own\r\n// #include \"c.h\"";
        assert_eq!(Vec::from_iter(quoted_includes(source)), ["a b.cuh"]);
    }
}
