//! Kubespray's NodeLocal DNS, which is the only resolver that its pods know.
//!
//! Keelson's cache starts beside it on the same address, and it is deleted only once that runs on every node.

use std::net::IpAddr;

use serde_json::Value;

use super::findings::Findings;
use super::foreign::{flags, items, text};
use super::hand_over::corefile_lines;
use super::live;
use crate::Cluster;
use crate::components::node_dns::KUBESPRAYS;
use crate::objects::Group;

pub const CONFIG: &str = "/api/v1/namespaces/kube-system/configmaps/nodelocaldns";
pub const REMEDY: &str =
    "make `dns` agree, or leave that cache as it is with --set dns.nodeLocal.enabled=false";
/// What these say makes no difference to an answer.
const TUNING: &str =
    "errors cache success denial reload loop bind force_tcp prefer_udp max_concurrent prometheus health log";

pub fn address(daemon_set: &Value) -> Option<IpAddr> {
    let arguments = items(&daemon_set["spec"]["template"]["spec"]["containers"][0]["args"]);
    flags(arguments.iter().map(text)).get("localip")?.parse().ok()
}

/// `group` is that of Keelson's cache, if the spec has one.
pub fn check(cluster: &Cluster, group: Option<&Group>, findings: &mut Findings) {
    let Some(running) = live(cluster, KUBESPRAYS[0]) else { return };
    let Some(group) = group else {
        return findings
            .change(None, "daemonsets/nodelocaldns stays for the pods that run, and new pods ask CoreDNS");
    };
    match address(running) {
        Some(address) if address == cluster.spec.dns.node_local.address => {}
        Some(address) => {
            let message = format!("running pods ask the nodes' DNS caches at {address}");
            findings.refuse(None, message, format!("use --set dns.nodeLocal.address={address}"));
            findings.offer("dns.nodeLocal.address", address.to_string());
        }
        None => findings.refuse(None, "daemonsets/nodelocaldns serves several addresses or none", REMEDY),
    }
    let new = corefile_lines(text(&group.objects[0]["data"]["Corefile"]));
    let old = corefile_lines(live(cluster, CONFIG).map_or("", |config| text(&config["data"]["Corefile"])));
    let bare = |word: &str| word.trim_end_matches(":53").to_owned();
    let zones = Vec::from_iter(
        new.iter().flat_map(|line| line.split(' ')).filter(|word| word.ends_with(":53")).map(bare),
    );
    for line in old.iter().filter(|line| !new.contains(line) && *line != "forward . /etc/resolv.conf") {
        let directive = line.split(' ').next().unwrap_or_default();
        let is_served = line.split(' ').all(|word| zones.contains(&bare(word)));
        if !is_served && TUNING.split(' ').all(|tuning| tuning != directive) {
            let message = format!("the Corefile of the nodes' DNS caches would lose `{line}`");
            findings.lose(None, &format!("nodelocaldns:{directive}"), message, REMEDY);
        }
    }
}
