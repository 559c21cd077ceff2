//! Hosts, their roles and addresses, etcd's members, and /etc/hosts.

use indexmap::IndexMap;
use keelson_problem::Problem;
use serde_json::json;

use super::mapper::{Mapper, Member};
use crate::report::some_of;
use crate::tree::Tree;

pub fn map(mapper: &mut Mapper) {
    let mut split = Vec::new();
    for (index, member) in mapper.members.iter().enumerate() {
        map_host(mapper, index, member);
        let cluster_address = member.addresses().next().and_then(Tree::as_address);
        let listeners = [
            "kubernetes:pool:kubelet:address",
            "kubernetes:master:apiserver:address",
            "etcd:server:bind:host",
        ];
        let mut addresses = listeners.iter().filter_map(|path| member.at(path)?.as_address());
        if addresses.any(|address| !address.is_unspecified() && Some(address) != cluster_address) {
            split.push(member.host_name());
        }
    }
    if !split.is_empty() {
        let hosts = some_of(split.iter().map(String::as_str), 3);
        mapper.draft.notes.push(Problem::new(format!(
            "the kubelet, API server and etcd all use `kubernetes:pool:address`, where the model \
             puts one of them on another network: {hosts}"
        )));
    }
    map_etcd(mapper);
    map_labels(mapper);
    map_hosts_entries(mapper);
}

fn map_host(mapper: &mut Mapper, index: usize, member: &Member) {
    let field = |name: &str| format!("hosts.{index}.{name}");
    // The formula taints a control plane unless it is told not to.
    let is_schedulable = member.at("kubernetes:master:unschedulable").and_then(Tree::truth) == Some(false);
    let roles = [
        ("control-plane", member.is_control_plane()),
        ("etcd", member.is_etcd()),
        ("worker", if member.is_control_plane() { is_schedulable } else { member.is_in_pool() }),
    ];
    let roles: Vec<_> = roles.into_iter().filter_map(|(role, has)| has.then_some(role)).collect();
    let origin = member.at("linux:system:name").unwrap_or(&member.parameters);
    mapper.set(&format!("hosts.{index}"), json!({"name": member.host_name(), "roles": roles}), origin);
    let address = member.addresses().next();
    mapper.copy(&field("address"), address);
    mapper.copy(
        &field("address6"),
        member.at("kubernetes:pool:ipv6_address").filter(|at| !at.as_text().is_empty()),
    );
    let is_elsewhere = |deploy: &&Tree| !address.is_some_and(|address| address.equals(deploy));
    mapper.copy(&field("ssh.host"), member.at("_param:deploy_address").filter(is_elsewhere));
}

fn map_etcd(mapper: &mut Mapper) {
    let servers: Vec<_> = mapper.members.iter().enumerate().filter(|(_, member)| member.is_etcd()).collect();
    let mut ports = Vec::new();
    for path in ["etcd:server:members", "kubernetes:master:etcd:members"] {
        let is_own_list = path.starts_with("etcd");
        for owner in
            mapper.members.iter().filter(|m| if is_own_list { m.is_etcd() } else { m.is_control_plane() })
        {
            let mut unlisted = servers.clone();
            for entry in owner.parameters.items(path) {
                let host = entry.at("host").unwrap_or(entry);
                let Some(&(index, server)) =
                    servers.iter().find(|(_, server)| server.answers_to(&host.as_text()))
                else {
                    let message =
                        format!("the etcd member {} is no node with `etcd:server:enabled`", host.as_text());
                    let hint = format!(
                        "add that node or correct the address; --ignore {path} goes by the nodes alone"
                    );
                    mapper.fail(host, message, hint);
                    continue;
                };
                unlisted.retain(|(other, _)| *other != index);
                ports.extend(entry.at("port").map(|port| (owner, port)));
                let name =
                    entry.at("name").filter(|name| is_own_list && name.as_text() != server.host_name());
                mapper.copy(&format!("hosts.{index}.etcdName"), name);
            }
            if let (Some(list), Some((_, server)), true) = (owner.at(path), unlisted.first(), is_own_list) {
                let message = format!("{} runs etcd, but is not in `{path}`", server.name);
                mapper.fail(list, message, format!("list it there; --ignore {path} goes by the nodes alone"));
            }
        }
    }
    // The formulas assume this port wherever a member has none.
    mapper.draft.set("etcd.clientPort", 4001, None);
    let port = mapper.one_of("etcd.clientPort", ports);
    mapper.copy("etcd.clientPort", port);
}

fn map_labels(mapper: &mut Mapper) {
    let labels = mapper
        .control_planes()
        .flat_map(|member| member.parameters.enabled_entries("kubernetes:master:label"));
    for (title, label) in labels {
        let (Some(node), Some(key)) = (label.at("node"), label.at("key")) else {
            mapper.fail(
                label,
                format!("the label `{title}` is incomplete"),
                "give it `node`, `key` and `value`",
            );
            continue;
        };
        let name = node.as_text();
        match mapper.members.iter().position(|member| member.answers_to(&name)) {
            Some(index) => {
                let value = label.at("value").map(Tree::as_text).unwrap_or_default();
                mapper.set(&format!("hosts.{index}.labels.\"{}\"", key.as_text()), value, label);
            }
            None => {
                let known: Vec<_> = mapper.nodes().map(Member::host_name).collect();
                let problem =
                    Problem::new(format!("the label `{title}` is for {name}, which is not in the cluster"));
                let problem = problem.at(node.place.clone()).suggest(&name, known.iter().map(String::as_str));
                mapper.draft.problems.push(problem);
            }
        }
    }
}

fn map_hosts_entries(mapper: &mut Mapper) {
    let mut by_name: IndexMap<(String, bool), Vec<(&Member, &Tree)>> = IndexMap::new();
    for member in mapper.members {
        // These labels hold what each host calls itself, which is no line for the others.
        let is_shared = |label: &str| label != "hostname" && !label.starts_with("localhost");
        let entries =
            member.parameters.enabled_entries("linux:network:host").filter(|(label, _)| is_shared(label));
        for (address, names) in
            entries.filter_map(|(_, entry)| Some((entry.at("address")?, entry.items("names"))))
        {
            let is_ipv6 = address.as_address().is_some_and(|address| address.is_ipv6());
            for name in names {
                let claims = by_name.entry((name.as_text(), is_ipv6)).or_default();
                if !claims.iter().any(|(_, known)| known.equals(address)) {
                    claims.push((member, address));
                }
            }
        }
    }
    let mut by_address: IndexMap<String, (&Tree, Vec<String>)> = IndexMap::new();
    for ((name, _), claims) in by_name {
        // One host may list several addresses for a name. Hosts that differ cannot all be obeyed.
        let (owner, first) = claims[0];
        if let Some((other, address)) = claims.iter().find(|(other, _)| other.name != owner.name) {
            let (here, there) = (address.as_text(), first.as_text());
            let message =
                format!("the host name {name} is {here} on {}, but {there} on {}", other.name, owner.name);
            mapper.fail(
                address,
                message,
                "all hosts get the same entries: make them equal, or --ignore linux:network:host:LABEL",
            );
        }
        for (_, address) in claims {
            by_address.entry(address.as_text()).or_insert((address, Vec::new())).1.push(name.clone());
        }
    }
    for (index, (address, (origin, names))) in by_address.into_iter().enumerate() {
        mapper.set(
            &format!("system.hostsEntries.{index}"),
            json!({"address": address, "names": names}),
            origin,
        );
    }
}
