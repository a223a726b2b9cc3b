//! The client that reaches a channel, and what to say when it fails.

use std::{error::Error as StdError, io, time::Duration};

use gpu_core::{Error, Result, vars};
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware};

use crate::{
    credentials::{self, Login},
    mirror::Mirror,
    retry::{Retry, Setback},
};

/// Takes proxies from the environment, and roots of trust from the system.
pub fn http_client() -> Result<reqwest::Client> {
    reqwest::Client::builder()
        .user_agent(concat!("cargo-gpu/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(Duration::from_secs(30))
        .read_timeout(Duration::from_secs(120))
        .build()
        .map_err(|error| explain("cannot set up the network", &error))
}

pub(crate) fn client(mirror: &Mirror) -> Result<ClientWithMiddleware> {
    let client = http_client()?;
    let login = Login::new(&client, mirror.url_with_login());
    Ok(ClientBuilder::new(client).with(login).with(Retry).build())
}

/// Sorts a failure of rattler's by its cause: a checksum, the disk, or else the network.
pub(crate) fn explain(what: &str, error: &(dyn StdError + 'static)) -> Error {
    let chain: Vec<_> = std::iter::successors(Some(error), |&cause| cause.source()).collect();
    let mut causes: Vec<_> =
        chain.iter().map(|cause| credentials::hide_tokens(&cause.to_string())).collect();
    causes.dedup_by(|inner, outer| outer.contains(inner.as_str()));
    if causes.iter().any(|cause| cause.contains("hash mismatch")) {
        return Error::check(format!("{what}: a download does not have the sha256 in gpu.lock"))
            .notes(causes)
            .hint("restore gpu.lock from version control; if it is right, distrust the mirror");
    }
    let hint = chain.into_iter().find_map(hint_for).unwrap_or_else(|| {
        format!("check the network and HTTPS_PROXY, or name a mirror in {}", vars::MIRROR)
    });
    Error::machine(what).notes(causes).hint(hint)
}

fn hint_for(cause: &(dyn StdError + 'static)) -> Option<String> {
    use io::ErrorKind::*;
    if let Some(Setback::Busy { .. }) = cause.downcast_ref() {
        return Some(format!("try again later, or name another mirror in {}", vars::MIRROR));
    }
    match cause.downcast_ref::<io::Error>()?.kind() {
        kind @ (StorageFull | QuotaExceeded | FileTooLarge | PermissionDenied
        | ReadOnlyFilesystem) => Error::from(io::Error::from(kind)).hint,
        _ => None,
    }
}
