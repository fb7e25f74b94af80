//! URLs as they may be shown or kept.

use url::{Position, Url};

pub fn without_credentials(url: &Url) -> Url {
    let mut url = url.clone();
    let _ = url.set_username("");
    let _ = url.set_password(None);
    super::url_secrets::concealed(url)
}

/// The host and the port.
pub fn server_of(url: &Url) -> &str {
    &url[Position::BeforeHost..Position::AfterPort]
}

/// The URL for a log. It has no query either, since a signed URL holds its secret there.
pub fn loggable(url: &Url) -> String {
    let path = super::url_secrets::conceal(url.path());
    format!("{}://{}{path}", url.scheme(), server_of(url))
}

/// The last part of the path, decoded.
pub fn file_name(url: &Url) -> String {
    let last = url.path().rsplit('/').next().unwrap_or_default();
    percent_encoding::percent_decode_str(last)
        .decode_utf8_lossy()
        .into_owned()
}

/// The URL of an index, a mirror or a file.
pub fn web_url(text: &str) -> anyhow::Result<Url> {
    let url = Url::parse(text.trim()).ok();
    let url = url.filter(|url| ["http", "https", "file"].contains(&url.scheme()));
    let failure = super::error::Failure::usage("this is not a URL");
    Ok(url.ok_or(failure.hint("start it with https://, http:// or file://"))?)
}
