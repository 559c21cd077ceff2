//! Parameters, before and after resolution. Subtrees are shared, and copied only when merged into.

use std::sync::Arc;

use indexmap::IndexMap;
use keelson_problem::Place;
use keelson_yaml::{Entry, Node, Text, Value};
use serde::{Serialize, Serializer};

use crate::limits;
use crate::template::Part;

#[derive(Clone, Debug)]
pub struct Tree {
    pub kind: Kind,
    pub mode: Mode,
    pub place: Place,
    /// Holds no template, layers or marked key, so resolving it changes nothing.
    pub is_resolved: bool,
    /// Upper bounds on the size and depth of the tree when written out.
    pub bytes: usize,
    pub height: usize,
}

#[derive(Clone, Debug)]
pub enum Kind {
    Scalar(Value),
    List(Vec<Arc<Tree>>),
    Map(IndexMap<Text, Arc<Tree>>),
    /// The text as written, and its parts.
    Template(Text, Vec<Part>),
    /// Values for one key whose merging has to wait for the references, earliest first.
    Layers(Vec<Arc<Tree>>),
}

/// How a value meets the earlier and later values of its key.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Merge,
    /// `~key`
    Replace,
    /// `=key`
    Constant,
}

impl Tree {
    pub fn new(kind: Kind, place: &Place) -> Arc<Self> {
        let mut is_resolved = !matches!(kind, Kind::Template(..) | Kind::Layers(_));
        let (mut bytes, mut height) = (limits::VALUE_BYTES, 0);
        let mut count = |key: &str, child: &Tree| {
            is_resolved &= child.is_resolved;
            bytes = bytes.saturating_add(child.bytes).saturating_add(key.len());
            height = height.max(child.height + 1);
        };
        match &kind {
            Kind::List(items) | Kind::Layers(items) => items.iter().for_each(|item| count("", item)),
            Kind::Map(map) => map.iter().for_each(|(key, value)| count(key, value)),
            Kind::Scalar(value) => bytes += value.text().map_or(0, |text| text.len()),
            Kind::Template(..) => {}
        }
        Arc::new(Self { kind, mode: Mode::Merge, place: place.clone(), is_resolved, bytes, height })
    }

    pub fn text(text: impl Into<Text>, place: &Place) -> Arc<Self> {
        Self::new(Kind::Scalar(Value::Str(text.into())), place)
    }

