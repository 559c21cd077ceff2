//! JSON, YAML, Base64 and digests.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use minijinja::Value;
use ring::digest;
use serde_json::Value as Json;

use super::{Args, Filter, Result, invalid};
use crate::jinja::values::{from_json, to_json};

pub(super) const FILTERS: &[(&str, Filter)] = &[
    ("to_json", |value, args| json(value, args, None, false)),
    ("tojson", |value, args| json(value, args, None, true)),
    ("to_nice_json", |value, args| json(value, args, Some(4), true)),
    ("to_yaml", yaml),
    ("to_nice_yaml", yaml),
    ("from_json", |value, _| {
        let parsed = serde_json::from_str(&value.to_string())
            .map_err(|_| invalid("`from_json` was given invalid JSON"))?;
        Ok(from_json(&parsed))
    }),
    ("from_yaml", |value, _| {
        let Some(text) = value.as_str() else { return Ok(value.clone()) };
        let node = keelson_yaml::load(text, "").map_err(|_| invalid("`from_yaml` was given invalid YAML"))?;
        Ok(from_json(&node.to_json()))
    }),
    ("b64encode", |value, _| Ok(STANDARD.encode(value.to_string()).into())),
    ("b64decode", |value, _| {
        let bytes = STANDARD.decode(value.to_string().split_whitespace().collect::<String>()).ok();
        let text = bytes.and_then(|bytes| String::from_utf8(bytes).ok());
        text.map(Value::from)
            .ok_or_else(|| invalid("`b64decode` was given something other than text in Base64"))
    }),
    ("hash", hash),
    ("sha1", hash),
    ("checksum", hash),
];

fn hash(value: &Value, args: &Args) -> Result {
    let algorithm = match args.text(0, "hashtype", "sha1").as_str() {
        "sha1" => &digest::SHA1_FOR_LEGACY_USE_ONLY,
        "sha256" => &digest::SHA256,
        "sha384" => &digest::SHA384,
        "sha512" => &digest::SHA512,
        _ => return Err(invalid("`hash` has sha1, sha256, sha384 and sha512")),
    };
    Ok(hex::encode(digest::digest(algorithm, value.to_string().as_bytes())).into())
}

fn yaml(value: &Value, _: &Args) -> Result {
    let mut data = to_json(value)?;
    data.sort_all_objects();
    keelson_yaml::to_string(&data).map(Value::from).map_err(|_| invalid("it cannot be written as YAML"))
}

fn json(value: &Value, args: &Args, indent: Option<i64>, sorted: bool) -> Result {
    let mut data = to_json(value)?;
    if args.named("sort_keys").map_or(sorted, |sorted| sorted.is_true()) {
        data.sort_all_objects();
    }
    let indent = args.integer(0, "indent")?.or(indent).map(|width| " ".repeat(width.clamp(0, 16) as usize));
    let mut text = String::new();
    for character in python_json(&data, indent.as_deref()).chars() {
        if character.is_ascii() {
            text.push(character);
        } else {
            text.extend(character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
        }
    }
    Ok(text.into())
}

/// With the spaces that Python's `json.dumps` writes.
fn python_json(data: &Json, indent: Option<&str>) -> String {
    let (open, close, parts): (_, _, Vec<_>) = match data {
        Json::Array(items) => ('[', ']', items.iter().map(|item| python_json(item, indent)).collect()),
        Json::Object(map) => {
            let entry = |(key, item): (&String, _)| {
                format!("{}: {}", Json::from(key.as_str()), python_json(item, indent))
            };
            ('{', '}', map.iter().map(entry).collect())
        }
        scalar => return scalar.to_string(),
    };
    match indent.filter(|_| !parts.is_empty()) {
        Some(indent) => {
            format!("{open}\n{indent}{}\n{close}", parts.join(",\n").replace('\n', &format!("\n{indent}")))
        }
        None => format!("{open}{}{close}", parts.join(", ")),
    }
}
