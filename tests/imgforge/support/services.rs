//! Servers on loopback, and images in the engine.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

/// Debian's `docker-registry`.
pub struct Registry {
    pub host: String,
    folder: tempfile::TempDir,
    child: Child,
}

impl Registry {
    /// `htpasswd` switches basic auth on.
    pub fn start(htpasswd: Option<&str>) -> Self {
        Self::with(htpasswd, "")
    }

    /// `http` holds more of the settings under that key.
    pub fn with(htpasswd: Option<&str>, http: &str) -> Self {
        let (folder, host) = (
            tempfile::tempdir().unwrap(),
            format!("127.0.0.1:{}", free_port()),
        );
        let root = folder.path().display();
        let mut config = format!(
            "version: 0.1\nstorage: {{filesystem: {{rootdirectory: {root}/data}}}}\nhttp: {{addr: '{host}', {http}}}\n"
        );
        if let Some(line) = htpasswd {
            std::fs::write(folder.path().join("htpasswd"), line).unwrap();
            config += &format!("auth: {{htpasswd: {{realm: test, path: {root}/htpasswd}}}}\n");
        }
        std::fs::write(folder.path().join("config.yml"), config).unwrap();
        let mut command = Command::new("docker-registry");
        command
            .arg("serve")
            .arg(folder.path().join("config.yml"))
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let child = command.spawn().expect("docker-registry is installed");
        wait_for(&host);
        Self {
            host,
            folder,
            child,
        }
    }

    /// Its root folder, from which another registry can serve the same images.
    pub fn storage(&self) -> std::path::PathBuf {
        self.folder.path().join("data")
    }

    /// The tags of a repository, less those that list referrers.
    pub fn tags(&self, repository: &str) -> Vec<String> {
        let folder = self.folder.path().join(format!(
            "data/docker/registry/v2/repositories/{repository}/_manifests/tags"
        ));
        let names = std::fs::read_dir(folder)
            .into_iter()
            .flatten()
            .map(|entry| entry.unwrap().file_name().into_string().unwrap());
        names
            .filter(|name| !name.starts_with("sha256-"))
            .collect::<std::collections::BTreeSet<_>>()
            .into_iter()
            .collect()
    }

    /// The size of all its blobs and manifests.
    pub fn bytes(&self) -> u64 {
        let files = walkdir::WalkDir::new(self.folder.path().join("data/docker/registry/v2/blobs"))
            .into_iter()
            .flatten();
        files
            .filter(|it| it.file_type().is_file())
            .map(|it| it.metadata().unwrap().len())
            .sum()
    }

    /// Whether it holds no blob, and so no manifest or tag.
    pub fn is_empty(&self) -> bool {
        !self
            .folder
            .path()
            .join("data/docker/registry/v2/blobs")
            .exists()
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port()
}

pub fn wait_for(host: &str) {
    let answers = |_| {
        std::thread::sleep(Duration::from_millis(50));
        TcpStream::connect(host).is_ok()
    };
    assert!((0..600).any(answers), "nothing listens on {host}");
}

/// Answers one request on each connection, with any bytes at all, so that a test can make faults.
pub struct Server {
    pub host: String,
}

#[derive(Clone)]
pub struct Request {
    pub method: String,
    pub url: String,
    /// By their names in lower case.
    pub headers: BTreeMap<String, String>,
}

impl Server {
    pub fn start(mut answer: impl FnMut(&Request) -> Vec<u8> + Send + 'static) -> Self {
        Self::reading(move |request, body| {
            std::io::copy(body, &mut std::io::sink())
                .map(|_| answer(request))
                .unwrap_or_default()
        })
    }

    /// `answer` reads as much of the body as it likes.
    pub fn reading(
        mut answer: impl FnMut(&Request, &mut dyn Read) -> Vec<u8> + Send + 'static,
    ) -> Self {
        Self::listening(move |stream| {
            let bytes =
                read_request(&stream).map(|(request, mut body)| answer(&request, &mut body));
            let _ = (&stream).write_all(&bytes.unwrap_or_default());
        })
    }

    /// Resets each connection, by closing it with a request unread.
    pub fn resetting(on_each: impl Fn() + Send + 'static) -> Self {
        Self::listening(move |stream| stream.peek(&mut [0]).map_or((), |_| on_each()))
    }

    /// Gives each connection a thread, so that one may stall while the others are served.
    pub fn threaded(serve: impl Fn(TcpStream) + Clone + Send + 'static) -> Self {
        Self::listening(move |stream| {
            let serve = serve.clone();
            std::thread::spawn(move || serve(stream));
        })
    }

    fn listening(serve: impl FnMut(TcpStream) + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let host = listener.local_addr().unwrap().to_string();
        std::thread::spawn(move || listener.incoming().flatten().for_each(serve));
        Self { host }
    }

    /// Serves a folder. With `authorization`, only to requests that have that header.
    pub fn folder(root: std::path::PathBuf, authorization: Option<&'static str>) -> Self {
        Self::start(move |request| {
            let path = root.join(request.url.trim_start_matches('/').replace("%2B", "+"));
            match std::fs::read(if path.is_dir() {
                path.join("index.html")
            } else {
                path
            }) {
                _ if authorization.is_some()
                    && request.headers.get("authorization").map(String::as_str)
                        != authorization =>
                {
                    reply(401, &[], "")
                }
                Ok(bytes) => reply(200, &[("Content-Type", "text/html")], bytes),
                Err(_) => reply(404, &[], ""),
            }
        })
    }
}

pub(super) fn read_request(stream: &TcpStream) -> Option<(Request, impl Read)> {
    stream
        .set_read_timeout(Some(Duration::from_secs(10)))
        .ok()?;
    let mut reader = BufReader::new(stream);
    // A client that tries TLS first starts with no letter.
    reader
        .fill_buf()
        .ok()?
        .first()
        .filter(|byte| byte.is_ascii_uppercase())?;
    let head: Vec<String> = reader
        .by_ref()
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty())
        .collect();
    let headers = head.iter().filter_map(|line| line.split_once(": "));
    let headers: BTreeMap<_, _> = headers
        .map(|(name, value)| (name.to_lowercase(), value.to_owned()))
        .collect();
    let length = headers
        .get("content-length")
        .map_or(0, |length| length.parse().unwrap());

    let mut words = head.first()?.split(' ').map(str::to_owned);
    Some((
        Request {
            method: words.next()?,
            url: words.next()?,
            headers,
        },
        reader.take(length),
    ))
}

pub fn reply(status: u16, headers: &[(&str, &str)], body: impl AsRef<[u8]>) -> Vec<u8> {
    let headers: String = headers
        .iter()
        .map(|(name, value)| format!("{name}: {value}\r\n"))
        .collect();
    let head = format!(
        "HTTP/1.1 {status} -\r\nConnection: close\r\nContent-Length: {}\r\n{headers}\r\n",
        body.as_ref().len()
    );
    [head.as_bytes(), body.as_ref()].concat()
}

/// The name of an image in the engine.
pub struct Loaded(pub String);

impl Loaded {
    pub fn named(name: &str) -> Self {
        Self(format!("imgforge-test-{}:{name}", std::process::id()))
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        let _ = Command::new("docker")
            .args(["rmi", "--force", &self.0])
            .output();
    }
}
