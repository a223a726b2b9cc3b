//! How a function's declaration in Rust differs from its definition in C.

use gpu_core::{count, join};
use gpu_nvcc::declarations::types::{Body, CType, Definitions, Field, Number, Signature};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Severity {
    /// The function gets or gives other bits than Rust means.
    Error,
    /// The bits arrive, and may be understood in another way.
    Warning,
    NotChecked,
}

#[derive(Debug)]
pub(super) struct Finding {
    pub(super) severity: Severity,
    /// It goes on from the function's name.
    pub(super) text: String,
}

impl Finding {
    pub(super) fn not_checked(why: &str) -> Self {
        Self { severity: Severity::NotChecked, text: format!("is not checked: {why}") }
    }
}

/// A type or a signature, and the definitions that its names stand for.
pub(super) struct Typed<'a, T>(pub(super) &'a T, pub(super) &'a Definitions);

/// The words complete "takes `n` …".
type Difference = (Severity, String);

pub(super) fn signatures(
    Typed(in_c, c_types): Typed<'_, Signature>,
    Typed(in_rust, rust_types): Typed<'_, Signature>,
) -> Vec<Finding> {
    if let Some(text) = count_difference(in_c, in_rust) {
        return vec![Finding { severity: Severity::Error, text }];
    }
    let pairs = in_c.parameters.iter().zip(&in_rust.parameters).zip(1..);
    let pairs = pairs.map(|(((c_name, c_type), (rust_name, rust_type)), position)| {
        let name = [c_name, rust_name].into_iter().find(|name| !name.is_empty());
        let name = name.map_or(format!("parameter {position}"), |name| format!("`{name}`"));
        ("takes", name, c_type, rust_type)
    });
    let result = ("gives", "its result".to_owned(), &in_c.result, &in_rust.result);
    let findings = pairs.chain([result]).filter_map(|(verb, name, c_type, rust_type)| {
        let (in_c, in_rust) = (Typed(c_type, c_types), Typed(rust_type, rust_types));
        if let CType::IndirectClass(class) = c_type {
            let is_address = verb == "takes" && matches!(rust_type, CType::Pointer { .. });
            let text = format!("{verb} {name} as a `{class}`, which C++ passes by its address; use a pointer on both sides");
            return (!is_address).then_some(Finding { severity: Severity::Error, text });
        }
        if in_c.size().and(in_rust.size()).is_none() {
            return Some(Finding::not_checked(&format!("{name} has a type that is not known")));
        }
        if let Some((severity, words)) = difference(&in_c, &in_rust) {
            return Some(Finding { severity, text: format!("{verb} {name} {words}") });
        }
        let text = format!("{verb} what {name} points to {}", pointee_difference(&in_c, &in_rust)?);
        Some(Finding { severity: Severity::Warning, text })
    });
    findings.collect()
}

fn count_difference(in_c: &Signature, in_rust: &Signature) -> Option<String> {
    let counted =
        |it: &Signature| (it.parameters.len(), if it.is_variadic { " and `...`" } else { "" });
    let ((c_count, c_rest), (rust_count, rust_rest)) = (counted(in_c), counted(in_rust));
    let (longer, shorter, verb) =
        if c_count > rust_count { (in_c, in_rust, "lacks") } else { (in_rust, in_c, "adds") };
    let names = longer.parameters.iter().map(|(name, _)| name).filter(|name| !name.is_empty());
    let extra = names.filter(|name| shorter.parameters.iter().all(|(other, _)| other != *name));
    let extra = Vec::from_iter(extra.map(|name| format!("`{name}`")));
    // The names say which are meant only if the others have the same names on both sides.
    let which = match extra.len() {
        found if found > 0 && found == c_count.abs_diff(rust_count) => {
            format!(", which {verb} {}", join(extra, ", "))
        }
        _ => String::new(),
    };
    (counted(in_c) != counted(in_rust)).then(|| {
        format!(
            "has {}{c_rest} in C, and {rust_count}{rust_rest} in Rust{which}",
            count(c_count, "parameter")
        )
    })
}

/// What a number or a pointer is.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Class {
    /// With whether it is signed, where that was the author's choice.
    Integer(Option<bool>),
    Float,
    Pointer,
}

impl Class {
    fn words(self) -> &'static str {
        match self {
            Self::Integer(_) => "an integer",
            Self::Float => "a float",
            Self::Pointer => "a pointer",
        }
    }
}

impl<'a> Typed<'a, CType> {
    fn size(&self) -> Option<u64> {
        if *self.0 == CType::Void { Some(0) } else { Some(self.0.layout(self.1)?.size) }
    }

    fn body(&self) -> Option<&'a Body> {
        let CType::Named(name) = self.0 else { return None };
        Some(&self.1.get(name)?.as_ref().ok()?.body)
    }

    fn fields(&self) -> &'a [Field] {
        if let Some(Body::Struct(fields)) = self.body() { fields } else { &[] }
    }

    /// The numbers and pointers in it, with their offsets. Of an array, only the first few.
    fn scalars(&self, offset: u64) -> Vec<(u64, Class)> {
        let inner = |c_type, at: u64| Typed(c_type, self.1).scalars(offset.saturating_add(at));
        let class = match (self.0, self.body()) {
            (CType::Number(Number::Float(_)), _) => Class::Float,
            (CType::Number(Number::Signed(_) | Number::SignedSize), _) => {
                Class::Integer(Some(true))
            }
            (CType::Number(Number::Unsigned(_) | Number::Size), _) => Class::Integer(Some(false)),
            (CType::Number(_), _) | (_, Some(Body::Enum { .. })) => Class::Integer(None),
            (CType::Pointer { .. }, _) => Class::Pointer,
            (CType::Array { of, length }, _) => {
                let each = Typed(&**of, self.1).size().unwrap_or(0);
                return (0..*length.min(&4)).flat_map(|index| inner(of, index * each)).collect();
            }
            _ => return self.fields().iter().flat_map(|it| inner(&it.c_type, it.offset)).collect(),
        };
        vec![(offset, class)]
    }
}

