//! Cilium and Weave, the network plugins that are add-ons.

use serde_json::json;

use super::patching::{Target, add, changed, object, or_default, switched};
use crate::mapping::Kind::{Flags, List, Lowercase, Map, Number, Switch, Text};
use crate::mapping::Mapper;
use crate::table::network::plugin;
use crate::table::{Condition, Rule, custom, field, no_effect, only_default};

const CILIUM: Condition = Condition { text: "Cilium", holds: |mapper| plugin(mapper) == "cilium" };
const WEAVE: Condition = Condition { text: "Weave", holds: |mapper| plugin(mapper) == "weave" };

/// One value of Cilium's chart.
macro_rules! value {
    ($name:literal, $path:literal, $kind:ident) => {
        field($name, concat!("addons.cilium.values.", $path), $kind).when(CILIUM)
    };
}

pub(in crate::table) const RULES: &[Rule] = &[
    field("cilium_version", "addons.cilium.version", Text).when(CILIUM).if_changed(),
    custom("cilium_kube_proxy_replacement", "kubeProxy.mode", proxy_replacement).when(CILIUM),
    custom(
        "cilium_tunnel_mode cilium_encryption_enabled cilium_encryption_type",
        "addons.cilium.values",
        transport,
    )
    .when(CILIUM)
    .says("IPsec is refused"),
    field(
        "cilium_enable_hubble",
        "addons.cilium.values.hubble.enabled addons.cilium.values.hubble.relay.enabled",
        Switch,
    )
    .when(CILIUM)
    .or_default(),
    value!("cilium_debug", "debug.enabled", Switch),
    value!("cilium_mtu", "MTU", Number).if_changed(),
    value!("cilium_agent_health_port", "healthPort", Number).if_changed(),
    value!("cilium_identity_allocation_mode", "identityAllocationMode", Text).if_changed(),
    value!("cilium_cluster_id", "cluster.id", Number),
    value!("cilium_cluster_name", "cluster.name", Text),
    value!("cilium_l2announcements", "l2announcements.enabled", Switch),
    value!("cilium_enable_bgp_control_plane", "bgpControlPlane.enabled", Switch),
    value!("cilium_loadbalancer_mode", "loadBalancer.mode", Text),
    value!("cilium_auto_direct_node_routes", "autoDirectNodeRoutes", Switch),
    value!("cilium_native_routing_cidr", "ipv4NativeRoutingCIDR", Text),
    value!("cilium_native_routing_cidr_ipv6", "ipv6NativeRoutingCIDR", Text),
    value!("cilium_enable_ipv4_masquerade", "enableIPv4Masquerade", Switch),
    value!("cilium_enable_ipv6_masquerade", "enableIPv6Masquerade", Switch),
    value!("cilium_enable_bpf_masquerade", "bpf.masquerade", Switch),
    value!("cilium_enable_host_legacy_routing", "bpf.hostLegacyRouting", Switch),
    value!("cilium_monitor_aggregation", "bpf.monitorAggregation", Text),
    value!("cilium_preallocate_bpf_maps", "bpf.preallocateMaps", Switch),
    value!("cilium_cni_exclusive", "cni.exclusive", Switch),
    value!("cilium_cgroup_auto_mount", "cgroup.autoMount.enabled", Switch),
    value!("cilium_cgroup_host_root", "cgroup.hostRoot", Text),
    value!("cilium_enable_bandwidth_manager", "bandwidthManager.enabled", Switch),
    value!("cilium_enable_bandwidth_manager_bbr", "bandwidthManager.bbr", Switch),
    value!("cilium_enable_host_firewall", "hostFirewall.enabled", Switch),
    value!("cilium_policy_audit_mode", "policyAuditMode", Switch),
    value!("cilium_enable_prometheus", "prometheus.enabled", Switch),
    value!("cilium_gateway_api_enabled", "gatewayAPI.enabled", Switch),
    value!("cilium_dns_proxy_enable_transparent_mode", "dnsProxy.enableTransparentMode", Switch),
    value!("cilium_encryption_node_encryption", "encryption.nodeEncryption", Switch),
    value!("cilium_ipam_mode", "ipam.mode", Text).if_changed(),
    value!("cilium_pool_cidr", "ipam.operator.clusterPoolIPv4PodCIDRList", List),
    value!("cilium_pool_cidr_ipv6", "ipam.operator.clusterPoolIPv6PodCIDRList", List),
    value!("cilium_pool_mask_size", "ipam.operator.clusterPoolIPv4MaskSize", Number),
    value!("cilium_pool_mask_size_ipv6", "ipam.operator.clusterPoolIPv6MaskSize", Number),
    value!("cilium_cpu_requests", "resources.requests.cpu", Text).if_changed(),
    value!("cilium_memory_requests", "resources.requests.memory", Text).if_changed(),
    value!("cilium_cpu_limit", "resources.limits.cpu", Text).if_changed(),
    value!("cilium_memory_limit", "resources.limits.memory", Text).if_changed(),
    value!("cilium_agent_extra_args", "extraArgs", List).if_changed(),
    value!("cilium_agent_extra_env_vars", "extraEnv", List).if_changed(),
    value!("cilium_agent_extra_volumes", "extraVolumes", List).if_changed(),
    value!("cilium_agent_extra_volume_mounts", "extraVolumeMounts", List).if_changed(),
    value!("cilium_operator_replicas", "operator.replicas", Number).if_changed(),
    value!("cilium_operator_extra_args", "operator.extraArgs", List).if_changed(),
    value!("cilium_operator_tolerations", "operator.tolerations", List).if_changed(),
    value!("cilium_enable_hubble_ui", "hubble.ui.enabled", Switch).or_default(),
    value!("cilium_hubble_metrics", "hubble.metrics.enabled", List).if_changed(),
    value!("cilium_config_extra_vars", "extraConfig", Flags),
    field("cilium_extra_values", "addons.cilium.values", Map).when(CILIUM),
    no_effect(
        "cilium_hubble_install cilium_hubble_tls_generate cilium_enable_hubble_metrics cilium_enable_portmap cilium_cli_version \
         ciliumcli_* cilium_rolling_restart_* cilium_remove_old_resources",
        "the chart brings Hubble's relay and certificates, host ports always work, and no CLI is used",
    ),
    only_default(
        "cilium_* cilium_*_image_repo cilium_*_image_tag",
        "set the chart's value in `cilium_extra_values`",
    )
    .when(CILIUM),
    field("weave_version", "addons.weave.version", Text).when(WEAVE).if_changed(),
    field("weave_mtu", "network.mtu", Number).when(WEAVE).if_changed(),
    custom("weave_password", "addons.weave.objects", weave_password)
        .when(WEAVE)
        .says("the shipped one is public, and leaves traffic unencrypted"),
    only_default(
        "weave_* weave_*_image_repo weave_*_image_tag",
        "set the variable with `addons.weave.patches`",
    )
    .when(WEAVE),
];

