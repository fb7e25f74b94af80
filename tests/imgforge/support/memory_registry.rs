//! A registry in this process, which keeps a log and misbehaves as a test tells it to. Like the
//! stock one, it has no Referrers API.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Value, json};

use super::services::{Request, Server, read_request, reply};
use super::{Project, sha256};

/// The query of every upload's address. Real registries put a signed state there.
pub const UPLOAD_QUERY: &str = "_state=signed-by-the-registry";
pub const PASSWORD: &str = "hunter2";
/// `me` with that password, as Basic has them.
pub const LOGIN: &str = "bWU6aHVudGVyMg==";
pub const TOKEN: &str = "a-token-for-pushing";
/// Longer than any test waits.
const FOR_EVER: Duration = Duration::from_secs(600);

pub struct MemoryRegistry {
    pub host: String,
    state: Arc<Mutex<State>>,
}

/// What the registry does with one request.
#[derive(Clone)]
pub enum Conduct {
    Serve,
    /// Sends these bytes in place of its answer.
    Reply(Vec<u8>),
    /// Reads none of the request's body, and never answers.
    Ignore,
    /// Reads the whole request, and never answers.
    Swallow,
    /// Reads the whole request, and answers after this long.
    Delay(Duration),
    /// Sends all of its answer but the last bytes.
    StallInBody,
    /// Sends its answer in ten parts, with this pause after each.
    Trickle(Duration),
    /// Sends a manifest with a space added, under the digest of the true one.
    Garble,
}

type Rule = Box<dyn FnMut(&Request) -> Conduct + Send>;

#[derive(Default)]
struct State {
    /// By digest. All repositories share them.
    blobs: BTreeMap<String, Vec<u8>>,
    /// By repository, and then by tag or digest.
    manifests: BTreeMap<String, BTreeMap<String, Manifest>>,
    log: Vec<Request>,
    rule: Option<Rule>,
}

#[derive(Clone)]
struct Manifest {
    media_type: String,
    bytes: Vec<u8>,
}

impl MemoryRegistry {
    pub fn start() -> Self {
        let state = Arc::new(Mutex::new(State::default()));
        let shared = state.clone();
        let server = Server::threaded(move |stream| _ = serve(&shared, &stream));
        Self {
            host: server.host,
            state,
        }
    }

    /// From now on `rule` decides on each request, and the log starts afresh.
    pub fn follow(&self, rule: impl FnMut(&Request) -> Conduct + Send + 'static) {
        let mut state = self.state.lock().unwrap();
        state.rule = Some(Box::new(rule));
        state.log.clear();
    }

    /// Misbehaves at each request that `picks` picks.
    pub fn always(&self, conduct: Conduct, picks: impl Fn(&Request) -> bool + Send + 'static) {
        self.follow(move |request| match picks(request) {
            true => conduct.clone(),
            false => Conduct::Serve,
        });
    }

    /// Misbehaves at the first request that `picks` picks.
    pub fn once(&self, conduct: Conduct, picks: impl Fn(&Request) -> bool + Send + 'static) {
        let mut unused = Some(conduct);
        self.follow(move |request| unused.take_if(|_| picks(request)).unwrap_or(Conduct::Serve));
    }

    /// Takes nothing but a token, which it gives for `LOGIN`. It refuses with a header for each of
    /// `challenges`, in which `REALM` stands for its token service.
    pub fn demand_a_token(&self, challenges: &[&str]) {
        let realm = format!("http://{}/token", self.host);
        let challenges: Vec<String> = challenges
            .iter()
            .map(|it| it.replace("REALM", &realm))
            .collect();
        let headers: Vec<_> = challenges
            .iter()
            .map(|it| ("WWW-Authenticate", it.as_str()))
            .collect();
        let refusal = reply(401, &headers, "");
        self.follow(move |request| {
            let given = request
                .headers
                .get("authorization")
                .cloned()
                .unwrap_or_default();
            if request.url.starts_with("/token") && given == format!("Basic {LOGIN}") {
                Conduct::Reply(reply(200, &[], json!({ "token": TOKEN }).to_string()))
            } else if given == format!("Bearer {TOKEN}") {
                Conduct::Serve
            } else {
                Conduct::Reply(refusal.clone())
            }
        });
    }

    pub fn log_in(&self, project: &Project) {
        let config = json!({ "auths": { &self.host: { "auth": LOGIN } } });
        project.write("docker/config.json", config.to_string());
    }

    pub fn log(&self) -> Vec<Request> {
        self.state.lock().unwrap().log.clone()
    }

    /// How many of the requests in the log `picks` picks.
    pub fn count(&self, picks: impl Fn(&Request) -> bool) -> usize {
        self.log().iter().filter(|request| picks(request)).count()
    }

    /// Holds `bytes` as a blob, and gives its URL.
    pub fn hold(&self, bytes: &[u8]) -> String {
        let digest = digest_of(bytes);
        let url = format!("http://{}/v2/files/blobs/{digest}", self.host);
        self.state
            .lock()
            .unwrap()
            .blobs
            .insert(digest, bytes.into());
        url
    }

