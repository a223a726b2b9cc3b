//! The Rust type that mirrors a struct or an enum.

use std::collections::{BTreeMap, BTreeSet};

use gpu_core::{digest::Digest, join};
use gpu_nvcc::declarations::types::{Body, CType, Definition, Definitions, Field, Layout, Number};
use itertools::Itertools;

use super::{
    items::{Item, ItemKind, Items},
    parameter::Scalar,
    render::{LONGEST_NAME, identifier},
};

/// A type of this name would hide one that the generated code uses.
const TAKEN: &str = "bool char str f32 f64 i8 i16 i32 i64 i128 isize u8 u16 u32 u64 u128 usize \
    Default Option std cudarc half float8";

/// That of `cudaPitchedPtr`.
const LARGEST_LASTING_API_STRUCT: u64 = 32;

/// Where the values of a type live.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    /// A pointer in them is an address on the GPU, which cudarc has as `u64`.
    Device,
    Host,
}

/// What Rust makes of one definition.
#[derive(Debug, Clone)]
pub(super) struct Mirror {
    pub(super) name: String,
    pub(super) layout: Layout,
    /// Each of these also holds if it does for one of its fields.
    pub(super) parts: Parts,
    item: Item,
}

/// What a mirror has in it.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Parts {
    /// A field of bytes changes which registers a function gets it in.
    pub(super) has_padding: bool,
    pub(super) has_opaque: bool,
    /// A C++ class that is more than its bytes.
    pub(super) has_class: bool,
    /// `repr(align)`, which no packed struct may hold.
    has_alignment: bool,
}

/// The mirrors of one module's types.
pub(super) struct Mirrors<'a> {
    pub(super) definitions: &'a Definitions,
    side: Side,
    /// Those that every build of the crate has.
    dependencies: &'a BTreeSet<String>,
    /// By the name in C++.
    mirrors: BTreeMap<String, Mirror>,
}

/// The part of a mirror that differs between structs, enums and opaque types.
struct Declared {
    code: String,
    /// All that a user of the type relies on, in words that no release changes.
    facts: Vec<String>,
    parts: Parts,
}

/// `ns::Tile<float, 4>` gives `ns_Tile_float_4`.
pub(super) fn plain_name(c_name: &str) -> String {
    let words = c_name.split(|c: char| !c.is_alphanumeric() && c != '_');
    let name = join(words.filter(|word| !word.is_empty()), "_");
    identifier(&name, |name| TAKEN.split(' ').any(|word| word == name))
}

/// Each release adds to their enums and to their larger structs, and one file serves all releases.
pub(super) fn is_of_cudas_apis(c_name: &str) -> bool {
    let goes_on = |start, is_next: fn(char) -> bool| {
        c_name.strip_prefix(start).is_some_and(|rest| rest.starts_with(is_next))
    };
    let libraries = ["cuda", "cublas", "cudnn", "cufft", "cusolver", "cusparse", "nccl", "nvrtc"];
    goes_on("CU", char::is_lowercase)
        || c_name == "curandStatus"
        || libraries.into_iter().any(|start| goes_on(start, char::is_uppercase))
}

pub(super) fn number_type(number: Number) -> String {
    match number {
        Number::Bool => "bool".to_owned(),
        Number::Char => "std::ffi::c_char".to_owned(),
        Number::Size => "usize".to_owned(),
        Number::SignedSize => "isize".to_owned(),
        Number::Signed(size) => format!("i{}", size * 8),
        Number::Unsigned(size) => format!("u{}", size * 8),
        Number::Float(size) => format!("f{}", size * 8),
    }
}

impl<'a> Mirrors<'a> {
    pub(super) fn new(
        definitions: &'a Definitions,
        side: Side,
        dependencies: &'a BTreeSet<String>,
    ) -> Self {
        let mut mirrors = Self { definitions, side, dependencies, mirrors: BTreeMap::new() };
        let owners = definitions.keys().counts_by(|c_name| plain_name(c_name));
        definitions.keys().for_each(|c_name| mirrors.add(c_name, &|name| owners[name] == 1));
        mirrors
    }

    pub(super) fn get(&self, c_name: &str) -> Option<&Mirror> {
        self.mirrors.get(c_name)
    }

    /// Such a name is a value's too, which no function may share.
    pub(super) fn has_enum_named(&self, name: &str) -> bool {
        let is_enum = |c_name| {
            matches!(
                self.definitions.get(c_name),
                Some(Ok(Definition { body: Body::Enum { .. }, .. }))
            )
        };
        self.mirrors.iter().any(|(c_name, mirror)| mirror.name == name && is_enum(c_name))
    }

    pub(super) fn items(&self) -> Items {
        self.mirrors
            .values()
            .map(|it| ((ItemKind::Type, it.name.clone()), it.item.clone()))
            .collect()
    }

