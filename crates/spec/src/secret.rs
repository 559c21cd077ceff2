//! Values that never print.

use std::borrow::Cow;
use std::fmt;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

/// What a secret is shown and serialised as.
pub const HIDDEN: &str = "(secret)";

/// A password or token: text, or `{env: NAME}` to take it from the environment.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Secret(String);

impl Secret {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(HIDDEN)
    }
}

impl Serialize for Secret {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(HIDDEN)
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(deserializer)?;
        let text = match value["env"].as_str() {
            Some(name) => std::env::var(name)
                .map_err(|_| D::Error::custom(format!("the environment variable {name} is not set")))?,
            None => crate::values::scalar(value).map_err(D::Error::custom)?,
        };
        Ok(Self(text))
    }
}

impl JsonSchema for Secret {
    fn schema_name() -> Cow<'static, str> {
        "Secret".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"anyOf": [
            {"type": "string"},
            {"type": "object", "properties": {"env": {"type": "string"}}, "required": ["env"]},
        ]})
    }
}

/// An HTTP or HTTPS address, which counts as a secret if it holds a login.
#[derive(Clone, PartialEq, Eq, Hash, JsonSchema)]
pub struct WebAddress(Secret);

impl WebAddress {
    pub fn expose(&self) -> &str {
        self.0.expose()
    }

    pub fn has_login(&self) -> bool {
        self.expose().contains('@')
    }

    fn shown(&self) -> &str {
        if self.has_login() { HIDDEN } else { self.expose() }
    }
}

impl fmt::Debug for WebAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.shown())
    }
}

impl Serialize for WebAddress {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.shown())
    }
}

impl<'de> Deserialize<'de> for WebAddress {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let secret = Secret::deserialize(deserializer)?;
        let text = secret.expose();
        let is_web = url::Url::parse(text).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
        match is_web && !text.contains(|c: char| c.is_whitespace() || c.is_control()) {
            true => Ok(Self(secret)),
            false => Err(D::Error::custom("expected an address that starts with http:// or https://")),
        }
    }
}
