//! Pushes and downloads through faults, TLS and proxies.

use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use crate::support::services::{Registry, Request, Server, reply};
use crate::support::{Outcome, Project, made_up, noise, sha256};

fn project() -> Project {
    made_up::project(
        (0..6)
            .map(|seed| {
                made_up::wheel(
                    &format!("w{seed}"),
                    "1",
                    "",
                    &[(
                        &format!("w{seed}.py"),
                        &noise(seed, 300_000 * seed as usize),
                    )],
                )
            })
            .collect(),
    )
}

/// Hands a request on as it is, so that the registry's answers name the proxy.
fn forward(host: &str, request: &Request, body: &mut dyn Read) -> Vec<u8> {
    use std::io::Write;
    let mut upstream = std::net::TcpStream::connect(host).unwrap();
    let headers: String = request
        .headers
        .iter()
        .map(|(name, value)| format!("{name}: {value}\r\n"))
        .collect();
    write!(
        upstream,
        "{} {} HTTP/1.0\r\n{headers}\r\n",
        request.method, request.url
    )
    .unwrap();
    let mut answer = Vec::new();
    let _ = std::io::copy(body, &mut upstream).and_then(|_| upstream.read_to_end(&mut answer));
    answer
}

/// Spoils `share` of each 256 requests. A token lasts for seven.
fn faulty(registry: &Registry, seed: u64, share: Arc<AtomicU8>) -> Server {
    let (host, mut count) = (registry.host.clone(), 0);
    Server::reading(move |request, body| {
        count += 1;
        let (dice, token) = (noise(seed << 32 | count, 3), format!("{}", count / 7));
        let is_fresh = request
            .headers
            .get("authorization")
            .is_some_and(|it| it[7..].parse::<u64>().unwrap() + 1 >= count / 7);
        let challenge = format!("Bearer realm=\"http://{}/token\"", request.headers["host"]);
        let answer = match dice[1] % 5 {
            _ if request.url.starts_with("/token") => {
                reply(200, &[], format!("{{\"token\":\"{token}\"}}"))
            }
            _ if !is_fresh => reply(401, &[("WWW-Authenticate", &challenge)], ""),
            _ if dice[0] >= share.load(Ordering::Relaxed) => forward(&host, request, body),
            0 => reply(429, &[("Retry-After", "0")], ""),
            1 => reply(503, &[], ""),
            2 => reply(307, &[("Location", &request.url)], ""),
            3 => {
                return std::io::copy(
                    &mut body.take(u64::from(dice[2]) * 500),
                    &mut std::io::sink(),
                )
                .map(|_| Vec::new())
                .unwrap_or_default();
            }
            _ => {
                let whole = forward(&host, request, body);
                whole[..whole.len() * usize::from(dice[2]) / 256].to_vec()
            }
        };
        let _ = std::io::copy(body, &mut std::io::sink());
        answer
    })
}

#[test]
#[ignore = "needs docker-registry and crane"]
fn a_push_through_a_faulty_proxy_is_whole_or_moves_no_tag_and_the_next_sends_the_rest() {
    let (project, mut completed) = (project(), Vec::new());
    for (seed, share) in [(1, 40), (2, 60), (3, 90), (4, 160), (5, 190)] {
        let (registry, share) = (Registry::start(None), Arc::new(AtomicU8::new(share)));
        let push = format!(
            "build --json --push --no-evidence -t {}/ml/a:b",
            faulty(&registry, seed, share.clone()).host
        );
        let first = project.run(&push);
        assert_eq!(
            registry.tags("ml/a").len(),
            usize::from(first.code == 0),
            "{}",
            first.stderr
        );
        completed.push(first.code == 0);
        share.store(0, Ordering::Relaxed);
        let before = registry.bytes();
        assert!(
            project.run(&push).ok().json()["uploaded_bytes"]
                .as_u64()
                .unwrap()
                <= registry.bytes() - before
        );
        project
            .shell(&format!("crane validate --remote {}/ml/a:b", registry.host))
            .ok();
    }
    assert!(
        completed.contains(&true) && completed.contains(&false),
        "{completed:?}"
    );
}

