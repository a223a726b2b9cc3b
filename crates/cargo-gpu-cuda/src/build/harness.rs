//! Whether a target's tests are libtest's. Cargo's messages and metadata do not say.

use toml::{Table, Value};

/// `kind` is that of the manifest's table: `lib`, `bin`, `test`, `example` or `bench`.
pub(super) fn uses_libtest(manifest: &Table, kind: &str, target: &str) -> bool {
    let is_target = |table: &&Value| table.get("name").and_then(Value::as_str) == Some(target);
    let table = match manifest.get(kind) {
        Some(Value::Array(tables)) => tables.iter().find(is_target),
        lib => lib,
    };
    table.and_then(|table| table.get("harness")?.as_bool()).unwrap_or(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn harness_is_read_however_the_table_is_written() {
        let manifest = "bench = [{ name = 'a', harness = false }]\nlib.harness = false\n\
            [[test]]\nname = 'a'\n[[test]]\nname = 'b'\nharness = false";
        let manifest = manifest.parse().unwrap();
        for (kind, target, expected) in [
            ("lib", "any", false),
            ("bench", "a", false),
            ("test", "a", true),
            ("test", "b", false),
            ("test", "c", true),
            ("bin", "b", true),
        ] {
            assert_eq!(uses_libtest(&manifest, kind, target), expected, "{kind} {target}");
        }
    }
}
