//! Lays out the types that kernels take, from the front end's definitions of them.
//!
//! The front end has lowered C++ to C, and has written out the padding at the end of each struct.
//! The PTX has the size and alignment of what is passed by value. A layout that does not agree with
//! both is never used.

use std::{
    cell::OnceCell,
    collections::{BTreeMap, BTreeSet},
};

use gpu_core::symbol::SymbolName;

use super::{
    c_syntax::{self, Declaration, DefinitionText, Spelling, TagDefinition, TagKind},
    source_facts::{Packing, SourceFacts},
    types::{self, Body, CType, Definition, Definitions, Field, Layout, Number},
    vector_types,
};

const END_PADDING: &str = "__nv_no_debug_dummy_end_padding";
const IS_INCOMPLETE: &str = "the compiler's description of it is incomplete";

/// One parameter of a kernel: its declaration, and its layout in the PTX.
pub(super) type PassedParameter<'a> = (&'a str, Layout);

/// Those of the types that these parameters hold or point to.
pub(super) fn definitions(
    parameters: &[PassedParameter<'_>],
    device_code: &str,
    preprocessed: &dyn Fn() -> String,
) -> Definitions {
    let typedefs = device_code.lines().filter_map(|line| line.strip_prefix("typedef "));
    let typedefs = typedefs.filter_map(c_syntax::parse).map(|typedef| (typedef.name, typedef));
    let (texts, source) = (OnceCell::new(), OnceCell::new());
    let facts = OnceCell::new();
    let mut resolver = Resolver {
        typedefs: typedefs.collect(),
        // Most kernels take no struct, and then neither text is read.
        texts: &|| texts.get_or_init(|| c_syntax::definition_texts(device_code)),
        facts: &|| facts.get_or_init(|| SourceFacts::read(source.get_or_init(preprocessed))),
        by_value: BTreeMap::new(),
        pointed_to: BTreeSet::new(),
        started: BTreeMap::new(),
        definitions: Definitions::new(),
    };
    for (text, layout) in parameters {
        let Some(parameter) = c_syntax::parse(text) else { continue };
        if let Spelling::Tag(_, tag) = resolver.without_typedefs(&parameter.spelling) {
            resolver.by_value.insert(tag, *layout);
        }
        resolver.note_pointee(&parameter.spelling);
    }
    while let Some(tag) = resolver.pointed_to.pop_first() {
        if !is_unnamed(tag) {
            resolver.define(tag, &types::name_of_tag(tag));
        }
    }
    resolver.definitions
}

struct Resolver<'a> {
    typedefs: BTreeMap<&'a str, Declaration<'a>>,
    texts: &'a dyn Fn() -> &'a BTreeMap<&'a str, DefinitionText<'a>>,
    facts: &'a dyn Fn() -> &'a SourceFacts<'a>,
    /// By tag.
    by_value: BTreeMap<&'a str, Layout>,
    /// The tags that are still to be defined.
    pointed_to: BTreeSet<&'a str>,
    /// The tag that each name was given to.
    started: BTreeMap<String, &'a str>,
    definitions: Definitions,
}

/// A member's type, and the room that the lowered code gives it.
struct MemberType {
    c_type: CType,
    layout: Layout,
}

