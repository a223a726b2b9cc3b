//! Follows the guides in docs/guides as a reader would, so that they cannot drift from the product.
//!
//! docs/reference/testing.md says which code blocks count, and what each kind means.

use std::{
    cell::OnceCell,
    fs,
    path::{Path, PathBuf},
};

use gpu_host::files;

use crate::support::{
    COMMAND, Project, copy_folder, doubles, repository, runpod::MockRunPod, tools, write,
};

const FIRST_GUIDE: &str = "first-kernel.md";
/// Each of these starts from the crate that the first guide leaves.
const LATER_GUIDES: [&str; 7] = [
    "testing-on-a-gpu.md",
    "tuning.md",
    "sharing-kernels.md",
    "libraries.md",
    "ci.md",
    "rented-gpu.md",
    "publishing.md",
];
const MOVING_GUIDE: &str = "moving-over.md";

const EXISTING_BUILD_GUIDE: &str = "existing-build.md";

const PYTORCH_GUIDE: &str = "pytorch.md";

const GPU_MARKER: &str = "<!-- needs a GPU -->";
const RUNPOD_MARKER: &str = "<!-- needs RunPod -->";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum StepNeed {
    Nothing,
    Gpu,
    RunPod,
}

#[derive(Debug, PartialEq, Eq)]
enum GuideStep {
    File { path: String, text: String },
    Command { line: String, shown: Vec<String>, need: StepNeed },
}

fn steps(page: &str) -> Vec<GuideStep> {
    let parts: Vec<_> = page.split("```").collect();
    let mut steps = Vec::new();
    for pair in parts.chunks_exact(2) {
        let (prose, (language, code)) = (pair[0], pair[1].split_once('\n').unwrap());
        if language == "console" {
            let need = match prose.trim_end().lines().last() {
                Some(GPU_MARKER) => StepNeed::Gpu,
                Some(RUNPOD_MARKER) => StepNeed::RunPod,
                _ => StepNeed::Nothing,
            };
            for command in format!("\n{code}").split("\n$ ").skip(1) {
                let mut lines = command.lines().map(str::to_owned);
                let line = lines.next().unwrap();
                steps.push(GuideStep::Command { line, shown: lines.collect(), need });
            }
        } else if let Some((comment, text)) = code.split_once('\n')
            && let Some(path) = comment.strip_prefix("// ").or(comment.strip_prefix("# "))
            && !path.contains(' ')
        {
            steps.push(GuideStep::File { path: path.to_owned(), text: text.to_owned() });
        }
    }
    steps
}

/// Adds each table's keys to the manifest. A key that the table has already is replaced.
fn merge_tables(manifest: &str, addition: &str) -> String {
    let mut lines: Vec<_> = manifest.lines().collect();
    let mut table_start = 0;
    for line in addition.lines().filter(|line| !line.is_empty()) {
        if line.starts_with('[') {
            if !lines.contains(&line) {
                lines.push(line);
            }
            table_start = lines.iter().position(|old| *old == line).unwrap() + 1;
            continue;
        }
        let key = line.split(' ').next();
        let mut table = lines[table_start..].iter().take_while(|old| !old.starts_with('['));
        match table.position(|old| old.split(' ').next() == key) {
            Some(index) => lines[table_start + index] = line,
            None => lines.insert(table_start, line),
        }
    }
    lines.join("\n") + "\n"
}

/// Compares whole lines. `...` stands for any text, and the width of a gap does not count.
fn line_matches(shown: &str, printed: &str) -> bool {
    let squeeze = |text: &str| Vec::from_iter(text.split_whitespace()).join(" ");
    let (shown, printed) = (squeeze(shown), squeeze(printed));
    let Some((start, rest)) = shown.split_once("...") else { return shown == printed };
    let Some(tail) = printed.strip_prefix(start) else { return false };
    let mut cuts = tail.char_indices().map(|(index, _)| index).chain([tail.len()]);
    cuts.any(|index| line_matches(rest, &tail[index..]))
}

/// The first of the shown lines that the output lacks, or has out of order.
fn first_missing<'a>(shown: &'a [String], output: &str) -> Option<&'a str> {
    let mut printed = output.lines();
    let mut wanted = shown.iter().map(|line| line.trim()).filter(|line| !line.is_empty());
    wanted.find(|line| *line != "..." && !printed.any(|next| line_matches(line, next)))
}

/// A reader's shell. The project only lends it a temporary folder and a warm target folder.
struct GuideReader {
    project: Project,
    folder: PathBuf,
    runpod: OnceCell<MockRunPod>,
}

impl GuideReader {
    fn new() -> Self {
        let project = Project::new();
        files::link(&project.beside("bin/cargo-gpu"), Path::new(COMMAND)).unwrap();
        let folder = project.beside("home");
        fs::create_dir(&folder).unwrap();
        Self { project, folder, runpod: OnceCell::new() }
    }

