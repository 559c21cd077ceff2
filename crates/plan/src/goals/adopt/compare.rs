//! One component's running settings against those that Keelson would give it, by the rules of `stock.txt`.

use std::collections::{BTreeMap, BTreeSet};

use keelson_spec::Name;
use serde_json::Value;

use super::findings::{Findings, quoted};
use super::foreign::Values;

const RULES: &str = include_str!("stock.txt");
/// Nothing is lost while Keelson's list has every item of the running one.
const LISTS: [&str; 5] = [
    "requestheader-allowed-names",
    "enable-admission-plugins",
    "feature-gates",
    "listen-client-urls",
    "clusterDNS",
];

pub struct Comparison<'a> {
    /// Its section of the rules.
    pub component: &'a str,
    /// The field of the spec that takes its settings, or else a sentence on how to keep them.
    pub field: &'a str,
    pub live: Values,
    pub wanted: Values,
    /// The program's own, where it can be asked for them.
    pub defaults: Values,
    /// The running settings as they are written, where they can be kept in `field`.
    pub written: Leaves,
}

/// By the name that it is compared under, each setting's own path and value.
pub type Leaves = BTreeMap<String, (String, Value)>;

impl<'a> Comparison<'a> {
    pub fn new(component: &'a str, field: &'a str, live: Values, wanted: Values) -> Self {
        let mut comparison =
            Self { component, field, live, wanted, defaults: Values::new(), written: Leaves::new() };
        let implied = |name: &String| Some((name.clone(), comparison.rules("implied", name).next()?));
        for (name, value) in Vec::from_iter(comparison.wanted.keys().filter_map(implied)) {
            comparison.live.entry(name).or_insert(value.into());
        }
        comparison
    }

    /// What follows the name in each rule of this kind for that setting.
    fn rules(&self, kind: &str, name: &str) -> impl Iterator<Item = &'static str> {
        let heading = format!("[{}]", self.component);
        let section =
            RULES.lines().skip_while(move |line| *line != heading).take_while(|line| !line.is_empty());
        section.filter_map(move |line| {
            let mut words = line.splitn(3, ' ');
            (words.next() == Some(kind) && matches(words.next()?, name))
                .then(|| words.next().unwrap_or_default())
        })
    }

    /// The settings that Keelson would not keep as they are.
    pub fn differences(&self) -> impl Iterator<Item = (&String, &String)> {
        self.live.iter().filter(|(name, value)| {
            let is_kept = match self.wanted.get(*name) {
                Some(wanted) if LISTS.contains(&name.as_str()) => items(value).is_subset(&items(wanted)),
                Some(wanted) => is_same(value, wanted),
                None => self.is_default(name, value),
            };
            !is_kept && !value.is_empty() && self.rules("own", name).next().is_none()
        })
    }

    fn is_default(&self, name: &str, value: &str) -> bool {
        self.defaults.get(name).is_some_and(|default| default == value)
            || self.rules("default", name).any(|default| matches(default, value))
    }

    pub fn judge(&self, host: Option<&Name>, findings: &mut Findings) {
        let program = self.component.trim_end_matches(" config");
        for (name, value) in self.differences() {
            let shown = |value| if is_secret(name, value) { keelson_spec::HIDDEN } else { value };
            let wanted = self.wanted.get(name).map_or("unset", |wanted| shown(wanted));
            let setting = if program == self.component { format!("--{name}") } else { name.clone() };
            let difference = format!("{program}'s {setting} is {}, and would become {wanted}", shown(value));
            let fixed = self.rules("fixed", name).next();
            let is_stock = self.rules("stock", name).any(|stock| matches(stock, value));
            if is_stock || (fixed.is_none() && self.is_default(name, value)) {
                findings.change(host, difference);
            } else if let Some(field) = fixed {
                findings.refuse(host, difference, format!("the cluster depends on it; make `{field}` agree"));
                self.offer_fixed(host, name, value, field, findings);
            } else {
                let remedy = match self.field {
                    remedy if remedy.contains(' ') => remedy.into(),
                    "containerd.config" => "keep it in `containerd.config` or `artifacts.registries`".into(),
                    field if value.contains(['[', '{']) || is_secret(name, value) => {
                        format!("keep it in `{field}`")
                    }
                    field => {
                        let list =
                            self.written.get(name).map(|(_, value)| value).filter(|value| value.is_array());
                        let value = list.map_or(value.clone(), Value::to_string);
                        format!("keep it with --set {}", quoted(&format!("{field}.{name}={value}")))
                    }
                };
                if findings.lose(host, &format!("{program}:{name}"), difference, &remedy)
                    && !is_secret(name, value)
                {
                    self.offer_as_written(host, name, findings);
                }
            }
        }
    }

    fn offer_as_written(&self, host: Option<&Name>, name: &str, findings: &mut Findings) {
        match self.written.get(name) {
            // Keelson would otherwise switch swap off under the running pods.
            Some((_, value)) if name == "failSwapOn" && *value == false => {
                findings.offer("system.swap", "keep")
            }
            Some((path, value)) => findings.offer_for(host, format!("{}.{path}", self.field), value.clone()),
            // The back end has a field of its own.
            None if self.component == "daemonsets/calico-node config"
                && name != "CALICO_NETWORKING_BACKEND" =>
            {
                findings.offer(format!("network.calico.env.{name}"), &*self.live[name]);
            }
            None => {}
        }
    }

    /// Offers the running value in the form of the field that a `fixed` rule names.
    fn offer_fixed(
        &self,
        host: Option<&Name>,
        name: &str,
        value: &str,
        field: &str,
        findings: &mut Findings,
    ) {
        let typed = value.parse::<u32>().map(Value::from).or(value.parse::<bool>().map(Value::from));
        let typed = typed.unwrap_or_else(|_| value.into());
        match (field, name.rsplit('.').next().unwrap_or(name)) {
            ("address" | "name" | "network.plugin", _) | (_, "wal-dir") => {}
            _ if field.starts_with(self.field) => {
                self.offer_as_written(host, name, findings);
                // The static policy does not start without them, even where they are an installer's defaults.
                let reservations = ["kubeReserved.cpu", "systemReserved.cpu"].into_iter();
                reservations
                    .filter(|_| value == "static")
                    .for_each(|name| self.offer_as_written(host, name, findings));
            }
            _ if field.ends_with("Cidrs") => findings.offer(field, Value::from_iter(value.split(','))),
            ("dns.address", _) => findings.offer(field, value.trim_matches(['[', ']']).split(',').next()),
            ("network.calico.dataplane", _) => {
                findings.offer(field, if value == "Enabled" { "nftables" } else { "iptables" });
            }
            ("network.flannel", "Type") => findings.offer("network.flannel.backend", value),
            ("network.flannel", "Port" | "ListenPort") => findings.offer("network.flannel.port", typed),
            ("network.flannel", "VNI") => findings.offer("network.flannel.vni", typed),
            ("network.flannel", "DirectRouting") => findings.offer("network.flannel.directRouting", typed),
            _ => findings.offer(field, typed),
        }
    }
}