fn proxy_replacement(mapper: &mut Mapper) {
    let Some(choice) = mapper.get_as("cilium_kube_proxy_replacement", Lowercase) else { return };
    match (choice.text().as_str(), Switch.convert(&choice.value).and_then(|on| on.as_bool())) {
        ("strict", _) | (_, Some(true)) => mapper.set("kubeProxy.mode", &choice.with("none")),
        ("partial" | "probe" | "disabled", _) | (_, Some(false)) => {}
        _ => mapper.invalid(&choice, "true or false"),
    }
}

fn transport(mapper: &mut Mapper) {
    match changed(mapper, "cilium_tunnel_mode", Text) {
        Some(mode) if mode.value == "disabled" => {
            mapper.set("addons.cilium.values.routingMode", &mode.with("native"))
        }
        Some(mode) => mapper.set("addons.cilium.values.tunnelProtocol", &mode),
        None => {}
    }
    let Some(on) = switched(mapper, "cilium_encryption_enabled", true) else { return };
    match or_default(mapper, "cilium_encryption_type", Text).filter(|kind| kind.value == "wireguard") {
        Some(kind) => mapper.set(
            "addons.cilium.values.encryption",
            &kind.with(json!({"enabled": true, "type": "wireguard"})),
        ),
        None => {
            mapper.refuse(&on, "IPsec's keys are not managed, so set `cilium_encryption_type: wireguard`")
        }
    }
}

fn weave_password(mapper: &mut Mapper) {
    let Some(password) = changed(mapper, "weave_password", Text) else { return };
    let agent = Target { add_on: "weave", kind: "DaemonSet", name: "weave-net" };
    let secret = object("v1", "Secret", "weave-net", "stringData", json!({"password": password.value}));
    add(mapper, agent.add_on, "objects", &password.with(secret));
    let env = json!([{"name": "WEAVE_PASSWORD", "valueFrom": {"secretKeyRef": {"name": "weave-net", "key": "password"}}}]);
    agent.patch_container(mapper, "weave", "env", &password.with(env));
}
