//! HTTP as every download and upload needs it: the machine's certificates and proxies, credentials,
//! and retries.

mod credentials;
mod range;
mod retry;
mod throttle;
mod upload;
mod watch;

use std::io::{Read, Write};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use reqwest::blocking::{Client, RequestBuilder, Response};
use reqwest::{StatusCode, header};
use url::Url;

pub use credentials::{netrc, with_credentials_of, with_login, with_netrc};
pub use range::RemoteFile;
pub use retry::{ATTEMPTS, Garbled, again, is_unanswered};
use throttle::Throttle;
pub use upload::Uploader;
use watch::{Warned, Watch, Watched};

use crate::store::Store;
use crate::util::digest::{BUFFER, Digest};
use crate::util::error::{ErrorKind, Failure, kind_of};
use crate::util::events::Task;
use crate::util::urls::{loggable, without_credentials};

const CONNECTING: Duration = Duration::from_secs(20);
pub const USER_AGENT: &str = concat!("imgforge/", env!("CARGO_PKG_VERSION"));

pub struct Net {
    /// How long a server may stay silent.
    pub timeout: Duration,
    pub offline: bool,
    /// The registries that may speak plain HTTP, beside those on loopback.
    pub insecure: Vec<String>,
    pub downloaded: AtomicU64,
    pub uploaded: AtomicU64,
    /// Made on first use: reading the certificates is slow beside a build that has nothing to do.
    client: OnceLock<Client>,
    warned: Warned,
    throttle: Throttle,
}

impl Net {
    pub fn new(offline: bool, insecure: Vec<String>, timeout: Duration) -> Self {
        #[expect(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but the other provider takes minutes to build"
        )]
        let _ = rustls::crypto::ring::default_provider().install_default();
        Self {
            offline,
            insecure,
            timeout,
            downloaded: AtomicU64::default(),
            uploaded: AtomicU64::default(),
            client: OnceLock::new(),
            warned: Warned::default(),
            throttle: Throttle::default(),
        }
    }

    /// Refuses under `--offline`. `what` is the thing that would have been fetched.
    pub fn require(&self, what: &str) -> Result<()> {
        let failure =
            || Failure::failed(format!("{what} needs the network, and --offline was given"));
        ensure!(
            !self.offline,
            failure().hint("run once without --offline to fill the cache")
        );
        Ok(())
    }

    pub fn client_builder(&self) -> reqwest::blocking::ClientBuilder {
        // Decompression is off: other crates switch it on, and it would change the bytes that we
        // hash.
        let builder = Client::builder()
            .user_agent(USER_AGENT)
            .no_gzip()
            .no_deflate()
            .http1_only();
        #[cfg(target_os = "linux")]
        let builder = builder.tcp_user_timeout(None);
        builder.connect_timeout(CONNECTING).timeout(self.timeout)
    }

    fn watch(&self, url: &Url) -> Watch {
        Watch::start(url, self.timeout, self.warned.clone())
    }

    /// Sends a request once. It is logged, and watched until its answer starts.
    pub fn send(&self, request: RequestBuilder) -> Result<Response> {
        let (client, request) = request.build_split();
        let request = request?;
        let line = format!("{} {}", request.method(), loggable(request.url()));
        let _watch = self.watch(request.url());
        logged(&line, || Ok(client.execute(request)?))
    }

    pub fn client(&self) -> Result<&Client> {
        if let Some(client) = self.client.get() {
            return Ok(client);
        }
        let client = self.client_builder().build()?;
        Ok(self.client.get_or_init(|| client))
    }

    /// A GET with the credentials of the URL, or else of netrc. Gives nothing for a file that is
    /// not there.
    pub fn get(
        &self,
        url: &Url,
        customise: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Option<Response>> {
        let shown = without_credentials(url);
        self.require(shown.as_str())?;
        let request = || {
            let mut request = customise(self.client()?.get(url.clone()));
            if let Some((login, password)) = netrc(url) {
                request = request.basic_auth(login, password);
            }
            self.send(request)
        };
        let response = self
            .retry(url, request)
            .map_err(|error| unreachable(&shown, error))?;
        match response.status() {
            StatusCode::NOT_FOUND | StatusCode::GONE => Ok(None),
            status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
                let kind = match status {
                    StatusCode::FORBIDDEN => ErrorKind::Declined,
                    _ => ErrorKind::Other,
                };
                let failure = Failure::new(kind, format!("{shown} answered {status}"));
                bail!(failure.hint("put this host's credentials in ~/.netrc"))
            }
            status @ StatusCode::TOO_MANY_REQUESTS => bail!(
                Failure::failed(format!("{shown} still answers {status}")).hint(
                    "run this again later, or use a mirror: IMGFORGE_DEBIAN_MIRROR names one for \
                     Debian, PIP_INDEX_URL for Python packages, CONDA_CHANNEL_ALIAS for conda"
                )
            ),
            status if status.is_success() => Ok(Some(response)),
            status => bail!("{shown} answered {status}"),
        }
    }

    /// A GET of at most `limit` bytes, done again if its body is cut short. Gives nothing for a
    /// file that is not there.
    pub fn document(&self, url: &Url, accept: &str, limit: u64) -> Result<Option<Document>> {
        again(|| {
            let Some(response) = self.get(url, |request| request.header(header::ACCEPT, accept))?
            else {
                return Ok(None);
            };
            let kind = response
                .headers()
                .get(header::CONTENT_TYPE)
                .and_then(|kind| kind.to_str().ok());
            let is_json = kind.is_some_and(|kind| kind.contains("json"));
            let url = response.url().clone();
            let text = String::from_utf8_lossy(&self.read(response, limit)?).into_owned();
            Ok(Some(Document { url, is_json, text }))
        })
    }

    /// Reads a body of at most `limit` bytes.
    pub fn read(&self, response: Response, limit: u64) -> Result<Vec<u8>> {
        let url = without_credentials(response.url());
        let mut bytes = Vec::new();
        self.watched(response)
            .take(limit + 1)
            .read_to_end(&mut bytes)
            .with_context(|| Garbled(format!("cannot read {}", loggable(&url))))?;
        ensure!(
            bytes.len() as u64 <= limit,
            "{url} is larger than the limit of {limit} bytes"
        );
        self.downloaded
            .fetch_add(bytes.len() as u64, Ordering::Relaxed);
        Ok(bytes)
    }

    fn watched(&self, response: Response) -> Watched<Response> {
        Watched {
            watch: self.watch(response.url()),
            inner: response,
        }
    }

    /// Downloads a URL into the store. A `file:` URL is copied.
    pub fn download(
        &self,
        store: &Store,
        url: &Url,
        expected: Expected,
        task: &Task,
    ) -> Result<(Digest, u64)> {
        if let (true, Ok(path)) = (url.scheme() == "file", url.to_file_path()) {
            return store.put_blob(fs_err::File::open(path)?, expected.digest);
        }
        let missing = || anyhow!("{} is not there (404)", without_credentials(url));
        let open = |from| {
            self.get(url, |request| from_offset(request, from))?
                .ok_or_else(missing)
        };
        self.receive(store, open, expected, task)
    }

    /// Streams a body into the store. After a cut, `open` is asked for the rest, from an offset.
    pub fn receive(
        &self,
        store: &Store,
        open: impl Fn(u64) -> Result<Response>,
        expected: Expected,
        task: &Task,
    ) -> Result<(Digest, u64)> {
        let mut blob = store.blob_writer()?;
        let mut buffer = vec![0; BUFFER];
        let mut fruitless = 0;
        loop {
            let before = blob.written();
            let response = open(before)?;
            if before > 0 && response.status() != StatusCode::PARTIAL_CONTENT {
                blob = store.blob_writer()?;
            }
            let mut body = self.watched(response);
            let cut = loop {
                match body.read(&mut buffer) {
                    Ok(0) => return blob.complete(expected.digest),
                    Ok(read) => {
                        blob.write_all(&buffer[..read])?;
                        let limit = expected.size.unwrap_or(u64::MAX);
                        ensure!(
                            blob.written() <= limit,
                            "the server sent more than the expected {limit} bytes"
                        );
                        self.downloaded.fetch_add(read as u64, Ordering::Relaxed);
                        task.advance(read as u64);
                    }
                    Err(error) => break error,
                }
            };
            fruitless += u32::from(blob.written() <= before);
            if fruitless == ATTEMPTS {
                return Err(anyhow!(cut).context("the download was cut again and again"));
            }
            std::thread::sleep(retry::FIRST_PAUSE * fruitless);
        }
    }
}

