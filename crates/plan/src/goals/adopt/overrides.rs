//! The settings that make an inventory agree with the cluster that runs.

use std::collections::BTreeMap;

use keelson_problem::{Place, Problems};
use keelson_spec::{Draft, Name, Spec};
use serde_json::{Map, Value};

/// A setting that would answer one of adoption's refusals.
#[derive(Clone)]
pub struct Offer {
    /// As `--set` takes it.
    pub(super) field: String,
    pub(super) value: Value,
    /// The node that a setting of the kubelet was found on.
    pub(super) node: Option<Name>,
    /// It leaves a whole component to its owner, so every other offer is tried first.
    pub(super) is_last_resort: bool,
}

/// What stands in the way of an adoption.
pub struct Review {
    pub problems: Problems,
    pub(super) offers: Vec<Offer>,
}

/// Each field with its value, in the order in which they were found.
#[derive(Clone, Default, serde::Serialize)]
pub struct Overrides(Map<String, Value>);

impl Overrides {
    /// As the arguments of `--set`.
    pub fn assignments(&self) -> Vec<String> {
        self.0.iter().map(|(field, value)| format!("{field}={value}")).collect()
    }

    /// Takes up the offers with which `draft` stays valid. Returns whether that changed anything.
    pub fn learn(&mut self, review: &Review, draft: &Draft, spec: &Spec) -> bool {
        [false, true].into_iter().any(|is_last_resort| {
            let offers = review.offers.iter().filter(|offer| offer.is_last_resort == is_last_resort);
            let mut new = settings(offers, spec);
            new.retain(|field, value| {
                self.0.get(field).is_none_or(|old| old != value && (is_last_resort || field == NAMES))
            });
            let new = valid_part(new, draft, spec);
            if new.contains_key("network.plugin") {
                self.0.retain(|field, _| {
                    !["network.calico.", "network.flannel."].iter().any(|part| field.starts_with(part))
                });
            }
            let has_learnt = !new.is_empty();
            self.0.extend(new);
            has_learnt
        })
    }
}

/// Each control plane's certificate adds its own.
pub(super) const NAMES: &str = "api.extraNames";

/// Where hosts disagree, the first holds and the others stay refused. Only kubelets can differ.
fn settings<'a>(offers: impl Iterator<Item = &'a Offer> + Clone, spec: &Spec) -> Map<String, Value> {
    let mut sharers = BTreeMap::<_, usize>::new();
    for offer in offers.clone().filter(|offer| offer.node.is_some()) {
        *sharers.entry((&offer.field, offer.value.to_string())).or_default() += 1;
    }
    let (mut all, nodes) = (Map::new(), spec.nodes().count());
    for Offer { field, value, node, .. } in offers {
        let field = match node {
            Some(node) if sharers[&(field, value.to_string())] < nodes => format!("hosts.\"{node}\".{field}"),
            _ => field.clone(),
        };
        let is_names = field == NAMES;
        if let (Value::Array(names), true) = (all.entry(field).or_insert_with(|| value.clone()), is_names) {
            let more = Vec::from_iter(
                value.as_array().into_iter().flatten().filter(|name| !names.contains(name)).cloned(),
            );
            names.extend(more);
        }
    }
    all
}

/// Some settings are valid only together, so all are tried at once and those at fault are dropped.
fn valid_part(mut new: Map<String, Value>, draft: &Draft, spec: &Spec) -> Map<String, Value> {
    let place = |field: &str| Some(Place::whole(format!("offer {field}")));
    while !new.is_empty() {
        let mut draft = draft.clone();
        new.iter().for_each(|(field, value)| draft.set(field, value.clone(), place(field)));
        match draft.build() {
            Ok(changed) if changed == *spec => new.clear(),
            Ok(_) => break,
            Err(problems) => {
                let is_at_fault =
                    |field: &&String| problems.0.iter().any(|problem| problem.place == place(field));
                let dropped = new.keys().find(is_at_fault).or(new.keys().next_back()).cloned();
                new.shift_remove(&dropped.unwrap_or_default());
            }
        }
    }
    new
}
