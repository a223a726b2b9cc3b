//! The four calls, and which failures each of them may try again.

use std::{
    collections::BTreeSet,
    error::Error as _,
    net::IpAddr,
    time::{Duration, SystemTime},
};

use gpu_core::{Error, Result, digest::Digest, join, vars};
use gpu_host::env;
use gpu_install::{backoff, retry, retry_after_header};
use reqwest::{Method, StatusCode, Url, header};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{key::ApiKey, pod::Pod, request::PodRequest};

pub(crate) const PUBLIC_URL: &str = "https://api.runpod.io";
const MOST_TRIES: u32 = 6;
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const MOST_QUOTED_CHARS: usize = 300;

pub struct RunPodApi {
    pods_url: Url,
    key: ApiKey,
    client: reqwest::Client,
    runtime: tokio::runtime::Runtime,
    is_interrupted: Box<dyn Fn() -> bool>,
}

pub enum PodCreation {
    Created(Box<Pod>),
    /// There is no pod, and another GPU type may do better. The text is RunPod's reason.
    Refused(String),
    /// The same, because the key or the account may not rent this GPU type.
    Forbidden(String),
    /// RunPod failed, and another GPU type may do better. It may have made a pod all the same.
    Failed(String),
    /// There may be a pod or not, which only a search for its name can tell.
    Unanswered(String),
}

#[derive(Deserialize)]
struct PodPage {
    pods: Vec<Pod>,
    pagination: Option<Pagination>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Pagination {
    has_next_page: Option<bool>,
    next_cursor: Option<String>,
}

impl Pagination {
    /// The next page's cursor, which joins `seen`. A list that is cut short could hide a pod, so
    /// a page that cannot be reached is an error.
    fn next(self, seen: &mut BTreeSet<String>) -> Result<Option<String>> {
        match (self.has_next_page, self.next_cursor.filter(|cursor| !cursor.is_empty())) {
            (Some(false), _) | (None, None) => Ok(None),
            (_, Some(cursor)) if seen.insert(cursor.clone()) => Ok(Some(cursor)),
            _ => Err(Error::machine("RunPod's list of pods is incomplete: the cursor of its next page is missing or repeated")
                .hint("try again later, or update cargo gpu")),
        }
    }
}

struct HttpAnswer {
    status: StatusCode,
    retry_after: Option<Duration>,
    body: Vec<u8>,
}

type HttpResult = Result<HttpAnswer, reqwest::Error>;

impl RunPodApi {
    /// Sends nothing yet. Once `is_interrupted` says so, only a deletion is tried again.
    pub fn new(is_interrupted: impl Fn() -> bool + 'static) -> Result<Self> {
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        Ok(Self {
            key: ApiKey::from_env()?,
            pods_url: pods_url(env::text(vars::RUNPOD_URL).as_deref().unwrap_or(PUBLIC_URL))?,
            client: gpu_install::http_client()?,
            runtime: runtime.worker_threads(1).enable_all().build()?,
            is_interrupted: Box::new(is_interrupted),
        })
    }

    /// Tells this key from another, without giving it away.
    pub fn key_digest(&self) -> Digest {
        Digest::new(&self.key.0)
    }

    /// After an error there is certainly no pod.
    pub fn create(&self, request: &PodRequest<'_>) -> Result<PodCreation> {
        let result = self.send(&Method::POST, &self.pods_url, Some(&request.body()));
        match &result {
            Ok(answer) if answer.status.is_success() => Ok(match self.read(answer) {
                Ok(pod) => PodCreation::Created(pod),
                Err(error) => PodCreation::Unanswered(error.message),
            }),
            // No stock has no status of its own.
            Ok(answer) if answer.status == StatusCode::BAD_REQUEST => {
                Ok(PodCreation::Refused(self.cause(&result)))
            }
            Ok(answer) if answer.status == StatusCode::FORBIDDEN => {
                Ok(PodCreation::Forbidden(self.cause(&result)))
            }
            Ok(answer) if answer.status.is_server_error() => {
                Ok(PodCreation::Failed(self.cause(&result)))
            }
            Ok(answer) if answer.status.is_client_error() => Err(self.failure(&result)),
            Err(error) if error.is_connect() => Err(self.failure(&result)),
            _ => Ok(PodCreation::Unanswered(self.cause(&result))),
        }
    }

