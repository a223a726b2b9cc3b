//! The text of the launchers' file, given its old text and what this build has compiled.
//!
//! One file serves all builds, and each sees only the kernels of its own archs and features. So a
//! launcher stays until a build that would have had its kernel finds none, or the sources show that
//! the kernel is gone.

use std::collections::{BTreeMap, BTreeSet};

use gpu_core::{arch::Arch, config::Output, digest::Digest, join, symbol::SymbolName};
use gpu_nvcc::declarations::{functions::HostFunctions, types::Definitions};
use itertools::Itertools;

use super::{
    function,
    items::{self, ItemKind, Items},
    kernel::{self, DeclaredKernel, DeclaredModule},
    mirror::{self, Mirrors, Side},
    render::{self, LONGEST_NAME, MirrorLookup},
    sections::Section,
};

const HEADER: &str = include_str!("header.rs.txt");
/// What launchers need, which is all that uses cudarc.
const PREAMBLE: &str = include_str!("preamble.rs.txt");
const MARK: &str = "    // kernel ";

/// A launcher, under a line such as `// kernel axpy, signature 3fa2b1c4, seen for sm_80`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct LauncherBlock {
    pub(super) signature: String,
    /// An arch that has the kernel, where others may not.
    seen_for: Option<Arch>,
    pub(super) code: String,
}

/// By symbol.
type ModuleBlocks = BTreeMap<String, LauncherBlock>;

pub(crate) fn is_generated(text: &str) -> bool {
    text.starts_with("//! A launcher for each kernel.")
}

/// What this build saw of a section.
pub(super) enum Declared {
    Kernels(DeclaredModule),
    /// One for each source.
    Functions(Vec<HostFunctions>),
}

pub(super) struct FileContext<'a> {
    pub(super) bindings_file: &'a str,
    /// Those that every build of the crate has.
    pub(super) dependencies: &'a BTreeSet<String>,
}

/// A section that was not built comes with `None`.
pub(super) fn updated(
    old: &str,
    sections: &[(Section, Option<Declared>)],
    file: &FileContext<'_>,
) -> String {
    let (mut old_launchers, mut old_items) = (parse(old), items::parse(old));
    let mut text = HEADER.to_owned();
    if sections.iter().any(|(section, _)| section.output != Output::Static) {
        text += &PREAMBLE.replace("@BINDINGS@", &file.bindings_file.escape_debug().to_string());
    }
    let (mut earlier, mut exported) = (Vec::new(), String::new());
    for (section, declared) in sections {
        let mut blocks = old_launchers.remove(section.name.as_str()).unwrap_or_default();
        let mut items = old_items.remove(section.scope.as_str()).unwrap_or_default();
        match declared {
            Some(Declared::Kernels(module)) => {
                update_kernels(&mut blocks, &mut items, module, &section.scope, file);
            }
            Some(Declared::Functions(sources)) => items = function_items(sources, file),
            None => {}
        }
        let (scope, sources) = (section.scope.as_str(), render::sources(section));
        if section.output == Output::Static {
            text +=
                &items::render(scope, &format!("The functions of {sources}."), &items, &earlier);
            exported
                .extend((!items.is_empty()).then(|| format!("    pub use super::{scope}::*;\n")));
        } else {
            text += &items::render(scope, &format!("The types of {sources}."), &items, &earlier);
            text += &launchers(section, blocks);
        }
        earlier.push((scope, items));
    }
    if sections.iter().any(|(section, _)| section.output == Output::Static) {
        text += &format!(
            "\n/// The functions of the static library, and their types.\n\
             #[allow(ambiguous_glob_reexports)]\npub mod ffi {{\n{exported}}}\n"
        );
    }
    text
}

fn launchers(section: &Section, blocks: ModuleBlocks) -> String {
    let mut blocks = Vec::from_iter(blocks);
    blocks.sort_by_cached_key(|(symbol, _)| SymbolName::parse(symbol).instance());
    let blocks = blocks.into_iter().map(|(symbol, LauncherBlock { signature, seen_for, code })| {
        let seen_for = seen_for.map(|arch| format!(", seen for {arch}")).unwrap_or_default();
        format!("\n{MARK}{symbol}, signature {signature}{seen_for}\n{code}")
    });
    format!("{}{}}}\n", render::type_start(section), join(blocks, ""))
}

fn function_items(sources: &[HostFunctions], file: &FileContext<'_>) -> Items {
    let mut types = Definitions::new();
    sources.iter().for_each(|source| kernel::merge_types(&mut types, &source.types));
    let mirrors = Mirrors::new(&types, Side::Host, file.dependencies);
    let mut items = mirrors.items();
    for (symbol, signature) in sources.iter().flat_map(|source| &source.signatures) {
        let item = function::item(symbol, signature.as_ref(), &mirrors);
        items.insert((ItemKind::Function, symbol.clone()), item);
    }
    items::retain_used(&mut items, []);
    items
}

