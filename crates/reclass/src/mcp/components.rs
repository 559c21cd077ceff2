//! Kubernetes' version, DNS, swap, and what carries over from Docker.

use indexmap::IndexMap;
use keelson_spec::Version;
use serde_json::json;

use super::mapper::{Mapper, Member};
use crate::tree::Tree;

pub fn map(mapper: &mut Mapper) {
    map_version(mapper);
    map_dns(mapper);
    map_swap(mapper);
    map_docker(mapper);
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
