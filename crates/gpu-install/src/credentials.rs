//! Keeps the credentials in a mirror's URL out of messages.
//!
//! rattler never sees the user and the password: they are added to each request here.

use http::{Extensions, HeaderValue, header::AUTHORIZATION};
use reqwest::{Client, Request, Response, Url};
use reqwest_middleware::{Middleware, Next};

/// Sends the mirror's user and password to that mirror, and to no other server.
pub(crate) struct Login {
    mirror: Url,
    header: Option<HeaderValue>,
}

impl Login {
    pub(crate) fn new(client: &Client, mirror: &Url) -> Self {
        // reqwest turns a URL's user and password into a header when it builds a request.
        let request = client.get(mirror.clone()).build().ok();
        let header = request.and_then(|request| request.headers().get(AUTHORIZATION).cloned());
        Self { mirror: without_login(mirror), header }
    }

    fn header_for(&self, url: &Url) -> Option<HeaderValue> {
        self.header.clone().filter(|_| url.origin() == self.mirror.origin())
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
            request.headers_mut().insert(AUTHORIZATION, header);
        }
        next.run(request, extensions).await
    }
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
            format!("{before}/t/***{rest}")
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
        let login = Login::new(&Client::new(), &url("https://me:secret@a.test/conda-forge/"));
        assert!(login.header_for(&url("https://a.test/shards/1")).is_some());
        assert!(login.header_for(&url("https://b.test/shards/1")).is_none());
        assert!(login.header_for(&url("http://a.test/shards/1")).is_none());
    }
}