    /// Such as `half::f16`, if the crate depends on the crate that has it.
    pub(super) fn dependency_type(&self, c_name: &str) -> Option<&'static str> {
        let scalar = Scalar::named(&format!("struct {c_name}"))?;
        self.dependencies.contains(scalar.dependency()?).then_some(scalar.rust)
    }

    /// Adds the mirrors of its fields first.
    fn add(&mut self, c_name: &str, is_unique: &dyn Fn(&str) -> bool) {
        let Some(Ok(Definition { layout, body })) = self.definitions.get(c_name) else { return };
        let is_apis = is_of_cudas_apis(c_name);
        if is_apis && layout.size > LARGEST_LASTING_API_STRUCT
            || self.mirrors.contains_key(c_name)
            || self.dependency_type(c_name).is_some()
        {
            return;
        }
        let mut name = plain_name(c_name);
        if !is_unique(&name) || name.len() > LONGEST_NAME {
            name.truncate(LONGEST_NAME - 9);
            name += &format!("_{}", &Digest::new(c_name).as_str()[..8]);
        }
        let declared = match body {
            Body::Struct(fields) => {
                for field in fields {
                    if let CType::Named(inner) = field.c_type.element() {
                        self.add(inner, is_unique);
                    }
                }
                self.structure(&name, *layout, fields)
            }
            Body::Enum { integer, values } => {
                Ok(enumeration(&name, *integer, if is_apis { &[] } else { values }))
            }
            Body::Opaque(why) | Body::Class(why) => Err(why.clone()),
        };
        let note = declared.as_ref().err().map(|why| format!(" It is opaque, since {why}."));
        let Declared { code, mut facts, parts } =
            declared.unwrap_or_else(|_| opaque(&name, *layout, matches!(body, Body::Class(_))));
        facts.push(format!("{} {}", layout.size, layout.align));
        let code = format!(
            "/// `{c_name}`.{}\n{code}{}",
            note.unwrap_or_default(),
            self.common_code(&name, *layout)
        );
        let (layout, item) = (*layout, Item::new(&facts, &code));
        let mirror = Mirror { name, layout, parts, item };
        self.mirrors.insert(c_name.to_owned(), mirror);
    }

    fn common_code(&self, name: &str, Layout { size, align }: Layout) -> String {
        let mut code = format!(
            "const _: () = assert!(size_of::<{name}>() == {size} && align_of::<{name}>() == {align});
impl Default for {name} {{
    // SAFETY: all its parts are numbers and raw pointers.
    fn default() -> Self {{ unsafe {{ std::mem::zeroed() }} }}
}}
"
        );
        if self.side == Side::Device {
            code += &format!(
                "// SAFETY: it has the kernel's layout, and zero is a value of all its parts.
unsafe impl cudarc::driver::DeviceRepr for {name} {{}}
unsafe impl cudarc::driver::ValidAsZeroBits for {name} {{}}
"
            );
        }
        code
    }

    /// The error says why Rust cannot lay it out like this.
    fn structure(&self, name: &str, layout: Layout, fields: &[Field]) -> Result<Declared, String> {
        let typed = fields.iter().map(|field| {
            let rust = self.field_type(&field.c_type).zip(field.c_type.layout(self.definitions));
            Some((field, rust?))
        });
        let typed = typed.collect::<Option<Vec<_>>>().ok_or("Rust has no type for a field")?;
        let inner =
            Vec::from_iter(fields.iter().filter_map(|field| match field.c_type.element() {
                CType::Named(c_name) => self.get(c_name),
                _ => None,
            }));
        let natural_align = typed.iter().map(|(_, (_, own))| own.align).max().unwrap_or(1);
        let holds_aligned = inner.iter().any(|mirror| mirror.parts.has_alignment);
        let repr = match layout.align {
            align if align > natural_align => format!("C, align({align})"),
            align if align == natural_align => "C".to_owned(),
            _ if holds_aligned => return Err("it is packed, and holds an aligned type".into()),
            align => format!("C, packed({align})"),
        };

        let mut facts = Vec::from_iter(inner.iter().map(|mirror| mirror.item.hash.clone()));
        let (mut members, mut checks) = (String::new(), String::new());
        let (mut end, mut names, mut has_padding) = (0_u64, Vec::<String>::new(), false);
        let mut reach = |members: &mut String, end: u64, offset: u64, align: u64| {
            if end.next_multiple_of(align) > offset {
                return Err("some of its fields are packed, or overlap");
            }
            if end.next_multiple_of(align) < offset {
                *members += &format!("    pub _padding_at_{end}: [u8; {}],\n", offset - end);
                has_padding = true;
            }
            Ok(())
        };
        for (Field { name: c_name, offset, c_type }, (rust, own)) in typed {
            reach(&mut members, end, *offset, own.align.min(layout.align))?;
            let field = identifier_of_field(c_name, &names);
            if let (Side::Device, CType::Pointer { to, .. }) = (self.side, c_type.element()) {
                members += &match &**to {
                    CType::Named(to) => {
                        format!("    /// The address of `{}` on the GPU.\n", plain_name(to))
                    }
                    _ => "    /// An address on the GPU.\n".to_owned(),
                };
            }
            members += &format!("    pub {field}: {rust},\n");
            checks += &format!(
                "const _: () = assert!(std::mem::offset_of!({name}, {field}) == {offset});\n"
            );
            facts.push(format!("{c_name} {rust} {offset}"));
            names.push(field);
            end = offset + own.size;
        }
        reach(&mut members, end, layout.size, layout.align)?;
        Ok(Declared {
            code: format!("{DERIVE}\n#[repr({repr})]\npub struct {name} {{\n{members}}}\n{checks}"),
            facts,
            parts: Parts {
                has_padding: has_padding || inner.iter().any(|it| it.parts.has_padding),
                has_opaque: inner.iter().any(|it| it.parts.has_opaque),
                has_class: inner.iter().any(|it| it.parts.has_class),
                has_alignment: holds_aligned || layout.align > natural_align,
            },
        })
    }

    fn field_type(&self, c_type: &CType) -> Option<String> {
        Some(match c_type {
            CType::Number(number) => number_type(*number),
            CType::Array { of, length } => format!("[{}; {length}]", self.field_type(of)?),
            CType::Pointer { .. } if self.side == Side::Device => "u64".to_owned(),
            CType::Pointer { to, is_const } => pointer_type(self.field_type(to), *is_const),
            CType::Named(c_name) => match self.dependency_type(c_name) {
                Some(rust) => rust.to_owned(),
                None => self.get(c_name)?.name.clone(),
            },
            CType::Void | CType::IndirectClass(_) | CType::Function(_) | CType::Unknown(_) => {
                return None;
            }
        })
    }
}