fn update_kernels(
    blocks: &mut ModuleBlocks,
    items: &mut Items,
    module: &DeclaredModule,
    scope: &str,
    file: &FileContext<'_>,
) {
    let mirrors = Mirrors::new(&module.types, Side::Device, file.dependencies);
    // The compiler describes only a struct that some code looks into, and that may be for another arch.
    items.retain(|(kind, _), _| *kind == ItemKind::Type && module.may_depend_on_arch);
    items.extend(mirrors.items());
    let lookup = |c_name: &str| {
        let name = match (mirrors.get(c_name), module.types.get(c_name)) {
            // cudarc has these itself.
            _ if mirror::is_of_cudas_apis(c_name) => return Err(None),
            (Some(mirror), _) => mirror.name.clone(),
            (None, Some(Err(why))) => return Err(Some(why.clone())),
            (None, _) => mirror::plain_name(c_name),
        };
        let is_there = items.contains_key(&(ItemKind::Type, name.clone()));
        is_there.then(|| format!("{scope}::{name}")).ok_or(None)
    };
    update_module(blocks, module, &lookup);
    let used = blocks.values().flat_map(|block| typed_parameters(&block.code, scope));
    items::retain_used(items, used.map(|(_, type_name)| type_name));
}

/// Each parameter in this code whose type starts with this path, with the type's name.
pub(super) fn typed_parameters<'a>(code: &'a str, scope: &str) -> Vec<(&'a str, &'a str)> {
    let path = format!("{scope}::");
    let typed = code.lines().filter_map(|line| {
        let (parameter, rust) =
            line.strip_prefix("        ")?.strip_suffix(',')?.split_once(": ")?;
        Some((parameter, rust.trim_end_matches('>').rsplit('<').next()?.strip_prefix(&path)?))
    });
    typed.collect()
}

fn update_module(blocks: &mut ModuleBlocks, module: &DeclaredModule, mirror: MirrorLookup<'_>) {
    let is_unbuilt = |arch: Arch| !module.archs.contains(&arch);
    // A C++ kernel's symbol changes with its parameters, and the old launcher must not outlive that.
    let name = |symbol: &str| {
        (SymbolName::parse(symbol).qualified(), SymbolName::parse(symbol).instance())
    };
    let added = module.kernels.keys().filter(|symbol| !blocks.contains_key(*symbol));
    let replaced = BTreeSet::from_iter(added.map(|symbol| name(symbol)));
    blocks.retain(|symbol, block| {
        module.kernels.contains_key(symbol)
            || module.may_depend_on_arch
                && block.seen_for.is_some_and(is_unbuilt)
                && module.may_name(symbol)
                && !replaced.contains(&name(symbol))
    });
    let functions = function_names(blocks.keys().chain(module.kernels.keys()).collect());
    for (symbol, kernel) in &module.kernels {
        let earlier = blocks.get(symbol).and_then(|block| block.seen_for);
        let still_true = earlier.filter(|arch| is_unbuilt(*arch) || kernel.archs.contains(arch));
        let block = LauncherBlock {
            signature: kernel.signature(),
            seen_for: still_true
                .or(kernel.archs.first().copied())
                .filter(|_| module.may_depend_on_arch),
            code: code(&functions[symbol], symbol, kernel, mirror),
        };
        blocks.insert(symbol.clone(), block);
    }
}

fn code(function: &str, symbol: &str, kernel: &DeclaredKernel, mirror: MirrorLookup<'_>) -> String {
    match &kernel.parameters {
        Ok(parameters) => render::launcher(function, symbol, parameters, mirror),
        Err(why) => format!("    // It has no launcher, since {why}.\n"),
    }
}

/// Each symbol gets the first of its names that no other has.
fn function_names(symbols: BTreeSet<&String>) -> BTreeMap<String, String> {
    let choices = |symbol: &str| {
        let name = SymbolName::parse(symbol);
        let hashed = format!("{}_{}", name.bare(), &Digest::new(symbol).as_str()[..8]);
        [name.instance(), name.overload(), hashed]
            .map(|choice| render::identifier(&choice, |_| false))
    };
    let all = BTreeMap::from_iter(symbols.into_iter().map(|symbol| (symbol, choices(symbol))));
    let owners = all.values().flat_map(|choices| choices.iter().unique()).counts();
    let is_free = |choice: &&String| choice.len() <= LONGEST_NAME && owners[choice] == 1;
    let named = all.iter().map(|(symbol, choices)| {
        ((*symbol).clone(), choices.iter().find(is_free).unwrap_or(&choices[2]).clone())
    });
    named.collect()
}