impl<'a> Resolver<'a> {
    fn without_typedefs(&self, spelling: &Spelling<'a>) -> Spelling<'a> {
        match spelling {
            Spelling::Words(words) => match self.typedefs.get(words[0]) {
                Some(typedef) if typedef.spelling != *spelling => {
                    self.without_typedefs(&typedef.spelling)
                }
                _ => spelling.clone(),
            },
            _ => spelling.clone(),
        }
    }

    /// Gives the name of the struct or enum behind any pointers and arrays.
    fn note_pointee(&mut self, spelling: &Spelling<'a>) -> Option<String> {
        match self.without_typedefs(spelling) {
            Spelling::Pointer(inner) | Spelling::Array(inner, _) => self.note_pointee(&inner),
            Spelling::Tag(_, tag) if !is_unnamed(tag) => {
                self.pointed_to.insert(tag);
                Some(types::name_of_tag(tag))
            }
            _ => None,
        }
    }

    fn define(&mut self, tag: &'a str, name: &str) {
        match self.started.insert(name.to_owned(), tag) {
            Some(earlier) if earlier == tag => return,
            Some(_) => {
                self.definitions.insert(name.to_owned(), Err("two types have its name".into()));
                return;
            }
            None => {}
        }
        let computed = match (self.texts)().get(tag) {
            Some(text) => Some(self.read_definition(tag, text, name)),
            None => vector_types::definition(tag).map(Ok),
        };
        let opaque = |layout, why: &str| Ok(Definition { layout, body: Body::Opaque(why.into()) });
        let definition = match (computed, self.by_value.get(tag).copied()) {
            (None, None) => return,
            (None, Some(passed)) => opaque(passed, "the compiler does not describe it"),
            (Some(Err(why)), Some(passed)) => opaque(passed, &why),
            (Some(Ok(own)), Some(passed)) if own.layout != passed => opaque(passed, IS_INCOMPLETE),
            (Some(Ok(own)), _)
                if types::is_of_a_library(name) && matches!(own.body, Body::Struct(_)) =>
            {
                opaque(own.layout, types::IS_A_LIBRARYS)
            }
            (Some(computed), _) => computed,
        };
        self.definitions.entry(name.to_owned()).or_insert(definition);
    }

    fn read_definition(
        &mut self,
        tag: &str,
        text: &'a DefinitionText<'a>,
        name: &str,
    ) -> Result<Definition, String> {
        let Some(Spelling::Defined(written)) = c_syntax::parse(&text.text).map(|it| it.spelling)
        else {
            return Err(IS_INCOMPLETE.into());
        };
        if written.kind == TagKind::Enum {
            return Ok(enumeration(&written));
        }
        let packing = (self.facts)().packing_at(&text.positions);
        let packing = packing.ok_or("`#pragma pack` changes within its definition")?;
        let definition = self.record(&written, packing, name)?;
        let has_inner_struct = matches!(&definition.body, Body::Struct(fields)
            if fields.iter().any(|field| matches!(field.c_type.element(), CType::Named(_))));
        if has_inner_struct && !self.by_value.contains_key(tag) && self.has_aligned_empty_struct() {
            return Err(IS_INCOMPLETE.into());
        }
        Ok(definition)
    }

    /// As a base, one of those aligns its heirs and leaves no trace in them.
    fn has_aligned_empty_struct(&self) -> bool {
        let mut bodies = (self.texts)().values().filter_map(|it| it.text.split_once('{'));
        bodies
            .any(|(_, body)| body.trim_start().trim_start_matches("char ").starts_with(END_PADDING))
    }

    fn record(
        &mut self,
        written: &TagDefinition<'a>,
        packing: Packing,
        name: &str,
    ) -> Result<Definition, String> {
        let is_union = written.kind == TagKind::Union;
        let mut why_opaque = is_union.then_some(types::IS_UNION);
        let (mut fields, mut end_bits, mut end_padding) = (Vec::<Field>::new(), 0_u64, 0);
        let mut align = written.attributes.aligned.unwrap_or(1);
        for member in &written.members {
            let field_name = self.field_name(member, &fields)?;
            let MemberType { c_type, layout } =
                self.member_type(&member.spelling, packing, &format!("{name}::{field_name}"))?;
            if member.name.starts_with(END_PADDING) && !is_union {
                end_padding = layout.size;
                continue;
            }
            let is_packed = written.attributes.is_packed || member.attributes.is_packed;
            let own_align = if is_packed { 1 } else { layout.align };
            let own_align = own_align.min(packing.unwrap_or(u64::MAX));
            // Unlike gcc, the front end lets a member's own alignment win over `#pragma pack`.
            let own_align = own_align.max(member.attributes.aligned.unwrap_or(1));
            let free_bit = if is_union { 0 } else { end_bits };
            let (start, bits) = match member.bits {
                Some(_) if own_align != layout.align => return Err(types::HAS_BIT_FIELDS.into()),
                Some(bits) => {
                    why_opaque = why_opaque.or(Some(types::HAS_BIT_FIELDS));
                    (bit_field_start(free_bit, bits, layout.size * 8), bits)
                }
                None => (free_bit.next_multiple_of(own_align * 8), layout.size * 8),
            };
            end_bits = end_bits.max(start + bits);
            // On x86-64 a bit-field with no name aligns nothing.
            if !(member.name.is_empty() && member.bits.is_some() && cfg!(target_arch = "x86_64")) {
                align = align.max(own_align);
            }
            if member.name == "__vptr" {
                why_opaque = Some(types::IS_POLYMORPHIC);
            }
            if !["__nv_no_debug_dummy", "__dummy_empty"]
                .iter()
                .any(|it| member.name.starts_with(it))
            {
                fields.push(Field { name: field_name, offset: start / 8, c_type });
            }
        }
        let end = end_bits.div_ceil(8);
        let size = end.max(1).next_multiple_of(align);
        if !is_union && end > 0 && size != end + end_padding {
            return Err(IS_INCOMPLETE.into());
        }
        let body = why_opaque.map_or(Body::Struct(fields), |why| Body::Opaque(why.into()));
        Ok(Definition { layout: Layout { size, align }, body })
    }

    /// A base class is a member called `__b_` and its mangled name.
    fn field_name(&self, member: &Declaration<'a>, earlier: &[Field]) -> Result<String, String> {
        let stem = match member.name.strip_prefix("__b_") {
            Some(rest) if is_whole_base(rest, &member.spelling) => "base",
            // Then its members stand in its place, without its alignment.
            Some(_) => return Err("it has members in the padding of a base class".into()),
            None if member.name.is_empty() => "unnamed",
            None => return Ok(member.name.to_owned()),
        };
        Ok(numbered(stem, earlier))
    }

    /// `inner_name` is for a type that has none of its own.
    fn member_type(
        &mut self,
        spelling: &Spelling<'a>,
        packing: Packing,
        inner_name: &str,
    ) -> Result<MemberType, String> {
        let c_type = match spelling {
            Spelling::Words(words) => return self.words_type(words, packing, inner_name),
            Spelling::Array(element, length) => {
                let MemberType { c_type, layout } =
                    self.member_type(element, packing, inner_name)?;
                return Ok(MemberType {
                    c_type: CType::Array { of: c_type.into(), length: *length },
                    layout: Layout { size: layout.size * length, ..layout },
                });
            }
            Spelling::Pointer(to) => {
                let to = self.note_pointee(to).map_or(CType::Void, CType::Named);
                CType::Pointer { to: to.into(), is_const: false }
            }
            Spelling::Tag(_, tag) => {
                let name =
                    if is_unnamed(tag) { inner_name.to_owned() } else { types::name_of_tag(tag) };
                self.define(tag, &name);
                CType::Named(name)
            }
            Spelling::Defined(written) => {
                let definition = self.record(written, packing, inner_name);
                self.definitions.insert(inner_name.to_owned(), definition);
                CType::Named(inner_name.to_owned())
            }
            Spelling::Function => return Err(IS_INCOMPLETE.into()),
        };
        let mut layout = c_type.layout(&self.definitions).ok_or_else(|| match &c_type {
            CType::Named(name) => format!("the layout of `{name}` is not known"),
            _ => IS_INCOMPLETE.to_owned(),
        })?;
        // In the lowered code an empty struct takes no room, and a dummy after it has its byte.
        if let Spelling::Tag(_, tag) = spelling
            && (self.texts)().get(tag).is_some_and(|it| it.text.contains(&format!("{tag} {{}}")))
        {
            layout.size = 0;
        }
        Ok(MemberType { c_type, layout })
    }

    fn words_type(
        &mut self,
        words: &[&'a str],
        packing: Packing,
        inner_name: &str,
    ) -> Result<MemberType, String> {
        if words.ends_with(&["long", "long"]) && (self.facts)().mentions_int128 {
            return Err("the compiler describes `long long` and `__int128` alike".into());
        }
        if let Some(number) = number(words) {
            let layout = Layout { size: number.size(), align: number.size() };
            return Ok(MemberType { c_type: CType::Number(number), layout });
        }
        let typedef = self.typedefs.get(words[0]).cloned();
        let typedef = typedef.filter(|it| it.spelling != Spelling::Words(words.to_vec()));
        let typedef = typedef.ok_or_else(|| format!("it holds a `{}`", words.join(" ")))?;
        let mut resolved = self.member_type(&typedef.spelling, packing, inner_name)?;
        resolved.layout.align = typedef.attributes.aligned.unwrap_or(resolved.layout.align);
        Ok(resolved)
    }
}

/// The front end numbers such a type, or names it `Ut_` within its outer one.
fn is_unnamed(tag: &str) -> bool {
    let is_numbered = tag.strip_prefix("__C").is_some_and(|rest| rest.parse::<u32>().is_ok());
    let last = tag.strip_suffix("_E").unwrap_or_default();
    is_numbered || last.trim_end_matches(|c: char| c.is_ascii_digit()).ends_with("Ut")
}

/// `mangled` is `4Base` or `N2ns4BaseE`, and has a member's name after it if the base is taken apart.
fn is_whole_base(mangled: &str, spelling: &Spelling<'_>) -> bool {
    let Spelling::Tag(_, tag) = spelling else { return false };
    tag.strip_prefix("_Z") == Some(mangled) || mangled == format!("{}{tag}", tag.len())
}

/// `base`, and then `base_2`.
pub(super) fn numbered(stem: &str, earlier: &[Field]) -> String {
    let names = (1..).map(|n| if n == 1 { stem.to_owned() } else { format!("{stem}_{n}") });
    let mut free = names.filter(|name| earlier.iter().all(|field| field.name != *name));
    free.next().unwrap_or_default()
}

/// A bit-field never crosses a unit of its type, and one of no width ends that unit.
fn bit_field_start(free_bit: u64, bits: u64, unit: u64) -> u64 {
    if bits == 0 || free_bit % unit + bits > unit {
        free_bit.next_multiple_of(unit)
    } else {
        free_bit
    }
}

fn number(words: &[&str]) -> Option<Number> {
    let (sign, size) = match words {
        ["signed" | "unsigned", rest @ ..] => (Some(words[0]), rest),
        _ => (None, words),
    };
    let size = match size {
        ["__nv_bool"] => return Some(Number::Bool),
        ["float"] => return Some(Number::Float(4)),
        ["double"] => return Some(Number::Float(8)),
        ["char"] if sign.is_none() => return Some(Number::Char),
        ["char"] => 1,
        ["short"] => 2,
        ["int"] | [] => 4,
        ["long"] | ["long", "long"] => 8,
        _ => return Number::from_typedef(words[0]),
    };
    Some(if sign == Some("unsigned") { Number::Unsigned(size) } else { Number::Signed(size) })
}

/// The front end has put its integer in place of any enum whose source names one.
fn enumeration(written: &TagDefinition<'_>) -> Definition {
    let values =
        written.values.iter().map(|(name, value)| (SymbolName::parse(name).bare(), *value));
    let values = Vec::from_iter(values.map(|(name, value)| (name.to_owned(), value)));
    let is_signed = values.iter().any(|(_, value)| *value < 0);
    let holds_all = |size: &u64| {
        let limit = 1_i128 << (size * 8 - u64::from(is_signed));
        values.iter().all(|(_, value)| (-limit..limit).contains(value))
    };
    let sizes = if written.attributes.is_packed { &[1, 2, 4][..] } else { &[4] };
    let size = sizes.iter().copied().find(holds_all).unwrap_or(8);
    let integer = if is_signed { Number::Signed(size) } else { Number::Unsigned(size) };
    Definition { layout: Layout { size, align: size }, body: Body::Enum { integer, values } }
}

#[cfg(test)]
mod tests {
    use gpu_core::join;

    use super::*;

    /// Of `struct S`, where line 2 of the source is under `#pragma pack(2)`.
    fn described(device_code: &str, by_value: Option<(u64, u64)>) -> String {
        let parameter = match by_value {
            Some((size, align)) => ("struct S s", Layout { size, align }),
            None => ("struct S *s", Layout { size: 8, align: 8 }),
        };
        let source = || "# 1 \"a.cu\"\nplain\n#pragma pack(2)\n# 2 \"a.cu\"\n__int128".to_owned();
        let device_code = format!("# 1 \"a.cu\"\n{}", device_code.replace("PAD", END_PADDING));
        let found = definitions(&[parameter], &device_code, &source).remove("S").unwrap();
        let Definition { layout: Layout { size, align }, body } = match found {
            Ok(definition) => definition,
            Err(why) => return why,
        };
        let body = match body {
            Body::Struct(fields) => {
                join(fields.iter().map(|it| format!("{}@{}", it.name, it.offset)), " ")
            }
            other => format!("{other:?}"),
        };
        format!("{size}/{align} {body}")
    }

    #[test]
    fn members_are_placed_by_their_alignment_and_the_packing() {
        for (code, expected) in [
            ("struct S {char c; struct float2 v; short s[3]; char PAD[2];};", "24/8 c@0 v@8 s@16"),
            ("# 2 \"a.cu\"\nstruct S {char c; int i;};", "6/2 c@0 i@2"),
            ("struct S {char c; int i;} __attribute__((__packed__));", "5/1 c@0 i@1"),
            (
                "typedef int I __attribute__((__aligned__(8)));\nstruct S {char c; I i; char PAD[4];};",
                "16/8 c@0 i@8",
            ),
            ("struct E {};\nstruct S {struct E e; char __dummy_empty1; char c;};", "2/1 e@0 c@1"),
            (
                "struct B {int i;};\nstruct S { struct B __b_1B; union {int u; char c;};};",
                "8/4 base@0 unnamed@4",
            ),
            (
                "struct S {signed int a: 30; signed int b: 7; char PAD[3];};",
                "8/4 Opaque(\"it has bit-fields\")",
            ),
        ] {
            assert_eq!(described(code, None), expected);
        }
    }

    #[test]
    fn a_layout_that_the_compiler_does_not_bear_out_is_never_used() {
        assert_eq!(described("struct S {int x; char PAD[12];};", None), IS_INCOMPLETE);
        assert!(described("struct S {int x[4];};", Some((16, 16))).starts_with("16/16 Opaque"));
        assert!(described("struct S {long long n;};", None).contains("__int128"));
        assert!(
            described("struct S { int __b_1B_i; char c; char PAD[3];};", None).contains("base")
        );
        let heir = "struct A {char PAD[16];} __attribute__((__aligned__(16)));\n\
            struct H {int x[4];};\nstruct S {int i; struct H h;};";
        assert_eq!(described(heir, None), IS_INCOMPLETE);
    }
}
