//! Solves and installs against a channel on 127.0.0.1 that misbehaves.

mod client;
mod server;
mod settings;

use std::{
    process::ExitCode,
    time::{Duration, Instant},
};

use libtest_mimic::{Arguments, Trial};

use crate::{
    client::User,
    server::{ARCHIVE, BOTH, Fault::*, INDEX, PACKAGE, SHARDED, SHARDS, Server},
    settings::*,
};

macro_rules! trials {
    ($($test:ident,)*) => {
        vec![$(Trial::test(stringify!($test), || {
            $test();
            Ok(())
        })),*]
    };
}

fn main() -> ExitCode {
    if std::env::args().any(|argument| argument == client::FLAG) {
        return client::main();
    }
    let trials = trials![
        downloads_outlast_busy_answers_and_hang_ups,
        an_index_that_is_cut_is_fetched_again,
        a_sharded_index_behind_a_login_outlasts_cuts,
        a_package_that_is_cut_anywhere_is_fetched_again,
        a_body_that_is_always_cut_is_a_network_failure,
        retry_after_is_obeyed,
        a_wait_past_the_limit_is_refused_and_named,
        tries_are_bounded,
        a_missing_package_is_asked_for_once,
        a_mirror_that_refuses_connections_fails_at_once,
        the_strongest_condarc_names_the_mirror,
        a_broken_condarc_is_named_unless_a_variable_decides,
        credentials_reach_the_mirror_and_no_message,
        the_whole_index_stands_in_for_shards_that_are_refused,
        a_slow_index_is_not_waited_for_in_silence,
        a_token_stays_out_of_the_store,
        a_listed_url_is_not_passed_over_for_the_public_server,
        the_certificates_of_ssl_verify_are_trusted,
        condas_proxy_wins_over_the_variables,
        a_host_can_have_a_proxy_of_its_own_or_none,
        the_login_in_netrc_reaches_the_mirror,
    ];
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

/// Runs the cases side by side, since they spend their time in pauses.
fn for_each<T: Send>(cases: impl IntoIterator<Item = T>, check: impl Fn(T) + Sync) {
    std::thread::scope(|scope| {
        for case in cases {
            scope.spawn(|| check(case));
        }
    });
}

fn downloads_outlast_busy_answers_and_hang_ups() {
    for_each([SHARDS, INDEX, PACKAGE], |file| {
        let server = Server::start(file, &[HangUp, Answer("429 Slow"), Answer("503 Busy")]);
        User::with_mirror(&server.url()).installs();
        assert_eq!(server.downloads(file).len(), 4);
    });
}

fn an_index_that_is_cut_is_fetched_again() {
    for_each([SHARDS, INDEX], |file| {
        let server = Server::start(file, &[CutAfter(0), CutAfter(20)]);
        User::with_mirror(&server.url()).installs();
        assert_eq!(server.downloads(file).len(), 3);
    });
}

fn a_sharded_index_behind_a_login_outlasts_cuts() {
    for_each([SHARDS, &server::shard_file()], |file| {
        let server = Server::start(file, &[CutAfter(20), Answer("502 Bad Gateway")]);
        User::with_mirror(&format!("http://me:secret@{}{SHARDED}", server.address)).installs();
        let heads = server.downloads(file);
        assert_eq!(heads.len(), 3);
        assert!(heads.iter().all(|head| head.contains("authorization: Basic")), "{heads:?}");
    });
}

fn a_package_that_is_cut_anywhere_is_fetched_again() {
    for_each((0..ARCHIVE.len()).step_by(37).chain([ARCHIVE.len() - 1]), |sent| {
        let server = Server::start(PACKAGE, &[CutAfter(sent)]);
        User::with_mirror(&server.url()).installs();
        assert_eq!(server.downloads(PACKAGE).len(), 2);
    });
}

fn a_body_that_is_always_cut_is_a_network_failure() {
    for_each([(INDEX, 5), (PACKAGE, 3)], |(file, tries)| {
        let server = Server::start(file, &[CutAfter(100); 30]);
        User::with_mirror(&server.url()).exits(3, "check the network");
        assert_eq!(server.downloads(file).len(), tries);
    });
}

fn retry_after_is_obeyed() {
    let dated = "503 Busy\r\nDate: Sat, 01 Jan 2000 00:00:00 GMT\r\n\
                 Retry-After: Sat, 01 Jan 2000 00:00:04 GMT";
    for_each(["429 Slow\r\nRetry-After: 4", dated], |answer| {
        let server = Server::start(PACKAGE, &[Answer(answer)]);
        let start = Instant::now();
        User::with_mirror(&server.url()).installs();
        assert!(start.elapsed() >= Duration::from_secs(4));
    });
}

fn a_wait_past_the_limit_is_refused_and_named() {
    for_each([SHARDS, INDEX, PACKAGE], |file| {
        let server = Server::start(file, &[Answer("429 Slow\r\nRetry-After: 3600")]);
        let message =
            User::with_mirror(&server.url()).exits(3, "a wait of 3600 seconds; the limit is 60");
        assert!(message.contains("hint: try again later"), "{message}");
        assert_eq!(server.downloads(file).len(), 1);
    });
}

fn tries_are_bounded() {
    for_each([(INDEX, Answer("500 Broken")), (PACKAGE, HangUp)], |(file, fault)| {
        let server = Server::start(file, &[fault; 30]);
        User::with_mirror(&server.url()).exits(3, "in 5 tries");
        assert_eq!(server.downloads(file).len(), 5);
    });
}

fn a_missing_package_is_asked_for_once() {
    let server = Server::start(PACKAGE, &[Answer("404 Not Found")]);
    User::with_mirror(&server.url()).exits(3, "404");
    assert_eq!(server.downloads(PACKAGE).len(), 1);
}

fn a_mirror_that_refuses_connections_fails_at_once() {
    // A socket that is bound but does not listen keeps its port from any other server.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap());
    for mut user in [User::with_mirror(&url), User::with_mirror(&url).env(client::LOCKED, "1")] {
        let start = Instant::now();
        let message = user.exits(3, "Connection refused");
        assert!(start.elapsed() < Duration::from_secs(5), "{:?}", start.elapsed());
        assert!(message.contains("cannot be reached") && !message.contains(" tries"), "{message}");
    }
}

fn the_strongest_condarc_names_the_mirror() {
    let (weak, strong) = (Server::start(INDEX, &[]), Server::start(INDEX, &[]));
    let listing =
        |url: &str| format!("\u{feff}# Ours.\r\nchannels:\r\n  - '{url}/conda-forge'\r\n");
    User::new()
        .env("HOST", &strong.address)
        .file(".config/conda/condarc", &listing(&weak.url()))
        .file(".conda/condarc.d/1.yml", &listing(&weak.url()))
        .file(".conda/condarc.d/2.yaml", &listing("http://${HOST}"))
        .file(".conda/condarc.d/3.bak", &listing(&weak.url()))
        .file(".condarc", "")
        .installs();
    assert_eq!(strong.downloads(PACKAGE).len(), 1);
}

fn a_broken_condarc_is_named_unless_a_variable_decides() {
    User::new().file(".mambarc", "channels: [").exits(2, "/.mambarc is not a valid");
    User::with_mirror(&Server::start(INDEX, &[]).url()).file(".mambarc", "channels: [").installs();
}

fn credentials_reach_the_mirror_and_no_message() {
    let faults = ["401 No", "404 No", "429 No\r\nRetry-After: 99"];
    let cases = [INDEX, PACKAGE].into_iter().flat_map(|file| faults.map(|fault| (file, fault)));
    for_each(cases, |(file, fault)| {
        let server = Server::start(file, &[Answer(fault)]);
        let url = format!("http://secret1:secret%402@{}/x/t/secret3", server.address);
        let message = User::with_mirror(&url).exits(3, &fault[..3]);
        assert!(!message.contains("secret"), "{message}");
        let head = &server.downloads(file)[0];
        assert!(head.starts_with("GET /x/t/secret3/conda-forge/"), "{head}");
        // That is `secret1:secret@2`.
        assert!(head.contains("Basic c2VjcmV0MTpzZWNyZXRAMg=="), "{head}");
    });
}

fn the_whole_index_stands_in_for_shards_that_are_refused() {
    let shard = server::shard_file();
    for_each([(SHARDS, "403 No"), (&shard, "403 No"), (&shard, "404 No")], |(file, answer)| {
        let server = Server::start(file, &[Answer(answer); 9]);
        let user = User::with_mirror(&(server.url() + BOTH)).installs();
        assert_eq!([file, INDEX].map(|file| server.downloads(file).len()), [1, 1]);
        user.env(client::OFFLINE, "1").exits(0, "Reading the index");
    });
}

fn a_slow_index_is_not_waited_for_in_silence() {
    let server = Server::start(INDEX, &[Delay(Duration::from_secs(11))]);
    let said = User::with_mirror(&server.url()).exits(0, "still waiting for the index");
    assert!(said.starts_with("Fetching the index"), "{said}");
}

fn a_token_stays_out_of_the_store() {
    for_each(["", SHARDED], |kind| {
        let server = Server::start(INDEX, &[]);
        let url = format!("http://me:secret@{}/t/secret{kind}", server.address);
        let user = User::with_mirror(&url).installs();
        assert!(server.heads().iter().all(|head| head.contains(" /t/secret/")));
        let grep =
            std::process::Command::new("grep").args(["-rl", "secret"]).arg(user.home()).output();
        let grep = grep.unwrap();
        assert_eq!(grep.status.code(), Some(1), "{}", String::from_utf8_lossy(&grep.stdout));
    });
}
