//! CoreDNS, and the caches in front of it.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::checks::Checks;
use crate::{Name, Port, Spec, Text, Version, Word, section};

section! {
    /// CoreDNS.
    pub struct Dns {
        pub enabled: bool = true,
        pub version: Option<Version>,
        pub domain: Name = Name::known("cluster.local"),
        /// The DNS Service's address. By default, the tenth of the first service range.
        pub address: Option<IpAddr>,
        /// Runs a second CoreDNS behind this address, which pods try next.
        pub secondary_address: Option<IpAddr>,
        /// By default two, or one on a single node.
        pub replicas: Option<u32>,
        /// Adds replicas as the cluster grows, so that there is one for this many nodes.
        pub nodes_per_replica: Option<u32>,
        /// Resolvers for names outside the cluster. By default, each node's own.
        pub upstreams: Vec<IpAddr>,
        /// Domains with resolvers of their own.
        pub zones: Vec<Zone>,
        pub node_local: NodeLocalDns,
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Zone {
    pub names: Vec<Word>,
    /// Addresses, each with a port if it is not 53.
    pub servers: Vec<Text>,
    /// By default, 30.
    pub cache_seconds: Option<u32>,
}

section! {
    /// A cache on every node, which pods ask first.
    pub struct NodeLocalDns {
        pub enabled: bool,
        pub address: IpAddr = IpAddr::from([169, 254, 25, 10]),
        pub health_port: Port = Port(9254),
        pub metrics_port: Port = Port(9253),
    }
}

impl Spec {
    pub fn dns_address(&self) -> IpAddr {
        self.dns.address.unwrap_or_else(|| self.network.service_cidrs[0].nth(10))
    }
}

pub(crate) fn check(spec: &Spec, checks: &mut Checks) {
    let (dns, network) = (&spec.dns, &spec.network);
    let Some(range) = network.service_cidrs.first() else { return };
    for (field, address) in [("dns.address", dns.address), ("dns.secondaryAddress", dns.secondary_address)] {
        let Some(address) = address else { continue };
        let is_taken = field != "dns.address" && address == spec.dns_address();
        if !range.contains(&address) || address <= range.nth(1) || is_taken {
            let message =
                format!("the DNS address {address} is not a free address of the service range {range}");
            let free = range.nth(if field == "dns.address" { 10 } else { 11 });
            checks.fail(field, message, format!("use one such as {free}"));
        }
    }
    if dns.nodes_per_replica == Some(0) {
        checks.fail("dns.nodesPerReplica", "`dns.nodesPerReplica` cannot be 0", "try 16");
    }
    let local = &dns.node_local;
    if !dns.enabled && (local.enabled || dns.secondary_address.is_some() || !dns.zones.is_empty()) {
        let message = "zones, a second server and the nodes' caches all need CoreDNS, which is off";
        checks.fail("dns.enabled", message, "remove them, or switch CoreDNS on");
    }
    let is_used = || {
        network.pod_cidrs.iter().chain(&network.service_cidrs).any(|range| range.contains(&local.address))
            || spec.hosts.iter().flat_map(|host| host.addresses()).any(|address| address == local.address)
    };
    if local.enabled && (local.address.is_loopback() || local.address.is_unspecified() || is_used()) {
        let message = format!("the nodes' DNS caches cannot have the address {}", local.address);
        checks.fail("dns.nodeLocal.address", message, "use a link-local one such as 169.254.25.10");
    }
    let mut seen = BTreeSet::from([dns.domain.to_string()]);
    for (index, zone) in dns.zones.iter().enumerate() {
        let field = format!("dns.zones.{index}");
        if zone.names.is_empty() || zone.servers.is_empty() {
            checks.fail(&field, "a DNS zone needs names and servers", "give at least one of each");
        }
        for name in zone.names.iter().map(|name| name.trim_end_matches('.').to_lowercase()) {
            if name.contains([':', '/']) {
                checks.fail(&field, format!("{name} is not a domain"), "write one such as example.com");
            } else if !seen.insert(name.clone()) {
                checks.fail(&field, format!("the DNS zone {name} is served twice"), "list it once");
            }
        }
        let is_address = |text: &str| text.parse::<IpAddr>().is_ok() || text.parse::<SocketAddr>().is_ok();
        for server in zone.servers.iter().filter(|server| !is_address(server)) {
            let message = format!("the DNS server {server} is not an address");
            checks.fail(&field, message, "write it as 192.0.2.53 or 192.0.2.53:5353");
        }
    }
}
