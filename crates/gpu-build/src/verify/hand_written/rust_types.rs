//! What a type that is written in Rust is in C's terms.

use std::path::Path;

use gpu_nvcc::declarations::types::{
    Body, CType, Definition, Definitions, Field, Layout, Number, Signature,
};
use syn::{
    Attribute, Expr, FnArg, GenericArgument, Item, Lit, Pat, PathArguments, ReturnType, Type,
};

use super::rust_files::{RustFiles, TypeItem};

/// Deeper than this, an alias or a pointer leads in a circle.
const DEEPEST: usize = 8;

/// The handles of CUDA's APIs, as cudarc and bindgen name them.
const HANDLES: &str = "CUstream CUevent CUcontext CUmodule CUfunction cudaStream_t cudaEvent_t \
    cublasHandle_t cublasLtHandle_t cudnnHandle_t ncclComm_t";

/// Enums of those APIs, whose sign is the C compiler's choice.
const STATUSES: &str = "CUresult cudaError cudaError_t cublasStatus_t cudnnStatus_t ncclResult_t";

pub(super) struct RustTypes<'a> {
    files: &'a RustFiles,
    pub(super) definitions: Definitions,
    depth: usize,
}

impl<'a> RustTypes<'a> {
    pub(super) fn new(files: &'a RustFiles) -> Self {
        Self { files, definitions: Definitions::new(), depth: 0 }
    }

    pub(super) fn signature(&mut self, written: &syn::Signature, file: &Path) -> Signature {
        let parameters = written.inputs.iter().filter_map(|input| {
            let FnArg::Typed(input) = input else { return None };
            let name =
                if let Pat::Ident(it) = &*input.pat { it.ident.to_string() } else { String::new() };
            let is_active = super::cfg::is_active(&input.attrs) != Some(false);
            is_active.then(|| (name, self.resolve(&input.ty, file)))
        });
        Signature {
            parameters: parameters.collect(),
            is_variadic: written.variadic.is_some(),
            result: match &written.output {
                ReturnType::Default => CType::Void,
                ReturnType::Type(_, result) => self.resolve(result, file),
            },
        }
    }

    fn resolve(&mut self, written: &Type, file: &Path) -> CType {
        self.deeper(|types| types.known(written, file)).unwrap_or(CType::Unknown(String::new()))
    }

    fn deeper(&mut self, resolve: impl FnOnce(&mut Self) -> Option<CType>) -> Option<CType> {
        self.depth += 1;
        let resolved = (self.depth <= DEEPEST).then(|| resolve(self)).flatten();
        self.depth -= 1;
        resolved
    }

    fn known(&mut self, written: &Type, file: &Path) -> Option<CType> {
        Some(match written {
            Type::Ptr(pointer) => self.pointer(&pointer.elem, file),
            Type::Reference(reference) => self.pointer(&reference.elem, file),
            Type::FnPtr(_) => pointer_to(CType::Void),
            Type::Never(_) => CType::Void,
            Type::Tuple(tuple) if tuple.elems.is_empty() => CType::Void,
            Type::Paren(inner) => self.resolve(&inner.elem, file),
            Type::Array(array) => {
                let Expr::Lit(length) = &array.len else { return None };
                let Lit::Int(length) = &length.lit else { return None };
                CType::Array {
                    of: self.resolve(&array.elem, file).into(),
                    length: length.base10_parse().ok()?,
                }
            }
            Type::Path(path) if path.qself.is_none() => {
                let last = path.path.segments.last()?;
                let name = last.ident.to_string();
                let PathArguments::AngleBracketed(arguments) = &last.arguments else {
                    let module =
                        path.path.segments.iter().rev().nth(1).map(|it| it.ident.to_string());
                    return self.named(module.as_deref(), &name, file);
                };
                let GenericArgument::Type(inner) = arguments.args.first()? else { return None };
                match name.as_str() {
                    "NonNull" | "Box" => self.pointer(inner, file),
                    "MaybeUninit" | "ManuallyDrop" | "NonZero" => self.resolve(inner, file),
                    "Option" => Some(self.resolve(inner, file))
                        .filter(|it| matches!(it, CType::Pointer { .. }))?,
                    _ => return None,
                }
            }
            _ => return None,
        })
    }

    /// One to a slice has its length too, and so takes the room of two.
    fn pointer(&mut self, to: &Type, file: &Path) -> CType {
        let is_str = matches!(to, Type::Path(path) if path.path.is_ident("str"));
        if is_str || matches!(to, Type::Slice(_) | Type::TraitObject(_)) {
            return CType::Array { of: CType::Number(Number::Size).into(), length: 2 };
        }
        pointer_to(self.resolve(to, file))
    }

