//! Makes sure that every setting about Kubernetes is honoured or refused, and none dropped.

use std::collections::BTreeSet;
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use keelson_problem::{Place, Problem, nearest};

use super::mapper::{Mapper, Member};
use super::rules::{RULES, Rule};
use crate::tree::{Kind, Tree};

const AUDITED: [&str; 3] = ["kubernetes", "etcd", "docker"];

/// Takes the ignored paths out of every node, and notes any that no node has.
pub fn remove_ignored(members: &mut [Member], ignore: &[String]) -> Vec<Problem> {
    let mut notes = Vec::new();
    for path in ignore {
        let mut is_found = false;
        for member in members.iter_mut() {
            for path in [path, &twin(path)] {
                is_found |= remove(&mut member.parameters, path);
            }
        }
        if !is_found {
            notes.push(Problem::new(format!("--ignore {path} matches no parameter of the cluster")));
        }
    }
    notes
}

/// Control planes repeat the pool's network and kubelet settings, and one `--ignore` covers both.
fn twin(path: &str) -> String {
    match path.splitn(4, ':').collect::<Vec<_>>().as_slice() {
        ["kubernetes", "pool", "network" | "kubelet", ..] => path.replacen("pool", "master", 1),
        ["kubernetes", "master", "network" | "kubelet", ..] => path.replacen("master", "pool", 1),
        _ => path.to_owned(),
    }
}

/// A key may itself hold colons, as `system:nodes` does.
fn remove(tree: &mut Arc<Tree>, path: &str) -> bool {
    let mut splits =
        path.match_indices(':').map(|(at, _)| (&path[..at], Some(&path[at + 1..]))).chain([(path, None)]);
    let Some((key, rest)) = splits.find(|(key, _)| tree.get(key).is_some()) else { return false };
    let Kind::Map(map) = &mut Arc::make_mut(tree).kind else { return false };
    match rest {
        Some(rest) => remove(&mut map[key], rest),
        None => map.shift_remove(key).is_some(),
    }
}

pub fn check(mapper: &mut Mapper) {
    let rules: Vec<_> =
        RULES.iter().map(|(pattern, rule)| (pattern.split(':').collect::<Vec<_>>(), rule)).collect();
    let rules: Vec<_> = rules.iter().map(|(keys, rule)| (keys.as_slice(), *rule)).collect();
    let mut audit = Audit::default();
    let has_virtlet = |member: &Member| member.parameters.is_on("kubernetes:common:addons:virtlet:enabled");
    for member in mapper.members {
        audit.skipped.clear();
        // Of the add-ons, only Virtlet is also switched on worker by worker.
        let adds_virtlet = has_virtlet(member) && !mapper.control_planes().any(has_virtlet);
        if !member.is_control_plane() && !adds_virtlet {
            audit.skipped.push("kubernetes:common:addons");
        }
        if !member.is_node() {
            audit.skipped.extend(["kubernetes", "docker"]);
        }
        if mapper.is_overridden("network.plugin") {
            audit
                .skipped
                .extend(["kubernetes:pool:network:opencontrail", "kubernetes:master:network:opencontrail"]);
        }
        for (root, tree) in AUDITED.into_iter().filter_map(|root| Some((root, member.at(root)?))) {
            audit.check_switches(tree);
            audit.visit("", root, tree, &rules);
        }
    }
    mapper.draft.problems.0.extend(audit.refusals.into_values());
    if !audit.replaced.is_empty() {
        let each: Vec<_> =
            audit.replaced.iter().map(|(part, successor)| format!("{part} by {successor}")).collect();
        mapper.draft.notes.push(Problem::new(format!("replaced: {}", each.join("; "))));
    }
    mapper.draft.notes.extend(out_of_scope(mapper.members));
}

/// Each rule with the keys that it has yet to match.
type Candidates<'r> = [(&'r [&'static str], &'static Rule)];

#[derive(Default)]
struct Audit {
    skipped: Vec<&'static str>,
    /// By place and last key, so that twins count once.
    refusals: IndexMap<(Place, String), Problem>,
    replaced: IndexSet<(&'static str, &'static str)>,
}

