//! The vector types, which the front end knows by itself and so never writes out.

use super::types::{Body, CType, Definition, Field, Layout, Number};

const ELEMENTS: [(&str, Number); 12] = [
    ("char", Number::Signed(1)),
    ("uchar", Number::Unsigned(1)),
    ("short", Number::Signed(2)),
    ("ushort", Number::Unsigned(2)),
    ("int", Number::Signed(4)),
    ("uint", Number::Unsigned(4)),
    ("long", Number::Signed(8)),
    ("ulong", Number::Unsigned(8)),
    ("longlong", Number::Signed(8)),
    ("ulonglong", Number::Unsigned(8)),
    ("float", Number::Float(4)),
    ("double", Number::Float(8)),
];

/// Of `float4`, `double4_32a`, `dim3` and their kin.
pub(super) fn definition(name: &str) -> Option<Definition> {
    let name = if name == "dim3" { "uint3" } else { name };
    let (element, shape) = name.split_at(name.find(|c: char| c.is_ascii_digit())?);
    let (_, number) = *ELEMENTS.iter().find(|(known, _)| *known == element)?;
    let each = number.size();
    let (length, align) = match shape {
        "1" => (1, each),
        "2" => (2, 2 * each),
        "3" => (3, each),
        "4" | "4_16a" => (4, (4 * each).min(16)),
        "4_32a" => (4, 32),
        _ => return None,
    };
    let fields = (0..length).zip(["x", "y", "z", "w"]).map(|(index, name)| Field {
        name: name.to_owned(),
        offset: index * each,
        c_type: CType::Number(number),
    });
    let layout = Layout { size: length * each, align };
    Some(Definition { layout, body: Body::Struct(fields.collect()) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_vectors_of_two_and_four_are_aligned_as_a_whole() {
        let layout = |name| definition(name).map(|it| (it.layout.size, it.layout.align));
        let names = ["float3", "uchar4", "double2", "long4", "double4_32a", "dim3"];
        assert_eq!(
            names.map(layout),
            [(12, 4), (4, 4), (16, 16), (32, 16), (32, 32), (12, 4)].map(Some)
        );
        assert_eq!([layout("float8"), layout("Tile4")], [None, None]);
    }
}
