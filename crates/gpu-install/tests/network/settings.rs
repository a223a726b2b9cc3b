//! conda's settings for reaching a mirror: channels, certificates, proxies and logins.

use crate::{
    client::User,
    server::{INDEX, PACKAGE, Server},
};

fn server() -> Server {
    Server::start(INDEX, &[])
}

pub(crate) fn a_listed_url_is_not_passed_over_for_the_public_server() {
    let (own, outside) = (server(), server());
    let user = || User::new().env("ALL_PROXY", &outside.url());
    let url = format!("{}/forge", own.url());
    user().env("CONDA_CHANNELS", &url).exits(2, "CONDA_CHANNELS has a URL");
    user().file(".condarc", &format!("channels: ['{url}']")).exits(2, "/.condarc has a URL");
    assert_eq!(outside.heads(), [""; 0]);

    let as_hinted = format!("custom_multichannels: {{conda-forge: ['{}/conda-forge']}}", own.url());
    user().env("CONDA_CHANNELS", &url).file(".condarc", &as_hinted).installs();
}

pub(crate) fn the_certificates_of_ssl_verify_are_trusted() {
    let (server, authority) = Server::start_with_tls();
    let user = |setting: &str| {
        User::with_mirror(&format!("https://{}", server.address))
            .file("roots/ours.pem", &authority)
            .file("roots/README", "Our authority")
            .file(".condarc", &format!("ssl_verify: {setting}"))
    };
    for setting in ["true", "false"] {
        user(setting).exits(3, "hint: set `ssl_verify`");
    }
    for setting in ["~/roots/README", "~/missing.pem"] {
        user(setting).exits(2, "cannot read the certificates that `ssl_verify` in");
    }
    assert_eq!(server.downloads(PACKAGE).len(), 0);
    user("~/roots/ours.pem").installs();
    user("$HOME/roots").installs();
    user("true").env("CONDA_SSL_VERIFY", "~/roots/ours.pem").installs();
    assert_eq!(server.downloads(PACKAGE).len(), 3);
}

/// Which of the mirror, conda's proxy and the proxy of the variables delivers the package, and the
/// request that it gets. `PROXY` in `setting` stands for the address of conda's.
fn deliverer(setting: &str, no_proxy: &str) -> (&'static str, String) {
    let [mirror, from_conda, of_variable] = [(); 3].map(|()| server());
    let setting = format!("proxy_servers: {{{}}}", setting.replace("PROXY", &from_conda.address));
    User::with_mirror(&mirror.url())
        .env("ALL_PROXY", &of_variable.url())
        .env("NO_PROXY", no_proxy)
        .file(".condarc", &setting)
        .installs();
    let servers = [("mirror", mirror), ("conda", from_conda), ("variable", of_variable)];
    servers
        .iter()
        .find_map(|(name, server)| Some((*name, server.downloads(PACKAGE).pop()?)))
        .unwrap()
}

pub(crate) fn condas_proxy_wins_over_the_variables() {
    let (name, head) = deliverer("http: 'http://me:secret@PROXY'", "");
    assert!(name == "conda" && head.contains("proxy-authorization: Basic bWU6c2VjcmV0"), "{head}");
    assert_eq!(deliverer("https: 'PROXY'", "").0, "variable");
    assert_eq!(deliverer("all: 'PROXY'", "127.0.0.1").0, "mirror");
}

pub(crate) fn a_host_can_have_a_proxy_of_its_own_or_none() {
    assert_eq!(deliverer("'http://127.0.0.1': 'PROXY'", "").0, "conda");
    assert_eq!(deliverer("http: 'PROXY', 'http://127.0.0.1': false", "").0, "mirror");
}

pub(crate) fn the_login_in_netrc_reaches_the_mirror() {
    let has_login = |netrc: &str, words: &str| {
        let server = server();
        let said = User::with_mirror(&server.url()).file(".netrc", netrc).exits(0, words);
        assert!(!said.contains("secret"), "{said}");
        server.downloads(PACKAGE)[0].contains("authorization: Basic bWU6c2VjcmV0")
    };
    assert!(has_login("machine 127.0.0.1 login me password secret", ""));
    assert!(!has_login("machine other.test login me password secret", ""));
    assert!(!has_login("default login me password secret", ""));
    assert!(!has_login("machine 127.0.0.1 login me secret", "is not a valid netrc file"));
}
