//! Puts drifted libraries back where pip can, and otherwise says what to run.

use std::{ffi::OsStr, path::Path};

use gpu_core::{Error, Result, join};
use gpu_host::command::Cmd;

use super::{
    RecordedCopy, Snapshot,
    drift::{self, CopyDrift, DriftCause},
};
use crate::{
    libraries::{Owner, PackageManager},
    pinned::PinnedLibrary,
    prober::Prober,
};

/// Without `--force-reinstall`, pip does nothing when another package has overwritten the files.
const PIP_INSTALL: &str = "-m pip install --no-deps --force-reinstall";

/// Lets pip write to an externally managed Python (PEP 668), where it had put the recorded copy.
/// Older pips refuse the flag of this name, but ignore the variable.
const ALLOW_MANAGED: &str = "PIP_BREAK_SYSTEM_PACKAGES";

/// Prints the flag that makes pip install into the given folder, and fails if there is none.
/// Without `--no-user`, pip turns to the user's folder when it cannot write to its own.
const PRINT_SITE_FLAG: &str = "
import os, site, sys, sysconfig
places = [('--no-user', sysconfig.get_path(kind)) for kind in ('purelib', 'platlib')]
places.append(('--user', site.getusersitepackages()))
print(next(flag for flag, folder in places if os.path.realpath(folder) == sys.argv[1]))
";

impl Snapshot {
    /// Reinstalls each drifted package that pip owned, calling `starting` before each, and returns
    /// the copies that are back. Drift that remains is a machine error with the commands to run.
    pub fn restore(
        &self,
        prober: &Prober,
        pinned: &[PinnedLibrary],
        mut starting: impl FnMut(&Owner),
    ) -> Result<Vec<RecordedCopy>> {
        let before = self.drifts(prober, pinned)?;
        let (mut reinstalled, mut restored) = (Vec::new(), Vec::new());
        for drift in before.iter().filter(|drift| drift.cause == DriftCause::Changed) {
            let Some(owner) = &drift.was.owner else { continue };
            if !reinstalled.contains(owner) {
                let Some(pip) = PipTarget::detect(prober, owner) else { continue };
                starting(owner);
                pip.reinstall(prober, owner)?;
                reinstalled.push(owner.clone());
            }
            restored.push(drift.was.clone());
        }
        let drifts = if restored.is_empty() { before } else { self.drifts(prober, pinned)? };
        if drifts.is_empty() {
            return Ok(restored);
        }
        let mut hints: Vec<_> = drifts.iter().map(|drift| hint(drift, &reinstalled)).collect();
        hints.dedup();
        Err(drift::error(&drifts).hint(join(hints, "; ")))
    }
}

/// An interpreter whose pip installs into `site` when it is given `flag`.
struct PipTarget<'a> {
    python: &'a Path,
    site: &'a Path,
    flag: &'static str,
}

impl<'a> PipTarget<'a> {
    fn detect(prober: &Prober, owner: &'a Owner) -> Option<Self> {
        let PackageManager::Pip { site, python: Some(python) } = &owner.manager else {
            return None;
        };
        let printed =
            prober.command(python).ok()?.args(["-c", PRINT_SITE_FLAG]).arg(site).read().ok()?;
        let flag = ["--user", "--no-user"].into_iter().find(|flag| printed.trim() == *flag)?;
        Some(Self { python, site, flag })
    }

    fn reinstall(&self, prober: &Prober, owner: &Owner) -> Result<()> {
        let mut pip = prober.command(self.python)?;
        pip.args(PIP_INSTALL.split(' ')).arg(self.flag).arg(requirement(owner));
        let output = pip.env(ALLOW_MANAGED, "1").capture()?;
        if output.status.success() {
            return Ok(());
        }
        Err(Error::machine(format!("pip could not put {} {} back", owner.name, owner.version))
            .note(output.stderr.trim())
            .hint(self.failure_hint(owner, &output.stderr)))
    }

