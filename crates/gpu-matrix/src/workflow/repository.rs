//! What a workflow has to know about the repository that it lives in.

use std::path::{Component, Path};

use gpu_core::{Error, Result};

use super::tool::ToolSource;

/// Where the workflow goes unless the user names another file.
pub const DEFAULT_PATH: &str = ".github/workflows/gpu.yml";

#[derive(Debug, Clone, Copy)]
pub struct Repository<'a> {
    /// The workflow's file, from the repository's root.
    pub workflow: &'a Path,
    /// The workspace's folder, from the repository's root. Empty if they are the same.
    pub workspace: &'a Path,
    /// Whether the workspace has a cargo alias `gpu`, so that nothing needs installing.
    pub has_alias: bool,
    /// Whether the workspace has `default-members`.
    pub has_default_members: bool,
    pub tool: &'a ToolSource,
}

/// The paths of a [`Repository`], checked, in the forms that a workflow uses.
pub(super) struct WorkflowPaths<'a> {
    workflow: Vec<&'a str>,
    workspace: Vec<&'a str>,
}

impl<'a> WorkflowPaths<'a> {
    pub(super) fn new(repository: &Repository<'a>) -> Result<Self> {
        let workflow = names(repository.workflow)?;
        if workflow.is_empty() {
            return Err(Error::input("the workflow's path names no file")
                .hint(format!("pass `--output {DEFAULT_PATH}`")));
        }
        Ok(Self { workflow, workspace: names(repository.workspace)? })
    }

    /// The workspace's folder, unless it is the root.
    pub(super) fn folder(&self) -> Option<String> {
        (!self.workspace.is_empty()).then(|| self.workspace.join("/"))
    }

    /// The workflow's file, as a command in the workspace's folder names it.
    pub(super) fn workflow_from_workspace(&self) -> String {
        let path = "../".repeat(self.workspace.len()) + &self.workflow.join("/");
        if path.starts_with('-') { format!("./{path}") } else { path }
    }

    pub(super) fn workflow_pattern(&self) -> String {
        pattern(&self.workflow)
    }

    pub(super) fn workspace_pattern(&self, name: &str) -> String {
        pattern(&[&self.workspace[..], &[name]].concat())
    }
}

/// The components of a path that stays inside the repository.
fn names(path: &Path) -> Result<Vec<&str>> {
    let mut names = Vec::new();
    for component in path.components().filter(|component| *component != Component::CurDir) {
        let Component::Normal(name) = component else {
            return Err(Error::input(format!("{path:?} is not a path from the repository's root"))
                .hint("keep the workspace and its workflow in one repository"));
        };
        let Some(name) = name.to_str().filter(|name| !name.contains(char::is_control)) else {
            return Err(Error::input(format!("{path:?} cannot be written in a workflow"))
                .hint("rename it, using printable UTF-8"));
        };
        names.push(name);
    }
    Ok(names)
}

/// The glob that matches this path alone, for `hashFiles` and the cache action.
fn pattern(names: &[&str]) -> String {
    let escape = |c: char| match c {
        '*' | '?' | '[' => format!("[{c}]"),
        '\\' => "\\\\".to_owned(),
        _ => c.to_string(),
    };
    let glob: String = names.join("/").chars().map(escape).collect();
    // At the start of a pattern `!` negates, `#` comments, `~` is home and a space is dropped.
    if glob.starts_with(['!', '#', '~', ' ']) { format!("./{glob}") } else { glob }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_has_no_wildcard_and_no_special_start() {
        assert_eq!(pattern(&["gpu", "target"]), "gpu/target");
        assert_eq!(pattern(&["!a*", "b?[c]\\"]), r"./!a[*]/b[?][[]c]\\");
    }

    #[test]
    fn the_workflow_is_named_from_the_workspace_and_never_as_a_flag() {
        let nested = WorkflowPaths { workflow: vec!["ci", "gpu.yml"], workspace: vec!["a", "b"] };
        assert_eq!(nested.workflow_from_workspace(), "../../ci/gpu.yml");
        let dashed = WorkflowPaths { workflow: vec!["-gpu.yml"], workspace: Vec::new() };
        assert_eq!(dashed.workflow_from_workspace(), "./-gpu.yml");
    }
}
