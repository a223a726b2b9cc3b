//! `cargo gpu matrix`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use gpu_core::{Error, config::read_key, join};
use gpu_host::{files, files::near, lockfile, project::repository_root};
use gpu_install::Refresh;
use gpu_matrix::{DEFAULT_PATH, Matrix, Repository};
use serde::de::IgnoredAny;

use crate::{
    build::project_builder::BuildableProject,
    feature_gate,
    flags::WorkspaceFlags,
    project::LoadedProject,
    provenance::Provenance,
    provision::{self, Provisioner},
    ui::Ui,
    workspace::Workspace,
};

/// Write the GitHub Actions workflow that builds once and tests on every GPU
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  cargo gpu matrix --output .github/workflows/gpu.yml")]
pub(crate) struct MatrixArgs {
    /// Write the workflow to this file, and not to stdout
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Write nothing, and exit 1 with a diff if the workflow file is out of date
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    workspace: WorkspaceFlags,
}

pub(crate) fn run(args: &MatrixArgs, ui: &Ui) -> Result<()> {
    let buildable = BuildableProject::load(&args.workspace)?;
    let project = buildable.project();
    if args.check
        && let Some(stale) = provision::staleness(project, project.lock()?.as_ref())?
    {
        return Err(stale.into());
    }
    let lock =
        Provisioner::new(ui, args.workspace.is_offline())?.lock(project, Refresh::Nothing)?.lock;
    let matrix = project.read_policy_file(|text, file| Matrix::new(text, file, &lock))?;
    ui.report(&matrix);

    let folder = project.root.as_path();
    let root = repository_root(folder);
    let path = args.output.as_deref().map_or(Ok(root.join(DEFAULT_PATH)), without_dots)?;
    let text = render(&matrix, project, root, &path, ui)?;
    let name = near(&path).display().to_string();
    let found = path.is_file().then(|| fs_err::read(&path)).transpose()?;
    let found = found.as_deref().map(String::from_utf8_lossy);
    if args.check {
        gpu_matrix::check(&name, found.as_deref(), &text)?;
        ui.status("Current", name);
        return Ok(());
    }

    advise(&matrix, buildable.workspace(), ui);
    if args.output.is_none() {
        ui.result(text.trim_end());
    } else if path.is_dir()
        || found.is_some_and(|old| !old.trim().is_empty() && !gpu_matrix::is_generated(&old))
    {
        return Err(Error::input(format!("{name} was not written by `cargo gpu matrix`"))
            .hint("name another file, or delete that one")
            .into());
    } else {
        files::write_if_changed(&path, text.as_bytes())?;
        ui.status("Wrote", name);
    }
    Ok(())
}

/// Says what is left out, and what the repository needs for the workflow to pass.
fn advise(matrix: &Matrix, workspace: Option<&Workspace>, ui: &Ui) {
    for note in matrix.notes() {
        ui.note(note);
    }
    let (runners, secrets) = (matrix.runners(), matrix.secrets());
    if !runners.is_empty() {
        ui.note(format!("the jobs wait for these runners:\n  {}", runners.join("\n  ")));
    }
    if !secrets.is_empty() {
        ui.note(format!("the repository needs these secrets: {}", join(secrets, ", ")));
    }
    if let Some(workspace) = workspace.filter(|_| matrix.builds_without_features()) {
        for member in
            workspace.kernel_members().filter(|member| feature_gate::needs_a_feature(member))
        {
            ui.warn(format!(
                "`{}` compiles its kernels only under a feature, and a job builds with none; \
                 set `cpu.features` in [workspace.metadata.gpu.matrix]",
                member.name
            ));
        }
    }
}

fn render(
    matrix: &Matrix,
    project: &LoadedProject,
    root: &Path,
    path: &Path,
    ui: &Ui,
) -> Result<String> {
    let folder = project.root.as_path();
    let has_alias = folder.ancestors().take_while(|parent| parent.starts_with(root)).any(has_alias);
    let cargo_lock = lockfile::read_text(&folder.join("Cargo.lock")).unwrap_or_default();
    let provenance = Provenance::detect().for_runners(&cargo_lock);
    let default_members = project.read_policy_file(|text, file| {
        read_key::<IgnoredAny>(text, file, "workspace.default-members")
    })?;
    let repository = Repository {
        workflow: path.strip_prefix(root).unwrap_or(DEFAULT_PATH.as_ref()),
        workspace: folder.strip_prefix(root)?,
        has_alias,
        has_default_members: default_members.is_some(),
        tool: &provenance.tool_source(),
    };
    if let Some(obstacle) = provenance.why_unreachable()
        && matrix.installs_from_source(&repository)
    {
        ui.warn(format!(
            "cargo gpu was installed from {obstacle}; install it from a public address, \
             or set `cpu.install` in [workspace.metadata.gpu.matrix]"
        ));
    }
    Ok(matrix.workflow(&repository)?)
}

fn has_alias(folder: &Path) -> bool {
    ["config.toml", "config"].into_iter().any(|name| {
        let text = lockfile::read_text(&folder.join(".cargo").join(name)).unwrap_or_default();
        matches!(read_key::<IgnoredAny>(&text, name, "alias.gpu"), Ok(Some(_)))
    })
}

/// Absolute, and with `..` resolved as far as the folders exist.
fn without_dots(path: &Path) -> std::io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    let resolved = path
        .ancestors()
        .skip(1)
        .find_map(|parent| Some(parent.canonicalize().ok()?.join(path.strip_prefix(parent).ok()?)));
    Ok(resolved.unwrap_or(path))
}
