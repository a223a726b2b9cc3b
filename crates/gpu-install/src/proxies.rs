//! Gives the client the proxies of conda's `proxy_servers`.

use std::collections::BTreeMap;

use gpu_core::{Error, Result, join};
use reqwest::{ClientBuilder, NoProxy, Proxy, Url};

use crate::condarc::{self, Condarc};

/// By `scheme` or `scheme://host`, where the scheme may be `all`. `None` stands for no proxy.
type ProxyServers = BTreeMap<String, Option<Url>>;

/// As in conda, these win over the variables. `files` has the strongest first.
pub(crate) fn configure(
    mut builder: ClientBuilder,
    files: &[Condarc],
    variable: impl Fn(&str) -> Option<String>,
) -> Result<ClientBuilder> {
    let servers = merge(files, &variable)?;
    if servers.is_empty() {
        return Ok(builder);
    }
    // With one proxy named, reqwest reads no variable by itself.
    let in_any_case = |name: &str| variable(&name.to_uppercase()).or_else(|| variable(name));
    let by_host = servers.clone();
    builder = builder.proxy(Proxy::custom(move |url| {
        setting(&by_host, url.scheme(), &format!("://{}", url.host_str()?))?.clone()
    }));
    for scheme in ["http", "https"] {
        let server = setting(&servers, scheme, "").cloned().unwrap_or_else(|| {
            parse(&in_any_case(&format!("{scheme}_proxy")).or_else(|| in_any_case("all_proxy"))?)
        });
        let Some(server) = server else { continue };
        let hosts = servers.keys().filter_map(|key| key.split_once("://"));
        let hosts = hosts.filter(|(other, _)| [scheme, "all"].contains(other));
        let exempt = hosts.map(|(_, host)| host.to_owned()).chain(in_any_case("no_proxy"));
        let proxy = if scheme == "http" { Proxy::http(server) } else { Proxy::https(server) };
        let proxy = proxy.map_err(|_| not_a_proxy(scheme, "this machine's settings"))?;
        builder = builder.proxy(proxy.no_proxy(NoProxy::from_string(&join(exempt, ","))));
    }
    Ok(builder)
}

fn setting<'a>(servers: &'a ProxyServers, scheme: &str, host: &str) -> Option<&'a Option<Url>> {
    [scheme, "all"].iter().find_map(|scheme| servers.get(&format!("{scheme}{host}")))
}

/// Each key comes from the strongest file that sets it.
fn merge(files: &[Condarc], variable: impl Fn(&str) -> Option<String>) -> Result<ProxyServers> {
    let mut servers = ProxyServers::new();
    for file in files {
        for (key, value) in file.proxy_servers.iter().flatten() {
            let key = key.trim_end_matches('/').to_lowercase();
            let scheme = key.split(':').next().unwrap_or_default();
            if servers.contains_key(&key) || !["http", "https", "all"].contains(&scheme) {
                continue;
            }
            let text = condarc::expand(value.as_deref().unwrap_or_default().trim(), &variable);
            let server = match text.to_lowercase().as_str() {
                "" | "false" | "none" => None,
                _ => Some(parse(&text).ok_or_else(|| not_a_proxy(scheme, file.path.display()))?),
            };
            servers.insert(key, server);
        }
    }
    Ok(servers)
}

fn parse(text: &str) -> Option<Url> {
    let url = if text.contains("://") { text.to_owned() } else { format!("http://{text}") };
    Url::parse(&url).ok().filter(|url| ["http", "https"].contains(&url.scheme()))
}

/// It does not show the URL, which may hold a password.
fn not_a_proxy(scheme: &str, origin: impl std::fmt::Display) -> Error {
    Error::input(format!("the proxy for `{scheme}` in {origin} is not an http or https URL")).hint(
        "correct it in `proxy_servers`, and percent-encode a password; SOCKS is not supported",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merged(texts: &[&str]) -> Result<ProxyServers> {
        let parse = |text: &&str| Condarc::parse("rc".as_ref(), text.as_bytes()).unwrap();
        merge(&Vec::from_iter(texts.iter().map(parse)), |_| None)
    }

    #[test]
    fn each_key_comes_from_the_strongest_file() {
        let servers = merged(&[
            "proxy_servers: {http: 'strong:1', 'https://a.test': false, ftp: 'ftp://x'}",
            "proxy_servers: {http: 'socks5://weak', all: 'http://weak'}",
        ])
        .unwrap();
        let host = |scheme, host| Some(setting(&servers, scheme, host)?.as_ref().map(Url::as_str));
        assert_eq!(host("http", ""), Some(Some("http://strong:1/")));
        assert_eq!(host("https", ""), Some(Some("http://weak/")));
        assert_eq!(host("https", "://a.test"), Some(None));
        assert_eq!(host("http", "://a.test"), None);
    }

    #[test]
    fn a_proxy_that_cannot_be_used_is_refused_without_being_shown() {
        for url in ["socks5://me:secret@a.test", "http://me:secret/@a.test"] {
            let error = merged(&[&format!("proxy_servers: {{https: '{url}'}}")]).unwrap_err();
            assert!(error.message.contains("in rc") && !error.to_string().contains("secret"));
        }
    }
}
