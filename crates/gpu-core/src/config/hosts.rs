//! `[workspace.metadata.gpu.hosts]`: the other machines that `--remote` can name.

use std::{borrow::Borrow, ops::RangeInclusive};

use derive_more::Display;
use serde::Deserialize;

use super::values::List;
use crate::{Error, Result};

/// A key of `hosts`. It means nothing to a shell or to YAML, and cannot be taken for a flag.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Display)]
pub struct RemoteName(String);

deserialize_via!(String => RemoteName);

impl RemoteName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for RemoteName {
    type Error = Error;

    fn try_from(name: String) -> Result<Self> {
        let is_plain = name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        if !is_plain {
            return Err(Error::input(format!("{name:?} cannot be a name in `hosts`"))
                .hint("use letters, digits, `-` and `_`, and start with a letter or a digit"));
        }
        Ok(Self(name))
    }
}

impl Borrow<str> for RemoteName {
    fn borrow(&self) -> &str {
        &self.0
    }
}

/// How to get a shell on a machine with a GPU.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum RemoteConfig {
    /// A destination, as `ssh` takes it.
    Ssh(String),
    /// A program and its arguments, to which `sh -c SCRIPT` is added. Never empty.
    Command(Vec<String>),
    RunPod(RunPodConfig),
}

deserialize_via!(HostKeys => RemoteConfig);

/// What to rent from RunPod.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RunPodConfig {
    /// RunPod's ids of GPU types, in the order to try them. Never empty.
    pub gpu_types: Vec<String>,
    /// The container image, unless the default will do.
    pub image: Option<String>,
    /// The longest that one rental may last.
    pub max_minutes: u32,
}

impl RunPodConfig {
    pub const DEFAULT_MINUTES: u32 = 30;
    const MINUTES: RangeInclusive<u32> = 1..=1440;
}

#[derive(Deserialize)]
#[serde(
    deny_unknown_fields,
    rename_all = "kebab-case",
    expecting = "a table with `ssh`, `command` or `runpod`"
)]
struct HostKeys {
    ssh: Option<String>,
    command: Option<List<String>>,
    runpod: Option<List<String>>,
    image: Option<String>,
    max_minutes: Option<String>,
}

impl TryFrom<HostKeys> for RemoteConfig {
    type Error = Error;

    fn try_from(keys: HostKeys) -> Result<Self> {
        if keys.runpod.is_none() && (keys.image.is_some() || keys.max_minutes.is_some()) {
            return Err(Error::input(
                "`image` and `max-minutes` are only for an entry with `runpod`",
            )
            .hint("remove them, or name GPU types in `runpod`"));
        }
        match (keys.ssh, keys.command, keys.runpod) {
            (Some(destination), None, None) => Self::ssh(&destination),
            (None, Some(List(words)), None) => command(words),
            (None, None, Some(List(gpu_types))) => runpod(&gpu_types, keys.image, keys.max_minutes),
            _ => Err(Error::input(
                "an entry of `hosts` needs exactly one of `ssh`, `command` and `runpod`",
            )
            .hint("write it like `lab = { ssh = \"ci@a100\" }`")),
        }
    }
}

impl RemoteConfig {
    pub fn ssh(destination: &str) -> Result<Self> {
        let destination = destination.trim();
        if destination.is_empty()
            || destination.starts_with('-')
            || destination.contains(|c: char| c.is_whitespace() || c.is_control())
        {
            return Err(Error::input(format!("{destination:?} is not an ssh destination"))
                .hint("write `user@host`, and put options such as the port in ~/.ssh/config"));
        }
        Ok(Self::Ssh(destination.to_owned()))
    }
}

