//! Keeps the credentials of a mirror out of messages and out of the store.
//!
//! rattler never sees the user, the password or the token: they are added to each request here.

use std::io;

use gpu_host::env;
use http::{Extensions, HeaderValue, header::AUTHORIZATION};
use netrc::Netrc;
use reqwest::{Client, Request, RequestBuilder, Response, Url};
use reqwest_middleware::{Middleware, Next};

/// Stands for a token.
const HIDDEN: &str = "***";

/// Sends each server its own credentials, and no other's.
pub(crate) struct Login {
    client: Client,
    /// With its credentials.
    mirror: Option<Url>,
    netrc: Netrc,
}

impl Login {
    pub(crate) fn new(client: &Client, mirror: Option<&Url>, netrc: Netrc) -> Self {
        Self { client: client.clone(), mirror: mirror.cloned(), netrc }
    }

    fn mirror_at(&self, url: &Url) -> Option<&Url> {
        self.mirror.as_ref().filter(|mirror| mirror.origin() == url.origin())
    }

    fn header_for(&self, url: &Url) -> Option<HeaderValue> {
        let header =
            |request: RequestBuilder| request.build().ok()?.headers_mut().remove(AUTHORIZATION);
        // reqwest turns a URL's user and password into a header when it builds a request.
        self.mirror_at(url).and_then(|mirror| header(self.client.get(mirror.clone()))).or_else(
            || {
                // The `default` entry would go to every server, and so is not used.
                let entry = self.netrc.hosts.get(url.host_str()?)?;
                header(self.client.get(url.clone()).basic_auth(&entry.login, Some(&entry.password)))
            },
        )
    }

    /// Undoes [`without_token`].
    fn path_with_token(&self, url: &Url) -> Option<String> {
        let (before, after) = self.mirror_at(url)?.path().split_once("/t/")?;
        let rest = url.path().strip_prefix(&format!("{before}/t/{HIDDEN}/"))?;
        Some(format!("{before}/t/{}/{rest}", after.split('/').next()?))
    }
}

#[async_trait::async_trait]
impl Middleware for Login {
    async fn handle(
        &self,
        mut request: Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> reqwest_middleware::Result<Response> {
        if let Some(header) = self.header_for(request.url()) {
            request.headers_mut().entry(AUTHORIZATION).or_insert(header);
        }
        if let Some(path) = self.path_with_token(request.url()) {
            request.url_mut().set_path(&path);
        }
        next.run(request, extensions).await
    }
}

/// The file that `NETRC` names, or else `~/.netrc`. The error is a warning, since most mirrors need
/// no login.
pub(crate) fn read_netrc() -> Result<Netrc, String> {
    let path = env::path("NETRC").or_else(|| Some(std::env::home_dir()?.join(".netrc")));
    let Some(path) = path else { return Ok(Netrc::default()) };
    let unused = |why: String| format!("{why}, so its logins are not used");
    match fs_err::read(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Netrc::default()),
        Err(error) => Err(unused(error.to_string())),
        Ok(bytes) => parse_netrc(&String::from_utf8_lossy(&bytes))
            .ok_or_else(|| unused(format!("{} is not a valid netrc file", path.display()))),
    }
}

/// The parser's own error quotes the file. It also trips over a comment after an empty line.
fn parse_netrc(text: &str) -> Option<Netrc> {
    let lines = text.lines().filter(|line| !line.trim_start().starts_with('#'));
    gpu_core::join(lines, "\n").parse().ok()
}

/// rattler writes a channel's URL into the store, which CI systems cache and share.
pub(crate) fn without_token(url: &Url) -> Url {
    let hidden = url.has_host().then(|| hide_tokens(url.as_str()).parse().ok()).flatten();
    hidden.unwrap_or_else(|| url.clone())
}

pub(crate) fn without_login(url: &Url) -> Url {
    let mut url = url.clone();
    // These fail only for a URL that cannot hold a login.
    let _ = url.set_password(None);
    let _ = url.set_username("");
    url
}

/// Hides conda's tokens, which stand in a URL's path as `/t/TOKEN/`.
pub(crate) fn hide_tokens(message: &str) -> String {
    let hide = |word: &str| match word.split_once("/t/") {
        Some((before, after)) if before.contains("://") => {
            let rest = after.find('/').map_or("", |end| &after[end..]);
            format!("{before}/t/{HIDDEN}{rest}")
        }
        _ => word.to_owned(),
    };
    message.split_inclusive(char::is_whitespace).map(hide).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_hidden_in_urls_but_not_in_paths() {
        assert_eq!(
            hide_tokens("(https://a.test/x/t/secret/conda-forge/) to /home/t/store"),
            "(https://a.test/x/t/***/conda-forge/) to /home/t/store"
        );
    }

    #[test]
    fn the_login_is_for_the_mirror_alone() {
        let url = |text| Url::parse(text).unwrap();
        let mirror = url("https://me:secret@a.test/conda-forge/");
        let login = Login::new(&Client::new(), Some(&mirror), Netrc::default());
        assert!(login.header_for(&url("https://a.test/shards/1")).is_some());
        assert!(login.header_for(&url("https://b.test/shards/1")).is_none());
        assert!(login.header_for(&url("http://a.test/shards/1")).is_none());
    }

    #[test]
    fn a_netrc_entry_is_for_its_machine_alone_and_yields_to_the_url() {
        let netrc = "\n# Work and home\nmachine a.test login a password a\n\n# The other\n\
                     machine b.test\n login b\n password \"b b\"\ndefault login c password c";
        let mirror = Url::parse("https://me:secret@a.test/conda-forge/").unwrap();
        let login = Login::new(&Client::new(), Some(&mirror), parse_netrc(netrc).unwrap());
        let header = |url: &str| login.header_for(&url.parse().unwrap());
        assert_eq!(header("https://a.test/1").unwrap(), "Basic bWU6c2VjcmV0");
        assert_eq!(header("https://b.test:8443/1").unwrap(), "Basic YjpiIGI=");
        assert_eq!(header("https://c.test/1"), None);
    }
}
