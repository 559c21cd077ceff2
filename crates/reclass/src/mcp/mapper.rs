//! Reading the cluster's nodes, and writing the draft.

use std::net::IpAddr;
use std::sync::Arc;

use indexmap::IndexSet;
use keelson_problem::Problem;
use keelson_spec::Draft;
use keelson_yaml::{Text, Value};
use serde_json::Value as Json;

use crate::tree::{Kind, Tree};

/// All that is read from `_param`, whose names vary between models.
const PARAMS: [&str; 5] = [
    "cluster_local_address",
    "single_address",
    "deploy_address",
    "calico_private_network",
    "calico_private_netmask",
];

/// A resolved node of the cluster.
pub struct Member {
    pub name: Text,
    pub parameters: Arc<Tree>,
}

impl Member {
    /// Most of a node is about other services. Keeping only their names saves most of the memory.
    pub fn new(name: &Text, all: &Tree) -> Self {
        let only = |tree: &Tree, keep: &dyn Fn(&str) -> bool| {
            let entries = tree.entries().filter(|(key, _)| keep(key));
            Tree::map(entries.map(|(key, value)| (&**key, value.clone())), &tree.place)
        };
        let services = all.entries().map(|(service, tree)| {
            let kept = match &**service {
                "kubernetes" | "etcd" | "docker" | "keepalived" | "haproxy" => tree.clone(),
                "linux" => only(tree, &|key| matches!(key, "network" | "system")),
                "_param" => only(tree, &|key| PARAMS.contains(&key)),
                _ => only(tree, &|_| false),
            };
            (&**service, kept)
        });
        Self { name: name.clone(), parameters: Tree::map(services, &all.place) }
    }

    pub fn at(&self, path: &str) -> Option<&Tree> {
        self.parameters.at(path)
    }

    pub fn first(&self, paths: &[&str]) -> Option<&Tree> {
        paths.iter().find_map(|path| self.at(path))
    }

    pub fn is_control_plane(&self) -> bool {
        self.parameters.is_on("kubernetes:master:enabled")
    }

    pub fn is_in_pool(&self) -> bool {
        self.parameters.is_on("kubernetes:pool:enabled")
    }

    pub fn is_node(&self) -> bool {
        self.is_control_plane() || self.is_in_pool()
    }

    pub fn is_etcd(&self) -> bool {
        self.parameters.is_on("etcd:server:enabled")
    }

    pub fn host_name(&self) -> String {
        let named =
            self.first(&["kubernetes:pool:host:name", "kubernetes:master:host:name", "linux:system:name"]);
        let name =
            named.map_or_else(|| self.name.split('.').next().unwrap_or_default().into(), Tree::as_text);
        // The kubelet does the same.
        name.to_lowercase()
    }

    /// Every address that the model gives the host, the one for cluster traffic first.
    pub fn addresses(&self) -> impl Iterator<Item = &Tree> {
        let paths = [
            "kubernetes:pool:address",
            "kubernetes:master:apiserver:address",
            "etcd:server:bind:host",
            "_param:cluster_local_address",
            "_param:single_address",
            "_param:deploy_address",
        ];
        let is_wildcard = |tree: &Tree| tree.as_address().is_some_and(|address| address.is_unspecified());
        paths.into_iter().filter_map(|path| self.at(path)).filter(move |tree| !is_wildcard(tree))
    }

    pub fn answers_to(&self, host: &str) -> bool {
        *self.name == *host || self.host_name() == host || self.addresses().any(|own| own.as_text() == host)
    }
}

/// Resolved parameters, read as Salt's formulas read them.
impl Tree {
    /// Null counts as unset.
    pub fn at(&self, path: &str) -> Option<&Self> {
        path.split(':').try_fold(self, |tree, key| Some(&**tree.get(key)?)).filter(|tree| !tree.is_null())
    }

    /// A quoted `"false"` has no truth: its author means false, and Salt takes it for true.
    pub fn truth(&self) -> Option<bool> {
        match self.scalar()? {
            Value::Null => Some(false),
            Value::Bool(truth, _) => Some(*truth),
            Value::Int(number, _) => Some(*number != 0),
            Value::Str(text) => keelson_yaml::resolve_plain(text).as_bool().filter(|truth| *truth),
            _ => None,
        }
    }

    pub fn is_on(&self, path: &str) -> bool {
        self.at(path).and_then(Self::truth) == Some(true)
    }

    pub fn is_disabled(&self) -> bool {
        self.get("enabled").and_then(|flag| flag.truth()) == Some(false)
    }

