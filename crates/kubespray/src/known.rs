//! The names that Kubespray knows, and the values that it has shipped for them.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use keelson_problem::Place;
use keelson_yaml::Text;
use serde_json::Value as Json;

use crate::inventory::{Definition, Owner, definitions_in};

const ORIGIN: &str = "Kubespray's defaults";
/// Longer values, and templates, are kept as digests.
const LONGEST_PLAIN_FINGERPRINT: usize = 32;

/// Each name with the rest of its row.
static ROWS: LazyLock<Vec<(&str, &str)>> = LazyLock::new(|| {
    let rows = include_str!("../data/variables.tsv").lines().filter(|line| !line.starts_with('#'));
    rows.map(|row| row.split_once('\t').unwrap_or((row, ""))).collect()
});

/// The engine tells templates apart by their addresses, so each default is loaded once and kept.
static DEFAULTS: LazyLock<Mutex<HashMap<Text, Arc<Definition>>>> = LazyLock::new(|| {
    let derived = include_str!("../data/derived.yml");
    let text = format!("{derived}kube_version: {}", keelson_spec::Kubernetes::default().version);
    Mutex::new(load(&text).map(|definition| (definition.name.clone(), definition)).collect())
});

fn load(yaml: &str) -> impl Iterator<Item = Arc<Definition>> + use<> {
    let node = keelson_yaml::load(yaml, ORIGIN).expect("the built-in defaults are valid YAML");
    let definitions =
        definitions_in(&node, &ORIGIN.into(), &Owner::RoleDefault, false).expect("they are a map");
    definitions
        .into_iter()
        .filter_map(Arc::into_inner)
        .map(|each| Arc::new(Definition { place: Place::whole(ORIGIN), ..each }))
}

fn columns(name: &str) -> Option<std::str::Split<'static, char>> {
    ROWS.binary_search_by(|(known, _)| known.cmp(&name)).ok().map(|index| ROWS[index].1.split('\t'))
}

pub(crate) fn is_known(name: &str) -> bool {
    columns(name).is_some()
}

pub(crate) fn names<'a>() -> impl Iterator<Item = &'a str> {
    ROWS.iter().map(|(name, _)| *name).filter(|name| !name.contains('.'))
}

/// The last release that has the variable, if it has been dropped since.
pub(crate) fn last_release(name: &str) -> Option<&'static str> {
    columns(name)?.next().filter(|release| !release.is_empty())
}

pub(crate) fn role_default(name: &str) -> Option<Arc<Definition>> {
    let mut defaults = DEFAULTS.lock().unwrap_or_else(PoisonError::into_inner);
    if !defaults.contains_key(name) {
        let json = columns(name)?.nth(1).filter(|json| !json.is_empty())?;
        defaults.insert(name.into(), load(&format!("{name}: {json}")).next()?);
    }
    defaults.get(name).cloned()
}

/// Role defaults in which the architecture is left open, as addresses in the spec leave it.
pub(crate) fn role_default_for_any_architecture(name: &str) -> Option<Arc<Definition>> {
    static ANY: LazyLock<Option<Arc<Definition>>> =
        LazyLock::new(|| load("host_architecture: '{arch}'").next());
    if name == "host_architecture" { ANY.clone() } else { role_default(name) }
}

/// Whether it is the role default of the last release that has the variable. Unknown if there is none.
pub(crate) fn is_latest_default(name: &str, value: &Json) -> Option<bool> {
    latest_default(name).map(|latest| fingerprint(&latest) == fingerprint(value))
}

pub(crate) fn latest_default(name: &str) -> Option<Json> {
    serde_json::from_str(columns(name)?.nth(1)?).ok()
}

/// The shipped values that the table holds in full, as YAML.
#[cfg(test)]
pub(crate) fn shipped_values(name: &str) -> impl Iterator<Item = &'static str> {
    columns(name).into_iter().flatten().skip(1).filter(|value| !value.is_empty() && !value.starts_with('#'))
}

/// Whether some release has this value for the variable, in its roles or its sample.
pub(crate) fn is_shipped(name: &str, value: &Json) -> bool {
    let Some(columns) = columns(name) else { return false };
    let wanted = fingerprint(value);
    is_latest_default(name, value) == Some(true) || columns.skip(2).any(|shipped| shipped == wanted)
}

/// The same for values that differ only in spacing, quoting or the order of keys.
pub(crate) fn fingerprint(value: &Json) -> String {
    let text = canonical(value);
    if text.len() <= LONGEST_PLAIN_FINGERPRINT && !text.contains("{{") && !text.contains("{%") {
        return text;
    }
    let fnv1a =
        text.bytes().fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    format!("#{fnv1a:08x}")
}

fn canonical(value: &Json) -> String {
    match value {
        Json::Null => String::new(),
        Json::Array(items) => format!("[{}]", items.iter().map(canonical).collect::<Vec<_>>().join(",")),
        Json::Object(map) => {
            let mut entries: Vec<_> =
                map.iter().map(|(key, item)| format!("{key}:{}", canonical(item))).collect();
            entries.sort();
            format!("{{{}}}", entries.join(","))
        }
        Json::String(text) => {
            let text: String = text.split_whitespace().collect();
            match text.to_lowercase().as_str() {
                "true" | "yes" => "true".to_owned(),
                "false" | "no" => "false".to_owned(),
                _ => text,
            }
        }
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn rows_are_sorted_and_every_default_loads() {
        assert!(ROWS.is_sorted_by(|a, b| a.0 < b.0));
        assert!(names().filter_map(role_default).count() > 1000);
    }

    #[test]
    fn knows_old_and_new_defaults_however_they_are_spaced() {
        assert!(is_shipped("dns_mode", &json!("kubedns")) && is_shipped("dns_mode", &json!("coredns")));
        assert!(is_shipped("kube_cert_dir", &json!("{{kube_config_dir}}/ssl")));
        assert!(is_shipped("kube_image_repo", &json!("{{ gcr_image_repo }}/google-containers")));
        assert!(!is_shipped("dns_mode", &json!("manual")));
    }
}