/// By the name of the module's type.
pub(super) fn parse(text: &str) -> BTreeMap<&str, ModuleBlocks> {
    let (mut modules, mut module) = (BTreeMap::<_, ModuleBlocks>::new(), "");
    let mut lines = text.lines();
    while let Some(line) = lines.next() {
        if let Some(name) = line.strip_prefix("impl ").and_then(|rest| rest.strip_suffix(" {")) {
            module = name;
        } else if let Some((symbol, rest)) =
            line.strip_prefix(MARK).and_then(|mark| mark.split_once(", signature "))
        {
            let (signature, arch) = rest.split_once(", seen for ").unwrap_or((rest, ""));
            let code = lines.by_ref().take_while(|line| line.starts_with(' '));
            let block = LauncherBlock {
                signature: signature.to_owned(),
                seen_for: arch.parse().ok(),
                code: code.flat_map(|line| [line, "\n"]).collect(),
            };
            modules.entry(module).or_default().insert(symbol.to_owned(), block);
        }
    }
    modules
}

#[cfg(test)]
mod tests {
    use gpu_core::config::Output;

    use super::*;
    use crate::launchers::changes::{LauncherChange::*, changes};

    const GATED: &str = "#if __CUDA_ARCH__ >= 890 \n fp8() scale()";

    /// The file after a build for this arch has found kernels that each take one `int`.
    fn after(old: &str, own_text: &str, built: Option<(u32, &str)>) -> String {
        let declared = built.map(|(sm, kernels)| {
            let lines =
                kernels.split(' ').map(|name| format!("kernel {name} int n\nsizes {name} 4\n"));
            let excerpt = format!("target sm_{sm}\n{}", String::from_iter(lines));
            Declared::Kernels(DeclaredModule::new(&excerpt, own_text, &BTreeSet::new()))
        });
        let module = Section {
            name: "AKernels".into(),
            scope: "a".into(),
            item: "A".into(),
            sources: vec!["a.cu".into()],
            group: None,
            output: Output::Fatbin,
        };
        updated(
            old,
            &[(module, declared)],
            &FileContext { bindings_file: "gpu.rs", dependencies: &BTreeSet::new() },
        )
    }

    #[test]
    fn builds_for_different_archs_agree_on_one_file() {
        let both = after(&after("", GATED, Some((80, "copy"))), GATED, Some((89, "copy fp8")));
        assert!(is_generated(&both) && both.contains("pub unsafe fn fp8("));
        for built in [Some((80, "copy")), Some((89, "copy fp8")), Some((90, "copy fp8")), None] {
            assert_eq!(after(&both, GATED, built), both, "{built:?}");
        }
    }

    #[test]
    fn a_launcher_goes_when_a_build_that_would_have_had_its_kernel_has_none() {
        let gone = [("fp8".to_owned(), Removed)];
        let gated = after("", GATED, Some((89, "copy fp8")));
        assert_eq!(changes(&gated, &after(&gated, GATED, Some((89, "copy")))), gone);
        let plain = after("", "", Some((89, "copy fp8")));
        assert_eq!(changes(&plain, &after(&plain, "", Some((80, "copy")))), gone);
        assert_eq!(plain, after("", "", Some((80, "copy fp8"))));
    }

    #[test]
    fn a_build_for_another_arch_sees_a_kernel_deleted_or_given_other_parameters() {
        let old = after("", GATED, Some((89, "_Z5scalef copy fp8")));
        let deleted = after(&old, &GATED.replace("fp8", "fp8x"), Some((80, "_Z5scalef copy")));
        assert_eq!(changes(&old, &deleted), [("fp8".to_owned(), Removed)]);
        assert_eq!(after(&old, "ARCH fp##8", Some((80, "_Z5scalef copy"))), old);

        let wider = after(&old, GATED, Some((80, "_Z5scaled copy")));
        assert!(wider.contains("fn scale(") && !wider.contains("_Z5scalef"), "{wider}");
    }

    #[test]
    fn other_types_are_told_from_another_kernel() {
        let old = after("", "", Some((80, "copy")));
        let new =
            after("", "", Some((80, "copy fill"))).replace("copy, signature ", "copy, signature 0");
        assert_eq!(
            changes(&old, &new),
            [("copy".to_owned(), OtherTypes), ("fill".to_owned(), Added)]
        );
    }

    #[test]
    fn no_two_launchers_share_a_name() {
        let symbols =
            ["_Z3addPd", "_Z3addPf", "_Z4fillIfEvv", "_Z4wideIlEvv", "_Z4wideIxEvv", "load"];
        let symbols = symbols.map(str::to_owned);
        let names = Vec::from_iter(function_names(symbols.iter().collect()).into_values());
        assert_eq!(
            [&*names[0], &names[1], &names[2], &names[5]],
            ["add_f64", "add_f32", "fill_f32", "load_"]
        );
        assert!(names[3].starts_with("wide_") && names[3] != names[4]);
    }
}
