//! Adds to a user's Cargo.toml or gpu.toml, keeping all that is there as it is.

use std::path::{Path, PathBuf};

use anyhow::Result;
use gpu_core::Error;
use toml_edit::{Array, ArrayOfTables, DocumentMut, InlineTable, Item, Table, Value};

const BYTE_ORDER_MARK: &str = "\u{feff}";

pub(super) struct TomlFile {
    pub(super) path: PathBuf,
    original: String,
    /// The document as it printed before any edit, which is with line ends of its own.
    unedited: String,
    document: DocumentMut,
}

impl TomlFile {
    /// It is empty if there is no such file.
    pub(super) fn open(path: &Path) -> Result<Self> {
        let original = if path.exists() { fs_err::read_to_string(path)? } else { String::new() };
        let document = original.parse::<DocumentMut>().map_err(|error| {
            Error::input(format!("{} is not TOML: {error}", path.display()))
                .hint("correct that line")
        })?;
        Ok(Self { path: path.to_owned(), original, unedited: document.to_string(), document })
    }

    pub(super) fn has(&self, key: &str) -> bool {
        key.split('.').try_fold(self.document.as_item(), |item, part| item.get(part)).is_some()
    }

    /// Sets the dotted `key`, unless it has a value.
    pub(super) fn add(&mut self, key: &str, value: impl Into<Item>) {
        if self.has(key) {
            return;
        }
        let (tables, last) = key.rsplit_once('.').unwrap_or(("", key));
        let mut parent = self.document.as_item_mut();
        for part in tables.split_terminator('.') {
            let mut table = Table::new();
            table.set_implicit(true);
            let Some(entries) = parent.as_table_like_mut() else { return };
            if !entries.contains_key(part) {
                entries.insert(part, table.into());
            }
            parent = &mut parent[part];
        }
        if let Some(entries) = parent.as_table_like_mut() {
            entries.insert(last, value.into());
        }
    }

    pub(super) fn add_dependency(
        &mut self,
        key: &str,
        fields: impl IntoIterator<Item = (&'static str, impl Into<Value>)>,
    ) {
        self.add(key, Value::from(InlineTable::from_iter(fields)));
    }

    /// A feature that is not written down is the one that cargo makes for an optional dependency.
    pub(super) fn add_to_feature(&mut self, feature: &str, entry: &str) {
        self.add("features", Table::new());
        let Some(features) = self.document["features"].as_table_like_mut() else { return };
        let implicit = Array::from_iter([format!("dep:{feature}")]);
        if let Some(list) = features.entry(feature).or_insert(implicit.into()).as_array_mut() {
            list.push(entry);
        }
    }

    /// Adds a `[[test]]` with no harness, unless there is one of this name.
    pub(super) fn add_test(&mut self, name: &str) {
        let mut test = Table::from_iter([("name", Value::from(name)), ("harness", false.into())]);
        test.fmt();
        match self.document.entry("test").or_insert(ArrayOfTables::new().into()) {
            Item::ArrayOfTables(tests)
                if !tests
                    .iter()
                    .any(|test| test.get("name").and_then(Item::as_str) == Some(name)) =>
            {
                tests.push(test)
            }
            Item::Value(Value::Array(tests))
                if !tests.iter().any(|test| {
                    test.as_inline_table().and_then(|table| table.get("name")?.as_str())
                        == Some(name)
                }) =>
            {
                tests.push(test.into_inline_table());
            }
            _ => {}
        }
    }

    /// With the file's own line ends and byte order mark, which toml_edit does not keep.
    pub(super) fn text(&self) -> String {
        let text = self.document.to_string().replace("\r\n", "\n");
        let mark = if self.original.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK } else { "" };
        let line_end = if self.original.contains("\r\n") { "\r\n" } else { "\n" };
        format!("{mark}{}", text.replace('\n', line_end))
    }

    /// Its path and its new text, if that differs.
    pub(super) fn edit(&self) -> Option<(PathBuf, String)> {
        self.is_changed().then(|| (self.path.clone(), self.text()))
    }

    fn is_changed(&self) -> bool {
        self.document.to_string() != self.unedited
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_keeps_the_line_ends_and_the_byte_order_mark() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let original = "\u{feff}# Mine.\r\n[package]\r\nname   = 'a'\r\n";
        fs_err::write(file.path(), original).unwrap();
        let mut manifest = TomlFile::open(file.path()).unwrap();
        manifest.add("package.name", "other");
        assert!(!manifest.is_changed());
        manifest.add("package.edition", "2024");
        assert!(manifest.is_changed());
        assert_eq!(manifest.text(), format!("{original}edition = \"2024\"\r\n"));
    }
}