    fn named(&mut self, module: Option<&str>, name: &str, file: &Path) -> Option<CType> {
        if let Some(number) = primitive(name) {
            return Some(CType::Number(number));
        }
        let is_among = |names: &str| names.split(' ').any(|known| known == name);
        let definition = match self.files.type_named(module, name, file) {
            Some((file, TypeItem::Renamed(other))) => {
                return self.deeper(|it| it.named(None, &other, file));
            }
            Some((file, TypeItem::Defined(Item::Type(alias)))) => {
                return Some(self.resolve(&alias.ty, file));
            }
            Some((file, TypeItem::Defined(Item::Struct(item)))) => self.structure(item, file)?,
            Some((_, TypeItem::Defined(Item::Enum(item)))) => {
                let reprs = reprs(&item.attrs);
                let named = reprs.iter().find_map(|(word, _)| primitive(word)).map(Number::size);
                let size = named.or(reprs.iter().any(|(word, _)| word == "C").then_some(4));
                enumeration(size.filter(|_| item.variants.iter().all(|it| it.fields.is_empty()))?)
            }
            _ if name == "c_void" => return Some(CType::Void),
            _ if name == "CUdeviceptr" => return Some(CType::Number(Number::Unsigned(8))),
            _ if is_among(HANDLES) => return Some(pointer_to(CType::Void)),
            _ if is_among(STATUSES) => enumeration(4),
            // In C these are structs around an integer.
            _ if is_among("f16 bf16") => enumeration(2),
            _ => return None,
        };
        let key = format!("{} {module:?} {name}", file.display());
        self.definitions.insert(key.clone(), Ok(definition));
        Some(CType::Named(key))
    }

    fn structure(&mut self, item: &syn::ItemStruct, file: &Path) -> Option<Definition> {
        let reprs = reprs(&item.attrs);
        let repr = |wanted: &str| reprs.iter().find(|(word, _)| word == wanted).map(|it| it.1);
        repr("C").or(repr("transparent"))?;
        let most_align = repr("packed").map_or(u64::MAX, |limit| limit.unwrap_or(1));
        let (mut fields, mut end, mut align) =
            (Vec::new(), 0_u64, repr("align").flatten().unwrap_or(1));
        for field in item.fields.iter().filter(|it| super::cfg::is_active(&it.attrs) != Some(false))
        {
            let c_type = self.resolve(&field.ty, file);
            let own = c_type.layout(&self.definitions)?;
            let offset = end.checked_next_multiple_of(own.align.min(most_align))?;
            (end, align) = (offset.checked_add(own.size)?, align.max(own.align.min(most_align)));
            let name = field.ident.as_ref().map(ToString::to_string).unwrap_or_default();
            fields.push(Field { name, offset, c_type });
        }
        let layout = Layout { size: end.checked_next_multiple_of(align)?, align };
        Some(Definition { layout, body: Body::Struct(fields) })
    }
}

fn pointer_to(c_type: CType) -> CType {
    CType::Pointer { to: c_type.into(), is_const: false }
}

fn enumeration(size: u64) -> Definition {
    let body = Body::Enum { integer: Number::Unsigned(size), values: Vec::new() };
    Definition { layout: Layout { size, align: size }, body }
}

/// Each word in the item's `repr`s, with the number in its parentheses.
fn reprs(attributes: &[Attribute]) -> Vec<(String, Option<u64>)> {
    let lists = attributes.iter().filter(|it| it.path().is_ident("repr"));
    let lists = lists.filter_map(|it| Some(it.meta.require_list().ok()?.tokens.to_string()));
    let text = Vec::from_iter(lists).join(",").replace([' ', ')'], "");
    let split = |repr: &str| match repr.split_once('(') {
        Some((word, number)) => (word.to_owned(), number.parse().ok()),
        None => (repr.to_owned(), None),
    };
    text.split(',').map(split).collect()
}

/// The sizes are those of Linux on 64 bits, which is where a static library is built.
fn primitive(name: &str) -> Option<Number> {
    Some(match name {
        "bool" => Number::Bool,
        "c_char" => Number::Char,
        "usize" | "size_t" | "uintptr_t" => Number::Size,
        "isize" | "ssize_t" | "ptrdiff_t" | "intptr_t" => Number::SignedSize,
        "i8" | "c_schar" => Number::Signed(1),
        "u8" | "c_uchar" => Number::Unsigned(1),
        "i16" | "c_short" => Number::Signed(2),
        "u16" | "c_ushort" => Number::Unsigned(2),
        "i32" | "c_int" => Number::Signed(4),
        "u32" | "c_uint" | "char" => Number::Unsigned(4),
        "i64" | "c_long" | "c_longlong" => Number::Signed(8),
        "u64" | "c_ulong" | "c_ulonglong" => Number::Unsigned(8),
        "i128" => Number::Signed(16),
        "u128" => Number::Unsigned(16),
        "f32" | "c_float" => Number::Float(4),
        "f64" | "c_double" => Number::Float(8),
        _ => return None,
    })
}
