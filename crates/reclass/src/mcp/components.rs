//! Kubernetes' version and flags, DNS, swap, and what carries over from Docker.

use indexmap::IndexMap;
use keelson_spec::Version;
use serde_json::json;

use super::mapper::{Mapper, Member};
use super::rules::{Flag, flag_rule};
use crate::tree::Tree;

pub fn map(mapper: &mut Mapper) {
    map_version(mapper);
    map_dns(mapper);
    map_swap(mapper);
    map_docker(mapper);
    for (component, field) in [
        ("master:apiserver", "kubernetes.apiServer"),
        ("master:controller_manager", "kubernetes.controllerManager"),
        ("master:scheduler", "kubernetes.scheduler"),
        ("pool:proxy", "kubeProxy"),
    ] {
        let mut by_name: IndexMap<_, Vec<_>> = IndexMap::new();
        for member in mapper.nodes() {
            for (name, value) in flags(mapper, member, &[component]) {
                by_name.entry(name).or_default().push((member, value));
            }
        }
        for (name, values) in by_name {
            let field = format!("{field}.extraArgs.{name}");
            if let Some(value) = mapper.one_of(&field, values) {
                mapper.set(&field, value.as_text(), value);
            }
        }
    }
    map_kubelet_flags(mapper);
}

/// MCP has no version but the one in the name of hyperkube's image or file.
fn map_version(mapper: &mut Mapper) {
    const FIELD: &str = "kubernetes.version";
    let paths = ["kubernetes:common:hyperkube:image", "kubernetes:common:hyperkube:source"];
    let Some(image) = mapper.agreed(FIELD, mapper.nodes(), &paths) else { return };
    let text = image.as_text();
    let words = text.rsplit('/').next().unwrap_or_default().split([':', '_', '-', '+', '@']);
    match words.into_iter().find_map(|word| word.parse::<Version>().ok()) {
        Some(version) => mapper.set(FIELD, version.to_string(), image),
        None if mapper.is_overridden(FIELD) => {}
        None => mapper.fail(
            image,
            "hyperkube's name holds no version",
            format!("choose one with --set {FIELD}=1.34.3"),
        ),
    }
}

fn map_dns(mapper: &mut Mapper) {
    let add_on = |name: &str| {
        mapper.control_planes().find_map(|member| member.at("kubernetes:common:addons")?.at(name))
    };
    let (kube_dns, core_dns) = (add_on("dns"), add_on("coredns"));
    let running = [core_dns, kube_dns].into_iter().flatten().find(|server| server.is_on("enabled"));
    if let (None, Some(server)) = (running, core_dns.or(kube_dns).filter(|server| server.is_disabled())) {
        mapper.set("dns.enabled", false, server);
    }
    // The kubelet's settings come from `dns`, whichever server runs.
    let setting = |key: &str| running.into_iter().chain(kube_dns).find_map(|server| server.at(key));
    if let Some(domain) = setting("domain") {
        mapper.set("dns.domain", domain.as_text().replace('_', "-"), domain);
    }
    if !mapper.is_overridden("network.serviceCidrs") {
        let of_pool = mapper.nodes().find_map(|member| member.at("kubernetes:pool:cluster_dns"));
        mapper.copy("dns.address", setting("server").or(of_pool));
    }
    // MCP ships one replica, and leaves the real number to an autoscaler.
    mapper.copy("dns.replicas", setting("replicas").filter(|replicas| replicas.as_text() != "1"));
}

fn map_swap(mapper: &mut Mapper) {
    let accepts_swap = |member| {
        let paths = [
            "pool:kubelet:daemon_opts:fail-swap-on",
            "pool:kubelet:fail_on_swap",
            "master:kubelet:fail_on_swap",
        ];
        let flag = paths.iter().find_map(|path| Member::at(member, "kubernetes")?.at(path));
        flag.filter(|flag| flag.truth() == Some(false) || flag.as_text().eq_ignore_ascii_case("false"))
    };
    let Some(flag) = mapper.nodes().find_map(accepts_swap) else { return };
    mapper.set("system.swap", "keep", flag);
    for (index, member) in mapper.members.iter().enumerate() {
        if member.is_node() && accepts_swap(member).is_none() {
            mapper.set(&format!("hosts.{index}.kubelet.config.failSwapOn"), true, flag);
        }
    }
}