fn items(list: &str) -> BTreeSet<&str> {
    list.split(',').map(|item| item.trim_matches(['[', ']', ' '])).collect()
}

/// Ansible writes `True`.
fn is_same(one: &str, other: &str) -> bool {
    one == other || (["true", "false"].contains(&other) && one.eq_ignore_ascii_case(other))
}

fn matches(pattern: &str, text: &str) -> bool {
    if let Some(exact) = pattern.strip_prefix('=') {
        return text == exact;
    }
    match pattern.split_once('*') {
        None => is_same(text, pattern),
        Some((start, rest)) => text.strip_prefix(start).is_some_and(|text| {
            (0..=text.len()).any(|skipped| text.get(skipped..).is_some_and(|text| matches(rest, text)))
        }),
    }
}

fn is_secret(name: &str, value: &str) -> bool {
    let name = name.to_lowercase();
    let is_suspect = ["password", "secret", "token", ".auth.", "header", "credential"]
        .iter()
        .any(|word| name.contains(word));
    let is_amount = value.len() <= 10 && value.chars().all(|c| c.is_ascii_digit() || "hms".contains(c));
    let is_amount = is_amount && !name.contains("password");
    let is_plain =
        value.starts_with('/') || is_amount || ["true", "false"].contains(&value.to_lowercase().as_str());
    (is_suspect && !is_plain) || (value.contains("://") && value.contains('@'))
}

/// Every field that holds something, by its dotted path. kubeadm writes `0s` for a duration that is unset.
pub fn leaves(config: &Value) -> Leaves {
    fn add(leaves: &mut Leaves, path: &str, value: &Value) {
        match value {
            Value::Object(fields) => {
                let dot = if path.is_empty() { "" } else { "." };
                let inside = |key: &str| match key.contains('.') {
                    true => format!("{path}{dot}\"{key}\""),
                    false => format!("{path}{dot}{key}"),
                };
                fields.iter().for_each(|(key, value)| add(leaves, &inside(key), value));
            }
            Value::Array(items) if items.iter().all(Value::is_object) => {
                items
                    .iter()
                    .enumerate()
                    .for_each(|(index, item)| add(leaves, &format!("{path}.{index}"), item));
            }
            _ if ["", "null", "0s"].contains(&as_text(value).as_str()) => {}
            _ => drop(leaves.insert(path.into(), (path.into(), value.clone()))),
        }
    }
    let mut leaves = Leaves::new();
    add(&mut leaves, "", config);
    leaves
}

fn as_text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(as_text)).join(", ")),
        other => other.to_string(),
    }
}

pub fn texts(leaves: &Leaves) -> Values {
    leaves.iter().map(|(name, (_, value))| (name.clone(), as_text(value))).collect()
}

pub fn flatten(config: &Value) -> Values {
    texts(&leaves(config))
}