    /// `None` if there is no such pod.
    pub fn get(&self, id: &str) -> Result<Option<Pod>> {
        match self.send(&Method::GET, &self.pod_url(id), None) {
            Ok(answer) if answer.status == StatusCode::NOT_FOUND => Ok(None),
            Ok(answer) if answer.status.is_success() => self.read(&answer).map(Some),
            result => Err(self.failure(&result)),
        }
    }

    /// Every pod of the account.
    pub fn list(&self) -> Result<Vec<Pod>> {
        let (mut pods, mut cursors) = (Vec::new(), BTreeSet::new());
        let mut url = self.pods_url.clone();
        loop {
            let page: PodPage = match self.send(&Method::GET, &url, None) {
                Ok(answer) if answer.status.is_success() => self.read(&answer)?,
                result => return Err(self.failure(&result)),
            };
            pods.extend(page.pods);
            let Some(cursor) = page.pagination.unwrap_or_default().next(&mut cursors)? else {
                return Ok(pods);
            };
            url.query_pairs_mut().clear().append_pair("cursor", &cursor);
        }
    }

    /// Whether the account had such a pod.
    pub fn delete(&self, id: &str) -> Result<bool> {
        match self.send(&Method::DELETE, &self.pod_url(id), None) {
            Ok(answer) if answer.status.is_success() => Ok(true),
            Ok(answer) if answer.status == StatusCode::NOT_FOUND => Ok(false),
            result => Err(self.failure(&result)),
        }
    }

    fn pod_url(&self, id: &str) -> Url {
        let mut url = self.pods_url.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.push(id);
        }
        url
    }

    fn send(&self, method: &Method, url: &Url, body: Option<&Value>) -> HttpResult {
        let should_stop = || method != Method::DELETE && (self.is_interrupted)();
        let attempt = || self.send_once(method, url, body);
        let pause = |result: &HttpResult, tries| pause_after(method, result, tries);
        let (result, _) = self.runtime.block_on(retry(attempt, pause, should_stop));
        result.map_err(reqwest::Error::without_url)
    }

    async fn send_once(&self, method: &Method, url: &Url, body: Option<&Value>) -> HttpResult {
        let seconds = if method == Method::POST { 60 } else { 15 };
        let mut request = self.client.request(method.clone(), url.clone()).bearer_auth(&self.key.0);
        request = request.timeout(Duration::from_secs(seconds));
        if let Some(body) = body {
            request = request.header(header::CONTENT_TYPE, "application/json");
            request = request.body(body.to_string());
        }
        let response = request.send().await?;
        Ok(HttpAnswer {
            status: response.status(),
            retry_after: retry_after_header(response.headers(), SystemTime::now()),
            body: response.bytes().await?.into(),
        })
    }

    fn read<T: DeserializeOwned>(&self, answer: &HttpAnswer) -> Result<T> {
        serde_json::from_slice(&answer.body).map_err(|error| {
            let why = self.quote(&error.to_string());
            Error::machine(format!("RunPod's answer cannot be read: {why}"))
                .hint(format!("check {} and HTTPS_PROXY, or update cargo gpu", vars::RUNPOD_URL))
        })
    }

    fn failure(&self, result: &HttpResult) -> Error {
        let (message, hint) = match result.as_ref().map(|answer| answer.status.as_u16()) {
            Ok(401) => (
                "RunPod does not accept the API key",
                format!("set {} to a key that may read and write pods", vars::RUNPOD_KEY),
            ),
            // The key is valid. A proxy can answer this too.
            Ok(403) => (
                "RunPod forbids the request",
                "in RunPod's console, let the key read and write pods; or check HTTPS_PROXY"
                    .to_owned(),
            ),
            Ok(402) => (
                "the RunPod account's balance is too low",
                "add credit in RunPod's console".to_owned(),
            ),
            Ok(429 | 500..) => ("RunPod is busy or failing", "try again later".to_owned()),
            Ok(_) => (
                "RunPod refused the request",
                format!(
                    "check `runpod` and `image` in [workspace.metadata.gpu.hosts], and {}",
                    vars::RUNPOD_URL
                ),
            ),
            Err(_) => (
                "RunPod cannot be reached",
                format!("check the network, HTTPS_PROXY and {}", vars::RUNPOD_URL),
            ),
        };
        Error::machine(message).note(self.cause(result)).hint(hint)
    }

