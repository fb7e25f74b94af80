//! A client for the distribution protocol. This file holds the connection to one repository.

mod auth;
mod locations;
mod pull;
mod push;
mod referrers;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, OnceLock};

use anyhow::{Context, Result, bail};
use reqwest::blocking::{Client, RequestBuilder, Response};
use reqwest::{Certificate, Method, StatusCode, header};
use url::Url;

pub use locations::BlobLocations;
pub use referrers::{AttachedFile, Attachment};

use crate::net::{ATTEMPTS, Net, Uploader, is_unanswered};
use crate::oci::{MAX_JSON, Reference};
use crate::util::error::{ErrorKind, Failure, kind_of};
use crate::util::urls::server_of;

/// What an error calls the start of an upload.
const PUSHING: &str = "push to";

#[derive(Clone, Copy)]
pub enum Access {
    Pull,
    Push,
}

/// One repository of a registry.
pub struct Repository<'a> {
    net: &'a Net,
    client: Client,
    /// Made for the first large blob.
    uploader: OnceLock<Uploader>,
    pub reference: Reference,
    /// The repository's part of the API, ending in a slash.
    base: Url,
    actions: &'static str,
    /// The repositories that blobs are mounted from, which a token must cover too.
    sources: Mutex<BTreeSet<String>>,
    authorization: Mutex<Option<header::HeaderValue>>,
    /// Whether the registry has shown itself to be Quay, which many run under their own name.
    is_quay: AtomicBool,
}

impl<'a> Repository<'a> {
    pub fn open(net: &'a Net, reference: &Reference, access: Access) -> Result<Self> {
        net.require(&format!("the registry {}", reference.registry))?;
        let host = if reference.registry == "docker.io" {
            "registry-1.docker.io"
        } else {
            &reference.registry
        };
        let mut base: Url = format!("https://{host}/v2/{}/", reference.repository).parse()?;
        let client = match private_authorities(&reference.registry)? {
            none if none.is_empty() => net.client()?.clone(),
            own => net.client_builder().tls_certs_merge(own).build()?,
        };
        let loopback = match base.host().context("the registry has no host")? {
            url::Host::Domain(name) => name == "localhost" || name.ends_with(".localhost"),
            url::Host::Ipv4(address) => address.is_loopback(),
            url::Host::Ipv6(address) => address.is_loopback(),
        };
        let plain_allowed = loopback
            || net
                .insecure
                .iter()
                .any(|allowed| allowed == host || Some(allowed.as_str()) == base.host_str());
        if plain_allowed
            && net
                .send(client.get(base.join("/v2/")?))
                .is_err_and(|error| kind_of(&error) != ErrorKind::UntrustedCertificate)
        {
            base = format!("http://{host}/v2/{}/", reference.repository).parse()?;
        }
        let actions = match access {
            Access::Pull => "pull",
            Access::Push => "pull,push",
        };
        Ok(Self {
            net,
            client,
            uploader: OnceLock::new(),
            reference: reference.clone(),
            base,
            actions,
            sources: Mutex::default(),
            authorization: Mutex::default(),
            is_quay: AtomicBool::new(host == "quay.io"),
        })
    }

    /// Quay deletes an image that has had no tag for an hour.
    pub fn drops_untagged_images(&self) -> bool {
        self.is_quay.load(Ordering::Relaxed)
    }

    /// Sends a request until it gets an answer that another try would not change.
    fn send(
        &self,
        method: Method,
        url: &Url,
        fill: impl Fn(RequestBuilder) -> Result<RequestBuilder>,
    ) -> Result<Response> {
        self.reach(url, || {
            self.authorised(&method, url, |request| self.net.send(fill(request)?))
        })
    }

    /// Replays a request with new credentials after a 401, since tokens expire during long uploads,
    /// and after a redirect that the client cannot follow with a streamed body. Credentials go only
    /// to the registry's own host.
    fn authorised(
        &self,
        method: &Method,
        url: &Url,
        send: impl Fn(RequestBuilder) -> Result<Response>,
    ) -> Result<Response> {
        let mut url = url.clone();
        let mut replays = 0;
        loop {
            let mut request = self.client.request(method.clone(), url.clone());
            let sent = self
                .authorization
                .lock()
                .unwrap()
                .clone()
                .filter(|_| url.origin() == self.base.origin());
            if let Some(value) = &sent {
                request = request.header(header::AUTHORIZATION, value);
            }
            let response = send(request)?;
            replays += 1;
            match response.status() {
                _ if replays == ATTEMPTS => return Ok(response),
                StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT => {
                    url = location(&response)?
                }
                StatusCode::UNAUTHORIZED if response.url().origin() == self.base.origin() => {
                    let answer = self.answer_challenge(&response)?;
                    // A password that has been refused is not tried again.
                    if answer.as_ref().is_none_or(|value| {
                        value.as_bytes().starts_with(b"Basic") && sent.is_some()
                    }) {
                        return Ok(response);
                    }
                    *self.authorization.lock().unwrap() = answer;
                }
                _ => return Ok(response),
            }
        }
    }

