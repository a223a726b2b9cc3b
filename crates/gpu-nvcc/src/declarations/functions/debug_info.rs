//! Reads signatures and types from an object's DWARF.

use std::collections::{BTreeMap, BTreeSet};

use gimli::{AttributeValue, DwTag, UnitOffset, constants as dw};

use super::{
    HostFunctions,
    dwarf::{Entry, QUALIFIERS, Unit, number},
};
use crate::declarations::{
    layout::numbered,
    types::{self, Body, CType, Definition, Definitions, Field, Layout, Number, Signature},
};

/// Fills in the signatures, as far as it gets.
pub(super) fn describe<'dwarf>(
    unit: Unit<'_, 'dwarf>,
    root: &Entry<'dwarf>,
    functions: &mut HostFunctions,
) {
    let mut reader = TypeReader {
        unit,
        scopes: BTreeMap::new(),
        started: BTreeMap::new(),
        indirect: BTreeSet::new(),
        definitions: &mut functions.types,
    };
    let mut subprograms = Vec::new();
    let is_c = matches!(root.attr_value(dw::DW_AT_language), Some(AttributeValue::Language(language)) if !language.to_string().contains("C_plus_plus"));
    reader.walk(root, "", &mut subprograms);
    for entry in subprograms {
        let declared = reader.unit.linked(&entry, dw::DW_AT_specification).unwrap_or(entry.clone());
        let symbol = reader
            .unit
            .text(&declared, dw::DW_AT_linkage_name)
            .or_else(|| reader.unit.name(&declared));
        if reader.is_stand_in(&entry) {
            symbol.and_then(|symbol| functions.signatures.remove(&symbol));
        } else if declared.has_attr(dw::DW_AT_external)
            && let Some(signature) = symbol.and_then(|symbol| functions.signatures.get_mut(&symbol))
        {
            let described = reader.signature(&entry, &declared);
            // Without a prototype, C passes a `float` as a `double`.
            let has_float =
                described.parameters.iter().any(|(_, it)| *it == CType::Number(Number::Float(4)));
            let is_promoted = is_c && has_float && !declared.has_attr(dw::DW_AT_prototyped);
            *signature = (!is_promoted).then_some(described);
        }
    }
}

struct TypeReader<'a, 'dwarf> {
    unit: Unit<'a, 'dwarf>,
    /// Such as `ns::`, for each entry that is directly in a namespace.
    scopes: BTreeMap<UnitOffset, String>,
    /// The name that each struct, union and enum was given.
    started: BTreeMap<UnitOffset, String>,
    /// The classes that C++ passes by their address.
    indirect: BTreeSet<String>,
    definitions: &'a mut Definitions,
}