    fn cause(&self, result: &HttpResult) -> String {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct ApiProblem {
            detail: String,
            errors: Vec<String>,
        }
        match result {
            Ok(answer) => {
                let problem: ApiProblem = serde_json::from_slice(&answer.body).unwrap_or_default();
                let parts = [answer.status.to_string(), problem.detail, problem.errors.join("; ")];
                self.quote(&join(parts.iter().filter(|part| !part.is_empty()), ": "))
            }
            Err(error) => {
                let causes = std::iter::successors(error.source(), |&cause| cause.source());
                self.quote(&causes.last().map_or(error.to_string(), ToString::to_string))
            }
        }
    }

    /// Makes another party's text one short line without the key.
    fn quote(&self, text: &str) -> String {
        let text = self.key.hide_in(text).replace(char::is_control, " ");
        text.chars().take(MOST_QUOTED_CHARS).collect()
    }
}

fn pause_after(method: &Method, result: &HttpResult, tries: u32) -> Option<Duration> {
    let asked = result.as_ref().ok().and_then(|answer| answer.retry_after);
    let pause = asked.unwrap_or(backoff(tries)).min(LONGEST_PAUSE);
    (tries < MOST_TRIES && is_worth_retrying(method, result)).then_some(pause)
}

/// The API has no idempotency key, so a creation is repeated only if it certainly had no effect.
fn is_worth_retrying(method: &Method, result: &HttpResult) -> bool {
    let is_repeatable = method != Method::POST;
    match result {
        Ok(answer) if answer.status == StatusCode::TOO_MANY_REQUESTS => true,
        Ok(answer) => is_repeatable && answer.status.is_server_error(),
        Err(error) => is_repeatable || error.is_connect(),
    }
}

/// The key travels in a header, so plain HTTP will do only on this machine.
fn pods_url(base: &str) -> Result<Url> {
    let base = base.trim_end_matches('/').trim_end_matches("/v2");
    let is_loopback = |host: &str| {
        host == "localhost"
            || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    };
    let is_private = |url: &Url| {
        url.scheme() == "https" || url.scheme() == "http" && url.host_str().is_some_and(is_loopback)
    };
    Url::parse(&format!("{base}/v2/pods")).ok().filter(is_private).ok_or_else(|| {
        Error::input(format!("{} is not an https address", vars::RUNPOD_URL))
            .hint(format!("write it like {PUBLIC_URL}, or unset it"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_address_may_end_in_the_version_and_must_be_encrypted_or_local() {
        for base in ["https://pods.test", "https://pods.test/", "https://pods.test/v2/"] {
            assert_eq!(pods_url(base).unwrap().as_str(), "https://pods.test/v2/pods");
        }
        assert!(pods_url("http://127.0.0.1:80").is_ok() && pods_url("http://[::1]").is_ok());
        assert!(pods_url("http://pods.test").is_err() && pods_url("pods.test").is_err());
    }

    #[test]
    fn a_list_ends_on_its_last_page_and_is_never_cut_short_or_endless() {
        let mut seen = BTreeSet::new();
        let mut next = |json| serde_json::from_str::<Pagination>(json).unwrap().next(&mut seen);
        assert_eq!(next("{}"), Ok(None));
        assert_eq!(next(r#"{"hasNextPage": false, "nextCursor": null}"#), Ok(None));
        assert_eq!(next(r#"{"hasNextPage": true, "nextCursor": "a"}"#), Ok(Some("a".into())));
        assert!(next(r#"{"hasNextPage": true, "nextCursor": "a"}"#).is_err());
        assert!(next(r#"{"hasNextPage": true, "nextCursor": null}"#).is_err());
    }

    #[test]
    fn the_asked_pause_is_obeyed_up_to_a_limit_until_the_tries_are_spent() {
        let pause = |seconds: Option<u64>, tries| {
            let (status, retry_after) = (StatusCode::BAD_GATEWAY, seconds.map(Duration::from_secs));
            let answer = Ok(HttpAnswer { status, retry_after, body: vec![] });
            pause_after(&Method::GET, &answer, tries).map(|pause| pause.as_secs())
        };
        assert_eq!([pause(Some(0), 1), pause(Some(99), 1)], [Some(0), Some(30)]);
        assert_eq!([pause(None, 5), pause(None, 6)], [Some(8), None]);
    }

    #[test]
    fn a_creation_that_may_have_worked_is_not_repeated() {
        let retries = |method, status| {
            let status = StatusCode::from_u16(status).unwrap();
            is_worth_retrying(&method, &Ok(HttpAnswer { status, retry_after: None, body: vec![] }))
        };
        assert!(retries(Method::POST, 429) && retries(Method::DELETE, 502));
        assert!(!retries(Method::POST, 502) && !retries(Method::GET, 401));
    }
}
