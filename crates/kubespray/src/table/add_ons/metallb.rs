//! MetalLB, from `metallb_config` or from the variables that came before it.

use serde_json::{Value as Json, json};

use super::patching::{POD, Target, add, entries, object, or_default, renamed, stated, switched};
use crate::mapping::Kind::{Flags, List, Map, Switch, Text};
use crate::mapping::{Mapper, Setting, text_of};
use crate::table::versions::version;
use crate::table::{Condition, Rule, custom, field, only_default};

const ON: Condition = on!("metallb_enabled");
const CONTROLLER: Target = Target { add_on: "metallb", kind: "Deployment", name: "controller" };
const SPEAKER: Target = Target { add_on: "metallb", kind: "DaemonSet", name: "speaker" };

pub(in crate::table) const RULES: &[Rule] = &[
    field("metallb_enabled", "addons.metallb.enabled", Switch).when(ON),
    version!("metallb_version", "addons.metallb.version", 0, 13).when(ON),
    field("metallb_namespace", "addons.metallb.namespace", Text).when(ON),
    field("metallb_log_level", "addons.metallb.extraArgs.controller.log-level addons.metallb.extraArgs.speaker.log-level", Text)
        .when(ON),
    field("metallb_loadbalancer_class", "addons.metallb.extraArgs.controller.lb-class addons.metallb.extraArgs.speaker.lb-class", Text)
        .when(ON),
    custom(
        "metallb_speaker_enabled metallb_speaker_nodeselector metallb_speaker_tolerations metallb_controller_nodeselector \
         metallb_controller_tolerations",
        "addons.metallb.patches",
        placement,
    )
    .when(ON),
    custom("metallb_config", "addons.metallb.objects", configuration).when(ON),
    custom(
        "metallb_ip_range metallb_pool_name metallb_auto_assign matallb_auto_assign metallb_avoid_buggy_ips metallb_protocol \
         metallb_peers metallb_additional_address_pools",
        "addons.metallb.objects",
        older_configuration,
    )
    .when(ON)
    .says("unless `metallb_config` has pools"),
    only_default("metallb_* metallb_image_tag", "change it with `addons.metallb.patches`").when(ON),
];

fn placement(mapper: &mut Mapper) {
    for target in [CONTROLLER, SPEAKER] {
        let [selector, tolerations] =
            ["nodeselector", "tolerations"].map(|end| format!("metallb_{}_{end}", target.name));
        target.copy(mapper, POD, &[(&selector, Flags, "nodeSelector"), (&tolerations, List, "tolerations")]);
    }
    if let Some(off) = switched(mapper, "metallb_speaker_enabled", false) {
        SPEAKER.omit(mapper, &off);
    }
}

fn resource(mapper: &mut Mapper, from: &Setting, kind: &str, name: &str, spec: Json) {
    let version = if kind == "BGPPeer" { "metallb.io/v1beta2" } else { "metallb.io/v1beta1" };
    add(mapper, "metallb", "objects", &from.with(object(version, kind, name, "spec", spec)));
}

fn pool(mapper: &mut Mapper, from: &Setting, name: &str, pool: &Json) {
    let names = [
        ("ip_range", "addresses"),
        ("auto_assign", "autoAssign"),
        ("avoid_buggy_ips", "avoidBuggyIPs"),
        ("protocol", ""),
    ];
    let mut spec = renamed(mapper, from, pool, &names);
    for (field, value) in spec.as_object_mut().into_iter().flatten() {
        *value = if field == "addresses" { List } else { Switch }.convert(value).unwrap_or(value.clone());
    }
    resource(mapper, from, "IPAddressPool", name, spec);
}

fn peer(mapper: &mut Mapper, from: &Setting, name: &str, peer: &Json) {
    let names = [
        ("my_asn", "myASN"),
        ("peer_asn", "peerASN"),
        ("peer_address", "peerAddress"),
        ("peer_port", "peerPort"),
        ("source_address", "sourceAddress"),
        ("router_id", "routerID"),
        ("hold_time", "holdTime"),
        ("multihop", "ebgpMultiHop"),
    ];
    let read_elsewhere =
        ["password", "address_pool", "communities", "aggregation_length", "localpref"].map(|key| (key, ""));
    let mut spec = renamed(mapper, from, peer, &[names.as_slice(), &read_elsewhere].concat());
    for field in ["myASN", "peerASN", "peerPort"] {
        if let Some(number) = crate::mapping::Kind::Number.convert(&spec[field]) {
            spec[field] = number;
        }
    }
    // In the peer itself, every plan would show it.
    if let Some(password) = peer.get("password") {
        let secret_name = format!("{name}-password");
        let mut secret =
            object("v1", "Secret", &secret_name, "stringData", json!({"password": text_of(password)}));
        secret["type"] = "kubernetes.io/basic-auth".into();
        add(mapper, "metallb", "objects", &from.with(secret));
        spec["passwordSecret"] = json!({"name": secret_name});
    }
    resource(mapper, from, "BGPPeer", name, spec);
}

