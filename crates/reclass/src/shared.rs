//! Work that nodes have in common, done once.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use keelson_problem::Problem;
use keelson_yaml::Text;

use crate::model::Model;
use crate::resolve::Resolver;
use crate::template::Part;
use crate::tree::{Kind, Mode, Tree};

/// Keeps a value only once a second node has a use for it, so that one-offs cost no memory.
pub struct Shared<K, V>(Mutex<HashMap<K, Slot<V>>>);

struct Slot<V> {
    first_user: Text,
    value: Option<Arc<V>>,
}

impl<K, V> Default for Shared<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Hash + Eq + Clone, V> Shared<K, V> {
    fn slots(&self) -> MutexGuard<'_, HashMap<K, Slot<V>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn get(&self, key: &K) -> Option<Arc<V>> {
        self.slots().get(key)?.value.clone()
    }

    /// The kept value, made now if `node` is the second to ask.
    pub fn offer(&self, key: &K, node: &Text, make: impl FnOnce() -> Arc<V>) -> Option<Arc<V>> {
        let mut slots = self.slots();
        let slot = slots.entry(key.clone()).or_insert_with(|| Slot { first_user: node.clone(), value: None });
        if slot.value.is_none() && slot.first_user != *node {
            slot.value = Some(make());
        }
        slot.value.clone()
    }
}

/// The parameters of a class list, resolved as far as they can be without a node's own values.
pub struct Preresolved {
    pub parameters: Arc<Tree>,
    pub notes: Vec<Problem>,
}

/// The keys that a node sets. Nodes with the same classes and outline differ only in those keys' values.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Outline(Vec<(Text, Outline)>);

impl Outline {
    pub fn of(tree: &Tree) -> Self {
        let merging = tree.entries().filter(|_| tree.mode == Mode::Merge);
        Self(merging.map(|(key, value)| (key.clone(), Self::of(value))).collect())
    }

    /// Entries with a value that fails to resolve at each of the outline's ends.
    fn unknowns(&self, like: &Tree) -> Arc<Tree> {
        let value = |inner: &Self| match inner.0.is_empty() {
            true => Tree::new(Kind::Template("".into(), vec![Part::Unknown]), &like.place),
            false => inner.unknowns(like),
        };
        Tree::map(self.0.iter().map(|(key, inner)| (&**key, value(inner))), &like.place)
    }
}

impl Model {
    /// Whatever resolves while the node's values are unknown does not depend on them.
    pub(crate) fn preresolve(&self, classes: &Arc<Tree>, [preset, own]: &[Outline; 2]) -> Preresolved {
        let (preset, own) = (preset.unknowns(classes), own.unknowns(classes));
        let mut resolver = Resolver::new(self, Tree::merged([&preset, classes, &own]), None);
        let parameters = fill_in(classes, &[&preset, &own], &mut resolver);
        Preresolved { parameters, notes: resolver.notes }
    }
}

/// `overlays` is what the node will merge with `tree`, which must then stay as it is written.
fn fill_in(tree: &Arc<Tree>, overlays: &[&Arc<Tree>], resolver: &mut Resolver) -> Arc<Tree> {
    let merges_by_key = |tree: &Arc<Tree>| tree.mode == Mode::Merge && matches!(tree.kind, Kind::Map(_));
    if tree.is_resolved || !overlays.iter().all(|overlay| merges_by_key(overlay) && merges_by_key(tree)) {
        return tree.clone();
    }
    let kind = match &tree.kind {
        Kind::List(items) => Kind::List(items.iter().map(|item| fill_in(item, &[], resolver)).collect()),
        Kind::Map(map) => {
            let entry = |(key, value): (&Text, _)| {
                let overlays: Vec<_> = overlays.iter().filter_map(|overlay| overlay.get(key)).collect();
                (key.clone(), fill_in(value, &overlays, resolver))
            };
            Kind::Map(map.iter().map(entry).collect())
        }
        _ => return resolver.resolve(tree).unwrap_or_else(|_| tree.clone()),
    };
    Tree::new(kind, &tree.place)
}