const DERIVE: &str = "#[derive(Debug, Clone, Copy, PartialEq)]";

/// With `None`, it points to `void`.
pub(super) fn pointer_type(to: Option<String>, is_const: bool) -> String {
    let to = to.as_deref().unwrap_or("std::ffi::c_void");
    format!("*{} {to}", if is_const { "const" } else { "mut" })
}

/// A field may have a name that a launcher uses itself, such as `stream`.
fn identifier_of_field(c_name: &str, earlier: &[String]) -> String {
    super::render::identifier_beside_keywords(c_name, |name| earlier.iter().any(|it| it == name))
}

/// C lets an enum hold any value of its integer, so it cannot be an enum of Rust.
fn enumeration(name: &str, integer: Number, values: &[(String, i128)]) -> Declared {
    let integer = match integer {
        Number::Bool => "u8".to_owned(),
        other => number_type(other),
    };
    let (mut constants, mut names) = (String::new(), Vec::new());
    for (c_name, value) in values {
        let constant = identifier_of_field(c_name, &names);
        constants += &format!("    pub const {constant}: Self = Self({value});\n");
        names.push(constant);
    }
    Declared {
        code: format!(
            "#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]\n#[repr(transparent)]\n\
             pub struct {name}(pub {integer});\nimpl {name} {{\n{constants}}}\n"
        ),
        facts: values.iter().map(|(c_name, value)| format!("{c_name} {value}")).collect(),
        parts: Parts::default(),
    }
}

fn opaque(name: &str, Layout { size, align }: Layout, has_class: bool) -> Declared {
    Declared {
        code: format!(
            "{DERIVE}\n#[repr(C, align({align}))]\npub struct {name} {{\n    pub bytes: [u8; {size}],\n}}\n"
        ),
        facts: Vec::new(),
        parts: Parts { has_padding: false, has_opaque: true, has_class, has_alignment: true },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of a struct with a `char` and then an `int` at this offset.
    fn mirror(offset: u64, size: u64, align: u64) -> Mirror {
        let field = |name: &str, offset, number| Field {
            name: name.into(),
            offset,
            c_type: CType::Number(number),
        };
        let body = Body::Struct(vec![
            field("type", 0, Number::Char),
            field("stream", offset, Number::Signed(4)),
        ]);
        let definitions =
            [("S".to_owned(), Ok(Definition { layout: Layout { size, align }, body }))];
        Mirrors::new(&definitions.into(), Side::Host, &BTreeSet::new()).get("S").unwrap().clone()
    }

    #[test]
    fn a_struct_gets_padding_or_packing_only_where_rust_would_differ() {
        let plain = mirror(4, 8, 4);
        assert!(!plain.parts.has_padding && plain.item.code.contains("#[repr(C)]"));
        assert!(plain.item.code.contains("pub type_: std::ffi::c_char,\n        pub stream: i32,"));
        assert!(mirror(2, 6, 2).item.code.contains("#[repr(C, packed(2))]"));
        let spread = mirror(16, 32, 16).item.code;
        assert!(spread.contains("align(16)") && spread.contains("_padding_at_1: [u8; 15]"));
        assert!(mirror(1, 8, 4).item.code.contains("opaque, since some of its fields are packed"));
    }

    #[test]
    fn no_type_hides_one_of_rusts() {
        assert_eq!(
            ["ns::Tile<float, 4>", "u8", "Option"].map(plain_name),
            ["ns_Tile_float_4", "u8_", "Option_"]
        );
    }
}
