//! Parses the declarations in the C that the front end writes. It has no macros, and no C++.

use std::collections::BTreeMap;

use super::source_facts::{Position, line_marker};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum TagKind {
    Struct,
    Union,
    Enum,
}

/// A type as it is written.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Spelling<'a> {
    /// Those of a built-in type, or the name of a typedef.
    Words(Vec<&'a str>),
    Tag(TagKind, &'a str),
    Defined(Box<TagDefinition<'a>>),
    Pointer(Box<Spelling<'a>>),
    Array(Box<Spelling<'a>>, u64),
    Function,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Attributes {
    pub(super) aligned: Option<u64>,
    pub(super) is_packed: bool,
}

/// A member, a parameter or a typedef.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Declaration<'a> {
    /// May be empty.
    pub(super) name: &'a str,
    pub(super) spelling: Spelling<'a>,
    pub(super) bits: Option<u64>,
    pub(super) attributes: Attributes,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct TagDefinition<'a> {
    pub(super) kind: TagKind,
    pub(super) members: Vec<Declaration<'a>>,
    pub(super) values: Vec<(&'a str, i128)>,
    pub(super) attributes: Attributes,
}

/// The text of one definition, and the lines of the source that it came from.
#[derive(Debug, Default)]
pub(super) struct DefinitionText<'a> {
    pub(super) text: String,
    pub(super) positions: Vec<Position<'a>>,
}

/// Each struct, union and enum that the code defines, by its tag.
pub(super) fn definition_texts(device_code: &str) -> BTreeMap<&str, DefinitionText<'_>> {
    let (mut found, mut position) = (BTreeMap::new(), None);
    let (mut open, mut depth) = (None::<(&str, DefinitionText<'_>)>, 0);
    for line in device_code.split('\n') {
        if line.starts_with('#') {
            position = line_marker(line).map(|(position, _)| position).or(position);
            continue;
        }
        open = open.or_else(|| Some((defined_tag(line)?, DefinitionText::default())));
        let Some((_, definition)) = &mut open else { continue };
        definition.text += line;
        definition.text.push(' ');
        definition.positions.extend(position);
        depth = (depth + line.matches('{').count()).saturating_sub(line.matches('}').count());
        if depth == 0 {
            found.extend(open.take());
        }
    }
    found
}

fn defined_tag(line: &str) -> Option<&str> {
    let rest = ["struct ", "union ", "enum "].iter().find_map(|word| line.strip_prefix(word))?;
    rest.split_once(' ').filter(|(_, after)| after.starts_with('{')).map(|(tag, _)| tag)
}

/// `None` for text that is not wholly understood.
pub(super) fn parse(text: &str) -> Option<Declaration<'_>> {
    let mut parser = Parser { rest: text };
    let declaration = parser.declaration()?;
    parser.eat(";");
    parser.rest.trim().is_empty().then_some(declaration)
}

const QUALIFIERS: [&str; 5] =
    ["const", "volatile", "__restrict__", "__grid_constant__", "__extension__"];
const BUILT_IN: [&str; 9] =
    ["void", "char", "short", "int", "long", "float", "double", "signed", "unsigned"];

/// One step from a declared name outwards to its base type.
enum Derivation {
    Pointer,
    Array(u64),
    Function,
}

struct Parser<'a> {
    rest: &'a str,
}

impl<'a> Parser<'a> {
    /// A word, a number or one other character. Empty at the end.
    fn peek(&self) -> &'a str {
        let rest = self.rest.trim_start();
        let word = rest.find(|c: char| !c.is_alphanumeric() && !"_$".contains(c));
        &rest[..word.unwrap_or(rest.len()).max(rest.chars().next().map_or(0, char::len_utf8))]
    }

    fn next(&mut self) -> &'a str {
        let token = self.peek();
        self.rest = &self.rest.trim_start()[token.len()..];
        token
    }

    fn eat(&mut self, token: &str) -> bool {
        self.peek() == token && self.next() == token
    }

    fn expect(&mut self, token: &str) -> Option<()> {
        self.eat(token).then_some(())
    }

    /// Empty if what follows is not a name.
    fn name(&mut self) -> &'a str {
        let is_name = self.peek().starts_with(|c: char| c.is_alphabetic() || "_$".contains(c));
        if is_name && self.peek() != "__attribute__" { self.next() } else { "" }
    }

    fn skip_qualifiers(&mut self) {
        while QUALIFIERS.contains(&self.peek()) {
            self.next();
        }
    }

    /// Goes past the `)` that closes the one just read.
    fn skip_parentheses(&mut self) -> Option<()> {
        loop {
            match self.next() {
                "(" => self.skip_parentheses()?,
                ")" => return Some(()),
                "" => return None,
                _ => {}
            }
        }
    }

    /// Such as `5`, `(-2)` or `(-2147483647-1)`.
    fn number(&mut self) -> Option<i128> {
        let first = match self.next() {
            "(" => self.number().filter(|_| self.eat(")"))?,
            "-" => -Self::literal(self.next())?,
            digits => Self::literal(digits)?,
        };
        if self.eat("-") { Some(first - Self::literal(self.next())?) } else { Some(first) }
    }

    fn literal(token: &str) -> Option<i128> {
        let digits = token.trim_end_matches(['U', 'L']);
        match digits.strip_prefix("0x") {
            Some(digits) => i128::from_str_radix(digits, 16).ok(),
            None => digits.parse().ok(),
        }
    }

    fn count(&mut self) -> Option<u64> {
        self.number()?.try_into().ok()
    }

    fn attributes(&mut self) -> Option<Attributes> {
        let mut attributes = Attributes::default();
        while self.eat("__attribute__") {
            self.expect("(").and(self.expect("("))?;
            match self.next() {
                "__aligned__" => attributes.aligned = attributes.aligned.max(Some(self.count()?)),
                "__packed__" => attributes.is_packed = true,
                "__vector_size__" | "__mode__" => return None,
                _ => {}
            }
            self.skip_parentheses().and(self.expect(")"))?;
        }
        Some(attributes)
    }

    fn declaration(&mut self) -> Option<Declaration<'a>> {
        let base = self.base_type()?;
        let (name, steps) = self.declarator()?;
        let spelling = steps.into_iter().rev().fold(base, |inner, step| match step {
            Derivation::Pointer => Spelling::Pointer(inner.into()),
            Derivation::Array(length) => Spelling::Array(inner.into(), length),
            Derivation::Function => Spelling::Function,
        });
        let bits = if self.eat(":") { Some(self.count()?) } else { None };
        Some(Declaration { name, spelling, bits, attributes: self.attributes()? })
    }

    fn base_type(&mut self) -> Option<Spelling<'a>> {
        self.skip_qualifiers();
        let kind = match self.name() {
            "" => return None,
            "struct" => TagKind::Struct,
            "union" => TagKind::Union,
            "enum" => TagKind::Enum,
            first => {
                let mut words = vec![first];
                while BUILT_IN.contains(&self.peek()) {
                    words.push(self.next());
                }
                return Some(Spelling::Words(words));
            }
        };
        let tag = self.name();
        match self.eat("{") {
            true => Some(Spelling::Defined(self.tag_definition(kind)?.into())),
            false => Some(Spelling::Tag(kind, tag)),
        }
    }

    fn tag_definition(&mut self, kind: TagKind) -> Option<TagDefinition<'a>> {
        let (mut members, mut values) = (Vec::new(), Vec::<(_, i128)>::new());
        while !self.eat("}") {
            if kind == TagKind::Enum {
                let name = Some(self.name()).filter(|name| !name.is_empty())?;
                self.attributes()?;
                let following = values.last().map_or(0, |(_, value)| value + 1);
                values.push((name, if self.eat("=") { self.number()? } else { following }));
                self.eat(",");
            } else {
                members.push(self.declaration()?);
                self.expect(";")?;
            }
        }
        Some(TagDefinition { kind, members, values, attributes: self.attributes()? })
    }

    fn declarator(&mut self) -> Option<(&'a str, Vec<Derivation>)> {
        self.skip_qualifiers();
        if self.eat("*") {
            let (name, mut steps) = self.declarator()?;
            steps.push(Derivation::Pointer);
            return Some((name, steps));
        }
        let (name, mut steps) = match self.eat("(") {
            true => self.declarator().filter(|_| self.eat(")"))?,
            false => (self.name(), Vec::new()),
        };
        loop {
            if self.eat("[") {
                steps.push(Derivation::Array(if self.peek() == "]" { 0 } else { self.count()? }));
                self.expect("]")?;
            } else if self.eat("(") {
                self.skip_parentheses()?;
                steps.push(Derivation::Function);
            } else {
                return Some((name, steps));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Spelling::*, *};

    fn definition(text: &str) -> TagDefinition<'_> {
        let Defined(definition) = parse(text).unwrap().spelling else { panic!("{text}") };
        *definition
    }

    #[test]
    fn a_declarator_is_read_from_the_name_outwards() {
        let spelling = |text| parse(text).unwrap().spelling;
        let int = || Box::new(Words(vec!["unsigned", "int"]));
        assert_eq!(spelling("unsigned int *const a[2]"), Array(Pointer(int()).into(), 2));
        assert_eq!(spelling("const unsigned int (*a)[2]"), Pointer(Array(int(), 2).into()));
        assert_eq!(spelling("unsigned int a[2][3]"), Array(Array(int(), 3).into(), 2));
        assert_eq!(spelling("void (*f)(int (*)[2])"), Pointer(Function.into()));
    }

    #[test]
    fn attributes_belong_to_what_they_follow() {
        let parsed = definition(
            "struct S {char c __attribute__((__aligned__(8))); signed int: 3;} __attribute__((__packed__));",
        );
        assert_eq!(parsed.attributes, Attributes { aligned: None, is_packed: true });
        assert_eq!(
            (parsed.members[0].attributes.aligned, parsed.members[1].bits),
            (Some(8), Some(3))
        );
    }

    #[test]
    fn an_enum_counts_on_from_its_last_value() {
        let values = definition("enum E {A, B = (-2147483647-1), C, D = 0xffUL};").values;
        assert_eq!(values, [("A", 0), ("B", -1 << 31), ("C", 1 - (1 << 31)), ("D", 255)]);
    }

    #[test]
    fn text_that_is_cut_or_strange_is_not_guessed_at() {
        for text in [
            "struct S {int a;",
            "enum E {A,",
            "int a b",
            "int v __attribute__((__vector_size__(16)))",
        ] {
            assert_eq!(parse(text), None, "{text}");
        }
    }
}
