//! How the running cluster differs from the inventory, with each difference named once for all hosts.

use std::collections::BTreeMap;

use keelson_problem::{Problem, Problems};
use keelson_spec::Name;
use serde_json::Value;

use super::overrides::Offer;

/// Beyond this many, hosts are counted.
const MOST_NAMED: usize = 4;

#[derive(Default)]
pub struct Findings<'a> {
    /// The names of what the operator agrees to lose.
    discarded: &'a [String],
    /// The hosts of each message and hint.
    refusals: BTreeMap<(String, String), Vec<Name>>,
    changes: BTreeMap<String, Vec<Name>>,
    pub offers: Vec<Offer>,
}

impl<'a> Findings<'a> {
    pub fn new(discarded: &'a [String]) -> Self {
        Self { discarded, ..Self::default() }
    }

    pub fn refuse(&mut self, host: Option<&Name>, message: impl Into<String>, hint: impl Into<String>) {
        self.refusals.entry((message.into(), hint.into())).or_default().extend(host.cloned());
    }

    /// A setting that would answer the latest refusal.
    pub fn offer(&mut self, field: impl Into<String>, value: impl Into<Value>) {
        self.offer_for(None, field, value);
    }

    /// The same, for what was found on one host.
    pub fn offer_for(&mut self, host: Option<&Name>, field: impl Into<String>, value: impl Into<Value>) {
        let field = field.into();
        let node = host.filter(|_| field.starts_with("kubelet.")).cloned();
        self.offers.push(Offer { field, value: value.into(), node, is_last_resort: false });
    }

    /// Runs the check of a component, which `ways_out` would leave as it is.
    pub fn of_component(
        &mut self,
        ways_out: impl FnOnce() -> Vec<(String, Value)>,
        check: impl FnOnce(&mut Self),
    ) {
        let before = self.refusals.len();
        check(self);
        if self.refusals.len() > before {
            let offer = |(field, value)| Offer { field, value, node: None, is_last_resort: true };
            self.offers.extend(ways_out().into_iter().map(offer));
        }
    }

    /// A change that is shown and goes ahead.
    pub fn change(&mut self, host: Option<&Name>, message: impl Into<String>) {
        self.changes.entry(message.into()).or_default().extend(host.cloned());
    }

    /// Something that would be lost, which stops the adoption unless it is discarded by this name.
    /// Returns whether it stops it.
    pub fn lose(&mut self, host: Option<&Name>, name: &str, message: String, remedy: &str) -> bool {
        if self.discarded.iter().any(|each| each == name) {
            self.change(host, format!("{message}, as --discard allows"));
            return false;
        }
        self.refuse(host, message, format!("{remedy}, or let it go with --discard {}", quoted(name)));
        true
    }

    /// The refusals, or else the changes.
    pub fn conclude(self) -> Result<Vec<String>, Problems> {
        let refusals = self.refusals.into_iter();
        let refusals = refusals.map(|((message, hint), hosts)| Problem::new(on(message, &hosts)).hint(hint));
        let changes = self.changes.into_iter().map(|(message, hosts)| on(message, &hosts));
        Problems(refusals.collect()).or_ok(changes.collect())
    }
}

fn on(message: String, hosts: &[Name]) -> String {
    let named = hosts.iter().take(MOST_NAMED).map(|name| name.as_str()).collect::<Vec<_>>().join(", ");
    match hosts.len() {
        0 => message,
        1..=MOST_NAMED => format!("{message} ({named})"),
        all => format!("{message} ({named} and {} more)", all - MOST_NAMED),
    }
}

/// As a shell takes it for one word.
pub fn quoted(word: &str) -> String {
    match word.chars().all(|c| c.is_ascii_alphanumeric() || "-_=/.,:@+".contains(c)) {
        true => word.into(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    }
}
