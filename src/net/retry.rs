//! Trying again, after a fault that may pass.

use std::time::{Duration, Instant};

use anyhow::Result;
use reqwest::blocking::Response;
use reqwest::{StatusCode, header};
use url::Url;

use super::Net;
use crate::util::error::{ErrorKind, kind_of};
use crate::util::urls::server_of;

pub const ATTEMPTS: u32 = 5;
pub(super) const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// A server that limits our rate is tried for this many network timeouts: nine minutes by default.
const TIMEOUTS_OF_PATIENCE: u32 = 6;

impl Net {
    /// Sends a request to `url` until it gets an answer that another try would not change.
    pub fn retry(&self, url: &Url, mut send: impl FnMut() -> Result<Response>) -> Result<Response> {
        let server = server_of(url);
        let deadline = Instant::now() + self.timeout * TIMEOUTS_OF_PATIENCE;
        let mut backoff = FIRST_PAUSE;
        let mut faults = 0;
        loop {
            self.throttle.wait_for_turn(server);
            let answer = send();
            match &answer {
                Ok(response) if is_rate_limit(response) => {
                    let pause = retry_after(response).unwrap_or(backoff);
                    let time_left = deadline.saturating_duration_since(Instant::now());
                    if pause >= time_left {
                        return answer;
                    }
                    self.throttle.slow_down(server, pause, time_left);
                }
                Ok(response) if !is_passing(response.status()) => return answer,
                Err(error) if !may_pass(error) => return answer,
                _ => {
                    faults += 1;
                    if faults == ATTEMPTS {
                        return answer;
                    }
                    std::thread::sleep(backoff);
                }
            }
            backoff = LONGEST_PAUSE.min(backoff * 2);
        }
    }
}

fn is_rate_limit(response: &Response) -> bool {
    match response.status() {
        StatusCode::TOO_MANY_REQUESTS => true,
        StatusCode::SERVICE_UNAVAILABLE => retry_after(response).is_some(),
        _ => false,
    }
}

fn is_passing(status: StatusCode) -> bool {
    status == StatusCode::REQUEST_TIMEOUT
        || (status.is_server_error() && status != StatusCode::NOT_IMPLEMENTED)
}

fn retry_after(response: &Response) -> Option<Duration> {
    let value = response.headers().get(header::RETRY_AFTER)?.to_str().ok()?;
    value.parse().map(Duration::from_secs).ok().or_else(|| {
        let when = jiff::fmt::rfc2822::parse(value).ok()?.timestamp();
        when.duration_since(jiff::Timestamp::now()).try_into().ok()
    })
}

/// Whether a request got no answer, for a reason that another try could change.
fn may_pass(error: &anyhow::Error) -> bool {
    is_unanswered(error) && kind_of(error) != ErrorKind::UntrustedCertificate
}

pub fn is_unanswered(error: &anyhow::Error) -> bool {
    error.is::<reqwest::Error>() || error.is::<Stalled>()
}

/// An upload in which nothing has moved for this long.
#[derive(Debug, thiserror::Error)]
#[error("the upload stalled for {} s", .0.as_secs())]
pub(super) struct Stalled(pub Duration);

/// Marks an answer whose body was cut short or is not what its head says.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Garbled(pub String);

/// Does `work` again where an answer was garbled, which `retry` does not see.
pub fn again<T>(mut work: impl FnMut() -> Result<T>) -> Result<T> {
    for _ in 1..ATTEMPTS {
        match work() {
            Err(error) if error.is::<Garbled>() => tracing::debug!("again, after: {error}"),
            settled => return settled,
        }
    }
    work()
}
