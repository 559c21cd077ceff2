//! What each of Kubespray's variables means to Keelson. Add a rule to a topic, and the compatibility page follows.
//!
//! A variable that Kubespray knows and no rule names is accepted at a shipped default, and refused otherwise.

mod add_ons;
mod api;
mod calico;
mod containerd;
mod control_plane;
mod dns;
mod downloads;
mod etcd;
mod hosts;
mod kubelet;
mod network;
mod page;
mod security;
mod system;

use std::collections::HashMap;
use std::sync::LazyLock;

use crate::mapping::{Kind, Mapper};
pub use page::compatibility_page;

/// Rules run in this order, so of two that set one field the later wins.
const TOPICS: &[(&str, &[Rule])] = &[
    ("Hosts and SSH", hosts::RULES),
    ("Control plane", control_plane::RULES),
    ("Audit, admission and authorities", security::RULES),
    ("The API's address", api::RULES),
    ("etcd", etcd::RULES),
    ("Kubelet", kubelet::RULES),
    ("Network, DNS and kube-proxy", network::RULES),
    ("DNS caches and zones", dns::RULES),
    ("Calico", calico::RULES),
    ("Cilium and Weave", add_ons::plugins::RULES),
    ("Container runtime", containerd::RULES),
    ("Downloads", downloads::RULES),
    ("Operating system and rollouts", system::RULES),
    ("ingress-nginx", add_ons::ingress::RULES),
    ("MetalLB", add_ons::metallb::RULES),
    ("Storage add-ons", add_ons::storage::RULES),
    ("metrics-server, cert-manager, Argo CD, the registry and the Gateway API", add_ons::services::RULES),
    ("Other add-ons and plugins", add_ons::RULES),
];

#[derive(Clone, Copy)]
pub(crate) struct Rule {
    /// Separated by spaces. With `*` a name covers the variables of Kubespray's that no rule names in full.
    pub names: &'static str,
    pub action: Action,
    pub uses: Uses,
    /// While it does not hold, the variables belong to a feature that is off.
    pub condition: Option<Condition>,
    pub remark: &'static str,
}

#[derive(Clone, Copy)]
pub(crate) enum Action {
    /// Sets fields of the spec, separated by spaces. All hosts must agree on the value.
    Field(&'static str, Kind),
    /// Sets a field of each host, or of the cluster if all agree.
    HostField(&'static str, Kind),
    /// Sets the named fields by its own logic, which runs whether or not the variables are set.
    Custom(&'static str, fn(&mut Mapper)),
    /// Changes nothing in a cluster that Keelson builds.
    NoEffect,
    /// The same, but whoever changed it would want to be told.
    Noted,
    /// Accepted at a shipped default, and refused otherwise.
    OnlyDefault,
    /// Refused unless it is false or empty, even if some release shipped it switched on.
    Refused,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Uses {
    Set,
    /// A shipped default leaves Keelson's own.
    Changed,
    /// Unset, it has Kubespray's default.
    SetOrDefault,
}

#[derive(Clone, Copy)]
pub(crate) struct Condition {
    text: &'static str,
    pub holds: fn(&mut Mapper) -> bool,
}

const fn rule(names: &'static str, action: Action, remark: &'static str) -> Rule {
    Rule { names, action, uses: Uses::Set, condition: None, remark }
}

const fn field(names: &'static str, paths: &'static str, kind: Kind) -> Rule {
    rule(names, Action::Field(paths, kind), "")
}

const fn host_field(names: &'static str, path: &'static str, kind: Kind) -> Rule {
    rule(names, Action::HostField(path, kind), "")
}

const fn custom(names: &'static str, paths: &'static str, map: fn(&mut Mapper)) -> Rule {
    rule(names, Action::Custom(paths, map), "")
}

const fn no_effect(names: &'static str, reason: &'static str) -> Rule {
    rule(names, Action::NoEffect, reason)
}

const fn noted(names: &'static str, reason: &'static str) -> Rule {
    rule(names, Action::Noted, reason)
}

const fn only_default(names: &'static str, advice: &'static str) -> Rule {
    rule(names, Action::OnlyDefault, advice)
}

const fn refused(names: &'static str, advice: &'static str) -> Rule {
    rule(names, Action::Refused, advice)
}

impl Rule {
    const fn when(self, condition: Condition) -> Self {
        Self { condition: Some(condition), ..self }
    }

    const fn if_changed(self) -> Self {
        Self { uses: Uses::Changed, ..self }
    }

    const fn or_default(self) -> Self {
        Self { uses: Uses::SetOrDefault, ..self }
    }

    const fn says(self, remark: &'static str) -> Self {
        Self { remark, ..self }
    }
}

pub(crate) fn rules() -> impl Iterator<Item = &'static Rule> {
    TOPICS.iter().flat_map(|(_, rules)| *rules)
}

fn patterns() -> impl Iterator<Item = (&'static str, &'static Rule)> {
    rules().flat_map(|rule| rule.names.split(' ').map(move |name| (name, rule)))
}

static BY_NAME: LazyLock<HashMap<&str, &Rule>> =
    LazyLock::new(|| patterns().filter(|(name, _)| !name.contains('*')).collect());
static BY_PATTERN: LazyLock<Vec<(&str, &Rule)>> =
    LazyLock::new(|| patterns().filter(|(name, _)| name.contains('*')).collect());

/// The variables that rules name in full.
pub(crate) fn names<'a>() -> impl Iterator<Item = &'a str> {
    BY_NAME.keys().map(|name| &**name)
}

pub(crate) fn is_named(name: &str) -> bool {
    BY_NAME.contains_key(name)
}

/// The rule that names the variable in full, or else the one with the longest pattern that fits.
pub(crate) fn rule_for(name: &str) -> Option<&'static Rule> {
    let fitting = BY_PATTERN.iter().filter(|(pattern, _)| matches(pattern, name));
    BY_NAME
        .get(name)
        .copied()
        .or_else(|| fitting.max_by_key(|(pattern, _)| pattern.len()).map(|(_, rule)| *rule))
}

pub(crate) fn matches(pattern: &str, name: &str) -> bool {
    match pattern.split_once('*') {
        Some((start, end)) => name.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
        None => pattern == name,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::known;

    #[test]
    fn no_variable_has_two_rules() {
        let mut names: Vec<_> = patterns().map(|(name, _)| name).collect();
        names.sort_unstable();
        let twice: Vec<_> = names.windows(2).filter(|pair| pair[0] == pair[1]).collect();
        assert!(twice.is_empty(), "{twice:?}");
    }

    #[test]
    fn rules_name_only_what_kubespray_has() {
        // Its roles read these without giving them a default.
        let undeclared = ["ip", "ip6", "peers", "*_digest_checksum"];
        let exists = |pattern: &str| known::names().any(|name| matches(pattern, name));
        let unknown: Vec<_> = patterns()
            .map(|(name, _)| name)
            .filter(|name| !name.starts_with("ansible_") && !undeclared.contains(name) && !exists(name))
            .collect();
        assert!(unknown.is_empty(), "{unknown:?}");
    }
}
