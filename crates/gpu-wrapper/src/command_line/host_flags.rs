//! The flags that nvcc hands on to another program.

/// How the host compiler's flags start that make it read or write a file which the call does not
/// name, or write an object whose fatbin cannot be replaced.
#[rustfmt::skip]
const WITH_SIDE_EFFECTS: &[&str] = &[
    "-M", "-Wa", "-Wp", "-o", "--coverage", "-fauto-profile", "-fcallgraph-info", "-fdump",
    "-flto", "-fopt-info", "-fplugin", "-fprofile", "-fsanitize-blacklist", "-fsanitize-ignorelist",
    "-fsave", "-fstack-usage", "-ftest-coverage", "-ftime", "-gsplit-dwarf", "-save-temps",
    "--save-temps",
];

/// nvcc's own options that look like the host compiler's.
const NVCCS_OWN: [&str; 3] = ["-fdevice-", "-forward-", "-frandom-seed"];

fn has_side_effects(flag: &str) -> bool {
    // `-Wall` and `-Wpedantic` only start as `-Wa,` and `-Wp,` do.
    let is_pass_on = |start: &str| matches!(start, "-Wa" | "-Wp");
    WITH_SIDE_EFFECTS
        .iter()
        .any(|start| flag.starts_with(start) && (flag == *start || !is_pass_on(start)))
}

/// Whether `-forward-unknown-to-host-compiler` hands it on, and it then only changes the code.
pub(super) fn is_forwarded(flag: &str) -> bool {
    ["-f", "-W", "-m", "-pthread", "-pedantic"].iter().any(|start| flag.starts_with(start))
        && !NVCCS_OWN.iter().any(|start| flag.starts_with(start))
        && !flag.contains(',')
        && !has_side_effects(flag)
}

/// The value of one of nvcc's flags as it is left by the shell that nvcc pastes it into.
/// `None` if that is not certain, or the host compiler would do more than compile.
pub(super) fn unquoted(name: &str, words: &[String], value: &str) -> Option<String> {
    // After `=`, nvcc drops all that follows a space.
    if words.len() == 1 && value.contains(' ') || value.contains('#') {
        return None;
    }
    let inner = shlex::split(value)?;
    let is_for_host = matches!(name, "-Xcompiler" | "--compiler-options");
    let is_safe = |word: &String| {
        !(word.contains(' ') || is_for_host && word.split(',').any(has_side_effects))
    };
    inner.iter().all(is_safe).then(|| inner.join(" "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_warning_is_not_taken_for_a_flag_of_the_assembler_or_preprocessor() {
        assert!(is_forwarded("-Wall") && is_forwarded("-Wpedantic"));
        assert!(!is_forwarded("-Wp,-MD,a.d"));
        let words = ["-Xcompiler".to_owned(), String::new()];
        assert_eq!(unquoted("-Xcompiler", &words, "'-Wall' -O2").unwrap(), "-Wall -O2");
        assert_eq!(unquoted("-Xcompiler", &words, "-Wa,-adhln=list"), None);
    }
}