impl Audit {
    fn visit(&mut self, parent: &str, key: &str, tree: &Tree, siblings: &Candidates) {
        let path = if parent.is_empty() { key.to_owned() } else { format!("{parent}:{key}") };
        let is_empty = match &tree.kind {
            Kind::List(items) => items.is_empty(),
            Kind::Map(map) => map.is_empty(),
            _ => tree.is_null(),
        };
        if is_empty || tree.is_disabled() || self.skipped.contains(&path.as_str()) {
            return;
        }
        let matches = |choice: &str| choice.strip_prefix('*').map_or(choice == key, |end| key.ends_with(end));
        let rules = siblings.iter().filter(|(keys, _)| keys[0].split('|').any(matches));
        let rules: Vec<_> = rules.map(|(keys, rule)| (&keys[1..], *rule)).collect();
        let switch = tree.at("enabled").unwrap_or(tree);
        let message = match rules.iter().find(|(rest, _)| rest.is_empty()).map(|(_, rule)| rule) {
            Some(Rule::Read | Rule::Inert) => return,
            Some(Rule::Default(usual)) if tree.as_text().eq_ignore_ascii_case(usual) => return,
            Some(Rule::Replaced(part, successor)) => {
                self.replaced.insert((part, successor));
                return;
            }
            Some(Rule::Default(usual)) => format!("`{path}` is implemented only at its default, {usual}"),
            Some(Rule::Refused(advice)) => format!("`{path}` is not implemented: {advice}"),
            Some(Rule::Succeeded(addon, loss)) => {
                let message =
                    format!("`{path}` is retired, and {loss} do not carry over to the add-on `{addon}`");
                let hint = format!(
                    "start afresh with --set addons.{addon}.enabled=true --ignore {path}, or go without with the --ignore alone"
                );
                return self.refuse(key, switch, Problem::new(message).hint(hint));
            }
            None if rules.is_empty() => format!("`{path}` is not implemented"),
            None if matches!(tree.kind, Kind::Map(_)) => {
                return tree.entries().for_each(|(key, child)| self.visit(&path, key, child, &rules));
            }
            None => format!("`{path}` must be a map, and is {}", tree.describe()),
        };
        let known =
            siblings.iter().flat_map(|(keys, _)| keys[0].split('|')).filter(|name| !name.starts_with('*'));
        let hint = match nearest(key, known).filter(|_| rules.is_empty()) {
            Some(meant) => format!("did you mean `{meant}`? If not, go on without it with --ignore {path}"),
            None => format!("go on without it with --ignore {path}"),
        };
        self.refuse(key, switch, Problem::new(message).hint(hint));
    }

    fn check_switches(&mut self, tree: &Tree) {
        for (key, value) in tree.entries().filter(|(key, _)| &***key != "_support") {
            if matches!(&**key, "enabled" | "unschedulable" | "fail_on_swap") && value.truth().is_none() {
                let problem =
                    Problem::new(format!("`{key}` must be true or false, and is {}", value.describe()));
                self.refuse(key, value, problem.hint("leave out any quotes: Salt takes all text for true"));
            }
            self.check_switches(value);
        }
    }

    fn refuse(&mut self, key: &str, at: &Tree, problem: Problem) {
        self.refusals.entry((at.place.clone(), key.to_owned())).or_insert(problem.at(at.place.clone()));
    }
}

fn out_of_scope(members: &[Member]) -> Option<Problem> {
    let mut parts = BTreeSet::new();
    for member in members {
        for (root, _) in member.parameters.entries().filter(|(root, _)| !root.starts_with('_')) {
            match &**root {
                "haproxy" => {
                    let listeners = member.parameters.enabled_entries("haproxy:proxy:listen");
                    let others = listeners.filter(|(name, _)| !name.starts_with("k8s_"));
                    parts.extend(others.map(|(name, _)| format!("haproxy:proxy:listen:{name}")));
                }
                "keepalived"
                    if member.parameters.enabled_entries("keepalived:cluster:instance").count() > 1 =>
                {
                    parts.insert("keepalived (but for the API's address)".to_owned());
                }
                "linux" => drop(parts.insert("linux (but for host entries)".to_owned())),
                root if root == "keepalived" || AUDITED.contains(&root) => {}
                root => drop(parts.insert(root.to_owned())),
            }
        }
    }
    let parts: Vec<_> = parts.into_iter().collect();
    (!parts.is_empty())
        .then(|| Problem::new(format!("out of scope, and left as they are: {}", parts.join(", "))))
}
