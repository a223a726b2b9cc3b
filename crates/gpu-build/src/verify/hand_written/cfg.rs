//! Whether rustc compiles an item, as far as a build script can tell.

use gpu_host::env;
use syn::{Attribute, Expr, Lit, Meta, Token, punctuated::Punctuated};

use crate::cargo;

/// `None` if that depends on a `cfg` such as `test`, which cargo does not tell build scripts.
pub(super) fn is_active(attributes: &[Attribute]) -> Option<bool> {
    let conditions = attributes.iter().filter(|attribute| attribute.path().is_ident("cfg"));
    all(conditions.map(|attribute| holds(&attribute.parse_args().ok()?)))
}

pub(super) fn all(conditions: impl IntoIterator<Item = Option<bool>>) -> Option<bool> {
    let conditions = Vec::from_iter(conditions);
    if conditions.contains(&Some(false)) {
        return Some(false);
    }
    conditions.iter().all(Option::is_some).then_some(true)
}

/// The text in `name = "text"`.
pub(super) fn text_value(meta: &Meta) -> Option<String> {
    let Expr::Lit(value) = &meta.require_name_value().ok()?.value else { return None };
    let Lit::Str(text) = &value.lit else { return None };
    Some(text.value())
}

fn holds(condition: &Meta) -> Option<bool> {
    let name = condition.path().get_ident()?.to_string();
    let setting = || env::text(&format!("CARGO_CFG_{}", name.to_uppercase()));
    if let Meta::List(list) = condition {
        let inner = list.parse_args_with(Punctuated::<Meta, Token![,]>::parse_terminated).ok()?;
        let opposites = inner.iter().map(|condition| holds(condition).map(|holds| !holds));
        return match name.as_str() {
            "all" => all(inner.iter().map(holds)),
            "any" => all(opposites).map(|none_holds| !none_holds),
            _ => all(opposites),
        };
    }
    match (name.as_str(), text_value(condition)) {
        ("feature", Some(feature)) => Some(cargo::has_feature(&feature)),
        ("unix" | "windows", None) => {
            Some(env::text("CARGO_CFG_TARGET_FAMILY")?.split(',').any(|it| it == name))
        }
        (_, Some(value)) if name.starts_with("target_") => {
            Some(setting().unwrap_or_default().split(',').any(|it| it == value))
        }
        _ => None,
    }
}
