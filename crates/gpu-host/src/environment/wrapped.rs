//! The environment as other builders get it, where `bin/nvcc` is a script that starts the wrapper.
//!
//! Builders store that path and call it later by themselves, so it lasts as long as the environment.

use std::path::{Path, PathBuf};

use gpu_core::{Error, Result, vars};

use super::{Environment, layout_links};
use crate::{files, os};

/// The hidden subcommand that is the wrapper. The environment's folder comes first after it.
pub const WRAPPER_COMMAND: &str = "__nvcc";

/// In a wrapped environment: a script that compiles with the locked gcc, and links with the machine's.
///
/// The locked gcc has an old glibc and none of the machine's libraries, so it cannot link what a
/// builder has compiled by other means. CMake also copies the folders of nvcc's link into its own.
pub const LINKING_COMPILER: &str = "host/g++";

/// Leads from a wrapped environment to its own.
const ORIGINAL: &str = ".environment";

impl Environment {
    /// `program` is the command's own. The folder is made under `spare_folder` if the environment
    /// cannot be written.
    pub fn wrapped(&self, program: &Path, spare_folder: &Path) -> Result<Self> {
        let make = |root: PathBuf| self.fill(&root, program).map(|()| root);
        let root = make(self.root.join("wrapped"))
            .or_else(|_| make(spare_folder.join("wrapped").join(self.name())))?;
        Ok(Self { root, ..self.clone() })
    }

    fn fill(&self, root: &Path, program: &Path) -> Result<()> {
        // Relative where that is possible, so that the store can be moved.
        let original = if root.starts_with(&self.root) { Path::new("..") } else { &self.root };
        files::link(&root.join(ORIGINAL), original)?;
        for (link, target) in layout_links() {
            files::link(&root.join(link), target.as_ref())?;
        }
        let names = |folder: &Path| {
            let entries = files::children(folder, "").into_iter();
            entries.filter_map(|entry| Some(entry.file_name()?.to_str()?.to_owned()))
        };
        let is_own = |name: &str| ["bin", "host", "lib", "targets", "wrapped"].contains(&name);
        for name in names(&self.root).filter(|name| !is_own(name) && !name.starts_with('.')) {
            files::link(&root.join(&name), &Path::new(ORIGINAL).join(&name))?;
        }
        let original_bin = Path::new("..").join(ORIGINAL).join("bin");
        for name in names(&self.bin()).filter(|name| name != "nvcc") {
            files::link(&root.join("bin").join(&name), &original_bin.join(&name))?;
        }

        write_script(&root.join(LINKING_COMPILER), &linking_script())?;
        write_script(&root.join("bin/nvcc"), &script(root, program)?)
    }
}

fn write_script(path: &Path, text: &str) -> Result<()> {
    if !std::fs::read(path).is_ok_and(|old| old == text.as_bytes()) {
        let folder = path.parent().unwrap_or(path);
        fs_err::create_dir_all(folder)?;
        let new = tempfile::NamedTempFile::new_in(folder)?.into_temp_path();
        fs_err::write(&new, text)?;
        os::make_executable(&new)?;
        fs_err::rename(new, path)?;
    }
    Ok(())
}

fn linking_script() -> String {
    let locked = vars::LOCKED_COMPILER;
    format!(
        "#!/bin/sh\n\
         for word; do\n    \
             case $word in -c | -E | -S | -M | -MM) exec \"${{{locked}:-g++}}\" \"$@\" ;; esac\n\
         done\n\
         exec g++ \"$@\"\n"
    )
}

/// The environment that `folder` wraps, or else `folder` itself.
pub fn unwrapped(folder: &Path) -> PathBuf {
    match std::fs::read_link(folder.join(ORIGINAL)) {
        Ok(target) if target.is_absolute() => target,
        Ok(_) => folder.parent().unwrap_or(folder).to_owned(),
        Err(_) => folder.to_owned(),
    }
}

/// Once the command has been moved or uninstalled, the script is plain nvcc.
fn script(root: &Path, program: &Path) -> Result<String> {
    let quoted = |path: &Path| {
        let text = path.to_str().and_then(|text| shlex::try_quote(text).ok());
        text.map(String::from).ok_or_else(|| {
            Error::input(format!("the path {} is not UTF-8", path.display())).hint("rename it")
        })
    };
    let (nvcc, root) = (quoted(&unwrapped(root).join("bin/nvcc"))?, quoted(root)?);
    let (variable, program) = (vars::PROGRAM, quoted(program)?);
    Ok(format!(
        "#!/bin/sh\n\
         for program in \"${variable}\" {program}; do\n    \
             [ -x \"$program\" ] && exec \"$program\" {WRAPPER_COMMAND} {root} \"$@\"\n\
         done\n\
         exec {nvcc} \"$@\"\n"
    ))
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;
    use crate::{cmd, command::Cmd};

    #[test]
    fn the_script_starts_the_command_while_it_is_there_and_then_nvcc() {
        let folder = tempfile::tempdir().unwrap();
        let (root, program) = (folder.path().join("it's $here"), folder.path().join("a program"));
        files::link(&root.join("bin/nvcc"), "/bin/echo".as_ref()).unwrap();
        files::link(&root.join("bin/ptxas"), "/bin/true".as_ref()).unwrap();
        files::link(&program, "/bin/echo".as_ref()).unwrap();
        let environment = Environment { root, is_seen_by_nvcc: true, unlimited_libraries: None };
        let wrapped = environment.wrapped(&program, "/nowhere".as_ref()).unwrap();
        assert_eq!(unwrapped(&wrapped.root), environment.root);
        assert!(wrapped.bin().join("ptxas").is_file());

        let bin = wrapped.bin();
        let run =
            || cmd!("sh {bin}/nvcc 'a  b'").unwrap().env_remove(vars::PROGRAM).read().unwrap();
        assert_eq!(run(), format!("{WRAPPER_COMMAND} {} a  b\n", wrapped.root.display()));
        files::remove(&program).unwrap();
        assert_eq!(run(), "a  b\n");
    }
}
