//! `daemon_opts`, the extra flags of each Kubernetes program.

use indexmap::IndexMap;

use super::mapper::{Mapper, Member};
use crate::tree::Tree;

/// What each node says, by the field that it sets and whether that is a list.
type Stated<'a> = IndexMap<(String, bool), Vec<(&'a Member, &'a Tree)>>;

/// Runs after the other mappings, since in MCP a flag wins over the parameter of the same meaning.
pub fn map(mapper: &mut Mapper) {
    let mut stated = Stated::new();
    for (component, field) in [
        ("master:apiserver", "kubernetes.apiServer"),
        ("master:controller_manager", "kubernetes.controllerManager"),
        ("master:scheduler", "kubernetes.scheduler"),
        ("pool:proxy", "kubeProxy"),
    ] {
        for member in mapper.nodes() {
            for (name, value) in flags(mapper, &mut stated, member, &[component]) {
                stated.entry((format!("{field}.extraArgs.{name}"), false)).or_default().push((member, value));
            }
        }
    }
    map_kubelet(mapper, &mut stated);
    for ((field, is_list), values) in stated {
        match mapper.one_of(&field, values) {
            Some(list) if is_list => mapper.set(&field, list.as_list(), list),
            value => mapper.copy(&field, value),
        }
    }
}

/// Flags that all nodes share go to the cluster, and the others to their hosts.
fn map_kubelet<'a>(mapper: &mut Mapper<'a>, stated: &mut Stated<'a>) {
    let nodes = mapper.members.iter().enumerate().filter(|(_, member)| member.is_node());
    let each: Vec<_> = nodes
        .map(|(index, member)| (index, flags(mapper, stated, member, &["master:kubelet", "pool:kubelet"])))
        .collect();
    let Some((_, first)) = each.first() else { return };
    let mut shared = first.clone();
    shared
        .retain(|name, value| each.iter().all(|(_, own)| own.get(name).is_some_and(|own| own.equals(value))));
    for (name, value) in &shared {
        mapper.copy(&format!("kubelet.extraArgs.{name}"), Some(value));
    }
    for (index, own) in &each {
        for (name, value) in own.iter().filter(|(name, _)| !shared.contains_key(*name)) {
            mapper.copy(&format!("hosts.{index}.kubelet.extraArgs.{name}"), Some(value));
        }
    }
}

/// The flags to pass on as they are. Those that stand for fields of the spec go to `stated`.
fn flags<'a>(
    mapper: &mut Mapper<'a>,
    stated: &mut Stated<'a>,
    member: &'a Member,
    components: &[&str],
) -> IndexMap<String, &'a Tree> {
    let mut passed = IndexMap::new();
    for component in components {
        let (side, program) = component.split_once(':').unwrap_or_default();
        let verbosity =
            member.at(&format!("kubernetes:{side}:verbosity")).filter(|level| level.as_text() != "2");
        passed.extend(verbosity.map(|level| ("v".to_owned(), level)));
        let path = format!("kubernetes:{component}:daemon_opts");
        for (key, value) in member.parameters.enabled_entries(&path) {
            let name = key.trim_start_matches('-').replace('_', "-");
            match flag_rule(program, &name) {
                _ if value.scalar().is_none() || value.is_null() => {
                    let message = format!("`{path}:{key}` must be one value, and is {}", value.describe());
                    mapper.fail(value, message, "write it as it would follow the `=` of the flag");
                }
                Some(Flag::ReadElsewhere) => {}
                Some(rule @ (Flag::Field(field) | Flag::List(field))) => {
                    let key = (field.to_owned(), matches!(rule, Flag::List(_)));
                    stated.entry(key).or_default().push((member, value));
                }
                Some(Flag::Refused(why)) => {
                    let hint = format!("remove it, or go on with --ignore {path}:{key}");
                    mapper.fail(value, format!("`{path}:{key}` {why}"), hint);
                }
                None => drop(passed.insert(name, value)),
            }
        }
    }
    passed
}

/// What becomes of a key of `daemon_opts` that is not simply passed on.
#[derive(Clone, Copy)]
enum Flag {
    /// Sets a field of the spec, from which Keelson derives the flag and what goes with it.
    Field(&'static str),
    /// The same, for a comma-separated list.
    List(&'static str),
    ReadElsewhere,
    Refused(&'static str),
}

fn flag_rule(program: &str, flag: &str) -> Option<Flag> {
    Some(match (program, flag) {
        ("proxy" | "controller_manager", "cluster-cidr") | ("kubelet", "fail-swap-on") => Flag::ReadElsewhere,
        ("apiserver", "secure-port") => Flag::Field("api.port"),
        ("apiserver", "service-node-port-range") => Flag::Field("kubernetes.apiServer.nodePortRange"),
        ("apiserver" | "controller_manager", "service-cluster-ip-range") => {
            Flag::List("network.serviceCidrs")
        }
        ("apiserver", "admission-control" | "enable-admission-plugins") => {
            Flag::List("kubernetes.apiServer.enableAdmissionPlugins")
        }
        ("apiserver", "disable-admission-plugins") => {
            Flag::List("kubernetes.apiServer.disableAdmissionPlugins")
        }
        ("controller_manager", "node-cidr-mask-size") => Flag::Field("network.nodePrefix"),
        ("kubelet", "cluster-dns") => Flag::Field("dns.address"),
        ("kubelet", "cluster-domain") => Flag::Field("dns.domain"),
        ("proxy", "proxy-mode") => Flag::Field("kubeProxy.mode"),
        (_, "kubeconfig" | "hostname-override" | "node-ip" | "advertise-address" | "etcd-servers") => {
            Flag::Refused("would contradict what Keelson derives from the hosts")
        }
        (_, "logtostderr" | "alsologtostderr" | "log-dir" | "log-file")
        | ("apiserver", "insecure-port" | "insecure-bind-address" | "basic-auth-file" | "etcd-quorum-read")
        | ("apiserver", "enable-swagger-ui" | "kubelet-https")
        | ("controller_manager" | "scheduler", "address" | "port")
        | ("controller_manager", "pod-eviction-timeout" | "horizontal-pod-autoscaler-use-rest-clients")
        | ("scheduler", "policy-config-file")
        | (
            "proxy",
            "cleanup-ipvs" | "conntrack-max" | "healthz-port" | "resource-container" | "udp-timeout",
        )
        | ("kubelet", "allow-privileged" | "cadvisor-port" | "container-runtime" | "require-kubeconfig")
        | ("kubelet", "network-plugin" | "cni-bin-dir" | "cni-conf-dir" | "image-pull-progress-deadline") => {
            Flag::Refused("is a flag that Kubernetes no longer has")
        }
        _ => return None,
    })
}
