//! Turns the manifest of an older format into today's. No other code knows of older formats.

use serde_json::{Value, json};

pub(crate) fn upgrade(mut manifest: Value) -> Value {
    if manifest["format"] == 1 {
        from_format_1(&mut manifest);
    }
    manifest
}

/// Format 1 gained optional keys over time, so each may be there or not.
fn from_format_1(manifest: &mut Value) {
    let build = json!({
        "command-version": "0.1.0",
        "sanitizer-args": {},
        "sources": { "root": null, "texts": {} },
        "doctests": [],
        "expect-faults": [],
        "scripts": {},
    });
    add_missing(manifest, &build);
    // It does not record the harness. The rules for other harnesses are right for libtest too.
    let program = json!({
        "folder": null,
        "cargo": { "variables": {}, "library-folders": [] },
        "uses-libtest": false,
        "runner": [],
    });
    for (key, defaults) in [("programs", program), ("modules", json!({ "holders": [] }))] {
        let list = manifest.get_mut(key).and_then(Value::as_array_mut);
        list.into_iter().flatten().for_each(|each| add_missing(each, &defaults));
    }
}

fn add_missing(object: &mut Value, defaults: &Value) {
    let Some((object, defaults)) = object.as_object_mut().zip(defaults.as_object()) else { return };
    for (key, value) in defaults {
        object.entry(key).or_insert_with(|| value.clone());
    }
}
