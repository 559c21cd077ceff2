//! The nodes' DNS caches, the number of DNS servers, and zones with resolvers of their own.

use serde_json::Value as Json;

use super::add_ons::patching::{or_default, renamed};
use super::{Condition, Rule, custom, field, no_effect, noted, only_default, refused};
use crate::mapping::Kind::{List, Number, Switch, Text};
use crate::mapping::Mapper;

const CORE_DNS: Condition = Condition { text: "CoreDNS", holds: has_core_dns };
const CACHE: Condition = Condition {
    text: "`enable_nodelocaldns`",
    holds: |mapper| {
        has_core_dns(mapper)
            && mapper.get_as("enable_nodelocaldns", Switch).is_some_and(|on| on.value == true)
    },
};

fn has_core_dns(mapper: &mut Mapper) -> bool {
    [mapper.overrides, &mapper.draft.value].iter().all(|spec| spec["dns"]["enabled"] != false)
}

pub(super) const RULES: &[Rule] = &[
    field("enable_nodelocaldns", "dns.nodeLocal.enabled", Switch)
        .when(CACHE)
        .says("unset, it is off, where Kubespray has it on; the cache is CoreDNS itself"),
    field("nodelocaldns_ip", "dns.nodeLocal.address", Text).when(CACHE),
    field("nodelocaldns_health_port", "dns.nodeLocal.healthPort", Number).when(CACHE),
    field("nodelocaldns_prometheus_port", "dns.nodeLocal.metricsPort", Number).when(CACHE),
    custom("coredns_external_zones", "dns.zones", |mapper| zones(mapper, "coredns_external_zones"))
        .when(CORE_DNS),
    custom("nodelocaldns_external_zones", "dns.zones", |mapper| zones(mapper, "nodelocaldns_external_zones"))
        .when(CACHE)
        .says("both lists hold for the caches and for CoreDNS"),
    only_default("nodelocaldns_additional_configs", "Keelson writes the whole Corefile").when(CACHE),
    noted("enable_nodelocaldns_secondary", "pods ask the DNS Service whenever their node's cache is down"),
    noted("nodelocaldns_*", "the cache has CoreDNS's image and resources, and runs on every node")
        .when(CACHE),
    custom("enable_dns_autoscaler dns_nodes_per_replica", "dns.nodesPerReplica", |mapper| {
        if mapper.is_on("enable_dns_autoscaler")
            && let Some(share) = or_default(mapper, "dns_nodes_per_replica", Number)
        {
            mapper.set("dns.nodesPerReplica", &share);
        }
    })
    .when(CORE_DNS)
    .says("`apply` sets the replicas as it adds nodes, so no autoscaler runs"),
    noted("dns_cores_per_replica", "the replicas follow the number of nodes alone"),
    custom("skydns_server_secondary", "dns.secondaryAddress", secondary)
        .when(CORE_DNS)
        .says("with `coredns_dual`"),
    refused("enable_coredns_k8s_external", "Keelson writes the whole Corefile"),
    no_effect(
        "dnsautoscaler_* dns_autoscaler_* dns_prevent_single_point_failure kubedns* dnsmasq* coredns_k8s_external_zone",
        "they belong to DNS programs that Keelson does not run",
    ),
];

fn zones(mapper: &mut Mapper, name: &str) {
    let Some(list) = mapper.get_as(name, List) else { return };
    let names = [("zones", "names"), ("nameservers", "servers"), ("cache", "cacheSeconds")];
    for zone in list.value.as_array().into_iter().flatten() {
        let mut zone = renamed(mapper, &list, zone, &names);
        // Inventories give the caches and CoreDNS the same zones.
        let mut known = mapper.draft.value["dns"]["zones"].as_array().into_iter().flatten();
        if !known.any(|known| known["names"] == zone["names"]) {
            zone["cacheSeconds"] = Number.convert(&zone["cacheSeconds"]).unwrap_or(Json::Null);
            mapper.extend("dns.zones", &list.with(vec![zone]));
        }
    }
}

fn secondary(mapper: &mut Mapper) {
    let Some(mode) = mapper.get("dns_mode").filter(|mode| mode.value == "coredns_dual") else { return };
    let beside = super::network::service_range(mapper).map(|range| mode.with(range.nth(4).to_string()));
    if let Some(address) = mapper.changed("skydns_server_secondary").or(beside) {
        mapper.set("dns.secondaryAddress", &address);
    }
}
