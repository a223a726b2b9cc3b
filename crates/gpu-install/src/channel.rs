//! The client that reaches a channel, and what to say when it fails.

use std::{error::Error as StdError, io, time::Duration};

use gpu_core::{Error, Result, vars};
use gpu_host::env;

use crate::{condarc::Condarc, credentials, proxies, retry::RetryableError, trust};

/// rustls's words, whose error reaches us wrapped in those of several other crates.
const BAD_CERTIFICATE: &str = "invalid peer certificate";

/// Takes proxies from the environment, and roots of trust from the system.
pub fn http_client() -> Result<reqwest::Client> {
    build(reqwest::Client::builder())
}

/// Also has conda's proxies and roots of trust. `files` has the strongest first.
pub(crate) fn client_with_condarc(files: &[Condarc]) -> Result<reqwest::Client> {
    let builder = reqwest::Client::builder().tls_certs_merge(trust::read_roots(files, env::text)?);
    build(proxies::configure(builder, files, env::text)?)
}

fn build(builder: reqwest::ClientBuilder) -> Result<reqwest::Client> {
    builder
        .user_agent(concat!("cargo-gpu/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(Duration::from_secs(30))
        .read_timeout(Duration::from_secs(120))
        .build()
        .map_err(|error| explain("cannot set up the network", &error))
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
            .hint("restore gpu.lock from version control; if it is unchanged, the mirror serves a wrong file");
    }
    if causes.iter().any(|cause| cause.contains(BAD_CERTIFICATE)) {
        return Error::machine(what).notes(causes).hint(
            "set `ssl_verify` in ~/.condarc to the file with your network's root certificate",
        );
    }
    let hint = chain.into_iter().find_map(hint_for).unwrap_or_else(|| {
        format!("check the network and HTTPS_PROXY, or name a mirror in {}", vars::MIRROR)
    });
    Error::machine(what).notes(causes).hint(hint)
}

/// False if a server answered, even with a refusal or a certificate that is not trusted.
pub(crate) fn is_unreachable(error: &(dyn StdError + 'static)) -> bool {
    let chain = || std::iter::successors(Some(error), |&cause| cause.source());
    chain().any(|cause| {
        matches!(
            cause.downcast_ref(),
            Some(RetryableError::Unreachable(_) | RetryableError::ConnectionLost(_))
        )
    }) && !chain().any(|cause| cause.to_string().contains(BAD_CERTIFICATE))
}

fn hint_for(cause: &(dyn StdError + 'static)) -> Option<String> {
    use io::ErrorKind::*;
    if let Some(RetryableError::Busy { .. }) = cause.downcast_ref() {
        return Some(format!("try again later, or name another mirror in {}", vars::MIRROR));
    }
    match cause.downcast_ref::<io::Error>()?.kind() {
        kind @ (StorageFull | QuotaExceeded | FileTooLarge | PermissionDenied
        | ReadOnlyFilesystem) => Error::from(io::Error::from(kind)).hint,
        _ => None,
    }
}
