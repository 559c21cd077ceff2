//! The loaded tree. Cloning any part of it copies no contents.

use std::sync::Arc;

use indexmap::IndexMap;
use serde_json::Value as Json;

pub type Text = Arc<str>;

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub value: Value,
    /// Counted from 1.
    pub line: u32,
}

/// Scalars other than strings keep the text that they were written as, so `1.30` is not lost to `1.3`.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Null,
    Bool(bool, Text),
    Int(i64, Text),
    Float(f64, Text),
    Str(Text),
    /// A date, or a date and time.
    Timestamp(Text),
    Seq(Arc<[Node]>),
    Map(Arc<Map>),
    /// A tag that YAML does not define, without its `!`. A scalar under it is a string.
    Tagged(Text, Arc<Node>),
}

/// Entries in the file's order, found by the key as Python's `str()` spells it.
pub type Map = IndexMap<Text, Entry>;

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub key: Node,
    pub value: Node,
}

impl Node {
    /// The value under `key`, if this is a map that has it.
    pub fn get(&self, key: &str) -> Option<&Node> {
        Some(&self.value.as_map()?.get(key)?.value)
    }

    pub fn to_json(&self) -> Json {
        self.value.to_json()
    }
}

impl Value {
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Self::Str(text) = self { Some(text) } else { None }
    }

    pub fn as_bool(&self) -> Option<bool> {
        if let Self::Bool(truth, _) = self { Some(*truth) } else { None }
    }

    pub fn as_seq(&self) -> Option<&[Node]> {
        if let Self::Seq(items) = self { Some(items) } else { None }
    }

    pub fn as_map(&self) -> Option<&Map> {
        if let Self::Map(map) = self { Some(map) } else { None }
    }

    /// A scalar as it was written. Null and collections have no text.
    pub fn text(&self) -> Option<&Text> {
        match self {
            Self::Bool(_, text)
            | Self::Int(_, text)
            | Self::Float(_, text)
            | Self::Str(text)
            | Self::Timestamp(text) => Some(text),
            Self::Tagged(_, node) => node.value.text(),
            Self::Null | Self::Seq(_) | Self::Map(_) => None,
        }
    }

    /// The kind of value, worded for a message.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Bool(..) => "a boolean",
            Self::Int(..) | Self::Float(..) => "a number",
            Self::Str(_) => "text",
            Self::Timestamp(_) => "a date",
            Self::Seq(_) => "a list",
            Self::Map(_) => "a map",
            Self::Tagged(_, node) => node.value.kind(),
        }
    }

    /// Tags are dropped. Dates, infinities and NaN, which JSON lacks, become their text.
    pub fn to_json(&self) -> Json {
        match self {
            Self::Null => Json::Null,
            Self::Bool(truth, _) => (*truth).into(),
            Self::Int(number, _) => (*number).into(),
            Self::Float(number, _) if number.is_finite() => (*number).into(),
            Self::Float(_, text) | Self::Str(text) | Self::Timestamp(text) => (**text).into(),
            Self::Seq(items) => items.iter().map(Node::to_json).collect(),
            Self::Map(map) => Json::Object(
                map.iter().map(|(name, entry)| (json_key(name, entry), entry.value.to_json())).collect(),
            ),
            Self::Tagged(_, node) => node.to_json(),
        }
    }
}

fn json_key(name: &str, entry: &Entry) -> String {
    match entry.key.value {
        Value::Null | Value::Bool(..) => entry.key.to_json().to_string(),
        _ => name.to_owned(),
    }
}
