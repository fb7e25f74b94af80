//! The mirrors to use: the spec's, or else those that this machine's own package tools are set to.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rattler_conda_types::{Channel, ChannelConfig};
use url::Url;

use super::apt_sources::{archives_in, security_beside};
use super::private::PrivateIndex;
use crate::layer::folder::Rules;
use crate::net::{under, with_credentials_of};
use crate::project::{Origin, PackageSources, Pin};
use crate::spec::{Spec, WebUrl};
use crate::util::url_secrets;
use crate::util::urls::without_credentials;

/// Where one spec's files come from.
pub struct Mirrors {
    /// The spec's folder.
    pub folder: PathBuf,
    /// Which files of a project on this machine are taken.
    pub source_rules: Rules,
    /// Nothing stands for uv's default.
    pub index: Option<Url>,
    pub extra_indexes: Vec<Url>,
    pub conda: Url,
    /// Debian's main archive and its security archive.
    pub debian: Option<[Url; 2]>,
    pub private: Vec<PrivateIndex>,
    /// What the project's files say of where its Python packages may come from.
    pub limits: PackageSources,
    /// Other URLs of the spec, for their credentials.
    pub others: Vec<Url>,
}

impl Mirrors {
    /// Adds the credentials that this machine's settings hold for the URL's server, and fills in its
    /// variables. A lock never has either.
    pub fn with_credentials(&self, url: Url) -> Url {
        if let Some(whole) = self
            .others
            .iter()
            .find(|other| without_credentials(other) == url)
        {
            return self.with_login(whole.clone());
        }
        self.with_login(url_secrets::revealed(url))
    }

    fn with_login(&self, url: Url) -> Url {
        if !url.username().is_empty() {
            return url;
        }
        let private = self
            .private
            .iter()
            .filter(|index| index.settings.url.0.origin() == url.origin());
        let mut known: Vec<&Url> = private.map(PrivateIndex::url).collect();
        known.extend(&self.index);
        known.extend(&self.extra_indexes);
        known.push(&self.conda);
        known.extend(self.debian.iter().flatten());
        known.extend(&self.others);
        with_credentials_of(url, known)
    }

    pub fn find(spec: Option<&Spec>) -> Result<Self> {
        let own = |pick: fn(&Spec) -> &Option<WebUrl>| {
            spec.and_then(|spec| pick(spec).clone()).map(|url| url.0)
        };
        let mut extra_indexes: Vec<Url> = spec
            .iter()
            .flat_map(|spec| &spec.pip.extra_index_urls)
            .map(|url| url.0.clone())
            .collect();
        extra_indexes.extend(
            spec.iter()
                .flat_map(|spec| spec.pins.sources.extra_indexes.clone()),
        );
        extra_indexes.extend(index_setting(
            "extra-index-url",
            &["UV_INDEX", "UV_EXTRA_INDEX_URL"],
        )?);
        let index = index_setting("index-url", &["UV_DEFAULT_INDEX", "UV_INDEX_URL"])?.pop();
        let debian_setting =
            urls("IMGFORGE_DEBIAN_MIRROR", variable("IMGFORGE_DEBIAN_MIRROR"))?.pop();
        let debian = own(|spec| &spec.base.mirror).or(debian_setting);
        let mirrors = Self {
            limits: spec.map(|it| it.pins.sources.clone()).unwrap_or_default(),
            folder: spec.map_or(".".as_ref(), Spec::folder).to_owned(),
            source_rules: spec
                .map(Spec::source_rules)
                .transpose()?
                .unwrap_or_default(),
            index: own(|spec| &spec.pip.index_url)
                .or(spec.and_then(|spec| spec.pins.sources.index.clone()))
                .or(index),
            private: spec
                .iter()
                .flat_map(|spec| &spec.pip.indexes)
                .map(PrivateIndex::new)
                .collect(),
            others: spec.map(other_urls).unwrap_or_default(),
            extra_indexes,
            conda: own(|spec| &spec.conda.channel).map_or_else(conda_forge, Ok)?,
            debian: debian
                .map(|main| [main.clone(), security_beside(&main)])
                .or_else(|| archives_in(Path::new("/etc"))),
        };
        mirrors.settings().for_each(url_secrets::remember_setting);
        Ok(mirrors)
    }

    /// The URLs under which many files lie. Services put tokens into their paths.
    fn settings(&self) -> impl Iterator<Item = &Url> {
        let private = self.private.iter().map(|index| &index.settings.url.0);
        let indexes = self.index.iter().chain(&self.extra_indexes).chain(private);
        let archives = self.debian.iter().flatten().chain([&self.conda]);
        indexes
            .chain(self.limits.find_links.iter().filter_map(Origin::url))
            .chain(archives)
    }
}