impl<'dwarf> TypeReader<'_, 'dwarf> {
    /// Notes the scope of each type in a namespace, and gathers the functions that are defined.
    fn walk(&mut self, parent: &Entry<'dwarf>, scope: &str, functions: &mut Vec<Entry<'dwarf>>) {
        let tags = [dw::DW_TAG_namespace, dw::DW_TAG_subprogram, dw::DW_TAG_typedef];
        for child in self.unit.children(parent, &[&tags[..], &NAMED_TYPES].concat()) {
            match child.tag() {
                dw::DW_TAG_namespace => {
                    let inner = self.unit.name(&child).map(|name| format!("{scope}{name}::"));
                    self.walk(&child, inner.as_deref().unwrap_or(scope), functions);
                }
                dw::DW_TAG_subprogram if child.has_attr(dw::DW_AT_declaration) => {}
                dw::DW_TAG_subprogram => functions.push(child),
                _ => drop(self.scopes.insert(child.offset(), scope.to_owned())),
            }
        }
    }

    /// For a `__device__` function, nvcc gives the host one that has this variable and only exits.
    fn is_stand_in(&self, function: &Entry<'dwarf>) -> bool {
        let variables = self.unit.children(function, &[dw::DW_TAG_variable]);
        variables.iter().any(|variable| self.unit.name(variable).as_deref() == Some("___"))
    }

    /// `declared` has the result's type, and is often the same entry.
    fn signature(&mut self, entry: &Entry<'dwarf>, declared: &Entry<'dwarf>) -> Signature {
        let parameters = self.unit.children(entry, &[dw::DW_TAG_formal_parameter]);
        let parameters = parameters.iter().map(|parameter| {
            (self.unit.name(parameter).unwrap_or_default(), self.passed_type(parameter))
        });
        Signature {
            parameters: parameters.collect(),
            is_variadic: !self
                .unit
                .children(entry, &[dw::DW_TAG_unspecified_parameters])
                .is_empty(),
            result: self.passed_type(declared),
        }
    }

    fn passed_type(&mut self, user: &Entry<'dwarf>) -> CType {
        match self.type_of(user, Place::Signature, "") {
            CType::Named(name) if self.indirect.contains(&name) => CType::IndirectClass(name),
            other => other,
        }
    }

    /// `inner_name` is for a type that has none of its own.
    fn type_of(&mut self, user: &Entry<'dwarf>, place: Place, inner_name: &str) -> CType {
        let Some(entry) = self.unit.linked(user, dw::DW_AT_type) else {
            let is_void = !user.has_attr(dw::DW_AT_type);
            return if is_void {
                CType::Void
            } else {
                CType::Unknown("an undescribed type".into())
            };
        };
        match entry.tag() {
            dw::DW_TAG_base_type => {
                let name = self.unit.name(&entry).unwrap_or_default();
                base_type(&entry, &name).map_or(CType::Unknown(format!("`{name}`")), CType::Number)
            }
            dw::DW_TAG_typedef => {
                let name = self.unit.name(&entry).unwrap_or_default();
                match Number::from_typedef(&name) {
                    Some(number) => CType::Number(number),
                    None => self.type_of(&entry, place, &self.qualified(&entry, &name)),
                }
            }
            tag if QUALIFIERS.contains(&tag) => self.type_of(&entry, place, inner_name),
            dw::DW_TAG_pointer_type
            | dw::DW_TAG_reference_type
            | dw::DW_TAG_rvalue_reference_type => {
                let to = match self.unit.underlying(&entry).last() {
                    // What a member points to may be half of a C++ program.
                    Some(to) if place == Place::Member && to.tag() != dw::DW_TAG_base_type => {
                        CType::Void
                    }
                    _ => self.type_of(&entry, place, ""),
                };
                let is_const =
                    self.unit.underlying(&entry).iter().any(|it| it.tag() == dw::DW_TAG_const_type);
                CType::Pointer { to: to.into(), is_const }
            }
            dw::DW_TAG_array_type if !entry.has_attr(dw::DW_AT_GNU_vector) => {
                let ranges = self.unit.children(&entry, &[dw::DW_TAG_subrange_type]);
                ranges.iter().rev().fold(self.type_of(&entry, place, inner_name), |of, range| {
                    let last =
                        number(range, dw::DW_AT_upper_bound).map(|last| last.wrapping_add(1));
                    let length = number(range, dw::DW_AT_count).or(last).unwrap_or(0);
                    CType::Array { of: of.into(), length }
                })
            }
            dw::DW_TAG_subroutine_type => CType::Function(self.signature(&entry, &entry).into()),
            tag if NAMED_TYPES.contains(&tag) => self.define(&entry, inner_name),
            _ => CType::Unknown("a type that C lacks".into()),
        }
    }

    fn qualified(&self, entry: &Entry<'dwarf>, name: &str) -> String {
        let declared = self.unit.linked(entry, dw::DW_AT_specification);
        let scope = self.scopes.get(&declared.as_ref().unwrap_or(entry).offset());
        types::stable_name(&format!("{}{name}", scope.map_or("", String::as_str)))
    }

    fn define(&mut self, entry: &Entry<'dwarf>, inner_name: &str) -> CType {
        if let Some(name) = self.started.get(&entry.offset()) {
            return CType::Named(name.clone());
        }
        let declared = self.unit.linked(entry, dw::DW_AT_specification);
        let own_name = self.unit.name(declared.as_ref().unwrap_or(entry));
        let mut name = match &own_name {
            Some(name) => self.qualified(entry, name),
            None if inner_name.is_empty() => "unnamed".to_owned(),
            None => inner_name.to_owned(),
        };
        // Two classes may each have an inner type of this name.
        let taken = BTreeSet::from_iter(self.started.values());
        while taken.contains(&name) {
            name.push('_');
        }
        self.started.insert(entry.offset(), name.clone());
        if let Some(size) = number(entry, dw::DW_AT_byte_size) {
            let definition = match entry.tag() {
                dw::DW_TAG_enumeration_type => self.enumeration(entry, size),
                _ => self.record(entry, size, &name, own_name.as_deref().unwrap_or_default()),
            };
            self.definitions.insert(name.clone(), definition);
        }
        CType::Named(name)
    }

    fn enumeration(&mut self, entry: &Entry<'dwarf>, size: u64) -> Result<Definition, String> {
        let CType::Number(integer) = self.type_of(entry, Place::Member, "") else {
            return Err("the compiler does not say which integer it is".into());
        };
        let values = self.unit.children(entry, &[dw::DW_TAG_enumerator]);
        let values = values.iter().filter_map(|enumerator| {
            let value = match enumerator.attr_value(dw::DW_AT_const_value)? {
                AttributeValue::Sdata(signed) => i128::from(signed),
                other => other.udata_value()?.into(),
            };
            Some((self.unit.name(enumerator)?, value))
        });
        let body = Body::Enum { integer, values: values.collect() };
        Ok(Definition { layout: Layout { size, align: size }, body })
    }

    fn record(
        &mut self,
        entry: &Entry<'dwarf>,
        size: u64,
        name: &str,
        own_name: &str,
    ) -> Result<Definition, String> {
        let methods = self.unit.children(entry, &[dw::DW_TAG_subprogram]);
        let is_destructor =
            |it: &Entry<'dwarf>| self.unit.name(it).is_some_and(|name| name.starts_with('~'));
        let mut why_opaque = (entry.tag() == dw::DW_TAG_union_type).then_some(types::IS_UNION);
        let mut why_class = if entry.has_attr(dw::DW_AT_containing_type) {
            Some(types::IS_POLYMORPHIC)
        } else {
            methods
                .iter()
                .any(|it| is_destructor(it) && has_own_body(it))
                .then_some("it has a destructor")
        };
        let copies = Vec::from_iter(
            methods.iter().filter(|it| self.is_copy_constructor(it, entry, own_name)),
        );
        let cannot_be_copied =
            !copies.is_empty() && copies.iter().all(|it| it.has_attr(dw::DW_AT_deleted));
        if why_class.is_some() || cannot_be_copied || copies.into_iter().any(has_own_body) {
            self.indirect.insert(name.to_owned());
        }
        why_class = why_class.or(types::is_of_a_library(name).then_some(types::IS_A_LIBRARYS));
        let (mut fields, mut align) = (Vec::new(), 1);
        let mut most_align = alignment_of(size);
        for member in self.unit.children(entry, &[dw::DW_TAG_member, dw::DW_TAG_inheritance]) {
            if member.has_attr(dw::DW_AT_declaration) {
                continue;
            }
            let is_base = member.tag() == dw::DW_TAG_inheritance;
            let stem = if is_base { "base" } else { "unnamed" };
            let field = self.unit.name(&member).unwrap_or_else(|| numbered(stem, &fields));
            let c_type = self.type_of(&member, Place::Member, &format!("{name}::{field}"));
            if matches!(c_type.element(), CType::Named(inner) if self.indirect.contains(inner)) {
                self.indirect.insert(name.to_owned());
            }
            let layout = c_type.layout(self.definitions);
            let layout = layout.ok_or_else(|| format!("Rust has no type for its `{field}`"))?;
            let offset = number(&member, dw::DW_AT_data_member_location).unwrap_or(0);
            if member.has_attr(dw::DW_AT_bit_size) {
                why_opaque = why_opaque.or(Some(types::HAS_BIT_FIELDS));
            } else if member.has_attr(dw::DW_AT_virtuality) {
                why_class = Some(types::IS_POLYMORPHIC);
            } else if !offset.is_multiple_of(layout.align) {
                // Only this shows that the struct is packed.
                most_align = most_align.min(alignment_of(offset));
            }
            align = align.max(number(&member, dw::DW_AT_alignment).unwrap_or(layout.align));
            if !(is_base && self.is_empty(&c_type)) {
                fields.push(Field { name: field, offset, c_type });
            }
        }
        let align = align.min(most_align).max(number(entry, dw::DW_AT_alignment).unwrap_or(1));
        let body = match (why_class, why_opaque) {
            (Some(why), _) => Body::Class(why.into()),
            (None, Some(why)) => Body::Opaque(why.into()),
            (None, None) => Body::Struct(fields),
        };
        Ok(Definition { layout: Layout { size, align }, body })
    }

    fn is_empty(&self, c_type: &CType) -> bool {
        let CType::Named(name) = c_type else { return false };
        matches!(self.definitions.get(name), Some(Ok(own)) if own.body == Body::Struct(Vec::new()))
    }

    /// Or a move constructor.
    fn is_copy_constructor(
        &self,
        method: &Entry<'dwarf>,
        class: &Entry<'dwarf>,
        own_name: &str,
    ) -> bool {
        // The first is `this`.
        let parameters = self.unit.children(method, &[dw::DW_TAG_formal_parameter]);
        let reference = parameters.get(1).and_then(|it| self.unit.underlying(it).pop());
        let reference = reference.filter(|it| it.tag() != dw::DW_TAG_pointer_type);
        let copied = reference.and_then(|reference| self.unit.underlying(&reference).pop());
        self.unit.name(method).as_deref() == own_name.split('<').next()
            && copied.is_some_and(|it| it.offset() == class.offset())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    Signature,
    Member,
}

