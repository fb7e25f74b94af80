//! What every image has without being asked: its variables, certificates and time zones, and one
//! copy of each package.

use crate::support::services::free_port;
use crate::support::{CPU, OLD, Project, made_up};

#[test]
fn a_variable_may_extend_the_image_s_own() {
    let project = made_up::project(Vec::new());
    project.append("[image]\nenv = { PATH = '/opt/tools/bin:$PATH' }\n");
    project.run("build -o oci:out").ok();
    let variables = project.layout("out").1["config"]["Env"].to_string();
    assert!(
        variables.contains("\"PATH=/opt/tools/bin:/opt/python/bin:/usr/local/sbin:"),
        "{variables}"
    );
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn python_finds_a_time_zone() {
    let project = Project::small("");
    let code = "import time; print(time.strftime('%Z', time.localtime(0)))";
    let job = project.run(&format!("run -e TZ=Asia/Tokyo -- python -c \"{code}\""));
    assert_eq!(job.ok().stdout, "JST\n");
}

#[test]
#[ignore = "needs the package registries, a runtime and openssl"]
fn python_requests_and_pip_trust_a_certificate_that_a_step_has_added() {
    let project = Project::real(&format!(
        "{CPU}[app]\nsource = 'app'\ninclude = ['key.pem']\n"
    ));
    let make = "mkdir app; openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost \
        -addext subjectAltName=DNS:localhost -keyout app/key.pem -out app/ours.crt";
    project.shell(make).ok();
    let clients = r#"
import http.server, ssl, subprocess, sys, threading, urllib.request
import requests

context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("ours.crt", "key.pem")
server = http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), http.server.SimpleHTTPRequestHandler)
server.socket = context.wrap_socket(server.socket, server_side=True)
threading.Thread(target=server.serve_forever, daemon=True).start()
url = "https://localhost:" + sys.argv[1]
urllib.request.urlopen(url)
requests.get(url).raise_for_status()
subprocess.check_call(["pip", "install", "--dry-run", "--retries=0", url + "/" + sys.argv[2]])
"#;
    project.write("app/clients.py", clients);
    let (wheel, bytes) = made_up::wheel("served", "1", "", &[]);
    project.write(format!("app/{wheel}"), bytes);
    let run = format!("run --rm -- python clients.py {} {wheel}", free_port());
    project.run(&run).exits(1).says("CERTIFICATE_VERIFY_FAILED");

    project.append(
        "[[files]]\nsource = 'app/ours.crt'\ndest = '/usr/local/share/ca-certificates/'\n\
         [[run]]\ncommand = 'update-ca-certificates'\n",
    );
    project.run(&run).ok().says("Would install served-1");
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn slow_on_a_base_of_our_own_making_each_package_is_there_once() {
    let project = Project::real(&format!("{OLD}[pip]\npackages = ['flask==1.1.4']\n"));
    project.run("build --smoke none -o oci:base").ok();
    project.replace("flask==1.1.4", "flask==2.2.5");
    project.replace("\"1.15\"", "\"1.14\"\npython = '3.7'");
    project.append("[base]\nimage = 'oci:base'\n");
    project.run("build").ok().says("cpu-verified");
    let list = "cd /opt/python/lib/*/site-packages; ls -d [fF]lask-* tensorflow-* tensorflow_c*; ls flask/_compat*";
    let job = project.run(&format!("run -- sh -c '{list}'"));
    assert_eq!(
        job.stdout.to_lowercase(),
        "flask-2.2.5.dist-info\ntensorflow-1.14.0.dist-info\n"
    );
}
