//! Paths into the spec, such as `hosts[2].labels."example.com/zone"`.

use serde_json::{Map, Value};

/// Splits a path into its keys. Brackets and double quotes keep dots inside a key.
pub fn split(path: &str) -> Vec<&str> {
    let mut keys = Vec::new();
    let mut rest = path;
    while !rest.is_empty() {
        let (key, after) = match rest.as_bytes()[0] {
            b'[' => rest[1..].split_once(']').unwrap_or((&rest[1..], "")),
            b'"' => rest[1..].split_once('"').unwrap_or((&rest[1..], "")),
            _ => rest.split_at(rest.find(['.', '[']).unwrap_or(rest.len())),
        };
        keys.push(key);
        rest = after.strip_prefix('.').unwrap_or(after);
    }
    keys
}

/// Puts `value` at `keys`, making maps on the way, and records each path that it reached.
/// In a list, a key is an index, an item's `name`, or `*` for all. Null removes.
pub fn put(
    target: &mut Value,
    keys: &[&str],
    value: &Value,
    path: &str,
    reached: &mut Vec<String>,
) -> Result<(), String> {
    let Some((&key, rest)) = keys.split_first() else {
        *target = value.clone();
        reached.push(path.to_owned());
        return Ok(());
    };
    if target.is_null() {
        *target = if key == "0" { Value::Array(Vec::new()) } else { Value::Object(Map::new()) };
    }
    match target {
        Value::Object(map) if value.is_null() && (rest.is_empty() || !map.contains_key(key)) => {
            map.shift_remove(key);
            Ok(())
        }
        Value::Object(map) => {
            put(map.entry(key).or_insert(Value::Null), rest, value, &join(path, key), reached)
        }
        Value::Array(items) => {
            let indices = match key.parse::<usize>() {
                _ if key == "*" => 0..items.len(),
                Ok(index) if index <= items.len() => index..index + 1,
                _ => match items.iter().position(|item| item["name"] == key) {
                    Some(index) => index..index + 1,
                    None => return Err(format!("`{path}` has no item `{key}`")),
                },
            };
            if value.is_null() && rest.is_empty() {
                items.drain(indices.start..indices.end.min(items.len()));
                return Ok(());
            }
            items.resize(items.len().max(indices.end), Value::Null);
            indices.into_iter().try_for_each(|index| {
                put(&mut items[index], rest, value, &join(path, &index.to_string()), reached)
            })
        }
        _ => Err(format!("`{path}` is a single value, so it has no `{key}`")),
    }
}

pub fn join(path: &str, key: &str) -> String {
    if path.is_empty() { key.to_owned() } else { format!("{path}.{key}") }
}