const NAMED_TYPES: [DwTag; 4] = [
    dw::DW_TAG_structure_type,
    dw::DW_TAG_class_type,
    dw::DW_TAG_union_type,
    dw::DW_TAG_enumeration_type,
];

/// Whether the class's author wrote what the method does.
fn has_own_body(method: &Entry<'_>) -> bool {
    ![dw::DW_AT_artificial, dw::DW_AT_deleted].iter().any(|it| method.has_attr(*it))
        && number(method, dw::DW_AT_defaulted) != Some(dw::DW_DEFAULTED_in_class.0.into())
}

/// The largest power of two that divides it.
fn alignment_of(offset: u64) -> u64 {
    1 << offset.trailing_zeros().min(30)
}

fn base_type(entry: &Entry<'_>, name: &str) -> Option<Number> {
    let size = number(entry, dw::DW_AT_byte_size)?;
    let AttributeValue::Encoding(encoding) = entry.attr_value(dw::DW_AT_encoding)? else {
        return None;
    };
    match encoding {
        _ if name == "char" => Some(Number::Char),
        dw::DW_ATE_boolean => Some(Number::Bool),
        dw::DW_ATE_signed | dw::DW_ATE_signed_char => Some(Number::Signed(size)),
        dw::DW_ATE_unsigned | dw::DW_ATE_unsigned_char | dw::DW_ATE_UTF => {
            Some(Number::Unsigned(size))
        }
        dw::DW_ATE_float if size == 4 || size == 8 => Some(Number::Float(size)),
        _ => None,
    }
}
