//! What this build would compile, in words that are the same on every machine.

use std::path::Path;

use gpu_core::{Result, target_selection::Selection};
use gpu_prebuilt::{manifest::Recipe, places::Places};

use crate::{
    plan::{modules, sets::PlannedSet, sources},
    script::ScriptRun,
};

/// The options whose value is a path.
const PATH_OPTIONS: [&str; 5] = ["-I", "-isystem", "-idirafter", "-include=", "--pre-include="];

pub(super) struct Recipes<'a> {
    /// Those that are skipped too.
    pub(super) sets: Vec<PlannedSet<'a>>,
    pub(super) places: Places,
}

impl<'a> Recipes<'a> {
    pub(super) fn new(run: &'a ScriptRun<'_>, selection: &Selection) -> Result<Self> {
        let (package, config) = (&run.context.package, &run.context.config);
        let targets = modules::crate_targets(config, selection)?;
        let sets = sources::assign(config, &run.files())?;
        let sets = sets.iter().map(|set| PlannedSet::new(set, config, &targets, run.set_inputs()));
        let sets = sets.collect::<Result<Vec<_>>>()?;
        let search_path = Vec::from_iter(sets.iter().flat_map(|set| set.flags.search_path.clone()));
        Ok(Self {
            sets,
            places: Places::new(
                &package.root_as_given,
                Some(&package.out_dir_as_given),
                &search_path,
            ),
        })
    }

    /// The sets that are not skipped, and have a source.
    pub(super) fn wanted(&self) -> impl Iterator<Item = (&PlannedSet<'a>, Recipe)> {
        let sets = self.sets.iter().filter(|set| set.skipped.is_none() && !set.sources.is_empty());
        sets.map(|set| {
            let flags = set.flags.preprocessor.iter().chain(&set.flags.nvcc);
            let mut sources =
                Vec::from_iter(set.sources.iter().map(|source| self.portable(source)));
            sources.sort();
            let recipe = Recipe {
                group: set.name.cloned(),
                sources,
                output: set.output,
                rdc: set.linked_name.is_some(),
                flags: flags.map(|flag| self.portable_flag(flag)).collect(),
            };
            (set, recipe)
        })
    }

    /// A path in no known folder stays as it is, and so matches only on this machine.
    pub(super) fn portable(&self, path: &str) -> String {
        self.places.portable(Path::new(path)).unwrap_or_else(|| path.to_owned())
    }

    fn portable_flag(&self, flag: &str) -> String {
        let split =
            PATH_OPTIONS.iter().find_map(|option| Some((option, flag.strip_prefix(option)?)));
        split.map_or(flag.to_owned(), |(option, path)| format!("{option}{}", self.portable(path)))
    }
}
