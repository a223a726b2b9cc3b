//! Sends a request again when the server is busy or the connection is cut.

use std::{
    error::Error as StdError,
    fmt, io,
    time::{Duration, Instant, SystemTime},
};

use http::{
    Extensions, HeaderMap, StatusCode,
    header::{DATE, RETRY_AFTER},
};
use reqwest::{Request, Response, ResponseBuilderExt, Url};
use reqwest_middleware::{Error, Middleware, Next};

use crate::installer::POLL_INTERVAL;

const MAX_TRIES: u32 = 5;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const MAX_PAUSE: Duration = Duration::from_secs(60);

/// Repeats `attempt` while `pause_after` gives a pause for its outcome and the number of tries so far.
/// Returns the last of both. Unlike backon's loop, it does so too if `should_stop` ends a pause.
pub async fn retry<T, F: Future<Output = T>>(
    attempt: impl Fn() -> F,
    pause_after: impl Fn(&T, u32) -> Option<Duration>,
    should_stop: impl Fn() -> bool,
) -> (T, u32) {
    let mut tries = 1;
    loop {
        let outcome = attempt().await;
        let Some(pause) = pause_after(&outcome, tries) else { return (outcome, tries) };
        let start = Instant::now();
        while start.elapsed() < pause && !should_stop() {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        if should_stop() {
            return (outcome, tries);
        }
        tries += 1;
    }
}

/// The pause after so many tries, unless the server asks for another.
pub fn backoff(tries: u32) -> Duration {
    FIRST_PAUSE * 2_u32.pow(tries - 1)
}

pub(crate) struct Retry;

#[async_trait::async_trait]
impl Middleware for Retry {
    async fn handle(
        &self,
        request: Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> Result<Response, Error> {
        let (outcome, tries) = retry(
            || try_once(&request, extensions.clone(), next.clone()),
            |outcome, tries| outcome.as_ref().err()?.pause_after(tries),
            || false,
        )
        .await;
        // rattler would retry an error of reqwest's, but leaves a middleware's alone.
        outcome
            .map_err(|cause| Error::middleware(GaveUp { url: request.url().clone(), tries, cause }))
    }
}

async fn try_once(
    request: &Request,
    mut extensions: Extensions,
    next: Next<'_>,
) -> Result<Response, RetryableError> {
    let path = request.url().path();
    let is_package = path.ends_with(".conda") || path.ends_with(".tar.bz2");
    let copy = request.try_clone().expect("a download has no streamed body");
    let response = next.run(copy, &mut extensions).await?;
    let status = response.status();
    if is_busy(status) {
        let wait = retry_after_header(response.headers(), SystemTime::now());
        return Err(RetryableError::Busy { status, wait });
    }
    // rattler unpacks a package as it arrives, and starts again by itself if that is cut.
    if is_package || !status.is_success() {
        return Ok(response);
    }
    Ok(read_whole(response).await?)
}

/// Reads the body into memory, so that a cut shows here, where the request can be sent again.
async fn read_whole(response: Response) -> Result<Response, Error> {
    let mut head = http::Response::builder().status(response.status()).url(response.url().clone());
    for (name, value) in response.headers() {
        head = head.header(name, value);
    }
    Ok(head.body(response.bytes().await?).map_err(Error::middleware)?.into())
}

/// 501 is how some mirrors say that they have no sharded index.
fn is_busy(status: StatusCode) -> bool {
    matches!(status.as_u16(), 408 | 429 | 500 | 502..=599)
}

/// Reads `Retry-After`. A date counts from the server's own clock, if the server gives that.
pub fn retry_after_header(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let text = |name| headers.get(name)?.to_str().ok();
    let date = |name| httpdate::parse_http_date(text(name)?).ok();
    if let Ok(seconds) = text(RETRY_AFTER)?.parse() {
        return Some(Duration::from_secs(seconds));
    }
    date(RETRY_AFTER)?.duration_since(date(DATE).unwrap_or(now)).ok()
}

/// Why one try failed.
#[derive(Debug)]
pub(crate) enum RetryableError {
    Busy { status: StatusCode, wait: Option<Duration> },
    ConnectionLost(Error),
    Unreachable(Error),
}

impl RetryableError {
    /// How long to pause before the next try. `None` if there is to be none.
    fn pause_after(&self, tries: u32) -> Option<Duration> {
        let wait = match self {
            Self::Busy { wait, .. } => wait.unwrap_or_default(),
            // A server that was there for the first try may be restarting.
            Self::Unreachable(_) if tries == 1 => return None,
            Self::Unreachable(_) | Self::ConnectionLost(_) => Duration::ZERO,
        };
        if tries >= MAX_TRIES || wait > MAX_PAUSE {
            return None;
        }
        Some(wait.max(backoff(tries)))
    }
}

impl From<Error> for RetryableError {
    fn from(error: Error) -> Self {
        match &error {
            Error::Reqwest(cause) if cause.is_connect() && !is_cut(cause) => {
                Self::Unreachable(error)
            }
            _ => Self::ConnectionLost(error),
        }
    }
}

/// Tells a TLS handshake that was cut from a connection that was never made.
fn is_cut(error: &(dyn StdError + 'static)) -> bool {
    use io::ErrorKind::*;
    let Some(error) = error.downcast_ref::<io::Error>() else {
        return error.source().is_some_and(is_cut);
    };
    // The `source` of an IO error skips the error that it wraps.
    matches!(error.kind(), ConnectionReset | ConnectionAborted | BrokenPipe | UnexpectedEof)
        || error.get_ref().is_some_and(|inner| is_cut(inner))
}

impl fmt::Display for RetryableError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Busy { status, wait: Some(wait) } if *wait > MAX_PAUSE => write!(
                f,
                "the server answered {status} and asks for a wait of {} seconds; the limit is {}",
                wait.as_secs(),
                MAX_PAUSE.as_secs()
            ),
            Self::Busy { status, .. } => write!(f, "the server answered {status}"),
            Self::ConnectionLost(_) => {
                f.write_str("the connection ended before the answer was complete")
            }
            Self::Unreachable(_) => f.write_str("the server cannot be reached"),
        }
    }
}

