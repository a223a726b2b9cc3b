//! Fetches one file that the user names by its URL.

use gpu_core::{Error, Result};
use reqwest::Url;

use crate::installer::Installer;

impl Installer<'_> {
    /// Gives `take` each piece as it arrives.
    pub fn download(&self, url: &str, mut take: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let url =
            Url::parse(url.trim()).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let url = url.ok_or_else(|| {
            Error::input("the address to download from is not an http or https URL")
                .hint("correct it, or name a file")
        })?;
        // The rest of a URL may hold a token.
        let server = url.host_str().unwrap_or_default().to_owned();
        let failed = |why: String| {
            Error::machine(format!("cannot download from {server}: {why}"))
                .hint("check the URL, the network and HTTPS_PROXY")
        };
        if self.is_offline {
            return Err(
                failed("the network is off".into()).hint("leave out `--offline`, or name a file")
            );
        }
        self.wait_for(&format!("the download from {server}"), async {
            let sent = self.client.get(url).send().await;
            let mut response = sent.map_err(|error| failed(first_cause(&error)))?;
            if !response.status().is_success() {
                return Err(failed(format!("the server answered {}", response.status())));
            }
            while let Some(piece) =
                response.chunk().await.map_err(|error| failed(first_cause(&error.without_url())))?
            {
                take(&piece)?;
            }
            Ok(())
        })?
    }
}

fn first_cause(error: &dyn std::error::Error) -> String {
    let cause = std::iter::successors(Some(error), |&cause| cause.source())
        .last()
        .unwrap_or(error)
        .to_string();
    gpu_core::join(cause.split(' ').filter(|word| !word.contains("://")), " ")
}
