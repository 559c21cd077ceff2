//! CoreDNS, and the resolvers that it and the pods fall back on.

use std::net::IpAddr;

use keelson_spec::{CloudProvider, Host, Spec};
use serde_json::{Value, json};

use super::access;
use crate::objects::{Group, object};
use crate::{Cluster, Facts, File, Wanted, paths};

pub const GROUP: &str = "dns";
pub(super) const NAMESPACE: Option<&str> = Some("kube-system");
const PORTS: [(&str, u16, &str); 3] = [("dns", 53, "UDP"), ("dns-tcp", 53, "TCP"), ("metrics", 9153, "TCP")];

/// The host's first resolver file that pods can use. From a pod, a loopback stub would be the pod itself.
pub fn usable_resolvers(facts: &Facts) -> Option<&'static str> {
    paths::RESOLVER_FILES.into_iter().find(|path| {
        let lines = facts.text(path).unwrap_or_default().lines();
        let servers = lines.filter_map(|line| line.strip_prefix("nameserver")?.trim().parse::<IpAddr>().ok());
        let servers: Vec<_> = servers.collect();
        !servers.is_empty() && !servers.iter().any(IpAddr::is_loopback)
    })
}

/// The path for the kubelet's `resolvConf`, and the file itself where the host has none to offer.
pub fn resolvers(cluster: &Cluster, facts: &Facts) -> (String, Option<File>) {
    if let Some(path) = usable_resolvers(facts) {
        return (path.into(), None);
    }
    let servers = cluster.spec.dns.upstreams.iter().map(|address| format!("nameserver {address}"));
    let file = File::lines(format!("{}/resolv.conf", paths::CONFIG), servers);
    (file.path.clone(), Some(file))
}

pub fn add(cluster: &Cluster, wanted: &mut Wanted) {
    wanted.images.extend(cluster.spec.dns.enabled.then(|| cluster.catalogue.image("coredns")));
}

pub(super) fn service_addresses(spec: &Spec) -> impl Iterator<Item = IpAddr> {
    std::iter::once(spec.dns_address()).chain(spec.dns.secondary_address)
}

/// The Service comes after the node's cache, so that pods outlive that cache's restart or removal.
pub fn for_pods(spec: &Spec) -> Vec<IpAddr> {
    let cache = spec.dns.node_local.enabled.then_some(spec.dns.node_local.address);
    cache.into_iter().chain(service_addresses(spec)).collect()
}

/// A block for each domain with resolvers of its own, starting with the lines `common`.
pub(super) fn zones(spec: &Spec, common: &str) -> String {
    let block = |zone: &keelson_spec::Zone| {
        let names = Vec::from_iter(zone.names.iter().map(|name| format!("{name}:53"))).join(" ");
        let servers = Vec::from_iter(zone.servers.iter().map(|server| server.as_str())).join(" ");
        let cache = match zone.cache_seconds.unwrap_or(30) {
            0 => String::new(),
            seconds => format!("    cache {seconds}\n"),
        };
        format!("{names} {{\n{common}{cache}    forward . {servers}\n}}\n")
    };
    spec.dns.zones.iter().map(block).collect()
}

/// The lines that pass on all other names.
pub(super) fn forwarding(cluster: &Cluster) -> String {
    let dns = &cluster.spec.dns;
    let upstreams = dns.upstreams.iter().map(ToString::to_string).collect::<Vec<_>>().join(" ");
    let has_resolvers =
        cluster.seen().any(|(host, facts)| host.is_node() && usable_resolvers(facts).is_some());
    match upstreams.is_empty() {
        false => format!("    forward . {upstreams}\n    loop\n"),
        true if has_resolvers => "    forward . /etc/resolv.conf\n    loop\n".into(),
        true => String::new(),
    }
}

fn corefile(cluster: &Cluster) -> String {
    let forward = forwarding(cluster);
    format!(
        "{}.:53 {{
    errors
    health {{
        lameduck 5s
    }}
    ready
    kubernetes {} in-addr.arpa ip6.arpa {{
        pods insecure
        fallthrough in-addr.arpa ip6.arpa
        ttl 30
    }}
    prometheus :9153
{forward}    cache 30
    reload
    loadbalance
}}
",
        zones(cluster.spec, "    errors\n"),
        cluster.spec.dns.domain
    )
}

pub(super) fn container(cluster: &Cluster) -> Value {
    json!({
        "name": "coredns",
        "image": cluster.catalogue.image("coredns").reference,
        "args": ["-conf", "/etc/coredns/Corefile"],
        "resources": {"requests": {"cpu": "100m", "memory": "70Mi"}, "limits": {"memory": "300Mi"}},
        "livenessProbe": {"httpGet": {"path": "/health", "port": 8080}, "timeoutSeconds": 5, "failureThreshold": 10},
        "readinessProbe": {"httpGet": {"path": "/ready", "port": 8181}, "periodSeconds": 1, "timeoutSeconds": 3, "failureThreshold": 10},
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "capabilities": {"add": ["NET_BIND_SERVICE"], "drop": ["ALL"]},
            "readOnlyRootFilesystem": true,
        },
        "volumeMounts": [{"name": "config", "mountPath": "/etc/coredns", "readOnly": true}],
    })
}

