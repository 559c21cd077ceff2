//! What etcd and containerd keep in their data folders. Anything else there is somebody else's.

use keelson_problem::{Problem, Problems};
use keelson_spec::{Host, Role, Spec};

use crate::components::CONTAINERD;
use crate::{Cluster, ETCD, Facts, Goal, paths};

/// Names in the folder, of which one that ends in `*` stands for all that start so.
pub const ETCD_ENTRIES: &[&str] = &["member", "restored", "restoring.db", "before-restore-*"];
pub const CONTAINERD_ENTRIES: &[&str] = &["io.containerd.*", "tmpmounts"];

pub struct DataFolder<'a> {
    pub field: &'static str,
    pub path: &'a str,
    pub unit: &'static str,
    pub entries: &'static [&'static str],
}

pub fn of<'a>(spec: &'a Spec, host: &Host) -> Vec<DataFolder<'a>> {
    let mut folders = Vec::new();
    if host.has(Role::Etcd) {
        let path = &spec.etcd.data_folder;
        folders.push(DataFolder { field: "etcd.dataFolder", path, unit: ETCD, entries: ETCD_ENTRIES });
    }
    if host.is_node() {
        let (path, entries) = (&spec.containerd.data_folder, CONTAINERD_ENTRIES);
        folders.push(DataFolder { field: "containerd.dataFolder", path, unit: CONTAINERD, entries });
    }
    folders
}

/// The names in `folder` that are none of `entries`, as a short list.
pub fn others_in(facts: &Facts, folder: &str, entries: &[&str]) -> Option<String> {
    let is_own = |name: &str| {
        entries
            .iter()
            .any(|entry| entry.strip_suffix('*').map_or(*entry == name, |start| name.starts_with(start)))
    };
    let names = facts.entries.get(folder)?.iter().map(String::as_str);
    let others: Vec<_> = names.filter(|name| *name != "lost+found" && !is_own(name)).collect();
    match others.split_at_checked(3) {
        _ if others.is_empty() => None,
        Some((first, rest)) if !rest.is_empty() => {
            Some(format!("{} and {} more", first.join(", "), rest.len()))
        }
        _ => Some(others.join(", ")),
    }
}

/// A service gets no folder that holds other files. A host that rejoins keeps what its wipe left alone.
pub fn check(cluster: &Cluster, problems: &mut Problems) {
    let rejoins = |host: &Host| matches!(cluster.goal, Goal::Rejoin(name) if *name == host.name);
    for (host, facts) in cluster.seen().filter(|(host, _)| cluster.may_write(host) && !rejoins(host)) {
        for DataFolder { field, path, unit, entries } in of(cluster.spec, host) {
            // On a blank host even a folder called `member` is not etcd's.
            let entries =
                if unit == ETCD && !cluster.records.contains_key(&host.name) { &[] } else { entries };
            let is_new = !facts.managed.contains(&paths::unit(unit));
            let Some(others) = others_in(facts, path, entries).filter(|_| is_new) else { continue };
            let hint = match cluster.is_founded {
                true => "move them to another folder".into(),
                false => format!(
                    "give it a folder of its own, such as --set {field}={}/{}",
                    path.trim_end_matches('/'),
                    unit.trim_end_matches(".service")
                ),
            };
            let message = format!("{}: {path}, the `{field}`, holds other files: {others}", host.name);
            problems.push(Problem::new(message).hint(hint));
        }
    }
}
