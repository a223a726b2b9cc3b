//! One run of the build script: take the prebuilt kernels or compile, and hand the result to cargo.

use std::collections::BTreeSet;

use gpu_cache::{
    input::{Input, Subject},
    listing::{self, Listing},
    machine::MachineInputs,
    observer::Observer,
    receipt::{self, Receipt},
    record::ResultName,
};
use gpu_core::{
    Error, Result,
    built::{BuildOutcome, BuiltKernels},
    config::Output,
    old_driver, vars,
};
use gpu_host::{driver, files, setup};
use gpu_nvcc::flags::Flags;
use itertools::Itertools;

use crate::{
    cargo, compile,
    context::{BuildContext, BuildMode},
    emit::{
        bindings::{self, Binding},
        cfgs,
    },
    plan::{
        names::{item_name, stem},
        sets::{self, SetInputs},
        sources::{self, SourceFiles},
    },
    prebuilt,
};

/// What every step of the run starts from.
pub(crate) struct ScriptRun<'a> {
    pub(crate) context: &'a BuildContext,
    /// Each input is looked at before it is used, so that a change in between shows later.
    pub(crate) observer: Observer,
    pub(crate) found: Listing,
    /// Flags from outside the manifest, to go before and after its own.
    prepend: Flags,
    append: Flags,
}

/// What the steps leave for the receipt.
#[derive(Default)]
pub(crate) struct ScriptRecord {
    pub(crate) inputs: BTreeSet<Input>,
    pub(crate) results: Vec<ResultName>,
}

/// `last_flags` come after the context's own.
pub(crate) fn run(context: &BuildContext, last_flags: &Flags) -> Result<()> {
    let BuildContext { package, config, .. } = context;
    Receipt::remove(&package.out_dir)?;
    let mut record = ScriptRecord::default();
    let run = ScriptRun::new(context, last_flags, &mut record)?;

    let mut outcome = run.build(&mut record)?;
    let bindings = match &mut outcome {
        BuildOutcome::Built(built) => {
            built.warnings.extend(old_driver_warnings(context, built));
            built.warnings = built.warnings.iter().unique().cloned().collect();
            built.modules.iter().map(Binding::from).collect()
        }
        BuildOutcome::NoKernels(_) => run.empty_bindings()?,
    };
    let file = package.out_dir.join(&context.bindings_file);
    files::write_if_changed(&file, bindings::render(&bindings).as_bytes())?;
    cfgs::announce(config, &outcome);

    let ScriptRecord { inputs, results } = record;
    package.watch_inputs(&inputs);
    cargo::tell("rerun-if-changed", receipt::stamp_path(&package.out_dir).display());
    Receipt::new(package.root.clone(), inputs.into_iter().collect(), outcome, results)
        .write(&package.out_dir)
}

impl<'a> ScriptRun<'a> {
    fn new(
        context: &'a BuildContext,
        last_flags: &Flags,
        record: &mut ScriptRecord,
    ) -> Result<Self> {
        let root = &context.package.root;
        let (observer, mut found) = (Observer::new(root), Listing::default());
        record.inputs.insert(observer.observe(Subject::File("Cargo.toml".to_owned())));
        for start in sources::roots(&context.config) {
            record.inputs.insert(observer.observe(Subject::SourcesUnder(start.clone())));
            let listing = listing::sources(root, &start);
            found.files.extend(listing.files);
            found.unreadable.extend(listing.unreadable);
        }
        let (mut prepend, mut append) = (Flags::default(), context.added_flags.clone());
        append.extend(last_flags);
        if context.selection().is_some() {
            prepend = flags_in(vars::PREPEND_FLAGS)?;
            append.extend(&flags_in(vars::APPEND_FLAGS)?);
        }
        Ok(Self { context, observer, found, prepend, append })
    }

    pub(crate) fn files(&self) -> SourceFiles<'_> {
        SourceFiles { found: &self.found.files, added: &self.context.added_sources }
    }

    pub(crate) fn set_inputs(&self) -> SetInputs<'_> {
        SetInputs {
            package: &self.context.package.name,
            has_feature: &cargo::has_feature,
            prepend: &self.prepend,
            append: &self.append,
        }
    }

    fn build(&self, record: &mut ScriptRecord) -> Result<BuildOutcome> {
        let context = self.context;
        let machine = context.setup().map(MachineInputs::new);
        record.inputs.extend(machine.iter().flat_map(MachineInputs::all).cloned());
        let unused = match context.shipment.as_ref().map(|it| prebuilt::embed(self, it, record)) {
            Some(Ok(built)) => return Ok(BuildOutcome::Built(Box::new(built))),
            Some(Err(Error { message, .. })) => Some(format!(
                "the prebuilt kernels of `{}` will not do: {message}",
                context.package.name
            )),
            None => None,
        };
        match &context.mode {
            BuildMode::Compile(setup) => {
                let machine = machine.unwrap_or_else(|| MachineInputs::new(setup));
                let mut built = compile::build(self, setup, &machine, record)?;
                built.warnings.extend(unused.map(|why| format!("compiled, since {why}")));
                Ok(BuildOutcome::Built(Box::new(built)))
            }
            BuildMode::NoKernels { reason } => {
                Ok(BuildOutcome::NoKernels([reason].into_iter().chain(&unused).join(", and ")))
            }
            BuildMode::Fail(error) => {
                let note = format!("and they cannot be compiled here: {}", error.message);
                let notes = [vec![note], error.notes.clone()].concat();
                Err(unused.map_or(error.clone(), |message| Error {
                    message,
                    notes,
                    ..error.clone()
                }))
            }
        }
    }

    /// Without kernels, every item that any build could have is there, and is empty.
    fn empty_bindings(&self) -> Result<Vec<Binding<'_>>> {
        let BuildContext { package, config, .. } = self.context;
        let mut bindings = Vec::new();
        for set in sources::assign(config, &self.files())? {
            let output = sets::output_kind(&set, config);
            let names = set.sources.iter().map(|source| stem(source));
            let names = names.chain(sets::linked_name(&set, config, &package.name));
            bindings.extend(names.map(|module| Binding {
                module,
                output,
                size: None,
                aliases: Vec::new(),
            }));
        }
        bindings.retain(|binding| binding.output != Output::Static);
        Ok(bindings.into_iter().unique_by(|binding| item_name(binding.module)).collect())
    }
}

pub(crate) fn flags_in(variable: &str) -> Result<Flags> {
    Flags::from_variable(&setup::nvcc_flags_in(variable)?)
        .map_err(|error| error.note(format!("in {variable}")))
}

/// They are no error, since the build may be for another machine.
fn old_driver_warnings(context: &BuildContext, built: &BuiltKernels) -> Vec<String> {
    let toolkit = built.modules.iter().map(|module| module.toolkit).max();
    let Some(driver) = toolkit.and_then(driver::probe_if_older_than) else { return Vec::new() };
    let warnings = old_driver::warnings(&built.modules, driver);
    // Cargo repeats them until the script runs again, and an update replaces this file.
    if let Some(library) = driver.library.as_ref().filter(|_| !warnings.is_empty()) {
        context.package.watch(library);
    }
    warnings
}
