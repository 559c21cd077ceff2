//! Which variables hold secrets, going by their names.

const SECRET_WORDS: [&str; 9] =
    ["pass", "passwd", "password", "passphrase", "peerpass", "pwd", "secret", "token", "credentials"];
/// Last words that make a name a switch or a location, whatever else is in it.
const HARMLESS_ENDINGS: [&str; 9] = ["dir", "file", "path", "name", "enabled", "auth", "webhook", "data", "ttl"];

pub(crate) fn has_secret_name(name: &str) -> bool {
    let is = |word: &str, known: &[&str]| known.iter().any(|known| word.eq_ignore_ascii_case(known));
    let last = name.rsplit(['_', '-']).next().unwrap_or(name);
    let names_a_secret = name.split(['_', '-']).any(|word| is(word, &SECRET_WORDS));
    (names_a_secret && !is(last, &HARMLESS_ENDINGS)) || (last != name && is(last, &["key"])) || name == "auth"
}
