//! Extra command-line flags.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::ops::Deref;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use crate::{Text, Word};

/// Flags without their leading dashes. They replace Keelson's own of the same name.
pub type Flags = BTreeMap<Word, FlagValue>;

/// One value, or a list for a flag that is repeated. As text, the values are joined with commas.
#[derive(Clone, Debug, PartialEq)]
pub struct FlagValue {
    each: Vec<Text>,
    joined: String,
}

impl FlagValue {
    pub fn each(&self) -> impl Iterator<Item = &str> {
        self.each.iter().map(Text::as_str)
    }
}

impl Deref for FlagValue {
    type Target = str;

    fn deref(&self) -> &str {
        &self.joined
    }
}

impl fmt::Display for FlagValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.joined)
    }
}

impl Serialize for FlagValue {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.each.as_slice() {
            [one] => one.serialize(serializer),
            several => several.serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for FlagValue {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let values = match Value::deserialize(deserializer)? {
            Value::Array(items) if items.is_empty() => return Err(D::Error::custom("the list is empty")),
            Value::Array(items) => items,
            one => vec![one],
        };
        let each: Result<Vec<_>, _> = values.into_iter().map(Text::deserialize).collect();
        let each = each.map_err(D::Error::custom)?;
        Ok(Self { joined: each.join(","), each })
    }
}

impl JsonSchema for FlagValue {
    fn schema_name() -> Cow<'static, str> {
        "FlagValue".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let text = generator.subschema_for::<Text>();
        json_schema!({"anyOf": [text, {"type": "array", "items": text, "minItems": 1}]})
    }
}
