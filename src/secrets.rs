//! Values that came from a vault. They may end up in any field, so all that is shown is searched for them.

use std::collections::BTreeSet;
use std::sync::RwLock;

use keelson_spec::HIDDEN;

/// Hiding a shorter one would blot out ordinary words, and show by the gaps what it is.
const SHORTEST: usize = 4;

static SPELLINGS: RwLock<Vec<String>> = RwLock::new(Vec::new());

pub fn remember(secrets: &BTreeSet<String>) {
    let spell = |secret: &String| {
        let escaped = secret.escape_debug().to_string();
        let in_unit = secret.replace('\\', "\\\\").replace('"', "\\\"").replace('%', "%%").replace('$', "$$");
        [secret.clone(), secret.to_lowercase(), escaped, in_unit.escape_debug().to_string(), in_unit]
    };
    let mut spellings = SPELLINGS.write().expect("no holder panics");
    spellings.extend(secrets.iter().filter(|secret| secret.len() >= SHORTEST).flat_map(spell));
    // One may be part of another.
    spellings.sort_by(|a, b| b.len().cmp(&a.len()).then(a.cmp(b)));
    spellings.dedup();
}

pub fn hide(text: impl ToString) -> String {
    let spellings = SPELLINGS.read().expect("no holder panics");
    spellings.iter().fold(text.to_string(), |text, secret| text.replace(secret, HIDDEN))
}

/// The value as JSON, with its keys left as they are.
pub fn hide_in(value: &impl serde::Serialize) -> serde_json::Result<serde_json::Value> {
    fn visit(value: &mut serde_json::Value) {
        match value {
            serde_json::Value::String(text) => *text = hide(&text),
            serde_json::Value::Array(items) => items.iter_mut().for_each(visit),
            serde_json::Value::Object(map) => map.values_mut().for_each(visit),
            _ => {}
        }
    }
    let mut value = serde_json::to_value(value)?;
    visit(&mut value);
    Ok(value)
}
