//! Puts drifted libraries back where pip can, and else says how to.

use std::{path::Path, process::Command};

use gpu_core::{Error, Result, join};

use super::{
    Recorded, Snapshot,
    drift::{self, Cause, Drift},
};
use crate::{
    libraries::{Manager, Owner},
    pinned::Pinned,
    prober::Prober,
};

/// Without the last, pip does nothing when another package has overwritten or removed the files.
const PIP_INSTALL: [&str; 5] = ["-m", "pip", "install", "--no-deps", "--force-reinstall"];

/// Lets pip write to an externally managed Python (PEP 668), where it had put the recorded copy.
/// Older pips refuse the flag of this name, but ignore the variable.
const ALLOW_MANAGED: &str = "PIP_BREAK_SYSTEM_PACKAGES";

/// Prints which of the interpreter's two places to install is the folder that it is given.
const WHICH_SITE: &str = "
import os, site, sys, sysconfig
places = [('own', sysconfig.get_path(kind)) for kind in ('purelib', 'platlib')]
places.append(('user', site.getusersitepackages()))
print(next(name for name, folder in places if os.path.realpath(folder) == sys.argv[1]))
";

impl Snapshot {
    /// Reinstalls each drifted package that pip owned, calling `starting` before each, and returns
    /// the copies that are back. Drift that remains is a machine error with the commands to run.
    pub fn restore(
        &self,
        prober: &Prober,
        pinned: &[Pinned],
        mut starting: impl FnMut(&Owner),
    ) -> Result<Vec<Recorded>> {
        let mut drifts = self.drifts(prober, pinned)?;
        let (mut reinstalled, mut restored) = (Vec::new(), Vec::new());
        for Drift { was, .. } in drifts.iter().filter(|drift| drift.cause == Cause::Changed) {
            let Some(owner) = &was.owner else { continue };
            if !reinstalled.contains(&owner) {
                let Some(mut pip) = pip_install(prober, owner) else { continue };
                starting(owner);
                run(&mut pip, owner)?;
                reinstalled.push(owner);
            }
            restored.push((*was).clone());
        }
        if !restored.is_empty() {
            drifts = self.drifts(prober, pinned)?;
        }
        if drifts.is_empty() {
            return Ok(restored);
        }
        let mut remedies: Vec<_> = drifts.iter().map(|it| remedy(it, &reinstalled)).collect();
        remedies.dedup();
        Err(drift::report(&drifts).hint(join(remedies, "; ")))
    }
}

/// `None` unless there is an interpreter whose pip would install into the very same folder.
fn pip_install(prober: &Prober, owner: &Owner) -> Option<Command> {
    let Manager::Pip { site, python: Some(python) } = &owner.manager else { return None };
    let which = prober.command(python).args(["-c", WHICH_SITE]).arg(site).output().ok()?;
    let mut pip = prober.command(python);
    pip.args(PIP_INSTALL).env(ALLOW_MANAGED, "1");
    match which.stdout.trim_ascii() {
        // Otherwise pip turns to the user's folder when it cannot write to this one.
        b"own" => pip.arg("--no-user").arg(requirement(owner)),
        b"user" => pip.arg("--user").arg(requirement(owner)),
        _ => return None,
    };
    Some(pip)
}

fn run(pip: &mut Command, owner: &Owner) -> Result<()> {
    let output = pip.output()?;
    if output.status.success() {
        return Ok(());
    }
    let complaint = String::from_utf8_lossy(&output.stderr);
    let python = pip.get_program().to_string_lossy();
    let args: Vec<_> = pip.get_args().map(|arg| arg.to_string_lossy()).collect();
    // uv makes environments that have no pip, and Debian packages it apart from Python.
    let hint = if complaint.contains("No module named pip") {
        let uv = ["uv", "pip", "install", "--no-deps", "--reinstall", "--python", &python];
        let place = match &owner.manager {
            // uv has no `--user`.
            Manager::Pip { site, .. } if args.contains(&"--user".into()) => {
                typed(&["--target", &site.to_string_lossy()])
            }
            _ => "--break-system-packages".to_owned(),
        };
        format!("run `{} {place} {}`", typed(&uv), typed(&[&requirement(owner)]))
    } else {
        let words: Vec<_> = [&python].into_iter().chain(&args).map(|word| &**word).collect();
        let command = format!("{ALLOW_MANAGED}=1 {}", typed(&words));
        if complaint.contains("Permission denied") && !args.contains(&"--user".into()) {
            format!("run `sudo {command}`")
        } else {
            format!("correct that, then run `{command}`")
        }
    };
    Err(Error::machine(format!("pip could not put {} {} back", owner.name, owner.version))
        .note(complaint.trim())
        .hint(hint))
}

fn remedy(Drift { was, cause, .. }: &Drift<'_>, reinstalled: &[&Owner]) -> String {
    let folder = was.path.parent().unwrap_or(Path::new("/")).display();
    match (cause, &was.owner) {
        (Cause::Displaced, _) => {
            format!("remove the other copy, or put {folder} first in LD_LIBRARY_PATH")
        }
        (Cause::Changed, Some(owner)) if reinstalled.contains(&owner) => {
            format!("check pip's sources, whose {} is not the recorded build", requirement(owner))
        }
        (Cause::Changed, Some(owner)) => format!("run `{}`", install_command(owner)),
        (Cause::Changed, None) => {
            format!("put {} back by hand, since no package owned it", was.path.display())
        }
    }
}

fn install_command(owner: &Owner) -> String {
    let Owner { name, version, manager } = owner;
    match manager {
        Manager::Pip { site, .. } => {
            let target = ["--upgrade", "--target", &site.to_string_lossy(), &requirement(owner)];
            typed(&[&["python3"][..], &PIP_INSTALL, &target].concat())
        }
        Manager::Conda { prefix, build } => {
            let conda = ["conda", "install", "--no-deps", "--force-reinstall", "--prefix"];
            let spec = format!("{name}={version}={build}");
            typed(&[&conda[..], &[&prefix.to_string_lossy(), &spec]].concat())
        }
        Manager::Dpkg => {
            let apt = ["sudo", "apt-get", "install", "--reinstall", "--allow-downgrades"];
            typed(&[&apt[..], &[&format!("{name}={version}")]].concat())
        }
        Manager::Rpm => typed(&["sudo", "dnf", "install", &format!("{name}-{version}")]),
    }
}

fn requirement(owner: &Owner) -> String {
    format!("{}=={}", owner.name, owner.version)
}

/// The words as they are typed into a shell.
fn typed(words: &[&str]) -> String {
    // The only failure is a NUL, which no name or path has.
    shlex::try_join(words.iter().copied()).unwrap_or_else(|_| words.join(" "))
}