    fn follow(&mut self, guide: &str) {
        let page = fs::read_to_string(repository().join("docs/guides").join(guide)).unwrap();
        let steps = steps(&page);
        assert!(!steps.is_empty(), "{guide} has nothing to run");
        for step in steps {
            match step {
                GuideStep::File { path, text } => self.write(&path, text),
                GuideStep::Command { line, shown, need } => {
                    if let Some(folder) = line.strip_prefix("cd ") {
                        self.folder = self.folder.join(folder).canonicalize().unwrap();
                        continue;
                    }
                    println!("{guide}: $ {line}");
                    let output = self.run(&line, &shown, need);
                    println!("{output}");
                    let missing = first_missing(&shown, &output);
                    assert_eq!(missing, None, "{guide} shows a line that `{line}` did not print");
                }
            }
        }
    }

    fn write(&self, name: &str, mut text: String) {
        let path = self.folder.join(name);
        if ["Cargo.toml", "gpu.toml"].contains(&name) {
            text = merge_tables(&fs::read_to_string(&path).unwrap(), &text);
        }
        write(&path, text);
    }

    /// The command must fail if the guide shows an error, and succeed if it shows none.
    fn run(&self, line: &str, shown: &[String], need: StepNeed) -> String {
        let shows_error = shown.iter().any(|line| line.starts_with("error"));
        let negation = if shows_error { "!" } else { "" };
        if line.contains("target/") {
            files::link(&self.folder.join("target"), &self.project.target).unwrap();
        }
        let mut shell = self
            .project
            .run("bash")
            .args(["-c", &format!("exec 2>&1; {negation} {line}")])
            .in_folder(&self.folder)
            .with_builders()
            .first_on_path(&self.project.beside("venv/bin"))
            .first_on_path(&self.project.beside("bin"))
            .env("CARGO_PROFILE_DEV_DEBUG", "false")
            .env("CARGO_PROFILE_DEV_INCREMENTAL", "false");
        let kernels =
            || doubles::kernels(&[self.project.beside("home/demo/src/scale.cu")], "scale");
        let start_runpod = || {
            let kernels = kernels();
            let on_pod = [("DOUBLE_GPUS", "90"), ("DOUBLE_KERNELS", kernels.to_str().unwrap())];
            MockRunPod::start(&self.project.beside("runpod"), &on_pod)
        };
        shell = match need {
            StepNeed::Nothing => shell,
            StepNeed::Gpu => shell.on_gpus("90").env("DOUBLE_KERNELS", kernels()),
            StepNeed::RunPod => self.runpod.get_or_init(start_runpod).reach(shell),
        };
        shell.ok().stdout
    }
}

#[test]
#[ignore = "needs a toolkit and the network"]
fn the_first_guide_and_those_that_go_on_from_it_work_as_written() {
    let mut reader = GuideReader::new();
    reader.follow(FIRST_GUIDE);
    let (demo, saved) = (reader.folder.clone(), reader.project.beside("saved"));
    copy_folder(&demo, &saved);
    for guide in LATER_GUIDES {
        files::remove(&demo).unwrap();
        copy_folder(&saved, &demo);
        reader.folder.clone_from(&demo);
        reader.follow(guide);
    }
}

#[test]
#[ignore = "needs a toolkit and the network"]
fn the_guide_to_moving_over_works_as_written() {
    GuideReader::new().follow(MOVING_GUIDE);
}

#[test]
#[ignore = "needs a toolkit, CMake and the network"]
fn the_guide_to_an_existing_build_works_as_written() {
    GuideReader::new().follow(EXISTING_BUILD_GUIDE);
}

#[test]
#[ignore = "needs PyTorch: cargo xtask public"]
fn slow_public_the_pytorch_guide_works_as_written_and_from_the_cache() {
    let mut reader = GuideReader::new();
    files::link(&reader.project.beside("venv"), &tools::folder("GPU_TEST_PYTORCH")).unwrap();
    reader.follow(PYTORCH_GUIDE);
    reader.run("cargo gpu test; [[ $? == 3 ]]", &[], StepNeed::Nothing);
    let second = "cp -R . ../second && cd ../second && rm -r build dist && cargo gpu build";
    let output = reader.run(second, &[], StepNeed::Nothing);
    assert!(output.contains("Verified 1 kernel") && !output.contains("Compiling"), "{output}");
}

#[test]
fn no_guide_is_left_out() {
    for path in files::children(&repository().join("docs/guides"), "") {
        let name = path.file_name().unwrap().to_str().unwrap();
        let is_followed =
            [FIRST_GUIDE, MOVING_GUIDE, EXISTING_BUILD_GUIDE, PYTORCH_GUIDE].contains(&name);
        assert!(is_followed || LATER_GUIDES.contains(&name), "no test follows {name}");
    }
}

#[test]
fn output_that_differs_from_the_guide_is_noticed() {
    let shown = ["Locked CUDA 12.9... for linux".to_owned(), "scale  80 90".to_owned()];
    let locked = "  Locked CUDA 12.9.86 for linux";
    assert_eq!(first_missing(&shown, &format!("{locked}\nmore\nscale 80   90")), None);
    for output in [format!("{locked}\nscale 80 90 100"), format!("scale 80 90\n{locked}")] {
        assert_eq!(first_missing(&shown, &output), Some("scale  80 90"));
    }
    assert_eq!(first_missing(&shown, "Locked CUDA 13.1.0 for linux"), Some(shown[0].as_str()));
}