fn command(words: Vec<String>) -> Result<RemoteConfig> {
    let is_one_line = matches!(&words[..], [only] if only.contains(' ') && !only.starts_with('/'));
    let has_program = words.first().is_some_and(|program| !program.trim().is_empty());
    if is_one_line || !has_program || words.iter().any(|word| word.contains('\0')) {
        return Err(Error::input("`command` must be a list of a program and its arguments")
            .hint("write it like `command = [\"srun\", \"-n1\", \"--gres=gpu:1\"]`"));
    }
    Ok(RemoteConfig::Command(words))
}

fn runpod(
    gpu_types: &[String],
    image: Option<String>,
    max_minutes: Option<String>,
) -> Result<RemoteConfig> {
    let gpu_types: Vec<_> = gpu_types.iter().map(|name| name.trim().to_owned()).collect();
    if gpu_types.is_empty() || gpu_types.iter().any(String::is_empty) {
        return Err(Error::input("`runpod` must name GPU types")
            .hint("write it like `runpod = [\"NVIDIA H100 80GB HBM3\"]`"));
    }
    let image = image.map(|image| image.trim().to_owned());
    if image.as_deref() == Some("") {
        return Err(Error::input("`image` is empty").hint("name an image, or remove the key"));
    }
    let max_minutes =
        max_minutes.map_or(Ok(RunPodConfig::DEFAULT_MINUTES), |text| minutes(&text))?;
    Ok(RemoteConfig::RunPod(RunPodConfig { gpu_types, image, max_minutes }))
}

fn minutes(text: &str) -> Result<u32> {
    let allowed = RunPodConfig::MINUTES;
    text.trim().parse().ok().filter(|minutes| allowed.contains(minutes)).ok_or_else(|| {
        Error::input(format!("`max-minutes` cannot be {text}")).hint(format!(
            "use a whole number from {} to {}",
            allowed.start(),
            allowed.end()
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Policy;

    fn read(host: &str) -> Result<RemoteConfig> {
        let policy = Policy::from_own_file(&format!("hosts.lab = {host}"), "gpu.toml")?;
        Ok(policy.hosts["lab"].clone())
    }

    #[test]
    fn each_kind_of_host_is_read() {
        assert_eq!(read("{ ssh = ' ci@a100' }").unwrap(), RemoteConfig::Ssh("ci@a100".into()));
        let words = ["srun", "-n", "1"].map(String::from).to_vec();
        assert_eq!(read("{ command = ['srun', '-n', 1] }").unwrap(), RemoteConfig::Command(words));
        let pod = RunPodConfig { gpu_types: vec!["L4".into()], image: None, max_minutes: 20 };
        assert_eq!(read("{ runpod = 'L4', max-minutes = 20 }").unwrap(), RemoteConfig::RunPod(pod));
    }

    #[test]
    fn each_mistake_is_named_with_its_line() {
        for (host, expected) in [
            ("{}", "exactly one of"),
            ("{ ssh = 'a', runpod = 'L4' }", "exactly one of"),
            ("'ci@a100'", "a table with `ssh`"),
            ("{ ssh = '-p 22 a100' }", "not an ssh destination"),
            ("{ ssh = 'a', max-minutes = 5 }", "only for an entry with `runpod`"),
            ("{ command = [] }", "a list of a program"),
            ("{ command = 'srun -n1' }", "a list of a program"),
            ("{ runpod = [] }", "must name GPU types"),
            ("{ runpod = 'L4', image = '' }", "`image` is empty"),
            ("{ runpod = 'L4', max-minutes = 0 }", "cannot be 0"),
            ("{ runpod = 'L4', max_minutes = 5 }", "unknown key"),
        ] {
            let error = read(host).unwrap_err().to_string();
            assert!(error.contains(expected) && error.contains("gpu.toml:1"), "{host}: {error}");
        }
    }

    #[test]
    fn a_name_cannot_look_like_a_flag_or_a_destination() {
        for name in ["", "-v", "ci@a100", "two words"] {
            assert!(RemoteName::try_from(name.to_owned()).is_err(), "{name}");
        }
        assert!(RemoteName::try_from("4090_a-1".to_owned()).is_ok());
    }
}
