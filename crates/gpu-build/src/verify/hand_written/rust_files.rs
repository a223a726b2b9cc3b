//! Finds the `extern` blocks and the types in a package's Rust files.
//!
//! A file is parsed only if its text has what is looked for.

use std::{
    cell::OnceCell,
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use gpu_cache::listing;
use gpu_host::files;
use syn::{
    Attribute, ForeignItem, Item, UseTree,
    visit::{self, Visit},
};

use super::cfg;
use crate::{cargo::CargoPackage, launchers, plan::language::read_lossy};

/// Cargo finds a new file in these by itself. Any other needs a `mod` in one that is watched.
const TARGET_FOLDERS: [&str; 4] = ["src/bin", "tests", "examples", "benches"];

pub(super) struct RustFiles(BTreeMap<PathBuf, RustFile>);

struct RustFile {
    text: String,
    /// `None` if it is not Rust that we can read. rustc says so, if the file is used.
    syntax: OnceCell<Option<syn::File>>,
}

pub(super) struct ForeignFunction<'a> {
    pub(super) symbol: String,
    pub(super) file: &'a Path,
    /// Such as `src/ffi.rs:12`.
    pub(super) place: String,
    /// `None` if it is inside a macro.
    pub(super) signature: Option<&'a syn::Signature>,
    /// Whether every `cfg` around it is known to hold.
    pub(super) is_certain: bool,
}

/// What a type's name stands for.
#[derive(Clone)]
pub(super) enum TypeItem<'a> {
    Defined(&'a Item),
    /// `use … as`.
    Renamed(String),
}

impl RustFiles {
    /// Also has cargo watch them.
    pub(super) fn read(package: &CargoPackage) -> Self {
        let (mut found, mut folders) = (Vec::new(), vec![package.root.clone()]);
        while let Some(folder) = folders.pop() {
            for path in
                files::children(&folder, "").into_iter().filter(|it| listing::is_searched(it))
            {
                if path.is_dir() && !path.is_symlink() && !path.join("Cargo.toml").exists() {
                    folders.extend((!package.out_dir.starts_with(&path)).then_some(path));
                } else if path.extension().is_some_and(|ending| ending == "rs") {
                    let text = read_lossy(&path).unwrap_or_default();
                    let name = path.strip_prefix(&package.root).unwrap_or(&path).to_owned();
                    if !launchers::is_generated(text.trim_start_matches('\u{feff}')) {
                        package.watch(&path);
                        found.push((name, text));
                    }
                }
            }
        }
        TARGET_FOLDERS.iter().for_each(|folder| package.watch(folder));
        Self::new(found)
    }

    pub(super) fn new(files: impl IntoIterator<Item = (PathBuf, String)>) -> Self {
        let unparsed = |(path, text)| (path, RustFile { text, syntax: OnceCell::new() });
        Self(files.into_iter().map(unparsed).collect())
    }

    /// Those with a wanted symbol that rustc may compile.
    pub(super) fn foreign_functions(
        &self,
        is_wanted: &dyn Fn(&str) -> bool,
    ) -> Vec<ForeignFunction<'_>> {
        let mut found = Vec::new();
        for (path, file) in &self.0 {
            if !file.text.contains("extern") || !words(&file.text).any(is_wanted) {
                continue;
            }
            let is_active = self.is_module_active(path);
            for Declared { symbol, name, signature, is_certain } in
                file.contents(is_active).functions
            {
                let declares = |line: &str| {
                    words(line).collect::<Vec<_>>().windows(2).any(|it| it == ["fn", &name])
                };
                if is_wanted(&symbol) {
                    let line =
                        file.text.lines().position(declares).map(|at| format!(":{}", at + 1));
                    let place = format!("{}{}", path.display(), line.unwrap_or_default());
                    found.push(ForeignFunction {
                        symbol,
                        file: path,
                        place,
                        signature,
                        is_certain,
                    });
                }
            }
        }
        found
    }

    /// What `name` stands for in `file`: what `module` defines if the path names one, or else what
    /// that file does, or else the package's one type of that name.
    pub(super) fn type_named(
        &self,
        module: Option<&str>,
        name: &str,
        file: &Path,
    ) -> Option<(&Path, TypeItem<'_>)> {
        let defining = ["type", "struct", "enum", "as"].map(|keyword| format!("{keyword} {name}"));
        let mut found = Vec::new();
        for (path, other) in
            self.0.iter().filter(|(_, it)| defining.iter().any(|start| it.text.contains(start)))
        {
            let types = other.contents(self.is_module_active(path)).types.into_iter();
            let named = types.filter(|it| it.name == name);
            let own_module =
                if path.ends_with("mod.rs") { path.parent() } else { Some(path.as_path()) };
            let own_module = own_module.and_then(|it| it.file_stem()?.to_str()).unwrap_or_default();
            found.extend(named.map(|it| {
                let is_meant = match module {
                    Some(module) => it.module.as_deref().unwrap_or(own_module) == module,
                    None => path == file,
                };
                (is_meant, path.as_path(), it.item)
            }));
        }
        if found.iter().any(|(is_meant, ..)| *is_meant) {
            found.retain(|(is_meant, ..)| *is_meant);
        }
        <[_; 1]>::try_from(found).ok().map(|[(_, path, item)]| (path, item))
    }

    /// By the `cfg` on the `mod` of this file, and on those of the folders above it.
    fn is_module_active(&self, file: &Path) -> Option<bool> {
        let module = file.with_extension("");
        let conditions = module.ancestors().filter_map(|module| {
            let (name, folder) = (module.file_name()?.to_str()?, module.parent()?);
            let beside = ["lib.rs", "main.rs", "mod.rs"].map(|it| folder.join(it));
            let parents = beside.into_iter().chain([folder.with_extension("rs")]);
            let parents = parents.filter_map(|path| self.0.get(&path));
            let parents = parents
                .filter(|it| it.text.contains("cfg") && it.text.contains(&format!("mod {name};")));
            let items = parents.filter_map(RustFile::syntax).flat_map(|syntax| &syntax.items);
            let declared = items.filter_map(|item| match item {
                Item::Mod(module) if module.ident == name => Some(cfg::is_active(&module.attrs)),
                _ => None,
            });
            declared.max_by_key(|is_active| *is_active != Some(false))
        });
        cfg::all(conditions.chain(self.is_active_by_path(file)))
    }

    /// By the `cfg` on a `mod` whose `#[path]` names this file, if there is one.
    fn is_active_by_path(&self, file: &Path) -> Option<Option<bool>> {
        let name = file.file_name()?.to_str()?;
        let naming = self.0.values().filter(|it| it.text.contains(&format!("{name}\"]")));
        let declared = naming
            .filter_map(RustFile::syntax)
            .flat_map(|syntax| &syntax.items)
            .filter_map(|item| {
                let Item::Mod(module) = item else { return None };
                let path = module.attrs.iter().find(|it| it.path().is_ident("path"))?;
                let path = cfg::text_value(&path.meta)?;
                file.ends_with(path.trim_start_matches(['.', '/']))
                    .then(|| cfg::is_active(&module.attrs))
            });
        declared.max_by_key(|is_active| *is_active != Some(false))
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

impl RustFile {
    fn syntax(&self) -> Option<&syn::File> {
        self.syntax.get_or_init(|| syn::parse_file(&self.text).ok()).as_ref()
    }

    fn contents(&self, is_active: Option<bool>) -> Contents<'_> {
        let mut contents =
            Contents { is_active, module: None, functions: Vec::new(), types: Vec::new() };
        if let Some(syntax) = self.syntax() {
            contents.under(&syntax.attrs, |contents| contents.visit_file(syntax));
        }
        contents
    }
}

