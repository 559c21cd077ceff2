//! Web addresses, and the logins that go with them.

use keelson_spec::{Artifacts, WebAddress};
use percent_encoding::percent_decode_str;
use url::{Position, Url};

/// For messages: a query may hold a signature or a token.
pub fn without_secrets(url: &str) -> String {
    let url = without_login(url);
    url.split_once('?').map_or(url.clone(), |(plain, _)| format!("{plain}?…"))
}

pub(crate) fn without_login(url: &str) -> String {
    match Url::parse(url) {
        Ok(url) => format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterQuery]),
        Err(_) => "(not an address)".into(),
    }
}

/// Where the file lies in a folder or mirror: its host and path.
pub(crate) fn layout_path(url: &str) -> String {
    let Ok(url) = Url::parse(url) else { return String::new() };
    let query = url.query().map(|query| format!("-{}", &crate::sha256(query.as_bytes())[..12]));
    format!("{}{}", &url[Position::BeforeHost..Position::AfterPath], query.unwrap_or_default())
}

/// The user name and password for `url`: from `logins`, or else from the nearest address that holds one.
pub(crate) fn login_for(settings: &Artifacts, url: &Url) -> Option<(String, String)> {
    let on_server =
        |address: &WebAddress| Url::parse(address.expose()).ok().filter(|at| at.origin() == url.origin());
    let listed = settings.logins.iter().filter_map(|login| {
        let above = on_server(&login.url)?;
        std::path::Path::new(url.path()).starts_with(above.path()).then(|| (above.path().len(), login))
    });
    if let Some((_, login)) = listed.max_by_key(|(depth, _)| *depth) {
        return Some((login.username.to_string(), login.password.expose().to_owned()));
    }
    let written = (settings.mirror.iter().chain(settings.sites.values()))
        .chain(settings.files.values().filter_map(|file| file.url.as_ref()))
        .chain(settings.downloads.iter().filter_map(|download| download.url.as_ref()));
    let shared =
        |other: &Url| other.path().bytes().zip(url.path().bytes()).take_while(|(a, b)| a == b).count();
    let nearest = written.filter_map(on_server).filter(|at| !at.username().is_empty()).max_by_key(shared)?;
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    Some((decode(nearest.username()), decode(nearest.password().unwrap_or_default())))
}
