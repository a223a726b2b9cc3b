//! What the ledger holds of one nvcc call.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    time::SystemTime,
};

use gpu_cache::{
    input::{Input, Subject},
    record::ResultName,
};
use gpu_core::resources::KernelResources;
use gpu_host::store::Store;
use serde::{Deserialize, Serialize};

use crate::{command_line::CommandLine, device_code::Fingerprint, plan::Plan, settings::Choices};

/// The receipt of another builder's call. Its paths are absolute.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Record {
    /// When the call started.
    pub time: SystemTime,
    /// Where nvcc ran.
    pub folder: PathBuf,
    /// As the builder wrote them, with those of options files and of nvcc's variables.
    pub words: Vec<String>,
    /// Empty for a link.
    pub sources: Vec<PathBuf>,
    pub output: PathBuf,
    pub(crate) choices: Choices,
    /// Whether the archs were the call's own choice.
    pub names_archs: bool,
    /// The host compiler, if the call kept its own in place of the locked one.
    pub unlocked_compiler: Option<String>,
    /// What nvcc said, if it failed.
    pub failure: Option<String>,
    /// What it said otherwise.
    pub warnings: Vec<String>,
    /// What the call compiled or device-linked.
    pub code: Vec<Fingerprint>,
    /// The relocatable code that it device-linked.
    pub linked_code: Vec<Fingerprint>,
    pub inputs: RecordedInputs,
    /// Empty unless the call went through the cache.
    pub resources: Vec<KernelResources>,
    /// What it took from the cache, or put there.
    pub results: Vec<ResultName>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct RecordedInputs {
    /// Those that were read or looked for. Nothing in the store is among them, since it never changes.
    pub files: Vec<Input>,
    /// The project's folders that were searched for headers.
    pub(crate) header_folders: BTreeSet<PathBuf>,
    /// The ends of the paths of the store's headers that were read, which a new file could shadow.
    pub(crate) store_headers: BTreeSet<PathBuf>,
}

impl Record {
    pub fn command_line(&self) -> CommandLine {
        CommandLine::parse(&self.words, &|_| None)
    }

    /// Of a call that has not said yet what it made.
    pub(crate) fn new(
        plan: &Plan<'_>,
        sources: Vec<PathBuf>,
        output: &Path,
        time: SystemTime,
    ) -> Self {
        let is_off_lock =
            plan.settings.host_compiler.locked.is_some() && plan.host_compiler.locked.is_none();
        Self {
            time,
            folder: plan.folder.to_owned(),
            words: plan.line.arguments.iter().flat_map(|it| it.words.clone()).collect(),
            choices: plan.settings.choices(&sources),
            sources,
            output: plan.absolute(output),
            names_archs: !plan.takes_targets(),
            unlocked_compiler: is_off_lock.then(|| plan.host_compiler.to_string()),
            failure: None,
            warnings: Vec::new(),
            code: Vec::new(),
            linked_code: Vec::new(),
            inputs: RecordedInputs::default(),
            resources: Vec::new(),
            results: Vec::new(),
        }
    }
}

impl RecordedInputs {
    pub(crate) fn new(plan: &Plan<'_>, inputs: impl IntoIterator<Item = Input>) -> Self {
        let (mut recorded, store) = (Self::default(), Store::at(plan.settings.store.clone()));
        for input in inputs {
            match &input.subject {
                Subject::File(path) if store.inner_path(path.as_ref()).is_some() => {
                    let parts = Vec::from_iter(Path::new(path).iter());
                    recorded
                        .store_headers
                        .insert(parts[parts.len().saturating_sub(2)..].iter().collect());
                }
                Subject::File(path) => {
                    let subject = Subject::File(plan.absolute(path).display().to_string());
                    recorded.files.push(Input { subject, ..input });
                }
                Subject::HeadersUnder(folder) => {
                    recorded.header_folders.insert(plan.absolute(folder));
                }
                _ => {}
            }
        }
        recorded.header_folders.retain(|folder| folder.starts_with(&plan.settings.project));
        recorded
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.files.iter().filter_map(|input| match &input.subject {
            Subject::File(path) => Some(Path::new(path)),
            _ => None,
        })
    }
}
