//! What decides a layout and is missing from the front end's output, read from its input.

use std::collections::{BTreeMap, BTreeSet};

/// A file as a line marker spells it, and a line in it.
pub(super) type Position<'a> = (&'a str, u32);

/// The most that a member is aligned to under `#pragma pack`.
pub(super) type Packing = Option<u64>;

#[derive(Debug, Default)]
pub(super) struct SourceFacts<'a> {
    /// Empty if the text has no `#pragma pack`. A header that is included twice may have two.
    packings: BTreeMap<Position<'a>, BTreeSet<Packing>>,
    /// The front end writes `__int128` as `long long`.
    pub(super) mentions_int128: bool,
}

/// From `# 12 "a.cu" 3`: the position, and whether that is in a system header.
pub(super) fn line_marker(line: &str) -> Option<(Position<'_>, bool)> {
    let (number, rest) = line.strip_prefix("# ")?.split_once(" \"")?;
    let (file, flags) = rest.rsplit_once('"')?;
    Some(((file, number.parse().ok()?), flags.contains('3')))
}

impl<'a> SourceFacts<'a> {
    pub(super) fn read(preprocessed: &'a str) -> Self {
        let has_packing = preprocessed.split('#').any(|rest| rest.starts_with("pragma pack"));
        let mut facts = Self::default();
        let (mut position, mut is_users, mut toolkit) = (("", 0), true, None);
        let (mut packing, mut pushed) = (None, Vec::new());
        for line in preprocessed.split('\n') {
            if let Some((next, is_system)) = line_marker(line) {
                // nvcc includes this header first.
                toolkit = toolkit.or(next.0.strip_suffix("cuda_runtime.h"));
                is_users = !is_system && !toolkit.is_some_and(|it| next.0.starts_with(it));
                position = next;
                continue;
            }
            if let Some(arguments) = line.strip_prefix("#pragma pack") {
                packing = packing_after(arguments, packing, &mut pushed);
            } else if has_packing && !line.trim_ascii().is_empty() {
                facts.packings.entry(position).or_default().insert(packing);
            }
            facts.mentions_int128 |= is_users && line.contains("int128");
            position.1 += 1;
        }
        facts
    }

    /// `None` unless all these lines have the same one.
    pub(super) fn packing_at(&self, positions: &[Position<'_>]) -> Option<Packing> {
        if self.packings.is_empty() {
            return Some(None);
        }
        let found = positions.iter().map(|position| self.packings.get(position));
        let all = BTreeSet::from_iter(found.collect::<Option<Vec<_>>>()?.into_iter().flatten());
        all.first().map(|only| **only).filter(|_| all.len() == 1)
    }
}

/// `pushed` has each packing that was put aside, with its label.
fn packing_after<'a>(
    arguments: &'a str,
    current: Packing,
    pushed: &mut Vec<(Option<&'a str>, Packing)>,
) -> Packing {
    let words = arguments.split(['(', ')', ',', ' ', '\t', '\r']).filter(|word| !word.is_empty());
    let (numbers, words): (Vec<_>, Vec<_>) = words.partition(|word| word.parse::<u64>().is_ok());
    let label = words.get(1).copied();
    let without_number = match words.first().copied() {
        None => None,
        Some("push") => {
            pushed.push((label, current));
            current
        }
        Some("pop") => {
            let at = pushed.iter().rposition(|(own, _)| label.is_none() || *own == label);
            at.map_or(current, |at| pushed.split_off(at)[0].1)
        }
        Some(_) => current,
    };
    numbers.first().map_or(without_number, |number| number.parse().ok().filter(|it| *it > 0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_packing_lasts_through_includes_until_it_is_popped() {
        let facts = SourceFacts::read(
            "# 1 \"a.cu\"\nplain\n#pragma pack(push, outer, 2)\n#pragma pack(push)\n\
             # 1 \"b.h\" 1\ntwo\n#pragma pack(1)\none\n# 5 \"a.cu\" 2\n#pragma pack(pop, outer)\nplain",
        );
        let at = |position| facts.packing_at(&[position]).unwrap();
        let positions = [("a.cu", 1), ("b.h", 1), ("b.h", 3), ("a.cu", 6)];
        assert_eq!(positions.map(at), [None, Some(2), Some(1), None]);
        assert_eq!(facts.packing_at(&positions[1..3]), None);
        assert_eq!(facts.packing_at(&[("c.h", 1)]), None);
    }

    #[test]
    fn only_the_users_own_128_bit_integers_count() {
        let headers =
            "# 1 \"/cuda/cuda_runtime.h\" 1\n__int128 a;\n# 1 \"/gcc/limits\" 1 3\n__int128 b;\n";
        assert!(!SourceFacts::read(headers).mentions_int128);
        assert!(SourceFacts::read(&format!("{headers}# 1 \"a.cu\"\n__int128 c;")).mentions_int128);
    }
}
