//! Calico's own resources. They state only what the spec decides, and leave the rest to Calico.

use std::collections::{BTreeMap, BTreeSet};

use keelson_spec::{CalicoBackend, Cidr, Dataplane, Host, Peer, Pool, Spec, Version};
use serde_json::{Value, json};

const API_VERSION: &str = "crd.projectcalico.org/v1";
const REFLECTOR_LABEL: &str = "keelson/route-reflector";
const GROUP_LABEL: &str = "keelson/reflector-group";

fn resource(kind: &str, name: &str, mut spec: Value) -> Value {
    // Calico drops empty fields whenever it writes a resource, which would look like drift.
    if let Some(fields) = spec.as_object_mut() {
        fields.retain(|_, value| !value.is_null() && value.as_array().is_none_or(|items| !items.is_empty()));
    }
    json!({"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

pub fn felix(spec: &Spec) -> Value {
    let (network, calico) = (&spec.network, &spec.network.calico);
    let mut settings = json!({
        // With these two set, a starting calico-node has no reason to rewrite the resource.
        "logSeverityScreen": "Info",
        "reportingInterval": "0s",
        "usageReportingEnabled": false,
        "nftablesMode": if spec.calico_dataplane() == Dataplane::Nftables { "Enabled" } else { "Disabled" },
        "iptablesBackend": calico.iptables_backend,
    });
    if network.plugin == keelson_spec::Plugin::Calico {
        settings["vxlanVNI"] = json!(calico.vxlan_vni);
        settings["vxlanPort"] = json!(calico.vxlan_port);
        settings["wireguardEnabled"] = json!(calico.wireguard && network.has_ipv4());
        settings["wireguardEnabledV6"] = json!(calico.wireguard && network.has_ipv6());
    }
    for (name, value) in &calico.felix {
        settings[name] = value.clone();
    }
    resource("FelixConfiguration", "default", settings)
}

/// Left to itself, Felix takes the smallest MTU of all interfaces with a usual name.
pub fn node_felix(host: &Host, interface_pattern: &str) -> Value {
    resource(
        "FelixConfiguration",
        &format!("node.{}", host.name),
        json!({"mtuIfacePattern": interface_pattern}),
    )
}

pub fn pool(spec: &Spec, pool: &Pool) -> Value {
    let has_modes = spec.network.calico.version.is_none_or(|version| version >= Version::new(3, 30, 0));
    let settings = json!({
        "cidr": pool.cidr,
        "blockSize": pool.block_size,
        "ipipMode": pool.ipip_mode,
        "vxlanMode": pool.vxlan_mode,
        "natOutgoing": pool.nat_outgoing.then_some(true),
        // Calico's client fills these in, and its daemons expect them.
        "nodeSelector": "all()",
        "allowedUses": ["Workload", "Tunnel"],
        "assignmentMode": has_modes.then_some("Automatic"),
    });
    resource("IPPool", &pool.name, settings)
}

pub fn ipam(spec: &Spec) -> Value {
    let ipam = &spec.network.calico.ipam;
    let settings = json!({
        "autoAllocateBlocks": true,
        "strictAffinity": ipam.strict_affinity,
        "maxBlocksPerHost": ipam.max_blocks_per_host.filter(|most| *most > 0),
    });
    resource("IPAMConfig", "default", settings)
}

pub fn bgp(spec: &Spec) -> Vec<Value> {
    if spec.calico_backend() != CalicoBackend::Bird {
        return Vec::new();
    }
    let bgp = &spec.network.calico.bgp;
    let listed = |ranges: &[Cidr]| Vec::from_iter(ranges.iter().map(|range| json!({"cidr": range})));
    let settings = json!({
        "asNumber": bgp.as_number.0,
        "listenPort": bgp.listen_port,
        "nodeToNodeMeshEnabled": spec.has_bgp_mesh(),
        "serviceClusterIPs": bgp.advertise_cluster_ips.then(|| listed(&spec.network.service_cidrs)),
        "serviceExternalIPs": listed(&bgp.external_ips),
        "serviceLoadBalancerIPs": listed(&bgp.load_balancer_ips),
    });
    let mut resources = vec![resource("BGPConfiguration", "default", settings)];
    resources.extend(bgp.peers.iter().map(|peer| router(peer, None)));
    resources
        .extend(spec.nodes().flat_map(|host| host.network.peers.iter().map(|peer| router(peer, Some(host)))));
    resources.extend(reflection(spec));
    resources
}

/// The names are those that Kubespray gives, so that a cluster taken over gets no second session.
fn router(peer: &Peer, host: Option<&Host>) -> Value {
    let node = host.map(|host| host.name.as_str());
    let settings = json!({
        "node": node,
        "peerIP": peer.address,
        "asNumber": peer.as_number.0,
        "sourceAddress": peer.source_address,
        "filters": peer.filters,
        "numAllowedLocalASNumbers": peer.allowed_local_as_numbers,
    });
    resource("BGPPeer", &format!("{}-{}", node.unwrap_or("global"), peer.label()), settings)
}

fn reflection(spec: &Spec) -> Vec<Value> {
    if spec.route_reflectors().next().is_none() {
        return Vec::new();
    }
    let peering = |name: &str, nodes: &str, peers: &str| {
        resource("BGPPeer", name, json!({"nodeSelector": nodes, "peerSelector": peers}))
    };
    let reflector = format!("has({REFLECTOR_LABEL})");
    let mut peerings = vec![
        peering("rr-mesh", &reflector, &reflector),
        peering("peer-to-rrs", &format!("!{reflector} && !has({GROUP_LABEL})"), &reflector),
    ];
    let groups: BTreeSet<_> = spec.nodes().filter_map(|host| host.network.reflector_group.as_ref()).collect();
    peerings.extend(groups.into_iter().map(|group| {
        let member = format!("{GROUP_LABEL} == '{group}'");
        peering(
            &format!("{group}-to-node"),
            &format!("!{reflector} && {member}"),
            &format!("{reflector} && {member}"),
        )
    }));
    peerings
}

pub fn node_labels(host: &Host) -> BTreeMap<String, String> {
    let reflector = host.network.route_reflector.map(|_| (REFLECTOR_LABEL.into(), "true".into()));
    let group = host.network.reflector_group.as_ref().map(|group| (GROUP_LABEL.into(), group.to_string()));
    reflector.into_iter().chain(group).collect()
}

/// With the Kubernetes datastore, a Calico node's settings are annotations on the Node.
pub fn node_annotations(host: &Host) -> BTreeMap<String, String> {
    let own = &host.network;
    let cluster_id =
        own.route_reflector.map(|id| ("projectcalico.org/RouteReflectorClusterID".into(), id.to_string()));
    let as_number = own.as_number.map(|number| ("projectcalico.org/ASNumber".into(), number.to_string()));
    cluster_id.into_iter().chain(as_number).collect()
}
