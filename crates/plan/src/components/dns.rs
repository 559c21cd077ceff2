//! CoreDNS, and the resolvers that it and the pods fall back on.

use std::net::IpAddr;

use keelson_spec::Host;
use serde_json::{Value, json};

use super::access;
use crate::objects::{Group, object};
use crate::{Cluster, Facts, File, Wanted, paths};

pub const GROUP: &str = "dns";
const NAMESPACE: Option<&str> = Some("kube-system");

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

fn corefile(cluster: &Cluster) -> String {
    let dns = &cluster.spec.dns;
    let upstreams = dns.upstreams.iter().map(ToString::to_string).collect::<Vec<_>>().join(" ");
    let has_resolvers =
        cluster.seen().any(|(host, facts)| host.is_node() && usable_resolvers(facts).is_some());
    let forward = match upstreams.is_empty() {
        false => format!("    forward . {upstreams}\n    loop\n"),
        true if has_resolvers => "    forward . /etc/resolv.conf\n    loop\n".into(),
        true => String::new(),
    };
    format!(
        ".:53 {{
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
        dns.domain
    )
}

fn deployment(cluster: &Cluster, labels: &Value) -> Value {
    let is_open = |host: &&Host| host.taints.iter().all(|taint| taint.effect == "PreferNoSchedule");
    let open_nodes = cluster.spec.nodes().filter(is_open).take(1000).count() as u32;
    let replicas = cluster.spec.dns.replicas.unwrap_or(open_nodes.clamp(1, 2));
    let mut tolerations =
        vec![json!({"key": crate::nodes::CONTROL_PLANE, "operator": "Exists", "effect": "NoSchedule"})];
    if open_nodes == 0 {
        let taints = cluster.control_planes.iter().flat_map(|host| &host.taints);
        tolerations.extend(taints.map(|taint| json!({"key": taint.key, "operator": "Exists"})));
    }
    // A mere preference would put every replica on whichever node is ready first.
    let apart = json!({"labelSelector": {"matchLabels": labels}, "topologyKey": "kubernetes.io/hostname"});
    let (affinity, unavailable) = match (2..=open_nodes).contains(&replicas) {
        true => (json!({"requiredDuringSchedulingIgnoredDuringExecution": [apart]}), 1),
        false => (
            json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "podAffinityTerm": apart}]}),
            0,
        ),
    };
    let container = json!({
        "name": "coredns",
        "image": cluster.catalogue.image("coredns").reference,
        "args": ["-conf", "/etc/coredns/Corefile"],
        "ports": [
            {"name": "dns", "containerPort": 53, "protocol": "UDP"},
            {"name": "dns-tcp", "containerPort": 53, "protocol": "TCP"},
            {"name": "metrics", "containerPort": 9153, "protocol": "TCP"},
        ],
        "resources": {"requests": {"cpu": "100m", "memory": "70Mi"}, "limits": {"memory": "300Mi"}},
        "livenessProbe": {"httpGet": {"path": "/health", "port": 8080}, "timeoutSeconds": 5, "failureThreshold": 10},
        "readinessProbe": {"httpGet": {"path": "/ready", "port": 8181}, "periodSeconds": 1, "timeoutSeconds": 3, "failureThreshold": 10},
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "capabilities": {"add": ["NET_BIND_SERVICE"], "drop": ["ALL"]},
            "readOnlyRootFilesystem": true,
        },
        "volumeMounts": [{"name": "config", "mountPath": "/etc/coredns", "readOnly": true}],
    });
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
    object("apps/v1", "Deployment", "coredns", NAMESPACE, body)
}

pub fn group(cluster: &Cluster) -> Option<Group> {
    if !cluster.spec.dns.enabled {
        return None;
    }
    let labels = json!({"k8s-app": "kube-dns"});
    let rules = json!([
        {"apiGroups": [""], "resources": ["endpoints", "services", "pods", "namespaces"], "verbs": ["list", "watch"]},
        {"apiGroups": ["discovery.k8s.io"], "resources": ["endpointslices"], "verbs": ["list", "watch"]},
    ]);
    let account = json!([{"kind": "ServiceAccount", "name": "coredns", "namespace": NAMESPACE}]);
    let ports = [("dns", 53, "UDP"), ("dns-tcp", 53, "TCP"), ("metrics", 9153, "TCP")]
        .map(|(name, port, protocol)| json!({"name": name, "port": port, "protocol": protocol}));
    let service =
        json!({"spec": {"clusterIP": cluster.spec.dns_address(), "selector": labels, "ports": ports}});
    let mut service = object("v1", "Service", "kube-dns", NAMESPACE, service);
    service["metadata"]["labels"] = json!({"k8s-app": "kube-dns", "kubernetes.io/cluster-service": "true", "kubernetes.io/name": "CoreDNS"});
    let budget = json!({"spec": {"maxUnavailable": 1, "unhealthyPodEvictionPolicy": "AlwaysAllow", "selector": {"matchLabels": labels}}});
    let objects = vec![
        object("v1", "ServiceAccount", "coredns", NAMESPACE, json!({})),
        access::role("system:coredns", None, rules),
        access::binding("system:coredns", None, "ClusterRole", "system:coredns", account),
        object("v1", "ConfigMap", "coredns", NAMESPACE, json!({"data": {"Corefile": corefile(cluster)}})),
        service,
        object("policy/v1", "PodDisruptionBudget", "coredns", NAMESPACE, budget),
        deployment(cluster, &labels),
    ];
    Some(Group::new(GROUP, objects))
}
