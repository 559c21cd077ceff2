//! `keelson convert`

use anyhow::Result;
use keelson_spec::{HIDDEN, Spec};
use serde_json::{Value, json};

use crate::input::Input;
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    input: Input,
}

/// Stated even at their defaults, so that the file means the same cluster to a later release.
const ALWAYS_STATED: &[&str] = &[
    "apiVersion",
    "name",
    "kubernetes.version",
    "network.plugin",
    "network.podCidrs",
    "network.serviceCidrs",
];

pub fn run(args: Args) -> Result<()> {
    let mut spec = serde_json::to_value(args.input.spec()?)?;
    let mut defaults = serde_json::to_value(Spec::default())?;
    defaults["hosts"] = json!([{
        "ssh": defaults["ssh"], "kubelet": defaults["kubelet"], "labels": {}, "taints": [],
        "network": keelson_spec::HostNetwork::default(),
    }]);
    for name in spec["addons"].as_object().into_iter().flat_map(|addons| addons.keys()) {
        defaults["addons"][name] = json!(keelson_spec::Addon::default());
    }
    tidy(&mut spec, &defaults, "");
    output::data(keelson_yaml::to_string(&spec)?)
}

/// Drops what is at its default, and puts an environment variable in the place of each secret.
/// Returns whether anything is left.
fn tidy(value: &mut Value, default: &Value, path: &str) -> bool {
    let inner = |key: &str| if path.is_empty() { key.to_owned() } else { format!("{path}.{key}") };
    match value {
        Value::Object(map) if !map.is_empty() => {
            // Upstream's own configuration passes through as it is, nulls too.
            if !path.ends_with(".config") {
                // An add-on's name alone switches it on, and a null in its patches or values removes.
                let keeps_all = path.starts_with("addons") && path.matches('.').count() != 1;
                map.retain(|key, value| tidy(value, &default[key], &inner(key)) || keeps_all);
            }
            return !map.is_empty() || !default.is_object();
        }
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                tidy(item, &default[0], &inner(&index.to_string()));
            }
        }
        Value::String(text) if text == HIDDEN => {
            let variable =
                format!("KEELSON_{}", path.to_uppercase().replace(|c: char| !c.is_alphanumeric(), "_"));
            output::note(format!("`{path}` is a secret and is not printed; put it in ${variable}"));
            *value = json!({"env": variable});
        }
        _ => {}
    }
    value != default || ALWAYS_STATED.contains(&path)
}
