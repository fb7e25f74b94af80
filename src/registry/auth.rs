//! Docker's credentials, and the answers to Basic and Bearer challenges.

use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::*;
use docker_credential::{CredentialRetrievalError, DockerCredential};
use http_auth::{ChallengeParser, ChallengeRef};
use reqwest::blocking::Response;
use reqwest::header::{self, HeaderValue};
use url::Url;

use super::Repository;
use crate::oci::MAX_JSON;
use crate::util::error::Failure;
use crate::util::text::tail;

impl Repository<'_> {
    pub(super) fn answer_challenge(&self, refusal: &Response) -> Result<Option<HeaderValue>> {
        // A registry behind a proxy may offer several schemes, in one header or in many.
        let headers = refusal.headers().get_all(header::WWW_AUTHENTICATE).iter();
        let bearer = headers
            .filter_map(|value| value.to_str().ok())
            .flat_map(|value| ChallengeParser::new(value).map_while(Result::ok))
            .find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer"));
        let credential = credential(&self.reference.registry)?;
        let value = match (bearer, credential) {
            (Some(challenge), credential) => {
                format!("Bearer {}", self.token(&challenge, credential)?)
            }
            (None, Some(DockerCredential::UsernamePassword(name, password))) => {
                format!(
                    "Basic {}",
                    BASE64_STANDARD.encode(format!("{name}:{password}"))
                )
            }
            _ => return Ok(None),
        };
        let mut value = HeaderValue::try_from(value).context("the registry's token is not text")?;
        value.set_sensitive(true);
        Ok(Some(value))
    }

    fn token(
        &self,
        challenge: &ChallengeRef,
        credential: Option<DockerCredential>,
    ) -> Result<String> {
        let parameter = |name: &str| {
            let (_, value) = challenge
                .params
                .iter()
                .find(|(key, _)| key.eq_ignore_ascii_case(name))?;
            Some(value.to_unescaped())
        };
        let realm: Url = parameter("realm")
            .context("the registry's challenge names no token service")?
            .parse()?;
        ensure!(
            realm.scheme() == "https" || self.base.scheme() == "http",
            "the registry asks for credentials at {realm}, which is not HTTPS"
        );
        // Quay alone has its token service inside the registry's API.
        if realm.path() == "/v2/auth" {
            self.is_quay.store(true, Ordering::Relaxed);
        }
        let mut scopes = vec![format!(
            "repository:{}:{}",
            self.reference.repository, self.actions
        )];
        scopes.extend(
            self.sources
                .lock()
                .unwrap()
                .iter()
                .map(|source| format!("repository:{source}:pull")),
        );
        // A query names each scope by itself, and OAuth's form has them all in one field.
        if matches!(credential, Some(DockerCredential::IdentityToken(_))) {
            scopes = vec![scopes.join(" ")];
        }
        let mut fields: Vec<_> = scopes.into_iter().map(|scope| ("scope", scope)).collect();
        fields.extend(parameter("service").map(|service| ("service", service)));
        let client = &self.client;
        let response = self.reach(&realm, || {
            let request = match &credential {
                Some(DockerCredential::IdentityToken(token)) => {
                    let grant = [
                        ("grant_type", "refresh_token"),
                        ("refresh_token", token),
                        ("client_id", "imgforge"),
                    ];
                    let form: Vec<_> = fields
                        .iter()
                        .map(|(name, value)| (*name, value.as_str()))
                        .chain(grant)
                        .collect();
                    client.post(realm.clone()).form(&form)
                }
                Some(DockerCredential::UsernamePassword(name, password)) => client
                    .get(realm.clone())
                    .query(&fields)
                    .basic_auth(name, Some(password)),
                None => client.get(realm.clone()).query(&fields),
            };
            self.net.send(request)
        })?;
        let body = self
            .net
            .read(self.expect(response, "get a token for")?, MAX_JSON)?;
        let answer: serde_json::Value =
            serde_json::from_slice(&body).context("the token service sent no JSON")?;
        let token = answer["token"].as_str().or(answer["access_token"].as_str());
        Ok(token.context("the token service sent no token")?.to_owned())
    }
}

/// No config, no entry and a helper's "not found" all mean anonymous.
fn credential(registry: &str) -> Result<Option<DockerCredential>> {
    let server = if registry == "docker.io" {
        "https://index.docker.io/v1/"
    } else {
        registry
    };
    tracing::debug!("look up the credentials for {server}");
    match docker_credential::get_credential(server) {
        Ok(credential) => Ok(Some(credential)),
        Err(CredentialRetrievalError::HelperFailure { stdout, .. })
            if stdout.to_lowercase().contains("not found") =>
        {
            Ok(podman_s_credential(registry))
        }
        Err(CredentialRetrievalError::HelperFailure { helper, stderr, .. }) => {
            let said = tail(&stderr, 3);
            bail!(
                Failure::failed(format!("the credential helper {helper} failed: {said}"))
                    .hint("log in to it again")
            )
        }
        Err(CredentialRetrievalError::HelperCommunicationError) => bail!(
            Failure::failed(format!(
                "cannot run the credential helper that Docker's config.json names for {registry}"
            ))
            .hint("put its docker-credential-* program on PATH")
        ),
        Err(_) => Ok(podman_s_credential(registry)),
    }
}

/// From the files that `podman login` and `skopeo login` write, in Podman's order. They name Docker
/// Hub `docker.io`.
fn podman_s_credential(registry: &str) -> Option<DockerCredential> {
    let uid = rustix::process::getuid().as_raw();
    let config = std::env::var_os("XDG_CONFIG_HOME").map(PathBuf::from);
    let config = config.or_else(|| Some(dirs::home_dir()?.join(".config")));
    let files = [
        std::env::var_os("REGISTRY_AUTH_FILE").map(PathBuf::from),
        Some(match std::env::var_os("XDG_RUNTIME_DIR") {
            Some(folder) => Path::new(&folder).join("containers/auth.json"),
            None => format!("/run/containers/{uid}/auth.json").into(),
        }),
        config.map(|folder| folder.join("containers/auth.json")),
    ];
    files.into_iter().flatten().find_map(|path| {
        docker_credential::get_credential_from_reader(std::fs::File::open(path).ok()?, registry)
            .ok()
    })
}