fn difference(in_c: &Typed<'_, CType>, in_rust: &Typed<'_, CType>) -> Option<Difference> {
    let (c_size, rust_size) = in_c.size().zip(in_rust.size())?;
    if c_size != rust_size {
        let c_size = count(c_size as usize, "byte");
        return Some((Severity::Error, format!("as {c_size} in C, and as {rust_size} in Rust")));
    }
    if let Some(words) =
        in_c.fields().iter().find_map(|field| field_difference(field, in_c, in_rust))
    {
        return Some((Severity::Error, words));
    }
    let (c_scalars, rust_scalars) = (in_c.scalars(0), in_rust.scalars(0));
    let differences = c_scalars.iter().filter_map(|(offset, c_class)| {
        let (_, rust_class) = rust_scalars.iter().find(|(other, _)| other == offset)?;
        let (severity, words) = class_difference(*c_class, *rust_class)?;
        Some((
            severity,
            if c_scalars.len() > 1 { format!("with byte {offset} {words}") } else { words },
        ))
    });
    differences.min_by_key(|(severity, _)| *severity != Severity::Error)
}

/// Padding can hide these from the struct's own size. Rust may also keep the bytes in other fields,
/// such as one array, so only a field with this name or this offset is held against it.
fn field_difference(
    field: &Field,
    in_c: &Typed<'_, CType>,
    in_rust: &Typed<'_, CType>,
) -> Option<String> {
    let (Field { name, offset, c_type }, others) = (field, in_rust.fields());
    let (own, size_of) = (Typed(c_type, in_c.1), |it: &Field| Typed(&it.c_type, in_rust.1).size());
    let is_like = |it: &&Field| {
        let is_single = |typed: Typed<'_, CType>| typed.scalars(0).len() == 1;
        let are_scalars =
            is_single(Typed(c_type, in_c.1)) && is_single(Typed(&it.c_type, in_rust.1));
        it.offset == *offset && (size_of(it) == own.size() || are_scalars && others.len() > 1)
    };
    let Some(other) =
        others.iter().find(|it| it.name == *name).or_else(|| others.iter().find(is_like))
    else {
        let covers =
            |it: &Field| (it.offset..it.offset + size_of(it).unwrap_or(0)).contains(offset);
        let is_lacking = !others.is_empty() && own.size() != Some(0) && !others.iter().any(covers);
        return is_lacking.then(|| {
            format!("with `{name}` at byte {offset} in C, and with nothing there in Rust")
        });
    };
    if other.offset != *offset {
        return Some(format!(
            "with `{name}` at byte {offset} in C, and at {} in Rust",
            other.offset
        ));
    }
    let other = Typed(&other.c_type, in_rust.1);
    let elements =
        || difference(&Typed(c_type.element(), own.1), &Typed(other.0.element(), other.1));
    let are_arrays_of_structs =
        [&own, &other].iter().all(|it| Typed(it.0.element(), it.1).fields().len() > 1);
    let (severity, words) =
        difference(&own, &other).or_else(|| elements().filter(|_| are_arrays_of_structs))?;
    (severity == Severity::Error).then(|| format!("with `{name}` {words}"))
}

fn class_difference(in_c: Class, in_rust: Class) -> Option<Difference> {
    let sign = |is_signed| if is_signed { "signed" } else { "unsigned" };
    let (severity, c_words, rust_words) = match (in_c, in_rust) {
        _ if in_c == in_rust => return None,
        (Class::Integer(c), Class::Integer(rust)) => (Severity::Warning, sign(c?), sign(rust?)),
        (Class::Float, _) | (_, Class::Float) => (Severity::Error, in_c.words(), in_rust.words()),
        _ => (Severity::Warning, in_c.words(), in_rust.words()),
    };
    Some((severity, format!("as {c_words} in C, and as {rust_words} in Rust")))
}

/// Only like is held against like, since a pointer to bytes or to a vector's elements is usual.
fn pointee_difference(in_c: &Typed<'_, CType>, in_rust: &Typed<'_, CType>) -> Option<String> {
    let (CType::Pointer { to: c_type, .. }, CType::Pointer { to: rust_type, .. }) =
        (in_c.0, in_rust.0)
    else {
        return None;
    };
    let pointees = [Typed(&**c_type, in_c.1), Typed(&**rust_type, in_rust.1)];
    let are_numbers =
        pointees.iter().all(|it| matches!(it.0, CType::Number(own) if own.size() > 1));
    let are_structs = pointees.iter().all(|it| it.fields().len() > 1);
    let (severity, words) = difference(&pointees[0], &pointees[1])?;
    (severity == Severity::Error && (are_numbers || are_structs)).then_some(words)
}