    fn uploader(&self) -> Result<&Uploader> {
        if let Some(uploader) = self.uploader.get() {
            return Ok(uploader);
        }
        let uploader = Uploader::new(private_authorities(&self.reference.registry)?)?;
        Ok(self.uploader.get_or_init(|| uploader))
    }

    /// Sends a request to `url` through `retry`. The fault that remains is a `Failure`, which no
    /// caller tries again.
    fn reach(&self, url: &Url, send: impl FnMut() -> Result<Response>) -> Result<Response> {
        self.net
            .retry(url, send)
            .map_err(|error| self.unreachable(url, error))
    }

    fn unreachable(&self, url: &Url, error: anyhow::Error) -> anyhow::Error {
        if !is_unanswered(&error) {
            return error;
        }
        let kind = kind_of(&error);
        let hint = if kind == ErrorKind::UntrustedCertificate {
            let registry = &self.reference.registry;
            format!(
                "put its CA in /etc/docker/certs.d/{registry}/ca.crt, \
         or name a bundle with SSL_CERT_FILE"
            )
        } else {
            "check the name and the network; a registry on plain HTTP needs --insecure-registry \
 HOST, and a slow one --network-timeout SECONDS"
                .into()
        };
        let message = format!("cannot reach {}: {}", server_of(url), error.root_cause());
        Failure::new(kind, message).hint(hint).into()
    }

    /// Turns any answer but a success into an error, in the registry's own words.
    fn expect(&self, response: Response, doing: &str) -> Result<Response> {
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let body: serde_json::Value =
            serde_json::from_slice(&self.net.read(response, MAX_JSON).unwrap_or_default())
                .unwrap_or_default();
        let said = body["errors"][0]["message"]
            .as_str()
            .map(|message| format!(": {message}"))
            .unwrap_or_default();
        let name = self.reference.name();
        let message = format!("cannot {doing} {name}: the registry answered {status}{said}");
        let may_pass = [StatusCode::REQUEST_TIMEOUT, StatusCode::TOO_MANY_REQUESTS];
        let is_final = status.is_client_error() && !may_pass.contains(&status);
        let failure = match is_final {
            true => Failure::new(ErrorKind::Declined, message),
            false => Failure::failed(message),
        };
        let registry = &self.reference.registry;
        let actions = self.actions.replace(',', " and ");
        bail!(match status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => failure.hint(format!(
                "run `docker login {registry}`, with an account that may {actions} there"
            )),
            StatusCode::NOT_FOUND if doing == PUSHING => failure.hint(
                "check the name, and create the repository: ECR, Artifact Registry and Harbor take no push without one"
            ),
            StatusCode::PRECONDITION_FAILED => failure.hint(
                "a policy of the project forbids it, such as Harbor's on scans, signatures or immutable tags"
            ),
            StatusCode::NOT_FOUND => failure.hint("check the repository's name and the tag"),
            _ => failure,
        })
    }
}

/// It may be relative, and carry a query.
fn location(response: &Response) -> Result<Url> {
    let location = response
        .headers()
        .get(header::LOCATION)
        .context("the registry's answer has no Location")?;
    Ok(response.url().join(location.to_str()?)?)
}

/// The certificates that Docker and Podman would trust for this registry alone.
fn private_authorities(registry: &str) -> Result<Vec<Certificate>> {
    let home = dirs::home_dir().unwrap_or_default();
    let docker = std::env::var_os("DOCKER_CONFIG").map_or(home.join(".docker"), PathBuf::from);
    let folders = [
        docker,
        home.join(".config/containers"),
        "/etc/docker".into(),
        "/etc/containers".into(),
    ];
    let files = folders
        .iter()
        .flat_map(|folder| std::fs::read_dir(folder.join("certs.d").join(registry)))
        .flatten()
        .flatten();
    let mut found = Vec::new();
    for path in files
        .map(|file| file.path())
        .filter(|path| path.extension().is_some_and(|ending| ending == "crt"))
    {
        found.extend(
            Certificate::from_pem_bundle(&fs_err::read(&path)?)
                .with_context(|| format!("cannot read {}", path.display()))?,
        );
    }
    Ok(found)
}
