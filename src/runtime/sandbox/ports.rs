//! Publishes a port of the sandbox, which shares this machine's network, under another number.

use std::io;
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use anyhow::{Context, Result};

/// Listens until it is dropped.
pub struct Forward {
    host: u16,
    is_over: Arc<AtomicBool>,
}

impl Forward {
    pub fn start(host: u16, inside: u16) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, host))
            .with_context(|| format!("cannot publish port {host}"))?;
        let is_over = Arc::new(AtomicBool::new(false));
        let seen = is_over.clone();
        thread::spawn(move || {
            let clients = listener
                .incoming()
                .take_while(|_| !seen.load(Ordering::Relaxed));
            for client in clients.flatten() {
                thread::spawn(move || join(&client, inside));
            }
        });
        Ok(Self { host, is_over })
    }
}

impl Drop for Forward {
    fn drop(&mut self) {
        self.is_over.store(true, Ordering::Relaxed);
        // Wakes the listener.
        let _ = TcpStream::connect((Ipv4Addr::LOCALHOST, self.host));
    }
}

fn join(client: &TcpStream, port: u16) -> io::Result<()> {
    let server = &TcpStream::connect(("localhost", port))?;
    let pass = |mut from: &TcpStream, mut to: &TcpStream| {
        let _ = io::copy(&mut from, &mut to);
        to.shutdown(Shutdown::Write)
    };
    thread::scope(|scope| {
        scope.spawn(|| pass(client, server));
        pass(server, client)
    })
}
