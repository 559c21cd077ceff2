//! Which variables hold secrets, going by their names.

use keelson_spec::HIDDEN;
use serde_json::Value as Json;

const SECRET_WORDS: [&str; 9] =
    ["pass", "passwd", "password", "passphrase", "peerpass", "pwd", "secret", "token", "credentials"];
/// Last words that make a name a switch or a location, whatever else is in it.
const HARMLESS_ENDINGS: [&str; 9] =
    ["dir", "file", "path", "name", "enabled", "auth", "webhook", "data", "ttl"];

pub fn has_secret_name(name: &str) -> bool {
    let is = |word: &str, known: &[&str]| known.iter().any(|known| word.eq_ignore_ascii_case(known));
    let last = name.rsplit(['_', '-']).next().unwrap_or(name);
    let names_a_secret = name.split(['_', '-']).any(|word| is(word, &SECRET_WORDS));
    (names_a_secret && !is(last, &HARMLESS_ENDINGS)) || (last != name && is(last, &["key"])) || name == "auth"
}

/// The texts to hide of a value that a secret went into: those under a secret's name, or else all.
pub fn secrets_in(value: &Json) -> Vec<String> {
    fn texts(value: &Json, is_secret: bool) -> Vec<String> {
        match value {
            Json::String(text) if is_secret && !text.trim().is_empty() => vec![text.trim().to_owned()],
            Json::Array(items) => items.iter().flat_map(|item| texts(item, is_secret)).collect(),
            Json::Object(map) => {
                map.iter().flat_map(|(key, item)| texts(item, is_secret || has_secret_name(key))).collect()
            }
            _ => Vec::new(),
        }
    }
    let named = texts(value, false);
    if named.is_empty() { texts(value, true) } else { named }
}

/// Hides vault text, entries with a secret's name, and logins in addresses.
pub fn hide_secrets(value: Json) -> Json {
    match value {
        Json::Array(items) => items.into_iter().map(hide_secrets).collect(),
        Json::Object(map) => {
            let hide = |(key, item): (String, Json)| {
                let item = if has_secret_name(&key) { HIDDEN.into() } else { hide_secrets(item) };
                (key, item)
            };
            map.into_iter().map(hide).collect()
        }
        Json::String(text) if text.starts_with("$ANSIBLE_VAULT") => HIDDEN.into(),
        Json::String(text) => {
            match text.split_once("://").and_then(|(scheme, rest)| Some((scheme, rest.rsplit_once('@')?))) {
                Some((scheme, (login, rest))) if login.contains(':') => {
                    format!("{scheme}://{HIDDEN}@{rest}").into()
                }
                _ => text.into(),
            }
        }
        other => other,
    }
}
