//! Reads what `cuobjdump` says that an artifact holds.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::image::{Code, Image};

/// `-lelf` prints sm_100f as sm_100, so these ask for the plain dump with more detail.
pub const ARGUMENTS: [&str; 3] = ["-res-usage", "-symbols", "-ptx"];

/// One image as it was found.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct DumpedImage {
    pub image: Image,
    /// Symbol names, sorted.
    pub kernels: Vec<String>,
    /// The most that one function uses; zero for PTX.
    pub registers: u32,
    /// The most bytes of stack, spills included, that one function uses; zero for PTX.
    pub stack: u32,
}

/// The SASS and PTX images of a dump, sorted.
pub fn parse(dump: &str) -> Vec<DumpedImage> {
    // Nearly all of it is PTX statements, which an unoptimised build script is slow to search.
    let dump: String = dump.split_inclusive('\n').filter(|line| !line.ends_with(";\n")).collect();
    let mut held: Vec<_> = dump.split("\nFatbin ").skip(1).filter_map(parse_block).collect();
    held.sort_by_key(|held| held.image);
    held
}

fn parse_block(block: &str) -> Option<DumpedImage> {
    let code = match block.split(' ').next()? {
        "elf" => Code::Sass,
        "ptx" => Code::Ptx,
        _ => return None,
    };
    // For PTX the header only repeats what fatbinary was told, so believe the text itself.
    let value = |label| block.lines().find_map(|line| line.strip_prefix(label)).map(first_word);
    let arch = value(".target ").or_else(|| value("arch = "))?.parse().ok()?;
    let kernels: Vec<_> = match code {
        Code::Sass => block.lines().filter_map(entry_symbol).collect(),
        Code::Ptx => block.split(".entry ").skip(1).map(first_word).collect(),
    };
    let most = |label| match code {
        Code::Sass => block.split(label).skip(1).filter_map(leading_number).max().unwrap_or(0),
        Code::Ptx => 0,
    };
    Some(DumpedImage {
        image: Image { arch, code },
        kernels: kernels.into_iter().sorted().dedup().map(str::to_owned).collect(),
        registers: most(" REG:"),
        stack: most(" STACK:"),
    })
}

/// Up to 13.1 a line is `STT_FUNC STB_GLOBAL STO_ENTRY name`, later `FUNC GLOBAL DEFAULT ENTRY name`.
fn entry_symbol(line: &str) -> Option<&str> {
    let mut words = line.split_whitespace();
    let name = words.next_back()?;
    words.any(|word| word == "STO_ENTRY" || word == "ENTRY").then_some(name)
}

fn first_word(text: &str) -> &str {
    text.split(|c: char| c == '(' || c == ',' || c.is_whitespace()).next().unwrap_or_default()
}

fn leading_number(text: &str) -> Option<u32> {
    text.split_whitespace().next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_symbol_layouts_and_ptx_entries_are_kernels() {
        let dump = "\nFatbin elf code:\narch = sm_100f\n Function a:\n  REG:30 STACK:16 SHARED:0\n\
                    \x20Function b:\n  REG:8 STACK:0\nsymbols:\nSTT_FUNC STB_LOCAL STV_DEFAULT helper\n\
                    STT_FUNC STB_GLOBAL STO_ENTRY b\nFUNC GLOBAL DEFAULT ENTRY a\n\
                    \nFatbin ptx code:\narch = sm_90\n.func helper(\n.visible .entry c(\n";
        let held = parse(dump);
        assert_eq!(held[0].image.to_string(), "compute_90");
        assert_eq!(held[0].kernels, ["c"]);
        assert_eq!(held[1].image.to_string(), "sm_100f");
        assert_eq!(held[1].kernels, ["a", "b"]);
        assert_eq!((held[1].registers, held[1].stack), (30, 16));
    }
}