    /// The entries of the map at `path`, but for those that are switched off.
    pub fn enabled_entries(&self, path: &str) -> impl Iterator<Item = (&Text, &Self)> + use<'_> {
        let entries = self.at(path).into_iter().flat_map(Self::entries);
        entries.map(|(key, entry)| (key, &**entry)).filter(|(_, entry)| !entry.is_disabled())
    }

    /// The items of the list at `path`, or the value there alone.
    pub fn items(&self, path: &str) -> Vec<&Self> {
        match self.at(path) {
            Some(Self { kind: Kind::List(items), .. }) => items.iter().map(|item| &**item).collect(),
            other => other.into_iter().collect(),
        }
    }

    pub fn as_text(&self) -> String {
        match self.to_yaml() {
            Value::Bool(truth, _) => truth.to_string(),
            Value::Float(_, written) => written.to_string(),
            other => other.python_str().into_owned(),
        }
    }

    /// The items of comma-separated text.
    pub fn as_list(&self) -> Json {
        self.as_text().split(',').map(str::trim).collect()
    }

    pub fn as_address(&self) -> Option<IpAddr> {
        self.scalar()?.as_str()?.parse().ok()
    }

    /// For the spec, to which a quoted number or boolean is one and `1.30` is not `1.3`.
    pub fn as_field(&self) -> Json {
        match self.scalar() {
            Some(Value::Str(text)) => match text.parse::<u32>() {
                Ok(number) if number.to_string() == **text => number.into(),
                _ => text.parse::<bool>().map_or_else(|_| (**text).into(), Json::from),
            },
            Some(Value::Float(_, written)) => (**written).into(),
            _ => self.to_json(),
        }
    }
}

pub struct Mapper<'a> {
    /// Control planes first.
    pub members: &'a [Member],
    pub overridden: &'a [String],
    pub draft: Draft,
}

impl<'a> Mapper<'a> {
    /// Only these hold the real settings of add-ons: workers see the defaults.
    pub fn control_planes(&self) -> impl Iterator<Item = &'a Member> + use<'a> {
        self.members.iter().take_while(|member| member.is_control_plane())
    }

    pub fn nodes(&self) -> impl Iterator<Item = &'a Member> + use<'a> {
        self.members.iter().filter(|member| member.is_node())
    }

    pub fn is_overridden(&self, field: &str) -> bool {
        let covers = |outer: &String| {
            field.strip_prefix(outer.as_str()).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        };
        self.overridden.iter().any(covers)
    }

    pub fn fail(&mut self, at: &Tree, message: impl Into<String>, hint: impl Into<String>) {
        self.draft.problems.push(Problem::new(message).at(at.place.clone()).hint(hint));
    }

    pub fn note(&mut self, at: &Tree, message: impl Into<String>) {
        self.draft.notes.push(Problem::new(message).at(at.place.clone()));
    }

    pub fn set(&mut self, field: &str, value: impl Into<Json>, from: &Tree) {
        self.draft.set(field, value, from.place.clone());
    }

    pub fn copy(&mut self, field: &str, from: Option<&Tree>) {
        if let Some(from) = from {
            self.set(field, from.as_field(), from);
        }
    }

    /// The value that `members` give for `field`, which the cluster has only one of.
    pub fn agreed(
        &mut self,
        field: &str,
        members: impl Iterator<Item = &'a Member>,
        paths: &[&str],
    ) -> Option<&'a Tree> {
        self.one_of(field, members.filter_map(|member| Some((member, member.first(paths)?))))
    }

    pub fn one_of(
        &mut self,
        field: &str,
        values: impl IntoIterator<Item = (&'a Member, &'a Tree)>,
    ) -> Option<&'a Tree> {
        let mut values = values.into_iter();
        let (owner, first) = values.next()?;
        let differing = values.find(|(_, value)| !value.equals(first) && value.as_text() != first.as_text());
        if let Some((other, value)) = differing.filter(|_| !self.is_overridden(field)) {
            let (here, there) = (&other.name, &owner.name);
            let message = format!(
                "the cluster has one `{field}`, but this value of {here} differs from that of {there} at {}",
                first.place
            );
            self.fail(value, message, format!("make them equal, or choose with --set {field}=VALUE"));
        }
        Some(first)
    }

    /// Sets `field` from the first of `paths` that each node has.
    pub fn map(&mut self, field: &str, paths: &[&str]) -> Option<&'a Tree> {
        let value = self.agreed(field, self.members.iter(), paths);
        self.copy(field, value);
        value
    }

    /// Nodes share classes, so most findings come up more than once.
    pub fn finish(mut self) -> Draft {
        for findings in [&mut self.draft.notes, &mut self.draft.problems.0] {
            *findings = findings.drain(..).collect::<IndexSet<_>>().into_iter().collect();
        }
        self.draft
    }
}