    /// The tags of a repository, less those that list referrers.
    pub fn tags(&self, repository: &str) -> Vec<String> {
        let versions = self.manifests(repository).into_keys();
        versions.filter(|it| !it.starts_with("sha256")).collect()
    }

    /// The artifact types of what is attached to an image.
    pub fn attached(&self, repository: &str, digest: &str) -> BTreeSet<String> {
        self.manifests(repository)
            .values()
            .map(|manifest| serde_json::from_slice::<Value>(&manifest.bytes).unwrap())
            .filter(|manifest| manifest["subject"]["digest"] == digest)
            .map(|manifest| {
                let of_config = &manifest["config"]["mediaType"];
                let kind = manifest.get("artifactType").unwrap_or(of_config);
                kind.as_str().unwrap().to_owned()
            })
            .collect()
    }

    fn manifests(&self, repository: &str) -> BTreeMap<String, Manifest> {
        let state = self.state.lock().unwrap();
        state.manifests.get(repository).cloned().unwrap_or_default()
    }
}

fn digest_of(bytes: &[u8]) -> String {
    format!("sha256:{}", sha256(bytes))
}

fn serve(state: &Mutex<State>, mut stream: &TcpStream) -> Option<()> {
    let (request, mut reader) = read_request(stream)?;
    let conduct = state.lock().unwrap().decide(&request);
    if matches!(conduct, Conduct::Ignore) {
        std::thread::sleep(FOR_EVER);
    }
    let mut body = Vec::new();
    reader.read_to_end(&mut body).ok()?;
    let is_garbled = matches!(conduct, Conduct::Garble);
    let answer = || state.lock().unwrap().answer(&request, body, is_garbled);
    match conduct {
        Conduct::Serve | Conduct::Garble => stream.write_all(&answer()).ok()?,
        Conduct::Reply(bytes) => stream.write_all(&bytes).ok()?,
        Conduct::Ignore | Conduct::Swallow => std::thread::sleep(FOR_EVER),
        Conduct::Delay(pause) => {
            std::thread::sleep(pause);
            stream.write_all(&answer()).ok()?;
        }
        Conduct::StallInBody => {
            let whole = answer();
            stream.write_all(&whole[..whole.len() - 10]).ok()?;
            std::thread::sleep(FOR_EVER);
        }
        Conduct::Trickle(pause) => {
            let whole = answer();
            for part in whole.chunks(whole.len().div_ceil(10)) {
                stream.write_all(part).ok()?;
                std::thread::sleep(pause);
            }
        }
    }
    Some(())
}

impl State {
    fn decide(&mut self, request: &Request) -> Conduct {
        self.log.push(request.clone());
        let rule = self.rule.as_mut();
        rule.map_or(Conduct::Serve, |rule| rule(request))
    }

    fn answer(&mut self, request: &Request, body: Vec<u8>, is_garbled: bool) -> Vec<u8> {
        let path = request.url.split('?').next().unwrap();
        let path = path.trim_start_matches("/v2/");
        if let Some((repository, _)) = path.split_once("/blobs/uploads/") {
            return self.upload(request, repository, body);
        }
        if let Some((_, digest)) = path.split_once("/blobs/") {
            return self.blob(request, digest);
        }
        let Some((repository, version)) = path.split_once("/manifests/") else {
            return reply(if path.is_empty() { 200 } else { 404 }, &[], "");
        };
        let manifests = self.manifests.entry(repository.into()).or_default();
        if request.method == "PUT" {
            let manifest = Manifest {
                media_type: request.headers["content-type"].clone(),
                bytes: body,
            };
            manifests.insert(digest_of(&manifest.bytes), manifest.clone());
            manifests.insert(version.into(), manifest);
            return reply(201, &[], "");
        }
        let Some(Manifest { media_type, bytes }) = manifests.get(version) else {
            return reply(404, &[], "");
        };
        let digest = digest_of(bytes);
        let headers = [
            ("Content-Type", media_type.as_str()),
            ("Docker-Content-Digest", digest.as_str()),
        ];
        let added: &[u8] = if is_garbled { b" " } else { b"" };
        reply(200, &headers, [bytes, added].concat())
    }

    fn upload(&mut self, request: &Request, repository: &str, body: Vec<u8>) -> Vec<u8> {
        let location = format!("/v2/{repository}/blobs/uploads/1?{UPLOAD_QUERY}");
        match request.method.as_str() {
            "POST" => reply(202, &[("Location", &location)], ""),
            "PUT" if request.url.contains(&sha256(&body)) => {
                self.blobs.insert(digest_of(&body), body);
                reply(201, &[], "")
            }
            "DELETE" => reply(204, &[], ""),
            _ => reply(400, &[], ""),
        }
    }

    /// Takes no notice of a range, which a server may do.
    fn blob(&self, request: &Request, digest: &str) -> Vec<u8> {
        match self.blobs.get(digest) {
            Some(_) if request.method == "HEAD" => reply(200, &[], ""),
            Some(bytes) => reply(200, &[], bytes),
            None => reply(404, &[], ""),
        }
    }
}
