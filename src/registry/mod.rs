//! A client for the distribution protocol: pulling, and pushing with the tag moved last.

mod auth;
mod publish;
mod push;

pub use publish::Publisher;

use std::sync::Mutex;

use anyhow::{Context, Result, bail, ensure};
use reqwest::blocking::{RequestBuilder, Response};
use reqwest::{Method, StatusCode, header};
use url::Url;

use crate::digest::Digest;
use crate::error::Failure;
use crate::net::{Expected, Net, from_offset, retry};
use crate::oci::{Image, MANIFEST_TYPES, MAX_JSON, Reference, pick_platform};
use crate::store::Store;
use crate::{events, parallel};

/// Blobs in flight at once.
const CONNECTIONS: usize = 4;

/// One repository of a registry.
pub struct Repository<'a> {
    net: &'a Net,
    reference: Reference,
    /// The repository's part of the API, ending in a slash.
    base: Url,
    actions: &'static str,
    authorization: Mutex<Option<header::HeaderValue>>,
}

impl<'a> Repository<'a> {
    /// `insecure` names the hosts that may speak plain HTTP, beside loopback.
    pub fn open(net: &'a Net, reference: &Reference, insecure: &[String], push: bool) -> Result<Self> {
        net.require(&format!("the registry {}", reference.registry))?;
        let host = if reference.registry == "docker.io" { "registry-1.docker.io" } else { &reference.registry };
        let mut base: Url = format!("https://{host}/v2/{}/", reference.repository).parse()?;
        let loopback = match base.host().context("the registry has no host")? {
            url::Host::Domain(name) => name == "localhost" || name.ends_with(".localhost"),
            url::Host::Ipv4(address) => address.is_loopback(),
            url::Host::Ipv6(address) => address.is_loopback(),
        };
        let plain_allowed = loopback || insecure.iter().any(|it| it == host || Some(it.as_str()) == base.host_str());
        if plain_allowed && net.client()?.get(base.join("/v2/")?).send().is_err() {
            base = format!("http://{host}/v2/{}/", reference.repository).parse()?;
        }
        let actions = if push { "pull,push" } else { "pull" };
        Ok(Self { net, reference: reference.clone(), base, actions, authorization: Mutex::default() })
    }

    /// Sends a request, and replays it with new credentials after a 401, since tokens expire during long uploads.
    fn send(
        &self,
        method: Method,
        url: &Url,
        fill: impl Fn(RequestBuilder) -> Result<RequestBuilder>,
    ) -> Result<Response> {
        let ours = url.origin() == self.base.origin();
        let once = || {
            let mut request = fill(self.net.client()?.request(method.clone(), url.clone()))?;
            if let Some(value) = self.authorization.lock().unwrap().clone().filter(|_| ours) {
                request = request.header(header::AUTHORIZATION, value);
            }
            Ok(request.send()?)
        };
        let unreachable = |error: anyhow::Error| match error.is::<reqwest::Error>() {
            true => Failure::failed(format!("cannot reach {}: {}", self.reference.registry, error.root_cause()))
                .hint("check the name and the network; a registry on plain HTTP needs --insecure-registry HOST")
                .into(),
            false => error,
        };
        let response = retry(once).map_err(unreachable)?;
        if response.status() != StatusCode::UNAUTHORIZED || response.url().origin() != self.base.origin() {
            return Ok(response);
        }
        *self.authorization.lock().unwrap() = self.answer_challenge(&response)?;
        retry(once).map_err(unreachable)
    }

    /// Turns any answer but a success into an error, in the registry's own words.
    fn expect(&self, response: Response, doing: &str) -> Result<Response> {
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let body: serde_json::Value = serde_json::from_slice(&self.net.read(response, MAX_JSON)?).unwrap_or_default();
        let said = body["errors"][0]["message"].as_str().map(|message| format!(": {message}")).unwrap_or_default();
        let failure =
            Failure::failed(format!("cannot {doing} {}: the registry answered {status}{said}", self.reference.name()));
        bail!(match status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => self.login_hint(failure),
            StatusCode::NOT_FOUND => failure.hint("check the repository's name and the tag"),
            _ => failure,
        })
    }

    fn login_hint(&self, failure: Failure) -> Failure {
        failure.hint(format!(
            "run `docker login {}`, with an account that may {} there",
            self.reference.registry,
            self.actions.replace(',', " and ")
        ))
    }

    fn blob(&self, digest: &Digest, offset: u64) -> Result<Response> {
        let url = self.base.join(&format!("blobs/{digest}"))?;
        self.expect(self.send(Method::GET, &url, |request| Ok(from_offset(request, offset)))?, "pull a blob of")
    }

    /// Fetches the image for linux/amd64, with its layers.
    pub fn pull(&self, store: &Store) -> Result<Image> {
        let (mut version, mut expected) = (self.reference.version(), self.reference.digest);
        let manifest = loop {
            let url = self.base.join(&format!("manifests/{version}"))?;
            let response =
                self.send(Method::GET, &url, |it| Ok(it.header(header::ACCEPT, MANIFEST_TYPES.join(", "))))?;
            let bytes = self.net.read(self.expect(response, &format!("pull {version} of"))?, MAX_JSON)?;
            ensure!(
                expected.is_none_or(|it| it == Digest::of(&bytes)),
                "the registry sent another manifest than {version}"
            );
            match pick_platform(&bytes)? {
                Some(digest) => (version, expected) = (digest.to_string(), Some(digest)),
                None => break bytes,
            }
        };
        let image = Image::parse(manifest, |digest| self.net.read(self.blob(digest, 0)?, MAX_JSON))?;
        let missing: Vec<_> = image.layers.iter().filter(|layer| !store.has_blob(&layer.digest, layer.size)).collect();
        parallel::map(&missing, CONNECTIONS, |layer| {
            events::task(&format!("pull {}", &layer.digest.hex()[..12]), Some(layer.size), |task| {
                let expected = Expected { digest: Some(&layer.digest), size: Some(layer.size) };
                self.net.receive(store, |offset| self.blob(&layer.digest, offset), expected, task)
            })
        })?;
        Ok(image)
    }
}