    pub fn map<'a>(entries: impl IntoIterator<Item = (&'a str, Arc<Self>)>, place: &Place) -> Arc<Self> {
        Self::new(Kind::Map(entries.into_iter().map(|(key, value)| (key.into(), value)).collect()), place)
    }

    pub fn with_mode(mut self: Arc<Self>, mode: Mode) -> Arc<Self> {
        if self.mode != mode {
            let tree = Arc::make_mut(&mut self);
            (tree.mode, tree.is_resolved) = (mode, false);
        }
        self
    }

    /// Merges `later` in. What cannot be decided yet, or may be an error, is left as layers.
    pub fn merge(this: &mut Arc<Self>, later: &Arc<Self>) {
        let unmarked = this.mode == Mode::Merge && later.mode == Mode::Merge;
        match (&this.kind, &later.kind) {
            (Kind::Scalar(_), Kind::Scalar(_)) if unmarked => *this = later.clone(),
            (Kind::Map(_), Kind::Map(_)) | (Kind::List(_), Kind::List(_)) if unmarked => {
                Arc::make_mut(this).extend(later);
            }
            _ => *this = Self::new(Kind::Layers([this.layers(), later.layers()].concat()), &later.place),
        }
    }

    pub fn merged<const N: usize>(trees: [&Arc<Self>; N]) -> Arc<Self> {
        let mut all = trees[0].clone();
        trees[1..].iter().for_each(|tree| Self::merge(&mut all, tree));
        all
    }

    /// Merges a map into a map, or appends a list to a list.
    pub fn extend(&mut self, later: &Self) {
        self.is_resolved &= later.is_resolved;
        self.bytes = self.bytes.saturating_add(later.bytes);
        self.height = self.height.max(later.height);
        self.place = later.place.clone();
        match (&mut self.kind, &later.kind) {
            (Kind::List(items), Kind::List(more)) => items.extend_from_slice(more),
            (Kind::Map(map), Kind::Map(more)) => {
                for (key, value) in more {
                    self.is_resolved &= Self::merge_key(map, key, value).is_resolved;
                }
            }
            _ => {}
        }
    }

    pub fn merge_key<'a>(map: &'a mut IndexMap<Text, Arc<Self>>, key: &Text, value: &Arc<Self>) -> &'a Self {
        map.entry(key.clone())
            .and_modify(|earlier| Self::merge(earlier, value))
            .or_insert_with(|| value.clone())
    }

    pub fn layers(self: &Arc<Self>) -> &[Arc<Self>] {
        match &self.kind {
            Kind::Layers(layers) => layers,
            _ => std::slice::from_ref(self),
        }
    }

    /// The same value with its `~` and `=` spent: they do not travel with a reference to it.
    pub fn sealed(self: &Arc<Self>) -> Arc<Self> {
        match &self.kind {
            _ if self.is_resolved => self.clone(),
            Kind::Map(map) => {
                let entries = map.iter().map(|(key, value)| (key.clone(), value.sealed()));
                Self::new(Kind::Map(entries.collect()), &self.place)
            }
            Kind::Layers(layers) if layers.len() > 1 => {
                Self::new(Kind::Layers(vec![self.clone()]), &self.place)
            }
            _ => self.clone().with_mode(Mode::Merge),
        }
    }

    pub fn get(&self, key: &str) -> Option<&Arc<Self>> {
        if let Kind::Map(map) = &self.kind { map.get(key) } else { None }
    }

    pub fn descend<'a, 'k>(
        self: &'a Arc<Self>,
        keys: impl IntoIterator<Item = &'k str>,
    ) -> Option<&'a Arc<Self>> {
        keys.into_iter().try_fold(self, |tree, key| tree.get(key))
    }

    /// Nothing, for anything but a map.
    pub fn entries(&self) -> impl Iterator<Item = (&Text, &Arc<Self>)> + Clone {
        let map = if let Kind::Map(map) = &self.kind { Some(map) } else { None };
        map.into_iter().flatten()
    }

    pub fn scalar(&self) -> Option<&Value> {
        if let Kind::Scalar(value) = &self.kind { Some(value) } else { None }
    }

    pub fn is_null(&self) -> bool {
        self.scalar().is_some_and(Value::is_null)
    }

    pub fn describe(&self) -> &'static str {
        match &self.kind {
            Kind::Scalar(value) => value.kind(),
            Kind::List(_) => "a list",
            Kind::Map(_) => "a map",
            Kind::Template(..) | Kind::Layers(_) => "a reference",
        }
    }

    /// Python's `==`, to which `1`, `1.0` and `True` are the same.
    pub fn equals(&self, other: &Self) -> bool {
        let number = |value: &Value| match value {
            Value::Bool(truth, _) => Some(f64::from(*truth)),
            Value::Int(number, _) => Some(*number as f64),
            Value::Float(number, _) => Some(*number),
            _ => None,
        };
        match (&self.kind, &other.kind) {
            (Kind::Scalar(a), Kind::Scalar(b)) => a == b || number(a).is_some_and(|a| Some(a) == number(b)),
            (Kind::List(a), Kind::List(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.equals(b)),
            (Kind::Map(a), Kind::Map(b)) => {
                a.len() == b.len() && a.iter().all(|(key, a)| b.get(key).is_some_and(|b| a.equals(b)))
            }
            _ => false,
        }
    }

    /// Templates come out as written, and layers as the last of them.
    pub fn to_yaml(&self) -> Value {
        let node = |value| Node { value, line: self.place.line };
        match &self.kind {
            Kind::Scalar(value) => value.clone(),
            Kind::Template(text, _) => Value::Str(text.clone()),
            Kind::Layers(layers) => layers.last().map_or(Value::Null, |last| last.to_yaml()),
            Kind::List(items) => Value::Seq(items.iter().map(|item| node(item.to_yaml())).collect()),
            Kind::Map(map) => {
                let entry = |(key, value): (&Text, &Arc<Self>)| {
                    (key.clone(), Entry { key: node(Value::Str(key.clone())), value: node(value.to_yaml()) })
                };
                Value::Map(Arc::new(map.iter().map(entry).collect()))
            }
        }
    }

    pub fn to_json(&self) -> serde_json::Value {
        self.to_yaml().to_json()
    }
}

/// The JSON of [`Tree::to_json`], without building it.
impl Serialize for Tree {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.kind {
            Kind::Scalar(Value::Str(text)) => serializer.serialize_str(text),
            Kind::List(items) => serializer.collect_seq(items),
            Kind::Map(map) => serializer.collect_map(map),
            _ => self.to_json().serialize(serializer),
        }
    }
}