fn configuration(mapper: &mut Mapper) {
    let Some(config) = mapper.get_as("metallb_config", Map) else { return };
    let sections = ["address_pools", "layer2", "layer3", "controller", "speaker"].map(|key| (key, key));
    let all = renamed(mapper, &config, &config.value, &sections);
    for target in [CONTROLLER, SPEAKER].into_iter().filter(|target| !all[target.name].is_null()) {
        let pod = renamed(
            mapper,
            &config,
            &all[target.name],
            &[("nodeselector", "nodeSelector"), ("tolerations", "tolerations")],
        );
        target.patch(mapper, POD, &config.with(pod));
    }
    for (name, settings) in entries(&all["address_pools"]) {
        pool(mapper, &config, name, settings);
    }
    for name in all["layer2"].as_array().into_iter().flatten() {
        resource(mapper, &config, "L2Advertisement", &text_of(name), json!({"ipAddressPools": [name]}));
    }
    let bgp = &all["layer3"];
    if bgp.is_null() {
        return;
    }
    renamed(mapper, &config, bgp, &["defaults", "communities", "metallb_peers"].map(|key| (key, "")));
    let well_known = [("no-export", 65281), ("no-advertise", 65282), ("local-as", 65283), ("nopeer", 65284)];
    let well_known =
        well_known.map(|(name, number)| json!({"name": name, "value": format!("65535:{number}")}));
    resource(mapper, &config, "Community", "well-known", json!({"communities": well_known}));
    for (name, value) in entries(&bgp["communities"]) {
        resource(
            mapper,
            &config,
            "Community",
            name,
            json!({"communities": [{"name": name, "value": text_of(value)}]}),
        );
    }
    for (name, own) in entries(&bgp["metallb_peers"]) {
        let whole =
            entries(&bgp["defaults"]).chain(entries(own)).map(|(key, value)| (key.clone(), value.clone()));
        let whole: Json = whole.collect();
        peer(mapper, &config, name, &whole);
        let mut external =
            json!({"ipAddressPools": whole["address_pool"], "communities": whole["communities"]});
        if whole["aggregation_length"].as_u64().is_some_and(|length| length <= 30) {
            external["aggregationLength"] = whole["aggregation_length"].clone();
            let preference = text_of(&whole["localpref"]).parse().unwrap_or(100_u32);
            let local = json!({"ipAddressPools": whole["address_pool"], "communities": ["no-advertise"], "localPref": preference});
            resource(mapper, &config, "BGPAdvertisement", &format!("{name}-local"), local);
        }
        resource(mapper, &config, "BGPAdvertisement", &format!("{name}-external"), external);
    }
}

fn older_configuration(mapper: &mut Mapper) {
    if mapper.get("metallb_config").is_some_and(|config| config.value["address_pools"].is_object()) {
        return;
    }
    let mut pools = Vec::new();
    if let Some(range) = mapper.get_as("metallb_ip_range", List) {
        let mut value =
            |name: &str| or_default(mapper, name, Text).map(|setting| setting.value).unwrap_or_default();
        let (name, avoids) = (value("metallb_pool_name"), value("metallb_avoid_buggy_ips"));
        let assigns =
            ["metallb_auto_assign", "matallb_auto_assign"].iter().all(|name| value(name) != "false");
        let protocol = value("metallb_protocol");
        let settings = json!({"ip_range": range.value, "auto_assign": assigns, "avoid_buggy_ips": avoids, "protocol": protocol});
        pools.push((text_of(&name), range.with(settings)));
    }
    if let Some(more) = stated(mapper, "metallb_additional_address_pools", Map) {
        pools.extend(
            entries(&more.value)
                .map(|(name, settings)| (name.replace('_', "-"), more.with(settings.clone()))),
        );
    }
    for (name, settings) in pools {
        pool(mapper, &settings, &name, &settings.value);
        let kind = if settings.value["protocol"] == "bgp" { "BGPAdvertisement" } else { "L2Advertisement" };
        resource(mapper, &settings, kind, &name, json!({"ipAddressPools": [name]}));
    }
    if let Some(peers) = mapper.get_as("metallb_peers", List) {
        for (number, settings) in (1..).zip(peers.value.as_array().into_iter().flatten()) {
            peer(mapper, &peers, &format!("peer{number}"), settings);
        }
    }
}
