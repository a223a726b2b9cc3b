//! The text of the Rust modules that hold each source's types and functions.
//!
//! A type that an earlier source has too is a `pub use` of that one, so that it is one type in Rust.

use std::collections::{BTreeMap, BTreeSet};

use gpu_core::{digest::Digest, join};

const INDENT: &str = "    ";
const ALLOWED: &str = "#[allow(warnings, missing_docs, non_camel_case_types, clippy::all, \
    clippy::undocumented_unsafe_blocks)]";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum ItemKind {
    Type,
    Function,
}

impl ItemKind {
    /// What is around the name in a line such as `// type Shape, layout 3fa2b1c4`.
    fn mark(self) -> (&'static str, &'static str) {
        match self {
            Self::Type => ("    // type ", ", layout "),
            Self::Function => ("    // function ", ", signature "),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Item {
    /// Changes with the types, and not with how the code is written.
    pub(super) hash: String,
    pub(super) code: String,
}

impl Item {
    pub(super) fn new(facts: &[String], code: &str) -> Self {
        Self {
            hash: Digest::from_parts(facts).as_str()[..8].to_owned(),
            code: join(code.lines().map(|line| format!("{INDENT}{line}\n")), ""),
        }
    }
}

/// By kind and name.
pub(super) type Items = BTreeMap<(ItemKind, String), Item>;

fn words(code: &str) -> impl Iterator<Item = &str> {
    code.split(|c: char| !c.is_alphanumeric() && c != '_')
}

/// Keeps the functions, and the types that they or these names lead to.
pub(super) fn retain_used<'a>(items: &mut Items, names: impl IntoIterator<Item = &'a str>) {
    let functions = items.iter().filter(|((kind, _), _)| *kind == ItemKind::Function);
    let declared = functions.filter(|(_, item)| !item.code.trim_start().starts_with("//"));
    let mut waiting = Vec::from_iter(declared.flat_map(|(_, item)| words(&item.code)));
    names.into_iter().for_each(|name| waiting.push(name));
    let mut used = BTreeSet::new();
    while let Some(word) = waiting.pop() {
        if let Some(item) = items.get(&(ItemKind::Type, word.to_owned()))
            && used.insert(word.to_owned())
        {
            waiting.extend(words(&item.code));
        }
    }
    items.retain(|(kind, name), _| *kind == ItemKind::Function || used.contains(name));
}

/// `earlier` has the modules above this one, by name.
pub(super) fn render(module: &str, docs: &str, items: &Items, earlier: &[(&str, Items)]) -> String {
    if items.is_empty() {
        return String::new();
    }
    let blocks = items.iter().map(|(key @ (kind, name), item)| {
        let has_it =
            |(_, items): &&(&str, Items)| *kind == ItemKind::Type && items.get(key) == Some(item);
        let (before, after) = kind.mark();
        let code = match earlier.iter().find(has_it) {
            Some((owner, _)) => &format!("{INDENT}pub use super::{owner}::{name};\n"),
            None => &item.code,
        };
        format!("{before}{name}{after}{}\n{code}", item.hash)
    });
    format!("\n/// {docs}\n{ALLOWED}\npub mod {module} {{\n{}}}\n", join(blocks, "\n"))
}

/// By the module's name.
pub(super) fn parse(text: &str) -> BTreeMap<&str, Items> {
    let (mut modules, mut module) = (BTreeMap::<_, Items>::new(), "");
    let mut lines = text.lines();
    while let Some(line) = lines.next() {
        if let Some(name) = line.strip_prefix("pub mod ").and_then(|it| it.strip_suffix(" {")) {
            module = name;
        }
        for kind in [ItemKind::Type, ItemKind::Function] {
            let (before, after) = kind.mark();
            let Some((name, hash)) = line.strip_prefix(before).and_then(|it| it.split_once(after))
            else {
                continue;
            };
            let code = lines.by_ref().take_while(|line| line.starts_with(' '));
            let (key, code) =
                ((kind, name.to_owned()), String::from_iter(code.flat_map(|line| [line, "\n"])));
            let owner =
                code.trim().strip_prefix("pub use super::").and_then(|it| it.split("::").next());
            let item = match owner {
                Some(owner) => modules.get(owner).and_then(|items| items.get(&key)).cloned(),
                None => Some(Item { hash: hash.to_owned(), code }),
            };
            modules.entry(module).or_default().extend(item.map(|item| (key, item)));
        }
    }
    modules
}

#[cfg(test)]
mod tests {
    use super::*;

    fn types(all: &[(&str, &str)]) -> Items {
        let item = |code: &str| Item::new(&[code.to_owned()], code);
        all.iter().map(|(name, code)| ((ItemKind::Type, (*name).to_owned()), item(code))).collect()
    }

    #[test]
    fn an_equal_type_is_shared_and_is_read_back_whole() {
        let first = types(&[("P", "struct P(i32);"), ("Q", "struct Q(i32);")]);
        let second = types(&[("P", "struct P(i32);"), ("Q", "struct Q(f32);")]);
        let text =
            render("a", "", &first, &[]) + &render("b", "", &second, &[("a", first.clone())]);
        assert!(text.contains("pub use super::a::P;") && !text.contains("a::Q"));
        assert_eq!(parse(&text), [("a", first), ("b", second)].into());
    }

    #[test]
    fn a_type_stays_while_something_leads_to_it() {
        let mut items = types(&[("A", "struct A(B);"), ("B", "struct B;"), ("C", "struct C(A);")]);
        retain_used(&mut items, ["A"]);
        assert_eq!(items, types(&[("A", "struct A(B);"), ("B", "struct B;")]));
    }
}