struct Declared<'a> {
    symbol: String,
    name: String,
    signature: Option<&'a syn::Signature>,
    is_certain: bool,
}

struct Contents<'a> {
    /// For the item that is being visited.
    is_active: Option<bool>,
    /// The innermost `mod` block around it.
    module: Option<String>,
    functions: Vec<Declared<'a>>,
    types: Vec<NamedType<'a>>,
}

struct NamedType<'a> {
    module: Option<String>,
    name: String,
    item: TypeItem<'a>,
}

impl<'a> Contents<'a> {
    fn add_type(&mut self, name: &syn::Ident, item: TypeItem<'a>) {
        self.types.push(NamedType { module: self.module.clone(), name: name.to_string(), item });
    }

    fn under(&mut self, attributes: &[Attribute], visit: impl FnOnce(&mut Self)) {
        let outer = self.is_active;
        self.is_active = cfg::all([outer, cfg::is_active(attributes)]);
        if self.is_active != Some(false) {
            visit(self);
        }
        self.is_active = outer;
    }
}

impl<'a> Visit<'a> for Contents<'a> {
    fn visit_item(&mut self, item: &'a Item) {
        let (attributes, type_name) = match item {
            Item::Type(it) => (&it.attrs, Some(&it.ident)),
            Item::Struct(it) => (&it.attrs, Some(&it.ident)),
            Item::Enum(it) => (&it.attrs, Some(&it.ident)),
            Item::ForeignMod(it) => (&it.attrs, None),
            Item::Mod(it) => (&it.attrs, None),
            Item::Fn(it) => (&it.attrs, None),
            Item::Impl(it) => (&it.attrs, None),
            Item::Use(it) => (&it.attrs, None),
            Item::Macro(it) => (&it.attrs, None),
            _ => return visit::visit_item(self, item),
        };
        self.under(attributes, |contents| {
            type_name.into_iter().for_each(|name| contents.add_type(name, TypeItem::Defined(item)));
            visit::visit_item(contents, item);
        });
    }

    fn visit_item_mod(&mut self, module: &'a syn::ItemMod) {
        let outer = self.module.replace(module.ident.to_string());
        visit::visit_item_mod(self, module);
        self.module = outer;
    }

    fn visit_use_tree(&mut self, tree: &'a UseTree) {
        if let UseTree::Rename(it) = tree {
            self.add_type(&it.rename, TypeItem::Renamed(it.ident.to_string()));
        }
        visit::visit_use_tree(self, tree);
    }

    fn visit_foreign_item(&mut self, item: &'a ForeignItem) {
        let ForeignItem::Fn(function) = item else { return visit::visit_foreign_item(self, item) };
        self.under(&function.attrs, |contents| {
            let name = function.sig.ident.to_string().trim_start_matches("r#").to_owned();
            let renaming = function.attrs.iter().find(|it| it.path().is_ident("link_name"));
            let symbol = renaming.and_then(|it| cfg::text_value(&it.meta)).unwrap_or(name.clone());
            // bindgen puts this in front, so that no prefix is added.
            let symbol = symbol.trim_start_matches('\u{1}').to_owned();
            let (signature, is_certain) = (Some(&function.sig), contents.is_active.is_some());
            contents.functions.push(Declared { symbol, name, signature, is_certain });
        });
    }

    fn visit_macro(&mut self, call: &'a syn::Macro) {
        let text = call.tokens.to_string();
        let all = Vec::from_iter(words(&text));
        for pair in all.windows(2).filter(|pair| pair[0] == "fn" && all.contains(&"extern")) {
            let (symbol, name) = (pair[1].to_owned(), pair[1].to_owned());
            self.functions.push(Declared { symbol, name, signature: None, is_certain: false });
        }
    }
}