impl StdError for RetryableError {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        match self {
            Self::Busy { .. } => None,
            Self::ConnectionLost(error) | Self::Unreachable(error) => error.source(),
        }
    }
}

#[derive(Debug)]
struct GaveUp {
    url: Url,
    tries: u32,
    cause: RetryableError,
}

impl fmt::Display for GaveUp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot download {}", self.url)?;
        if self.tries > 1 {
            write!(f, " in {} tries", self.tries)?;
        }
        Ok(())
    }
}

impl StdError for GaveUp {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        Some(&self.cause)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn busy(seconds: Option<u64>) -> RetryableError {
        let wait = seconds.map(Duration::from_secs);
        RetryableError::Busy { status: StatusCode::TOO_MANY_REQUESTS, wait }
    }

    #[test]
    fn it_tries_again_until_there_is_no_pause_or_it_is_stopped() {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let run = |pause, is_stopped| {
            let calls = std::cell::Cell::new(0);
            let attempt = || async { calls.replace(calls.get() + 1) + 1 };
            runtime.block_on(retry(attempt, |_, tries| (tries < 3).then_some(pause), || is_stopped))
        };
        assert_eq!(run(Duration::ZERO, false), (3, 3));
        assert_eq!(run(Duration::MAX, true), (1, 1));
    }

    #[test]
    fn pauses_double_until_the_tries_are_spent() {
        let pauses = [1, 2, 3, 4, 5].map(|tries| Some(busy(None).pause_after(tries)?.as_millis()));
        assert_eq!(pauses, [Some(500), Some(1000), Some(2000), Some(4000), None]);
    }

    #[test]
    fn an_asked_wait_is_obeyed_up_to_the_limit() {
        assert_eq!(busy(Some(0)).pause_after(1), Some(FIRST_PAUSE));
        assert_eq!(busy(Some(60)).pause_after(1), Some(MAX_PAUSE));
        assert_eq!(busy(Some(61)).pause_after(1), None);
    }

    #[test]
    fn an_unreachable_server_is_retried_only_if_it_was_there_before() {
        let error = RetryableError::Unreachable(Error::middleware(io::Error::other("refused")));
        assert_eq!(error.pause_after(1), None);
        assert!(error.pause_after(2).is_some());
    }

    #[test]
    fn a_cut_handshake_is_told_from_a_refusal_and_an_unknown_name() {
        assert!(is_cut(&io::Error::other(io::Error::from(io::ErrorKind::UnexpectedEof))));
        assert!(!is_cut(&io::Error::from(io::ErrorKind::ConnectionRefused)));
        assert!(!is_cut(&io::Error::other("failed to lookup address information")));
    }

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let wait = |retry_after: &str, date: &str| {
            let headers = [(RETRY_AFTER, retry_after), (DATE, date)];
            let headers = headers.map(|(name, value)| (name, value.parse().unwrap()));
            Some(
                retry_after_header(&HeaderMap::from_iter(headers), SystemTime::UNIX_EPOCH)?
                    .as_secs(),
            )
        };
        let (early, late) = ("Thu, 01 Jan 1970 00:00:10 GMT", "Thu, 01 Jan 1970 00:00:30 GMT");
        assert_eq!(wait("7", ""), Some(7));
        assert_eq!(wait(late, ""), Some(30));
        assert_eq!(wait(late, early), Some(20));
        assert_eq!(wait(early, late), None);
        assert_eq!(wait("soon", ""), None);
    }
}
