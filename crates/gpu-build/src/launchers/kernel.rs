//! Gathers what all the passes over a module saw of each kernel.

use std::collections::{BTreeMap, BTreeSet};

use gpu_core::{arch::Arch, digest::Digest, symbol::SymbolName};
use gpu_nvcc::declarations::{kernels, types::Definitions};

use super::parameter::{Parameter, TypeContext, has_no_linkage};

pub(super) struct DeclaredKernel {
    pub(super) archs: BTreeSet<Arch>,
    /// The error says why it cannot have a launcher.
    pub(super) parameters: Result<Vec<Parameter>, &'static str>,
}

impl DeclaredKernel {
    /// Changes with the parameters' types, and not with how a launcher is written.
    pub(super) fn signature(&self) -> String {
        let types = self.parameters.iter().flatten().map(|parameter| &parameter.c_type);
        Digest::from_parts(types).as_str()[..8].to_owned()
    }
}

/// A module that this build has compiled.
pub(super) struct DeclaredModule {
    pub(super) archs: BTreeSet<Arch>,
    /// Whether a build for other archs may find other kernels in it.
    pub(super) may_depend_on_arch: bool,
    /// That of its sources, and of their headers in the package.
    own_text: String,
    /// By symbol, or by name where the symbol depends on the machine.
    pub(super) kernels: BTreeMap<String, DeclaredKernel>,
    pub(super) types: Definitions,
}

impl DeclaredModule {
    pub(super) fn new(excerpts: &str, own_text: &str, dependencies: &BTreeSet<String>) -> Self {
        let mut module = Self {
            archs: BTreeSet::new(),
            // This also finds macros that stand for `__CUDA_ARCH__`, such as CUTLASS's.
            may_depend_on_arch: own_text.contains("ARCH"),
            own_text: own_text.to_owned(),
            kernels: BTreeMap::new(),
            types: Definitions::new(),
        };
        for pass in kernels::parse(excerpts) {
            let context = TypeContext {
                typedefs: &pass.typedefs,
                dependencies,
                may_have_int128: pass.has_int128,
            };
            module.archs.insert(pass.arch);
            merge_types(&mut module.types, &pass.types);
            for (symbol, sizes) in &pass.sizes {
                let declared =
                    pass.parameters.get(symbol).filter(|declared| declared.len() == sizes.len());
                let parameters = declared.map(|declared| {
                    let numbered = declared.iter().zip(sizes).zip(1..);
                    numbered
                        .map(|((text, size), position)| context.parameter(text, *size, position))
                        .collect()
                });
                module.add(
                    symbol,
                    pass.arch,
                    parameters.ok_or("the compiler left no declaration of it"),
                );
            }
        }
        module
    }

    /// Whether the sources have the kernel's name, or a macro that could paste it together.
    pub(super) fn may_name(&self, symbol: &str) -> bool {
        let name = SymbolName::parse(symbol).bare();
        let mut words = self.own_text.split(|c: char| !c.is_alphanumeric() && c != '_');
        self.own_text.contains("##") || words.any(|word| word == name)
    }

    fn add(
        &mut self,
        mut symbol: &str,
        arch: Arch,
        mut parameters: Result<Vec<Parameter>, &'static str>,
    ) {
        if has_no_linkage(symbol) {
            symbol = SymbolName::parse(symbol).bare();
            parameters = Err("its symbol changes with the folder; give it external linkage");
        }
        match self.kernels.get_mut(symbol) {
            Some(kernel) => {
                kernel.archs.insert(arch);
                if kernel.parameters != parameters {
                    kernel.parameters = Err("its parameters differ between archs");
                }
            }
            None => drop(
                self.kernels
                    .insert(symbol.to_owned(), DeclaredKernel { archs: [arch].into(), parameters }),
            ),
        }
    }
}

/// A name that stands for two types stands for neither.
pub(super) fn merge_types(all: &mut Definitions, more: &Definitions) {
    for (name, definition) in more {
        if all.entry(name.clone()).or_insert_with(|| definition.clone()) != definition {
            all.insert(name.clone(), Err("it differs between archs or sources".to_owned()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kernel_has_a_launcher_only_if_that_suits_every_arch_and_folder() {
        let hidden = "_ZN36_GLOBAL__N__ad63c04f_4_k_cu_09d379b94anonEPi";
        let excerpts = format!(
            "target sm_80\nkernel same int n\nsizes same 4\nkernel real float a\nsizes real 4\nsizes lost 4\n\
             target sm_90\nkernel same int n\nsizes same 4\nkernel real double a\nsizes real 8\n\
             kernel {hidden} int *q\nsizes {hidden} 8\n"
        );
        let kernels = DeclaredModule::new(&excerpts, "", &BTreeSet::new()).kernels;
        assert_eq!((kernels["same"].archs.len(), kernels["same"].parameters.is_ok()), (2, true));
        for (name, why) in [("real", "differ"), ("lost", "no declaration"), ("anon", "folder")] {
            assert!(kernels[name].parameters.as_ref().unwrap_err().contains(why));
        }
    }
}
