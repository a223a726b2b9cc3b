//! The fresh copy of the artifacts and `test-files` that a command runs in.

use std::path::{Path, PathBuf};

use anyhow::Result;
use gpu_core::{Error, config::Script};
use gpu_host::files;
use gpu_probe::snapshot::Snapshot;
use gpu_process::TemporaryFolder;

use crate::{RunRequest, Testbed, listener::RunEvent};

/// It is outside the project, so that nothing of the source tree can stand in for an artifact.
pub(super) struct TestFolder {
    _temporary: TemporaryFolder,
    /// Holds the copy, and what pytest needs beside it.
    pub(super) parent: PathBuf,
    pub(super) copy: PathBuf,
}

impl TestFolder {
    /// Copies the files, and runs `setup` among them.
    pub(super) fn prepare(request: &RunRequest, testbed: &Testbed<'_>) -> Result<Self> {
        let temporary = testbed.machine.supervisor.cancel.temporary_folder()?;
        let parent = fs_err::canonicalize(temporary.path())?;
        let folder = Self { _temporary: temporary, copy: parent.join("files"), parent };
        let origin = &testbed.build.origin;
        fs_err::create_dir(&folder.copy)?;
        for file in origin.files_for_tests()? {
            let copy = folder.copy.join(&file);
            fs_err::create_dir_all(copy.parent().unwrap_or(&folder.copy))?;
            fs_err::copy(origin.root.join(file), copy)?;
        }
        if let Some(setup) = &testbed.build.scripts.setup {
            folder.set_up(setup, request, testbed)?;
        }
        Ok(folder)
    }

    fn set_up(&self, setup: &Script, request: &RunRequest, testbed: &Testbed<'_>) -> Result<()> {
        let Testbed { machine, listener, .. } = testbed;
        listener.tell(RunEvent::Status { verb: "Running", text: setup.first_line().to_owned() });
        let _activity = listener.begin("Running", "`setup`", None);
        let prober = machine.prober()?;
        let before = Snapshot::take(&prober, &machine.pinned)?;
        let mut command = machine.variables.command(Script::SHELL)?;
        command.args(setup.shell_arguments()).current_dir(&self.copy);
        let process = machine.supervisor.run(&mut command, request.timeout)?;
        if !process.has_succeeded() {
            return Err(Error::check(format!("`setup` of [test] {process}"))
                .note(process.excerpt())
                .hint("it runs in a copy of the artifacts and `test-files`: list there all that it reads")
                .into());
        }
        machine.check_pinned()?;
        let drift = |error: Error| error.note("that happened during `setup` of [test]");
        Ok(before.check(&prober, &machine.pinned).map_err(drift)?)
    }

    /// Puts a file that the command wrote in the copy at the same place under `root`.
    pub(super) fn bring_back(&self, file: &Path, root: &Path) -> Result<()> {
        if let Ok(inner) = file.strip_prefix(&self.copy)
            && file.is_file()
        {
            files::write_atomically(&root.join(inner), &fs_err::read(file)?)?;
        }
        Ok(())
    }
}
