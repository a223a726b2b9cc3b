//! ssh to a pod, with a key pair that is made for one rental.

use std::{path::Path, time::Duration};

use anyhow::Result;
use gpu_core::Error;
use gpu_host::{cmd, env};
use gpu_process::Supervisor;
use gpu_runpod::SshAddress;

use crate::shell::RemoteShell;

/// ssh starts in the rental's folder, since it gives a meaning to a space or `%` in a path.
const KEY_FILE: &str = "key";
const OPTIONS: [&str; 8] = [
    "BatchMode=yes",
    "ConnectTimeout=10",
    "IdentitiesOnly=yes",
    "IdentityAgent=none",
    "LogLevel=ERROR",
    // A pod makes its host key when it starts, so the first connection has to trust it.
    "StrictHostKeyChecking=accept-new",
    "UserKnownHostsFile=known_hosts",
    "GlobalKnownHostsFile=/dev/null",
];
const TIMEOUT: Duration = Duration::from_secs(30);

/// A pod is of no use without these, so it must not be rented.
pub(super) fn require_programs() -> Result<(), Error> {
    match ["ssh", "ssh-keygen"].into_iter().find(|name| env::programs(name).next().is_none()) {
        Some(name) => {
            Err(Error::machine(format!("{name} is not on PATH")).hint("install OpenSSH's client"))
        }
        None => Ok(()),
    }
}

/// Gives the public key.
pub(super) fn make_key_pair(folder: &Path, supervisor: &Supervisor) -> Result<String> {
    let no_passphrase = "";
    let mut command =
        cmd!("ssh-keygen -q -t ed25519 -N {no_passphrase} -C cargo-gpu -f {KEY_FILE}")?;
    let ended = supervisor.run(command.current_dir(folder), TIMEOUT)?;
    if !ended.has_succeeded() {
        let error = Error::machine(format!("ssh-keygen {ended}")).note(ended.output);
        return Err(error.hint("check that `ssh-keygen -t ed25519` works").into());
    }
    Ok(fs_err::read_to_string(folder.join(KEY_FILE).with_extension("pub"))?.trim().to_owned())
}

/// The user's ssh config is left out, so that it forwards no agent or variable to the pod.
pub(super) fn shell(name: &str, address: &SshAddress, folder: &Path) -> RemoteShell {
    let port = address.port.to_string();
    let mut options = vec!["-F", "/dev/null", "-i", KEY_FILE, "-p", &port, "-l", &address.username];
    options.extend(OPTIONS.into_iter().flat_map(|option| ["-o", option]));
    let options = options.into_iter().map(str::to_owned).collect();
    let hint = "the pod or the network failed; run it again".to_owned();
    RemoteShell::ssh(name, &address.host, options, folder, hint)
}

/// The inner error is what ssh said.
pub(super) fn try_login(
    shell: &RemoteShell,
    supervisor: &Supervisor,
) -> Result<Result<(), String>> {
    let ended = supervisor.run(&mut shell.running("true")?, TIMEOUT)?;
    Ok(if ended.has_succeeded() { Ok(()) } else { Err(format!("ssh {ended}: {}", ended.output)) })
}