fn deployment(cluster: &Cluster, name: &str, labels: &Value) -> Value {
    let is_open = |host: &&Host| host.taints.iter().all(|taint| taint.effect == "PreferNoSchedule");
    let open_nodes = cluster.spec.nodes().filter(is_open).take(1000).count() as u32;
    let (dns, nodes) = (&cluster.spec.dns, cluster.spec.nodes().count() as u32);
    let for_size = dns.nodes_per_replica.map_or(0, |share| nodes.div_ceil(share));
    let replicas = dns.replicas.unwrap_or(open_nodes.clamp(1, 2)).max(for_size);
    let mut tolerations =
        vec![json!({"key": crate::nodes::CONTROL_PLANE, "operator": "Exists", "effect": "NoSchedule"})];
    if cluster.spec.kubernetes.cloud_provider == CloudProvider::External {
        // The cloud's controller may need DNS in order to start.
        tolerations.push(json!({"key": crate::nodes::UNINITIALISED, "operator": "Exists"}));
    }
    if open_nodes == 0 {
        let taints = cluster.control_planes.iter().flat_map(|host| &host.taints);
        tolerations.extend(taints.map(|taint| json!({"key": taint.key, "operator": "Exists"})));
    }
    // A mere preference would put every replica on whichever node is ready first.
    // Only pods of one revision keep apart, or on a single node the old pod would block its successor.
    let apart = json!({"labelSelector": {"matchLabels": labels}, "topologyKey": "kubernetes.io/hostname", "matchLabelKeys": ["pod-template-hash"]});
    let (affinity, unavailable) = match replicas <= open_nodes {
        true => (json!({"requiredDuringSchedulingIgnoredDuringExecution": [apart]}), i32::from(replicas > 1)),
        false => (
            json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "podAffinityTerm": apart}]}),
            0,
        ),
    };
    let mut container = container(cluster);
    container["ports"] = PORTS
        .map(|(name, port, protocol)| json!({"name": name, "containerPort": port, "protocol": protocol}))
        .into();
    let body = json!({"spec": {
        "replicas": replicas,
        "selector": {"matchLabels": labels},
        "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": unavailable, "maxSurge": 1 - unavailable}},
        "template": {"metadata": {"labels": labels}, "spec": {
            "priorityClassName": "system-cluster-critical",
            "serviceAccountName": "coredns",
            "dnsPolicy": "Default",
            "tolerations": tolerations,
            "affinity": {"podAntiAffinity": affinity},
            "containers": [container],
            "volumes": [{"name": "config", "configMap": {"name": "coredns"}}],
        }},
    }});
    object("apps/v1", "Deployment", name, NAMESPACE, body)
}

pub fn group(cluster: &Cluster) -> Option<Group> {
    if !cluster.spec.dns.enabled {
        return None;
    }
    let rules = json!([
        {"apiGroups": [""], "resources": ["endpoints", "services", "pods", "namespaces"], "verbs": ["list", "watch"]},
        {"apiGroups": ["discovery.k8s.io"], "resources": ["endpointslices"], "verbs": ["list", "watch"]},
    ]);
    let account = json!([{"kind": "ServiceAccount", "name": "coredns", "namespace": NAMESPACE}]);
    let mut objects = vec![
        object("v1", "ServiceAccount", "coredns", NAMESPACE, json!({})),
        access::role("system:coredns", None, rules),
        access::binding("system:coredns", None, "ClusterRole", "system:coredns", account),
        object("v1", "ConfigMap", "coredns", NAMESPACE, json!({"data": {"Corefile": corefile(cluster)}})),
    ];
    for (address, suffix) in service_addresses(cluster.spec).zip(["", "-secondary"]) {
        objects.extend(server(cluster, address, suffix));
    }
    Some(Group::new(GROUP, objects))
}

fn server(cluster: &Cluster, address: IpAddr, suffix: &str) -> [Value; 3] {
    let (name, app) = (format!("coredns{suffix}"), format!("kube-dns{suffix}"));
    let labels = json!({"k8s-app": app});
    let ports = PORTS.map(|(name, port, protocol)| json!({"name": name, "port": port, "protocol": protocol}));
    let service = json!({"spec": {"clusterIP": address, "selector": labels, "ports": ports}});
    let mut service = object("v1", "Service", &app, NAMESPACE, service);
    service["metadata"]["labels"] =
        json!({"k8s-app": app, "kubernetes.io/cluster-service": "true", "kubernetes.io/name": "CoreDNS"});
    let budget = json!({"spec": {"maxUnavailable": 1, "unhealthyPodEvictionPolicy": "AlwaysAllow", "selector": {"matchLabels": labels}}});
    [
        service,
        object("policy/v1", "PodDisruptionBudget", &name, NAMESPACE, budget),
        deployment(cluster, &name, &labels),
    ]
}
