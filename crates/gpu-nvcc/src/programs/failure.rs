//! Tells a compile error from a compiler that the machine stopped.

use gpu_core::Error;

const OUT_OF_MEMORY: [&str; 6] = [
    "died due to signal 9",
    "Killed",
    "out of memory",
    "std::bad_alloc",
    "Memory allocation failure",
    "memory exhausted",
];

/// The error for a compiler that failed on `source`. `code` is `None` if a signal ended it.
pub(crate) fn compiler_error(source: &str, code: Option<i32>, output: &str) -> Error {
    // A diagnostic quotes the user's code, which may hold any of these words.
    let is_users = |line: &str| {
        line.starts_with(' ')
            || ["): error", ": error: ", "warning"].iter().any(|words| line.contains(words))
    };
    let says = |words: &str| output.lines().any(|line| !is_users(line) && line.contains(words));
    let error = if matches!(code, None | Some(137)) || OUT_OF_MEMORY.into_iter().any(says) {
        Error::machine(format!("the compiler was killed on {source}, most likely for memory"))
            .hint("pass a smaller `-j`, or raise `job-memory` in [package.metadata.gpu]")
    } else if says("No space left on device") {
        Error::machine(format!("the disk filled up while compiling {source}"))
            .hint("free some space under the target folder")
    } else {
        Error::compile(format!("could not compile {source}"))
            .hint("correct the first error above, and build again")
    };
    error.note(output.trim_end())
}

#[cfg(test)]
mod tests {
    use super::*;
    use gpu_core::ErrorKind::{Compile, Machine};

    #[test]
    fn only_the_tools_own_words_blame_the_machine() {
        for (code, output, kind) in [
            (Some(9), "nvcc error   : 'cicc' died due to signal 9 (Kill signal)", Machine),
            (Some(1), "g++: fatal error: Killed signal terminated program cc1plus", Machine),
            (
                Some(1),
                "<built-in>: fatal error: when writing output: No space left on device",
                Machine,
            ),
            (None, "", Machine),
            (Some(1), "a.cu(3): error: expected a \";\"\n  puts(\"out of memory\")", Compile),
            (Some(1), "a.cu:1:2: error: #error Killed", Compile),
        ] {
            assert_eq!(compiler_error("a.cu", code, output).kind, kind, "{output}");
        }
    }
}