#[test]
#[ignore = "needs docker-registry and openssl"]
fn a_private_ca_is_trusted_from_certs_d_or_a_bundle() {
    let project = project();
    let certificates = "new='openssl req -x509 -newkey rsa:2048 -nodes -days 2'; $new -subj /CN=ca -keyout ca.key -out ca.crt
        $new -subj /CN=registry -keyout key -out crt -CA ca.crt -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    project.shell(certificates).ok();
    let registry = Registry::with(
        None,
        &format!(
            "tls: {{certificate: {0}/crt, key: {0}/key}}",
            project.path("").display()
        ),
    );
    let push = format!("build --push -t {}/ml/a:b", registry.host);
    project.run(&push).exits(1).says("certs.d");
    Outcome::of(project.command(&push).env("SSL_CERT_FILE", "ca.crt")).ok();
    project.write(
        format!("docker/certs.d/{}/ca.crt", registry.host),
        project.read("ca.crt"),
    );
    project.run(&format!("{push}2")).ok();
    assert_eq!(registry.tags("ml/a"), ["b", "b2"]);
}

#[test]
#[ignore = "needs docker-registry and skopeo"]
fn schema_2_goes_through_an_http_proxy() {
    let (project, registry) = (project(), Registry::start(None));
    let host = registry.host.clone();
    let proxy = Server::reading(move |request, body| {
        if request.method == "CONNECT" {
            reply(403, &[], "")
        } else {
            forward(&host, request, body)
        }
    });
    project.append("[image]\nformat = 'docker'\n");
    // Nothing listens on that port, so the proxy is the only way.
    let mut push = project.command("build --push -t 127.0.0.1:1/ml/a:b");
    Outcome::of(
        push.envs(
            ["http_proxy", "HTTP_PROXY", "https_proxy", "HTTPS_PROXY"]
                .map(|name| (name, format!("http://{}", proxy.host))),
        )
        .env_remove("no_proxy")
        .env_remove("NO_PROXY"),
    )
    .ok();
    project
        .shell(&format!(
            "skopeo inspect --raw --tls-verify=false docker://{}/ml/a:b",
            registry.host
        ))
        .ok()
        .says("docker.distribution.manifest.v2");
}

#[test]
fn a_download_resumes_where_it_was_cut_and_a_wrong_hash_is_never_used() {
    let (project, bytes) = (made_up::project(Vec::new()), noise(7, 300_000));
    let hash = sha256(&bytes);
    let server = Server::start(move |request| {
        let from = request
            .headers
            .get("range")
            .map_or(0, |range| range[6..range.len() - 1].parse().unwrap());
        reply(if from == 0 { 200 } else { 206 }, &[], &bytes[from..])
            .into_iter()
            .take(70_000)
            .collect()
    });
    project.append(&format!(
        "[[files]]\nurl = 'http://{}/data'\nsha256 = '{hash}'\ndest = '/data'\n",
        server.host
    ));
    assert_eq!(
        project.run("build --json -o oci:out").ok().json()["downloaded_bytes"],
        300_000
    );
    assert_eq!(project.files("out")["data"].2, hash);
    project.replace(&hash, &"0".repeat(64));
    project.run("build").exits(1).says("expected sha256:000");
}

#[test]
fn a_server_that_hangs_up_is_asked_five_times() {
    let asked = Arc::new(AtomicU8::new(0));
    let count = asked.clone();
    let mute = Server::resetting(move || _ = count.fetch_add(1, Ordering::Relaxed)).host;
    let project = made_up::project_on_index(made_up::wheel("w", "1", "", &[]), &mute, None);
    project
        .run("build")
        .exits(1)
        .says(&format!("cannot fetch http://{mute}/w/"));
    assert_eq!(asked.swap(0, Ordering::Relaxed), 5);

    let challenge = format!("Bearer realm=\"http://{mute}/token\"");
    let registry = Server::start(move |_| reply(401, &[("WWW-Authenticate", &challenge)], ""));
    project
        .run(&format!("smoke {}/a:b", registry.host))
        .exits(1)
        .says(&format!("cannot reach {mute}"));
    assert_eq!(asked.load(Ordering::Relaxed), 5);
}
