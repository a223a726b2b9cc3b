//! The report that the JSON, the tables and the exit status are all made from.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use gpu_core::{Result, arch::Sm, image::Code, join, version::Version};
use serde::Serialize;

use crate::{
    contents::{Compression, Container, ContainerEntry, FileContents},
    failure::failures,
    gpus, judgement,
    read::read_file,
    request::InspectRequest,
    verdict::GpuVerdict,
};

/// Reads and judges the files. It fails only if one cannot be read: see [`InspectReport::check`].
pub fn inspect(paths: &[impl AsRef<Path>], request: InspectRequest) -> Result<InspectReport> {
    let files = paths.iter().map(|path| read_file(path.as_ref())).collect::<Result<_>>()?;
    Ok(InspectReport::new(files, request))
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct InspectReport {
    #[serde(flatten)]
    pub request: InspectRequest,
    pub files: Vec<FileReport>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct FileReport {
    #[serde(flatten)]
    pub contents: FileContents,
    /// This is empty for a file with no kernel.
    pub gpus: Vec<GpuSupport>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct GpuSupport {
    pub gpu: Sm,
    pub generation: Option<&'static str>,
    pub cards: Option<&'static str>,
    /// The worst verdict among the containers that have kernels and are not extra.
    #[serde(flatten)]
    pub verdict: GpuVerdict,
    /// How many containers with kernels are not known to run, extra ones included.
    pub lacking: usize,
    /// How many containers the verdict leaves out, as code for other GPUs.
    pub extra: usize,
    /// The older driver that would do, if zstd is why the verdict names a newer one.
    pub driver_without_zstd: Option<Version>,
}

impl InspectReport {
    pub fn new(files: Vec<FileContents>, request: InspectRequest) -> Self {
        let files = files.into_iter().map(|file| FileReport::new(file, &request)).collect();
        Self { request, files }
    }

    /// Fails unless every file has kernels, and is known to run on every GPU that was asked for.
    pub fn check(&self) -> Result<()> {
        const MAX_LISTED: usize = 10;
        let mut failures =
            self.files.iter().flat_map(|file| failures(&file.contents, &self.request));
        let Some(first) = failures.next() else { return Ok(()) };
        let also =
            failures.by_ref().take(MAX_LISTED).map(|error| format!("also: {}", error.message));
        let error = first.notes(also);
        Err(match failures.count() {
            0 => error,
            more => error.note(format!("and {more} more")),
        })
    }
}

impl FileReport {
    pub const CODE_COLUMNS: [&str; 5] = ["Part", "Containers", "SASS", "PTX", "Notes"];
    pub const GPU_COLUMNS: [&str; 4] = ["GPU", "Generation", "Cards", "Verdict"];

    fn new(contents: FileContents, request: &InspectRequest) -> Self {
        let wanted =
            if request.gpus.is_empty() { gpus::listed().collect() } else { request.gpus.clone() };
        let judge = |gpu| coverage(&contents, gpu, request);
        Self { gpus: wanted.into_iter().filter_map(judge).collect(), contents }
    }

    /// A row for each set of a part's containers that hold the same code.
    pub fn code_rows(&self) -> Vec<[String; 5]> {
        let mut rows = Vec::new();
        for part in &self.contents.parts {
            let mut counts = BTreeMap::<CodeSummary, usize>::new();
            for container in &part.containers {
                let summary = CodeSummary {
                    lacks_kernels: !container.has_kernels,
                    sass: image_names(container, Code::Sass),
                    ptx: image_names(container, Code::Ptx),
                    notes: notes(container),
                };
                *counts.entry(summary).or_default() += 1;
            }
            for (CodeSummary { sass, ptx, notes, .. }, count) in counts {
                rows.push([part.name.clone(), count.to_string(), sass, ptx, notes]);
            }
        }
        rows
    }

    pub fn gpu_rows(&self) -> Vec<[String; 4]> {
        let all = self.contents.containers_with_kernels();
        let row = |coverage: &GpuSupport| {
            let (generation, cards) =
                (coverage.generation.unwrap_or("-"), coverage.cards.unwrap_or("-"));
            [coverage.gpu.to_string(), generation.into(), cards.into(), coverage.describe(all)]
        };
        self.gpus.iter().map(row).collect()
    }
}

impl GpuSupport {
    /// The verdict in words, for a file that has `all` containers with kernels.
    fn describe(&self, all: usize) -> String {
        let Self { verdict, lacking, extra, .. } = *self;
        let mut text = match verdict {
            GpuVerdict::Partial => format!("partial: {} of {all} containers run", all - lacking),
            _ if !verdict.runs() && lacking < all => {
                format!("{lacking} of {all} containers: {verdict}")
            }
            _ => verdict.to_string(),
        };
        if self.driver_without_zstd.is_some() {
            text += ", because of zstd compression";
        }
        if extra > 0 && verdict.runs() {
            text += &format!("; {extra} of {all} containers left out as extra");
        }
        text
    }
}

/// Returns `None` for a file with no kernel.
fn coverage(contents: &FileContents, gpu: Sm, request: &InspectRequest) -> Option<GpuSupport> {
    let judged = judgement::judge(contents, gpu, request);
    let (generation, cards) = gpus::find(gpu).map(|known| (known.generation, known.cards)).unzip();
    Some(GpuSupport {
        gpu,
        generation,
        cards,
        verdict: judgement::combined_verdict(&judged)?,
        lacking: judged.iter().filter(|judged| !judged.verdict.runs()).count(),
        extra: judged.iter().filter(|judged| judged.is_extra).count(),
        driver_without_zstd: judgement::driver_without_zstd(&judged, gpu, request.driver),
    })
}

/// What the table shows of a container. Rows are sorted by these fields, in this order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct CodeSummary {
    lacks_kernels: bool,
    sass: String,
    ptx: String,
    notes: String,
}

fn image_names(container: &Container, code: Code) -> String {
    let has_code = |entry: &&ContainerEntry| entry.image().is_some_and(|image| image.code == code);
    let images: BTreeSet<_> = container.entries.iter().filter(has_code).collect();
    if images.is_empty() { "-".to_owned() } else { join(images, " ") }
}

fn notes(container: &Container) -> String {
    let mut notes = BTreeSet::new();
    for entry in &container.entries {
        if let ContainerEntry::Image { isa, compression, .. } = entry {
            notes.extend(isa.map(|isa| format!("PTX ISA {isa}")));
            notes.extend((*compression != Compression::None).then(|| compression.to_string()));
        }
    }
    notes.extend((!container.has_kernels).then(|| "no kernel".to_owned()));
    notes.extend(container.embedded.then(|| "kept as data".to_owned()));
    join(notes.into_iter().chain(container.unknown_reasons()), ", ")
}
