//! A channel with one package on 127.0.0.1, which fails in the ways that it is told to.

use std::{
    collections::VecDeque,
    io::{BufRead, BufReader, Cursor, Read, Write},
    net::{TcpListener, TcpStream},
    sync::{Arc, LazyLock, Mutex},
    time::Duration,
};

use gpu_core::{digest::Digest, lock::Package};
use rattler_conda_types::{Shard, ShardedRepodata};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use zip::{CompressionMethod, ZipWriter, write::SimpleFileOptions};

pub(crate) const SHARDS: &str = "noarch/repodata_shards.msgpack.zst";
/// Under this path, the channel has a sharded index and no other.
pub(crate) const SHARDED: &str = "/sharded";
/// Under this path, it has both kinds of index.
pub(crate) const BOTH: &str = "/both";
pub(crate) const INDEX: &str = "noarch/repodata.json";
pub(crate) const PACKAGE: &str = "noarch/tiny-1.0-0.conda";
pub(crate) static ARCHIVE: LazyLock<Vec<u8>> = LazyLock::new(archive);

#[derive(Clone, Copy)]
pub(crate) enum Fault {
    /// A status line, and any headers after it.
    Answer(&'static str),
    HangUp,
    Delay(Duration),
    /// Promises the whole body, and sends so many bytes of it.
    CutAfter(usize),
}

pub(crate) struct Server {
    pub(crate) address: String,
    /// The head of each request so far.
    heads: Arc<Mutex<Vec<String>>>,
}

impl Server {
    /// The first downloads of `file` meet the `faults`, one each.
    pub(crate) fn start(file: &str, faults: &[Fault]) -> Self {
        Self::start_with(file, faults, |stream| stream)
    }

    /// Speaks TLS. Also gives the certificate of the authority that vouches for it, as PEM.
    pub(crate) fn start_with_tls() -> (Self, String) {
        let mut authority = rcgen::CertificateParams::default();
        authority.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        authority.distinguished_name.push(rcgen::DnType::CommonName, "Test authority");
        let new_key = || rcgen::KeyPair::generate().unwrap();
        let authority = rcgen::CertifiedIssuer::self_signed(authority, new_key()).unwrap();
        let (key, own) = (new_key(), rcgen::CertificateParams::new(["127.0.0.1".into()]).unwrap());
        let chain = vec![own.signed_by(&key, &authority).unwrap().into()];
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let config =
            ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let config = config.unwrap().with_no_client_auth();
        let config = Arc::new(config.with_single_cert(chain, key.into()).unwrap());
        let secure =
            move |stream| StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), stream);
        (Self::start_with(INDEX, &[], secure), authority.pem())
    }

    fn start_with<S: Read + Write>(
        file: &str,
        faults: &[Fault],
        wrap: impl Fn(TcpStream) -> S + Send + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let server = Self { address, heads: Arc::default() };
        let heads = server.heads.clone();
        let file = file.to_owned();
        let mut faults: VecDeque<_> = faults.iter().copied().collect();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten().map(wrap) {
                let head = read_head(&mut stream);
                heads.lock().unwrap().push(head.clone());
                let fault = if is_download(&head, &file) { faults.pop_front() } else { None };
                // The client may have gone, after another of its requests failed.
                let _ = stream.write_all(&answer(&head, fault));
            }
        });
        server
    }

    pub(crate) fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub(crate) fn heads(&self) -> Vec<String> {
        self.heads.lock().unwrap().clone()
    }

    pub(crate) fn downloads(&self, file: &str) -> Vec<String> {
        self.heads.lock().unwrap().iter().filter(|head| is_download(head, file)).cloned().collect()
    }
}

fn read_head(stream: impl Read) -> String {
    let lines = BufReader::new(stream).lines().map_while(Result::ok);
    lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n")
}

/// A proxy is asked for the whole URL, so the server can stand for one too.
fn is_download(head: &str, file: &str) -> bool {
    head.starts_with("GET ") && head.contains(&format!("/conda-forge/{file} "))
}