    fn failure_hint(&self, owner: &Owner, stderr: &str) -> String {
        let (python, package) = (quote(self.python), quote(requirement(owner)));
        let pip = format!("{ALLOW_MANAGED}=1 {python} {PIP_INSTALL} {} {package}", self.flag);
        let uv = format!("uv pip install --no-deps --reinstall --python {python}");
        // uv makes environments that have no pip, and Debian packages pip apart from Python.
        let lacks_pip = stderr.contains("No module named pip");
        match self.flag {
            // uv has no `--user`.
            "--user" if lacks_pip => format!("run `{uv} --target {} {package}`", quote(self.site)),
            _ if lacks_pip => format!("run `{uv} --break-system-packages {package}`"),
            "--no-user" if stderr.contains("Permission denied") => format!("run `sudo {pip}`"),
            _ => format!("correct that, then run `{pip}`"),
        }
    }
}

/// What the user can do about drift that is still there after pip has run.
fn hint(CopyDrift { was, cause, .. }: &CopyDrift, reinstalled: &[Owner]) -> String {
    if *cause == DriftCause::Displaced {
        let folder = was.folder().display();
        return format!("remove the other copy, or put {folder} first in LD_LIBRARY_PATH");
    }
    match &was.owner {
        Some(owner) if reinstalled.contains(owner) => {
            format!("check pip's sources, whose {} is not the recorded build", requirement(owner))
        }
        Some(owner) => format!("run `{}`", install_command(owner)),
        None => format!("put {} back by hand, since no package owned it", was.path.display()),
    }
}

fn install_command(owner: &Owner) -> String {
    let Owner { name, version, manager } = owner;
    match manager {
        PackageManager::Pip { site, .. } => {
            let package = quote(requirement(owner));
            format!("python3 {PIP_INSTALL} --upgrade --target {} {package}", quote(site))
        }
        PackageManager::Conda { prefix, build } => {
            let (prefix, package) = (quote(prefix), quote(format!("{name}={version}={build}")));
            format!("conda install --no-deps --force-reinstall --prefix {prefix} {package}")
        }
        PackageManager::Dpkg => {
            let package = quote(format!("{name}={version}"));
            format!("sudo apt-get install --reinstall --allow-downgrades {package}")
        }
        PackageManager::Rpm => format!("sudo dnf install {}", quote(format!("{name}-{version}"))),
    }
}

fn requirement(owner: &Owner) -> String {
    format!("{}=={}", owner.name, owner.version)
}

/// One word as it is typed into a shell. Only a NUL cannot be quoted, and no name or path has one.
fn quote(word: impl AsRef<OsStr>) -> String {
    shlex::try_quote(&word.as_ref().to_string_lossy()).unwrap_or_default().into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn failure_hint(flag: &'static str, stderr: &str) -> String {
        let (python, site) = (Path::new("python3"), Path::new("/my site"));
        let manager = PackageManager::Pip { site: site.into(), python: Some(python.into()) };
        let owner = Owner { name: "nccl".into(), version: "2".into(), manager };
        PipTarget { python, site, flag }.failure_hint(&owner, stderr)
    }

    #[test]
    fn only_the_interpreters_own_folder_calls_for_sudo() {
        let denied = "OSError: [Errno 13] Permission denied: 'nvidia'";
        let pip = "PIP_BREAK_SYSTEM_PACKAGES=1 python3 -m pip install --no-deps --force-reinstall";
        assert_eq!(
            failure_hint("--no-user", denied),
            format!("run `sudo {pip} --no-user 'nccl==2'`")
        );
        assert_eq!(
            failure_hint("--user", denied),
            format!("correct that, then run `{pip} --user 'nccl==2'`")
        );
    }

    #[test]
    fn without_pip_the_hint_is_uv_for_the_same_folder() {
        let hint = |flag| failure_hint(flag, "python3: No module named pip");
        let uv = "uv pip install --no-deps --reinstall --python python3";
        assert_eq!(hint("--no-user"), format!("run `{uv} --break-system-packages 'nccl==2'`"));
        assert_eq!(hint("--user"), format!("run `{uv} --target '/my site' 'nccl==2'`"));
    }
}
