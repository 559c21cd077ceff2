//! MCP's add-ons that Keelson has built in.

use serde_json::{Value as Json, json};

use super::mapper::Mapper;
use crate::tree::Tree;

pub fn map(mapper: &mut Mapper) {
    let control_planes: Vec<_> = mapper.control_planes().collect();
    let enabled = |name: &str| {
        let mut found =
            control_planes.iter().filter_map(|member| member.at("kubernetes:common:addons")?.at(name));
        found.find(|add_on| add_on.is_on("enabled"))
    };
    for name in ["metallb", "ingress-nginx"] {
        if let Some(add_on) = enabled(name) {
            mapper.set(&format!("addons.{name}.enabled"), true, add_on);
        }
    }
    if let Some(metallb) = enabled("metallb") {
        mapper.set("addons.metallb.objects", metallb_objects(metallb), metallb);
    }
    if let Some(helm) = enabled("helm") {
        mapper.set("artifacts.tools", json!(["crictl", "helm"]), helm);
    }
}

fn metallb_objects(settings: &Tree) -> Vec<Json> {
    let object = |version: &str, kind: &str, name: &str, spec: Json| json!({"apiVersion": format!("metallb.io/{version}"), "kind": kind, "metadata": {"name": name}, "spec": spec});
    let is_bgp = settings.at("protocol").is_some_and(|protocol| protocol.as_text() == "bgp");
    let addresses: Vec<_> = settings.items("addresses").into_iter().map(Tree::as_text).collect();
    if addresses.is_empty() {
        return Vec::new();
    }
    let mut objects = vec![
        object("v1beta1", "IPAddressPool", "default", json!({"addresses": addresses})),
        object("v1beta1", if is_bgp { "BGPAdvertisement" } else { "L2Advertisement" }, "default", json!({})),
    ];
    for (number, peer) in (1..).zip(settings.items("peers")).filter(|_| is_bgp) {
        let asn = |key| peer.at(key).map_or(64512.into(), Tree::as_field);
        let address = peer.at("peer-address").map(Tree::as_text);
        let spec = json!({"peerAddress": address, "peerASN": asn("peer-asn"), "myASN": asn("my-asn")});
        objects.push(object("v1beta2", "BGPPeer", &format!("peer{number}"), spec));
    }
    objects
}
