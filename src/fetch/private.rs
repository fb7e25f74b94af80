//! `[[pip.indexes]]`, and where their credentials come from.

use std::process::Command;
use std::sync::OnceLock;

use percent_encoding::percent_decode_str;
use url::Url;

use crate::net::with_login;
use crate::spec::Index;
use crate::util::events;
use crate::util::names::normalise;
use crate::util::process::logged;
use crate::util::urls::without_credentials;

pub struct PrivateIndex {
    pub settings: Index,
    /// The keyring can take a second, so it is asked only when something is fetched.
    with_credentials: OnceLock<Url>,
}

impl PrivateIndex {
    pub fn new(settings: &Index) -> Self {
        Self {
            settings: settings.clone(),
            with_credentials: OnceLock::new(),
        }
    }

    pub fn packages(&self) -> impl Iterator<Item = pep508_rs::PackageName> {
        self.settings
            .packages
            .iter()
            .filter_map(|name| name.parse().ok())
    }

    pub fn url(&self) -> &Url {
        self.with_credentials.get_or_init(|| {
            let Index {
                name, url, keyring, ..
            } = &self.settings;
            let name = normalise(name).replace('-', "_").to_uppercase();
            let url = url.0.clone();
            let variable = |part| {
                ["IMGFORGE", "UV"]
                    .iter()
                    .find_map(|tool| std::env::var(format!("{tool}_INDEX_{name}_{part}")).ok())
            };
            let own = Some(
                percent_decode_str(url.username())
                    .decode_utf8_lossy()
                    .into_owned(),
            )
            .filter(|name| !name.is_empty());
            // Google's keyring backend knows this name, and an index that takes a token takes any.
            let usual = match keyring {
                true => "oauth2accesstoken",
                false => "__token__",
            };
            let user = variable("USERNAME").or(own).unwrap_or(usual.into());
            let mut password = variable("PASSWORD");
            if password.is_none() && *keyring {
                password = ask_keyring(&url, &user);
            }
            match password {
                Some(password) => with_login(url, &user, Some(&password)),
                None => url,
            }
        })
    }
}

fn ask_keyring(url: &Url, user: &str) -> Option<String> {
    let ask = |service: &str| {
        let output = logged(Command::new("keyring").args(["get", service, user]))
            .output()
            .ok()
            .filter(|output| output.status.success())?;
        Some(String::from_utf8_lossy(&output.stdout).trim().to_owned())
    };
    let url = without_credentials(url);
    let password = ask(url.as_str()).or_else(|| ask(url.authority()));
    if password.is_none() {
        events::warn(format!(
            "`keyring get {url} {user}` gave no password; is keyring on PATH, and logged in?"
        ));
    }
    password
}