/// Adds the next step to the fault of a request that got no answer.
fn unreachable(url: &Url, error: anyhow::Error) -> anyhow::Error {
    let hint = if kind_of(&error) == ErrorKind::UntrustedCertificate {
        "name a bundle that has this host's CA with SSL_CERT_FILE"
    } else {
        "check the name, the network and https_proxy; a slow server needs --network-timeout SECONDS"
    };
    error.context(Failure::failed(format!("cannot fetch {url}")).hint(hint))
}

pub struct Document {
    /// Where it was found, after any redirect.
    pub url: Url,
    pub is_json: bool,
    pub text: String,
}

#[derive(Clone, Copy, Default)]
pub struct Expected<'a> {
    pub digest: Option<&'a Digest>,
    pub size: Option<u64>,
}

pub fn from_offset(request: RequestBuilder, offset: u64) -> RequestBuilder {
    if offset == 0 {
        request
    } else {
        request.header(header::RANGE, format!("bytes={offset}-"))
    }
}

/// `base`, taken as a folder, with `path` after it.
pub fn under(base: &Url, path: &str) -> Result<Url> {
    Ok(format!("{}/{path}", base.as_str().trim_end_matches('/')).parse()?)
}

/// The bundle of certificates that this machine has been told to trust, for programs that fetch
/// inside a container.
pub fn certificate_bundle() -> Option<std::path::PathBuf> {
    let named = ["SSL_CERT_FILE", "PIP_CERT", "REQUESTS_CA_BUNDLE"]
        .into_iter()
        .filter_map(std::env::var_os);
    let usual = [
        "/etc/ssl/certs/ca-certificates.crt",
        "/etc/pki/tls/certs/ca-bundle.crt",
    ]
    .map(Into::into);
    named
        .chain(usual)
        .map(std::path::PathBuf::from)
        .find(|path| path.is_file())
}

/// This machine's proxy settings, for the same programs.
pub fn proxy_variables() -> impl Iterator<Item = (String, String)> {
    let names = [
        "http_proxy",
        "https_proxy",
        "no_proxy",
        "HTTP_PROXY",
        "HTTPS_PROXY",
        "NO_PROXY",
    ];
    names
        .into_iter()
        .filter_map(|name| Some((name.to_owned(), std::env::var(name).ok()?)))
}

fn logged(line: &str, send: impl FnOnce() -> Result<Response>) -> Result<Response> {
    tracing::debug!("{line}");
    let answer = send();
    match &answer {
        Ok(response) => tracing::debug!("{line}: {}", response.status()),
        Err(error) => tracing::debug!("{line}: {}", error.root_cause()),
    }
    answer
}