fn map_docker(mapper: &mut Mapper) {
    let hosts: Vec<_> = mapper
        .nodes()
        .filter_map(|member| member.at("docker:host"))
        .filter(|host| !host.is_disabled())
        .collect();
    if let Some(proxy) = hosts.iter().find_map(|host| host.at("proxy").filter(|proxy| !proxy.is_disabled())) {
        mapper.copy("proxy.http", proxy.at("http"));
        mapper.copy("proxy.https", proxy.at("https"));
        mapper.set(
            "proxy.noProxy",
            proxy.items("no_proxy").into_iter().map(Tree::as_text).collect::<Vec<_>>(),
            proxy,
        );
    }
    let listed = |paths: &[&str]| -> IndexMap<_, _> {
        let items = hosts.iter().flat_map(|host| paths.iter().flat_map(|path| host.items(path)));
        items.map(|item| (item.as_text(), item)).collect()
    };
    let insecure = listed(&["insecure_registries", "options:insecure-registries"]);
    let mut registries: Vec<_> = insecure
        .into_iter()
        .map(|(name, origin)| (json!({"name": name, "insecure": true}), origin))
        .collect();
    let mirrors = listed(&["options:registry-mirrors"]);
    if let Some((_, origin)) = mirrors.first() {
        let mirrors: Vec<_> = mirrors.keys().map(|url| json!({"url": url})).collect();
        registries.push((json!({"name": "docker.io", "mirrors": mirrors}), origin));
    }
    for (index, (registry, origin)) in registries.into_iter().enumerate() {
        mapper.set(&format!("artifacts.registries.{index}"), registry, origin);
    }
}

/// Flags that all nodes share go to the cluster, and the others to their hosts.
fn map_kubelet_flags(mapper: &mut Mapper) {
    let nodes = mapper.members.iter().enumerate().filter(|(_, member)| member.is_node());
    let each: Vec<_> = nodes
        .map(|(index, member)| (index, flags(mapper, member, &["master:kubelet", "pool:kubelet"])))
        .collect();
    let Some((_, first)) = each.first() else { return };
    let mut shared = first.clone();
    shared
        .retain(|name, value| each.iter().all(|(_, own)| own.get(name).is_some_and(|own| own.equals(value))));
    for (name, value) in &shared {
        mapper.set(&format!("kubelet.extraArgs.{name}"), value.as_text(), value);
    }
    for (index, own) in &each {
        for (name, value) in own.iter().filter(|(name, _)| !shared.contains_key(*name)) {
            mapper.set(&format!("hosts.{index}.kubelet.extraArgs.{name}"), value.as_text(), value);
        }
    }
}

/// The `daemon_opts` to pass on as flags. Those that are fields of the spec are set here, and win as in MCP.
fn flags<'a>(mapper: &mut Mapper<'a>, member: &'a Member, components: &[&str]) -> IndexMap<String, &'a Tree> {
    let mut passed = IndexMap::new();
    for component in components {
        let (side, program) = component.split_once(':').unwrap_or_default();
        let verbosity =
            member.at(&format!("kubernetes:{side}:verbosity")).filter(|level| level.as_text() != "2");
        passed.extend(verbosity.map(|level| ("v".to_owned(), level)));
        let path = format!("kubernetes:{component}:daemon_opts");
        for (key, value) in member.parameters.enabled_entries(&path) {
            let name = key.trim_start_matches('-').replace('_', "-");
            let ignore = format!("--ignore {path}:{key}");
            match flag_rule(program, &name) {
                _ if value.scalar().is_none() || value.is_null() => {
                    let message = format!("`{path}:{key}` must be one value, and is {}", value.describe());
                    mapper.fail(value, message, "write it as it would follow the `=` of the flag");
                }
                Some(Flag::ReadElsewhere) => {}
                Some(Flag::Shipped(usual)) if value.as_text().eq_ignore_ascii_case(usual) => {}
                Some(Flag::Field(field)) => mapper.copy(field, Some(value)),
                Some(Flag::List(field)) => {
                    mapper.set(field, value.as_text().split(',').map(str::trim).collect::<Vec<_>>(), value);
                }
                Some(Flag::Refused(why)) => {
                    mapper.fail(
                        value,
                        format!("`{path}:{key}` {why}"),
                        format!("remove it, or go on with {ignore}"),
                    );
                }
                None | Some(Flag::Shipped(_)) => drop(passed.insert(name, value)),
            }
        }
    }
    passed
}
