//! Where channels are, and what to say when they cannot be reached.

use std::{error::Error as StdError, io, time::Duration};

use gpu_core::{Error, Result, vars};
use gpu_host::env;
use rattler_conda_types::{Channel, ChannelConfig};
use reqwest::Url;

pub(crate) const CHANNEL: &str = "conda-forge";

pub(crate) struct Mirror(ChannelConfig);

impl Mirror {
    /// Our own variable, then conda's settings, then rattler's default.
    pub(crate) fn of_user() -> Result<Self> {
        let mut config = ChannelConfig::default_with_root_dir("/".into());
        let variables = [vars::MIRROR, "CONDA_CHANNEL_ALIAS", "MAMBA_CHANNEL_ALIAS"];
        let named = variables.into_iter().find_map(|name| Some((name, env::text(name)?)));
        if let Some((origin, alias)) = named.or_else(|| Some((".condarc", condarc_alias()?))) {
            let url = Url::parse(&format!("{}/", alias.trim_end_matches('/'))).ok();
            config.channel_alias = url.filter(|url| !url.cannot_be_a_base()).ok_or_else(|| {
                Error::input(format!("the mirror in {origin} is not a URL"))
                    .hint(format!("give the address that has `{CHANNEL}` under it"))
            })?;
        }
        Ok(Self(config))
    }

    pub(crate) fn channel(&self, name: &str) -> Channel {
        Channel::from_name(name, &self.0)
    }
}

fn condarc_alias() -> Option<String> {
    let file = env::path("CONDARC").or_else(|| Some(std::env::home_dir()?.join(".condarc")))?;
    let text = std::fs::read_to_string(file).ok()?;
    let value = text.lines().find_map(|line| line.strip_prefix("channel_alias:"))?;
    Some(value.split_whitespace().next()?.trim_matches(['"', '\'']).to_owned())
}

/// Takes proxies from the environment, and roots of trust from the system.
pub(crate) fn client() -> Result<reqwest::Client> {
    let builder = reqwest::Client::builder()
        .user_agent(concat!("cargo-gpu/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(Duration::from_secs(30))
        .read_timeout(Duration::from_secs(120));
    builder.build().map_err(|error| explain("cannot set up the network", &error))
}

/// Sorts a failure of rattler's by its cause: a checksum, the disk, or else the network.
pub(crate) fn explain(what: &str, error: &(dyn StdError + 'static)) -> Error {
    let chain: Vec<_> = std::iter::successors(Some(error), |&it| it.source()).collect();
    let mut causes: Vec<_> = chain.iter().map(ToString::to_string).collect();
    causes.dedup_by(|inner, outer| outer.contains(inner.as_str()));
    if causes.iter().any(|cause| cause.contains("hash mismatch")) {
        return Error::check(format!("{what}: a download does not have the sha256 in gpu.lock"))
            .notes(causes)
            .hint("restore gpu.lock from version control; if it is right, distrust the mirror");
    }
    let disk = chain
        .iter()
        .filter_map(|it| it.downcast_ref::<io::Error>())
        .map(io::Error::kind)
        .find(|kind| {
            use io::ErrorKind::*;
            matches!(
                kind,
                StorageFull | QuotaExceeded | FileTooLarge | PermissionDenied | ReadOnlyFilesystem
            )
        });
    let hint = disk.and_then(|kind| Error::from(io::Error::from(kind)).hint);
    Error::machine(what).notes(causes).hint(hint.unwrap_or_else(|| {
        format!("check the network and HTTPS_PROXY, or name a mirror in {}", vars::MIRROR)
    }))
}
