//! The difference between two listings of a kernel's SASS. It does no IO.

use itertools::Itertools;
use similar::TextDiff;

/// In the unified format.
pub(crate) fn sass_diff(before: &str, after: &str) -> String {
    let (before, after) = (without_addresses(before), without_addresses(after));
    TextDiff::from_lines(&before, &after).unified_diff().to_string()
}

/// One new instruction moves every later address, and one new branch renumbers the labels of the
/// whole module.
fn without_addresses(listing: &str) -> String {
    let lines = listing.lines().filter(|line| !line.starts_with("//")).map(|line| {
        let code = line.split_once("*/").map_or(line, |(_address, code)| code);
        let code = code.split_whitespace().join(" ");
        let mut parts = code.split(".L_x_");
        let first = parts.next().into_iter();
        first.chain(parts.map(|it| it.trim_start_matches(|c: char| c.is_ascii_digit()))).join(".L")
    });
    // They only pad the kernel's end.
    lines.filter(|line| !["NOP;", "NOP ;"].contains(&line.as_str())).map(|it| it + "\n").collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn moved_addresses_and_renumbered_labels_are_no_difference() {
        let before =
            " /*0000*/ FADD R0, R1, R2 ;\n.L_x_0:\n /*0010*/  BRA `(.L_x_0);\n /*0020*/ NOP;";
        let after = " /*0000*/ MOV R1, R3 ;\n// a.cu:1  x\n /*0010*/ FADD R0, R1, R2 ;\n.L_x_12:\n \
            /*0020*/ BRA `(.L_x_12);";
        assert_eq!(
            sass_diff(before, after),
            "@@ -1,3 +1,4 @@\n+MOV R1, R3 ;\n FADD R0, R1, R2 ;\n .L:\n BRA `(.L);\n"
        );
    }
}