fn answer(head: &str, fault: Option<Fault>) -> Vec<u8> {
    let whole = |status: &str, body: &[u8]| {
        let length = body.len();
        let head =
            format!("HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n");
        [head.as_bytes(), body].concat()
    };
    let content = content(head);
    match fault {
        Some(Fault::Answer(status)) => whole(status, b""),
        Some(Fault::HangUp) => Vec::new(),
        Some(Fault::Delay(pause)) => {
            std::thread::sleep(pause);
            answer(head, None)
        }
        Some(Fault::CutAfter(sent)) => {
            let body = content.unwrap_or_else(|| vec![0; sent + 1]);
            let mut answer = whole("200 OK", &body);
            answer.truncate(answer.len() - body.len() + sent);
            answer
        }
        None => match content {
            Some(body) => whole("200 OK", &body),
            None => whole("404 Not Found", b""),
        },
    }
}

fn content(head: &str) -> Option<Vec<u8>> {
    if is_download(head, PACKAGE) {
        Some(ARCHIVE.clone())
    } else if is_download(head, INDEX) {
        (!head.contains(SHARDED)).then(|| index().to_string().into())
    } else if head.contains(BOTH) && head.contains("/repodata.json ") {
        Some(json!({ "packages": {} }).to_string().into())
    } else if !head.contains(SHARDED) && !head.contains(BOTH) {
        None
    } else if is_download(head, SHARDS) {
        let info = json!({ "subdir": "noarch", "base_url": "", "shards_base_url": "./" });
        Some(pack::<ShardedRepodata>(
            json!({ "info": info, "shards": { "tiny": sha256(&shard()).as_str() } }),
        ))
    } else {
        is_download(head, &shard_file()).then(shard)
    }
}

pub(crate) fn shard_file() -> String {
    format!("noarch/{}.msgpack.zst", sha256(&shard()).as_str())
}

fn shard() -> Vec<u8> {
    pack::<Shard>(index())
}

fn pack<T: Serialize + DeserializeOwned>(value: Value) -> Vec<u8> {
    let typed: T = serde_json::from_str(&value.to_string()).unwrap();
    zstd::encode_all(&*rmp_serde::to_vec_named(&typed).unwrap(), 0).unwrap()
}

fn sha256(bytes: &[u8]) -> Digest {
    <[u8; 32]>::from(rattler_digest::compute_bytes_digest::<rattler_digest::Sha256>(bytes)).into()
}

fn record() -> Value {
    json!({
        "name": "tiny", "version": "1.0", "build": "0", "build_number": 0,
        "depends": [], "subdir": "noarch",
    })
}

pub(crate) fn package() -> Package {
    Package {
        name: "tiny".into(),
        version: "1.0".into(),
        channel: "conda-forge".into(),
        subdir: "noarch".into(),
        file: "tiny-1.0-0.conda".into(),
        size: ARCHIVE.len() as u64,
        sha256: sha256(&ARCHIVE),
    }
}

fn index() -> Value {
    let mut record = record();
    record["sha256"] = package().sha256.as_str().into();
    record["size"] = ARCHIVE.len().into();
    json!({ "packages": {}, "packages.conda": { "tiny-1.0-0.conda": record } })
}

fn archive() -> Vec<u8> {
    let paths = json!({
        "paths_version": 1,
        "paths": [{ "_path": "tiny.txt", "path_type": "hardlink" }],
    });
    let info = [("info/index.json", record().to_string()), ("info/paths.json", paths.to_string())];
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in [
        ("metadata.json", br#"{"conda_pkg_format_version": 2}"#.to_vec()),
        ("pkg-tiny-1.0-0.tar.zst", tarball(&[("tiny.txt", "hello".to_owned())])),
        ("info-tiny-1.0-0.tar.zst", tarball(&info)),
    ] {
        let stored = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
        zip.start_file(name, stored).unwrap();
        zip.write_all(&bytes).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

fn tarball(files: &[(&str, String)]) -> Vec<u8> {
    let mut tar = tar::Builder::new(Vec::new());
    for (path, text) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        header.set_mode(0o644);
        tar.append_data(&mut header, path, text.as_bytes()).unwrap();
    }
    zstd::encode_all(&*tar.into_inner().unwrap(), 0).unwrap()
}
