//! One report, of which the JSON, the tables and the exit status are views.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use gpu_core::{Result, arch::Sm, image::Code, join};
use serde::Serialize;

use crate::{
    Compression, Container, Contents, Entry, Request, Verdict, failure::failures, gpus, read_file,
};

/// Reads and judges the files. Only one that cannot be read is an error: see [`Report::check`].
pub fn inspect(paths: &[impl AsRef<Path>], request: Request) -> Result<Report> {
    let files = paths.iter().map(|path| read_file(path.as_ref())).collect::<Result<_>>()?;
    Ok(Report::new(files, request))
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Report {
    #[serde(flatten)]
    pub request: Request,
    pub files: Vec<FileReport>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct FileReport {
    #[serde(flatten)]
    pub contents: Contents,
    /// Empty for a file with no kernel.
    pub gpus: Vec<GpuReport>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct GpuReport {
    pub gpu: Sm,
    pub generation: Option<&'static str>,
    pub cards: Option<&'static str>,
    /// The worst among the containers that have kernels.
    #[serde(flatten)]
    pub verdict: Verdict,
    /// How many of those containers are not known to run.
    pub lacking: usize,
}

impl Report {
    pub fn new(files: Vec<Contents>, request: Request) -> Self {
        let files = files.into_iter().map(|file| FileReport::new(file, &request)).collect();
        Self { request, files }
    }

    /// Fails unless every file has kernels, and is known to run on every GPU that was asked for.
    pub fn check(&self) -> Result<()> {
        const MOST_LISTED: usize = 10;
        let mut failures = self.files.iter().flat_map(|it| failures(&it.contents, &self.request));
        let Some(first) = failures.next() else { return Ok(()) };
        let also = failures.by_ref().take(MOST_LISTED).map(|it| format!("also: {}", it.message));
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

    fn new(contents: Contents, request: &Request) -> Self {
        let judge = |gpu| {
            let each = contents.parts.iter().flat_map(|it| Verdict::each(it, gpu, request.driver));
            let verdicts: Vec<_> = each.map(|(verdict, _)| verdict).collect();
            let (generation, cards) = gpus::generation_and_cards(gpu).unzip();
            let lacking = verdicts.iter().filter(|verdict| !verdict.runs()).count();
            let verdict = verdicts.into_iter().reduce(Verdict::and)?;
            Some(GpuReport { gpu, generation, cards, verdict, lacking })
        };
        let gpus = match request.gpus.as_slice() {
            [] => gpus::listed().filter_map(judge).collect(),
            asked => asked.iter().copied().filter_map(judge).collect(),
        };
        Self { contents, gpus }
    }

    /// A row for each set of a part's containers that hold the same.
    pub fn code_rows(&self) -> Vec<[String; 5]> {
        let mut rows = Vec::new();
        for part in &self.contents.parts {
            let mut alike = BTreeMap::<_, usize>::new();
            for it in &part.containers {
                let cells =
                    (!it.has_kernels, names(it, Code::Sass), names(it, Code::Ptx), notes(it));
                *alike.entry(cells).or_default() += 1;
            }
            rows.extend(alike.into_iter().map(|((_, sass, ptx, notes), number)| {
                [part.name.clone(), number.to_string(), sass, ptx, notes]
            }));
        }
        rows
    }

    pub fn gpu_rows(&self) -> Vec<[String; 4]> {
        let all = self.contents.containers_with_kernels();
        let row = |it: &GpuReport| {
            let verdict = match it.lacking {
                some if some > 0 && some < all => {
                    format!("{some} of {all} containers: {}", it.verdict)
                }
                _ => it.verdict.to_string(),
            };
            let [generation, cards] = [it.generation, it.cards].map(|it| it.unwrap_or("-").into());
            [it.gpu.to_string(), generation, cards, verdict]
        };
        self.gpus.iter().map(row).collect()
    }
}

fn names(container: &Container, code: Code) -> String {
    let entries = container.entries.iter();
    let images: BTreeSet<_> =
        entries.filter(|it| it.image().is_some_and(|image| image.code == code)).collect();
    if images.is_empty() { "-".to_owned() } else { join(images, " ") }
}

fn notes(container: &Container) -> String {
    let mut notes = BTreeSet::new();
    for entry in &container.entries {
        if let Entry::Image { isa, compression, .. } = entry {
            notes.extend(isa.map(|isa| format!("PTX ISA {isa}")));
            notes.extend((*compression != Compression::None).then(|| compression.to_string()));
        }
    }
    notes.extend((!container.has_kernels).then(|| "no kernel".to_owned()));
    join(notes.into_iter().chain(container.doubts()), ", ")
}
