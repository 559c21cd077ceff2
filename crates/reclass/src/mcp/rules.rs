//! What becomes of each of MCP's parameters. One that no rule covers is refused.

use Rule::{Default, Inert, Read, Refused, Replaced, Succeeded};

pub enum Rule {
    /// Mapped to the spec.
    Read,
    /// Says nothing that the spec does not already, or has no effect on the cluster.
    Inert,
    /// Accepted only at the value that MCP ships.
    Default(&'static str),
    /// Its job is done another way, with no data lost: `(part, successor)`.
    Replaced(&'static str, &'static str),
    /// Refused, with advice.
    Refused(&'static str),
    /// Refused, since its built-in successor cannot take everything over: `(add-on, what is lost)`.
    Succeeded(&'static str, &'static str),
}

const RELEASES: Rule = Replaced("MCP's images and binaries", "upstream's releases");
const CREDENTIALS: Rule = Replaced("static tokens, passwords and the insecure port", "client certificates");
const CONTAINERD: Rule = Replaced("Docker", "containerd");

/// The first rule that matches a path decides for everything below it.
/// In a key, `|` separates choices, and a leading `*` stands for any text.
pub const RULES: &[(&str, Rule)] = &[
    ("kubernetes|etcd|docker:_support", Inert),
    ("kubernetes:monitoring", Inert),
    ("kubernetes:common|master|pool|control:enabled", Read),
    ("kubernetes:common:cluster_name", Read),
    ("kubernetes:common:cluster_domain|logrotate|monitoring|containerd", Inert),
    ("kubernetes:common:hyperkube|cni", RELEASES),
    ("kubernetes:common:network:engine|mtu", Read),
    ("kubernetes:common:addons:dns|coredns:enabled|domain|server|replicas", Read),
    ("kubernetes:common:addons:dns|coredns:namespace", Default("kube-system")),
    ("kubernetes:common:addons:dns|coredns|flannel:*image", RELEASES),
    ("kubernetes:common:addons:dns:dnsmasq:cache-size|log-facility", Replaced("kube-dns", "CoreDNS")),
    ("kubernetes:common:addons:dns:dnsmasq:server", Default("127.0.0.1#10053")),
    ("kubernetes:common:addons:dns|coredns:autoscaler", Replaced("the DNS autoscaler", "`dns.replicas`")),
    // It serves only ExternalDNS and federation, which have rules of their own.
    ("kubernetes:common:addons:coredns:etcd", Inert),
    ("kubernetes:common:addons:calico_policy", Read),
    ("kubernetes:common:addons:metallb|ingress-nginx:enabled", Read),
    ("kubernetes:common:addons:metallb|ingress-nginx:*image", RELEASES),
    ("kubernetes:common:addons:metallb:protocol|addresses|peers", Read),
    (
        "kubernetes:common:addons:ingress-nginx:controller_replicas",
        Replaced("ingress-nginx's replicas", "one on every worker"),
    ),
    (
        "kubernetes:common:addons:prometheus|alertmanager|telegraf",
        Succeeded("prometheus", "StackLight's alerts, receivers and stored metrics"),
    ),
    ("kubernetes:common:addons:fluentd", Succeeded("fluent-bit", "Fluentd's filters and outputs")),
    ("kubernetes:common:addons:netchecker", Replaced("netchecker", "`keelson check`")),
    ("kubernetes:common:addons:helm", Replaced("Tiller", "Helm 3, which needs no server")),
    (
        "kubernetes:common:addons:dashboard",
        Replaced("the retired Dashboard", "Headlamp, if you declare its chart"),
    ),
    ("kubernetes:common:addons:virtlet", Succeeded("kubevirt", "Virtlet's machines")),
    ("kubernetes:common:addons:heapster_influxdb", Succeeded("metrics-server", "the metrics in InfluxDB")),
    (
        "kubernetes:common:cloudprovider",
        Refused("Kubernetes has left cloud providers to their own controller managers"),
    ),
    ("kubernetes:master:federation", Refused("federation is retired")),
    ("kubernetes:master:service_addresses|unschedulable", Read),
    ("kubernetes:master:namespace:*:enabled", Read),
    ("kubernetes:master:label:*:enabled|node|key|value", Read),
    ("kubernetes:master|pool:verbosity", Read),
    ("kubernetes:master|pool:host:name|domain", Read),
    ("kubernetes:master|pool:ca|container|cluster_domain|cert_source", Inert),
    ("kubernetes:master|pool:registry:host", RELEASES),
    ("kubernetes:master|pool:token|admin", CREDENTIALS),
    ("kubernetes:master:storage:engine", Default("none")),
    ("kubernetes:master:auth:mode", Read),
    ("kubernetes:master:auth:basic|token", CREDENTIALS),
    ("kubernetes:master:auth:ssl:enabled", Inert),
    ("kubernetes:master:etcd:members|ssl", Read),
    ("kubernetes:master:etcd:host|name|token", Inert),
    ("kubernetes:master:apiserver:address|secure_port|vip_address|node_port_range", Read),
    ("kubernetes:master:apiserver:count|internal_address", Inert),
    ("kubernetes:master:apiserver:bind_address", Default("0.0.0.0")),
    ("kubernetes:master:apiserver:endpoint-reconciler", Default("lease")),
    ("kubernetes:master|pool:apiserver:insecure|insecure_address|insecure_port", CREDENTIALS),
    ("kubernetes:master|pool:apiserver:cni_bin_dir", Default("/opt/cni/bin")),
    ("kubernetes:master:apiserver|controller_manager|scheduler:daemon_opts:*", Read),
    ("kubernetes:pool:address|ipv6_address|cluster_dns", Read),
    ("kubernetes:pool:apiserver:host|secure_port|members", Read),
    ("kubernetes:pool:proxy:daemon_opts:*", Read),
    ("kubernetes:master|pool:kubelet:address|fail_on_swap", Read),
    ("kubernetes:master|pool:kubelet:daemon_opts:*", Read),
    ("kubernetes:master|pool:kubelet:allow_privileged", Default("true")),
    ("kubernetes:master|pool:kubelet:config", Default("/etc/kubernetes/manifests")),
    ("kubernetes:master|pool:kubelet:frequency", Default("5s")),
    ("kubernetes:master|pool:network:engine|private_ip_range|mtu|etcd|as|network_backend", Read),
    ("kubernetes:master|pool:network:image|hash|cni|calicoctl", RELEASES),
    ("kubernetes:master|pool:network:prometheus:enabled|port", Read),
    ("kubernetes:master|pool:network:calico|flannel|genie:enabled|private_ip_range", Read),
    ("kubernetes:master|pool:network:calico|flannel|genie:*image|source|source_hash|hash", RELEASES),
    ("kubernetes:master|pool:network:calico:etcd|policy|mtu|as|network_backend", Read),
    ("kubernetes:master|pool:network:calico:prometheus:enabled|port", Read),
    ("kubernetes:master|pool:network:calico:prometheus:address", Default("0.0.0.0")),
    ("kubernetes:master|pool:network:calico:systemd", Inert),
    ("kubernetes:master|pool:network:calico:log_level", Default("INFO")),
    ("kubernetes:master|pool:network:calico:no_default_pools|libnetwork_enabled", Default("false")),
    ("kubernetes:master|pool:network:flannel:flanneld_options:iface|iface-regex", Read),
    ("kubernetes:master|pool:network:genie:default_plugin", Default("calico")),
    (
        "kubernetes:master|pool:network:opencontrail",
        Refused("OpenContrail is retired; Calico and Flannel are built in"),
    ),
    ("kubernetes:control:role:*:enabled|name|kind|namespace|rules", Read),
    ("kubernetes:control:role:*:binding:*:enabled|name|kind|namespace", Read),
    ("kubernetes:control:role:*:binding:*:subject:*:enabled|name|kind|namespace", Read),
    ("kubernetes:control:config_type", Inert),
    (
        "kubernetes:control:service|job|configmap",
        Refused("Keelson deploys no workloads, so apply them with kubectl"),
    ),
    ("etcd:server:enabled|members|ssl", Read),
    ("etcd:server:bind:host", Read),
    ("etcd:server:bind:port", Default("4001")),
    ("etcd:server:setup:calico", Read),
    ("etcd:server:token", Inert),
    ("etcd:server:source|image", RELEASES),
    ("docker:host:proxy|insecure_registries", Read),
    ("docker:host:options:insecure-registries|registry-mirrors", Read),
    ("docker:host:enabled|pkgs|experimental|service", CONTAINERD),
    (
        "docker:host:options:bip|iptables|log-driver|log-opts|storage-driver|mtu|ipv6|fixed-cidr-v6|experimental",
        CONTAINERD,
    ),
    ("docker:client|swarm", Inert),
];
