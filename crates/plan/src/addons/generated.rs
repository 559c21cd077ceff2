//! Passwords and keys that a chart makes up at each rendering.
//!
//! They show as the fields in which two renderings differ. Once applied, they stay as they are.

use anyhow::{Result, ensure};
use serde_json::Value;

use super::title;
use crate::{ApiState, objects};

pub fn keep(first: &mut [Value], second: &[Value], api: Option<&ApiState>) -> Result<()> {
    ensure!(first.len() == second.len(), "its chart makes other objects at each rendering");
    for (object, again) in first.iter_mut().zip(second) {
        let path = objects::path(object);
        ensure!(
            path == objects::path(again),
            "its chart gives {} a new name at each rendering",
            title(object)
        );
        if let Some(live) = api.and_then(|api| api.objects.get(&path)) {
            keep_in(object, again, live);
        }
    }
    Ok(())
}

fn keep_in(value: &mut Value, again: &Value, live: &Value) {
    match value {
        _ if value == again || live.is_null() => {}
        Value::Object(map) => map.iter_mut().for_each(|(key, value)| keep_in(value, &again[key], &live[key])),
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                // A new item must not take the value of the one that had its place.
                let live = match item["name"].as_str().filter(|name| again[index]["name"] == *name) {
                    Some(name) => {
                        live.as_array().and_then(|all| all.iter().find(|live| live["name"] == name))
                    }
                    None => live.get(index),
                };
                keep_in(item, &again[index], live.unwrap_or(&Value::Null));
            }
        }
        _ => *value = live.clone(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_is_made_up_and_already_applied_stays() {
        let rendering = |made_up: &str| json!({"user": "new", "password": made_up, "env": [{"name": "ADDED", "value": made_up}, {"name": "KEY", "value": made_up}]});
        let live = json!({"user": "old", "password": "kept", "env": [{"name": "KEY", "value": "also kept"}]});
        let mut wanted = rendering("one");
        keep_in(&mut wanted, &rendering("two"), &live);
        let env = json!([{"name": "ADDED", "value": "one"}, {"name": "KEY", "value": "also kept"}]);
        assert_eq!(wanted, json!({"user": "new", "password": "kept", "env": env}));
    }
}