fn other_urls(spec: &Spec) -> Vec<Url> {
    let direct = spec.pins.wanted.iter().filter_map(|pin| match &pin.value {
        Pin::Direct {
            origin: Origin::Url(url),
            ..
        } => Some(url.clone()),
        _ => None,
    });
    let locked = spec.pins.sources.locked_files.values().flatten();
    let links = locked
        .filter_map(|file| file.origin.as_ref())
        .chain(&spec.pins.sources.find_links);
    let links = links.filter_map(|link| link.url().cloned());
    let archives = spec.apt.sources.iter().map(|source| source.url.0.clone());
    archives.chain(direct).chain(links).collect()
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name)
        .ok()
        .filter(|value| !value.trim().is_empty())
}

fn urls(setting: &str, text: Option<String>) -> Result<Vec<Url>> {
    // uv lets an index have a name in front, as in `company=https://…`.
    let parse = |word: &str| {
        word.split_once('=')
            .filter(|(name, _)| !name.contains(':'))
            .map_or(word, |(_, url)| url)
            .parse()
    };
    let parsed: Result<_, _> = text
        .unwrap_or_default()
        .split_whitespace()
        .map(parse)
        .collect();
    parsed.with_context(|| format!("this machine's `{setting}` setting is not a URL"))
}

/// A setting from pip's variable, uv's variables, pip's files or uv's files, in that order.
fn index_setting(key: &str, uv_variables: &[&str]) -> Result<Vec<Url>> {
    let home = dirs::home_dir().unwrap_or_default();
    let config = variable("XDG_CONFIG_HOME").map_or(home.join(".config"), PathBuf::from);
    let pip_variable = format!("PIP_{}", key.to_uppercase().replace('-', "_"));
    let from_variables = [pip_variable.as_str()]
        .iter()
        .chain(uv_variables)
        .find_map(|name| variable(name));
    let from_pip = || {
        let usual = [
            config.join("pip/pip.conf"),
            home.join(".pip/pip.conf"),
            "/etc/pip.conf".into(),
            "/etc/xdg/pip/pip.conf".into(),
        ];
        variable("PIP_CONFIG_FILE")
            .map(PathBuf::from)
            .into_iter()
            .chain(usual)
            .find_map(|path| {
                let mut ini = configparser::ini::Ini::new();
                ini.set_multiline(true);
                ini.set_inline_comment_symbols(Some(&[]));
                ini.load(path).ok()?;
                ["install", "global"].iter().find_map(|section| {
                    ini.get(section, key)
                        .or(ini.get(section, &key.replace('-', "_")))
                })
            })
    };
    let from_uv = || {
        [config.join("uv/uv.toml"), "/etc/uv/uv.toml".into()]
            .iter()
            .find_map(|path| uv_setting(path, key))
    };
    urls(key, from_variables.or_else(from_pip).or_else(from_uv))
}

fn uv_setting(path: &Path, key: &str) -> Option<String> {
    let table: toml::Table = std::fs::read_to_string(path).ok()?.parse().ok()?;
    let flag =
        |index: &toml::Value, name| index.get(name).and_then(toml::Value::as_bool) == Some(true);
    let indexes = table
        .get("index")
        .and_then(toml::Value::as_array)
        .into_iter()
        .flatten();
    let indexes = indexes
        .filter(|index| !flag(index, "explicit") && flag(index, "default") == (key == "index-url"));
    let plain = table
        .get(key)
        .or_else(|| table.get("pip")?.get(key))
        .into_iter();
    let plain = plain.flat_map(|value| {
        value
            .as_array()
            .map_or(std::slice::from_ref(value), Vec::as_slice)
    });
    let found: Vec<&str> = plain
        .chain(indexes.filter_map(|index| index.get("url")))
        .filter_map(toml::Value::as_str)
        .collect();
    (!found.is_empty()).then(|| found.join(" "))
}

fn conda_forge() -> Result<Url> {
    let home = dirs::home_dir().unwrap_or_default();
    let usual = [
        home.join(".condarc"),
        home.join(".mambarc"),
        home.join(".config/conda/.condarc"),
        "/etc/conda/.condarc".into(),
    ];
    let from_file = |path: PathBuf| {
        let settings: yaml_serde::Value =
            yaml_serde::from_str(&std::fs::read_to_string(path).ok()?).ok()?;
        Some(
            settings["custom_channels"]["conda-forge"]
                .as_str()
                .or(settings["channel_alias"].as_str())?
                .to_owned(),
        )
    };
    let from_files = || {
        variable("CONDARC")
            .map(PathBuf::from)
            .into_iter()
            .chain(usual)
            .find_map(from_file)
    };
    let setting = variable("CONDA_CHANNEL_ALIAS").or_else(from_files);
    match urls("channel_alias", setting)?.pop() {
        Some(alias) => under(&alias, "conda-forge/"),
        None => Ok(Channel::from_name(
            "conda-forge",
            &ChannelConfig::default_with_root_dir("/".into()),
        )
        .base_url
        .into()),
    }
}
