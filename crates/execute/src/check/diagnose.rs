//! From failed probes to the nodes at fault and the likely cause.

use std::collections::{BTreeMap, BTreeSet};

use keelson_spec::{Encapsulation, FlannelBackend, Plugin, Spec};
use serde::Serialize;

use super::probe::{Probe, Test};

/// More pairs or nodes than this are counted in a message, not named.
const MOST_NAMED: usize = 8;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Finding {
    pub nodes: Vec<String>,
    pub message: String,
    pub likely_cause: String,
}

impl std::fmt::Display for Finding {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}\n  likely cause: {}", self.message, self.likely_cause)
    }
}

/// Two nodes in the order of their names. A probe needs both directions, so it cannot tell them apart.
type Pair<'a> = (&'a str, &'a str);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Symptom {
    NothingPasses,
    Only(Test),
}

pub(super) fn diagnose(spec: &Spec, probes: &[Probe]) -> Vec<Finding> {
    let mut findings = between_nodes(spec, probes);
    let cut_off: BTreeSet<_> = failed(probes, Test::Tcp).filter_map(pair_of).collect();
    for test in [Test::PodToService, Test::HostToService, Test::Dns] {
        let is_own_fault = |probe: &&Probe| pair_of(probe).is_none_or(|pair| !cut_off.contains(&pair));
        let failures: Vec<_> = failed(probes, test).filter(is_own_fault).collect();
        let Some(seen) = failures.first().and_then(|probe| probe.failure.as_ref()) else { continue };
        let nodes: BTreeSet<_> = failures.iter().map(|probe| probe.from.clone()).collect();
        let nodes = Vec::from_iter(nodes);
        let message = format!("{test} fails on {}: {seen}", listed(&nodes));
        findings.push(Finding { nodes, message, likely_cause: likely_cause(spec, Symptom::Only(test)) });
    }
    findings
}

fn failed(probes: &[Probe], test: Test) -> impl Iterator<Item = &Probe> {
    probes.iter().filter(move |probe| probe.test == test && probe.failed())
}

fn pair_of(probe: &Probe) -> Option<Pair<'_>> {
    let (from, to) = (probe.from.as_str(), probe.to.as_deref()?);
    Some((from.min(to), from.max(to)))
}

/// Gives each failing pair its most basic symptom, from which the others follow.
fn between_nodes(spec: &Spec, probes: &[Probe]) -> Vec<Finding> {
    let mut tested = BTreeSet::new();
    let mut failures: BTreeMap<(Pair, bool), BTreeSet<Test>> = BTreeMap::new();
    for probe in probes.iter().filter(|probe| !matches!(probe.test, Test::PodToService | Test::HostToService))
    {
        let Some(pair) = pair_of(probe) else { continue };
        tested.insert(pair);
        if probe.failed() {
            failures.entry((pair, probe.target.is_ipv4())).or_default().insert(probe.test);
        }
    }
    let mut by_symptom: BTreeMap<(Symptom, bool), BTreeSet<Pair>> = BTreeMap::new();
    for ((pair, is_ipv4), tests) in failures {
        let symptom = match tests.contains(&Test::Tcp) && tests.contains(&Test::Udp) {
            true => Some(Symptom::NothingPasses),
            false => tests.first().copied().map(Symptom::Only),
        };
        if let Some(symptom) = symptom {
            by_symptom.entry((symptom, is_ipv4)).or_default().insert(pair);
        }
    }
    let findings = by_symptom.into_iter().map(|((symptom, is_ipv4), pairs)| {
        let (nodes, place) = blame(&pairs, &tested);
        let family = match (spec.network.pod_cidrs.len(), is_ipv4) {
            (1, _) => "",
            (_, true) => " over IPv4",
            (_, false) => " over IPv6",
        };
        let message = format!("{}{family} {place}", describe(symptom));
        Finding { nodes, message, likely_cause: likely_cause(spec, symptom) }
    });
    findings.collect()
}

/// A node that fails with each of several peers is at fault itself. Any other failure is the pair's.
fn blame(failing: &BTreeSet<Pair>, tested: &BTreeSet<Pair>) -> (Vec<String>, String) {
    let mut peers: BTreeMap<&str, Vec<bool>> = BTreeMap::new();
    for pair @ (one, other) in tested.iter().filter(|(one, other)| one != other) {
        for node in [one, other] {
            peers.entry(node).or_default().push(failing.contains(pair));
        }
    }
    let fails_with_all =
        |(_, fails): &(&&str, &Vec<bool>)| fails.len() > 1 && fails.iter().all(|fails| *fails);
    let culprits: BTreeSet<&str> = peers.iter().filter(fails_with_all).map(|(node, _)| *node).collect();
    let mut nodes = culprits.clone();
    let mut places: Vec<_> = match culprits.len() == peers.len() && !culprits.is_empty() {
        true => vec!["between any two nodes".into()],
        false => culprits.iter().map(|node| format!("between {node} and every other node")).collect(),
    };
    for (one, other) in
        failing.iter().filter(|(one, other)| !culprits.contains(one) && !culprits.contains(other))
    {
        nodes.extend([one, other]);
        places.push(if one == other {
            format!("within {one}")
        } else {
            format!("between {one} and {other}")
        });
    }
    (nodes.into_iter().map(Into::into).collect(), listed(&places))
}

fn listed(items: &[String]) -> String {
    match items.split_at_checked(MOST_NAMED) {
        Some((named, rest)) if !rest.is_empty() => format!("{} and {} more", named.join(", "), rest.len()),
        _ => items.join(", "),
    }
}

fn describe(symptom: Symptom) -> String {
    match symptom {
        Symptom::NothingPasses => "no pod traffic passes".into(),
        Symptom::Only(Test::FullSize) => "full-size packets are lost".into(),
        Symptom::Only(Test::Policy) => "a NetworkPolicy is not enforced".into(),
        Symptom::Only(test) => format!("{test} does not pass"),
    }
}

fn likely_cause(spec: &Spec, symptom: Symptom) -> String {
    let Symptom::Only(test) = symptom else { return blocked_carrier(spec) };
    match test {
        Test::Tcp | Test::Udp => format!("a firewall on these hosts or between them drops {test}"),
        Test::FullSize => {
            "a link on the way has a smaller MTU than the pods expect; raise it, or lower `network.mtu`"
                .into()
        }
        Test::Policy => {
            "calico-node is not ready there, or a Calico policy of a lower order allows it".into()
        }
        Test::PodToService | Test::HostToService => {
            "kube-proxy is stopped or failing there; see `journalctl -u kube-proxy`".into()
        }
        Test::NodePort | Test::NodePortUdp => {
            let ports = &spec.kubernetes.api_server.node_port_range;
            format!("a firewall drops the ports {ports}, or kube-proxy is failing")
        }
        Test::Dns => {
            "CoreDNS is not ready, kube-proxy is failing, or UDP to CoreDNS's nodes is dropped".into()
        }
    }
}

/// What must pass between the hosts for this plugin to carry anything.
fn blocked_carrier(spec: &Spec) -> String {
    let network = &spec.network;
    let unwrapped = "the hosts are not on one segment, or it drops packets from the pods' addresses";
    let tunnel =
        |port| format!("a firewall drops the tunnel's UDP port {port}, or the plugin's pod is not ready");
    let bgp = network.calico.bgp.listen_port;
    match network.plugin {
        Plugin::Flannel | Plugin::Canal if network.flannel.backend == FlannelBackend::HostGw => {
            unwrapped.into()
        }
        Plugin::Flannel | Plugin::Canal => tunnel(network.flannel.udp_port()),
        Plugin::Calico if network.calico.wireguard => tunnel(keelson_spec::Port(51820)),
        Plugin::Calico if spec.calico_pools().any(|pool| pool.vxlan_mode != Encapsulation::Never) => {
            tunnel(network.calico.vxlan_port)
        }
        Plugin::Calico if network.calico.ipip_mode != Encapsulation::Never => {
            format!("a firewall drops IPIP (protocol 4) or BGP (TCP port {bgp})")
        }
        Plugin::Calico => format!("BGP (TCP port {bgp}) is not established, or {unwrapped}"),
        Plugin::Routed => format!("a route is missing, {unwrapped}"),
        Plugin::Cilium | Plugin::Weave | Plugin::None => "the network plugin is not working there".into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::check::paths::sample;

    /// The findings among `count` nodes, when `fails` says which probes are lost.
    fn findings(count: usize, fails: impl Fn(Test, usize, usize) -> bool) -> Vec<Finding> {
        let mut probes = Vec::new();
        for (from, to) in sample(count, 4) {
            for test in [Test::Tcp, Test::Udp, Test::FullSize, Test::PodToService] {
                let (sender, receiver) = (format!("n{from}"), format!("n{to}"));
                let mut probe = Probe::new(test, &sender, None, Some(&receiver), ([192, 0, 2, 1], 53).into());
                probe.failure = fails(test, from, to).then(|| "no answer".into());
                probes.push(probe);
            }
        }
        diagnose(&Spec::default(), &probes)
    }

    fn messages(findings: &[Finding]) -> Vec<&str> {
        findings.iter().map(|finding| finding.message.as_str()).collect()
    }

    #[test]
    fn lost_udp_names_the_pair_and_not_the_mtu() {
        let found =
            findings(3, |test, from, to| matches!(test, Test::Udp | Test::FullSize) && from + to == 2);
        assert_eq!(messages(&found), ["UDP does not pass between n0 and n2"]);
        assert_eq!(found[0].nodes, ["n0", "n2"]);
    }

    #[test]
    fn one_small_link_among_a_hundred_names_its_node() {
        let found = findings(100, |test, from, to| test == Test::FullSize && (from == 41 || to == 41));
        assert_eq!(messages(&found), ["full-size packets are lost between n41 and every other node"]);
        assert_eq!(found[0].nodes, ["n41"]);
    }

    #[test]
    fn a_blocked_tunnel_is_one_finding_with_its_port() {
        let found = findings(5, |_, _, _| true);
        assert_eq!(messages(&found), ["no pod traffic passes between any two nodes"]);
        assert!(found[0].likely_cause.contains("UDP port 4789"));
    }

    #[test]
    fn a_service_failure_names_the_sender() {
        let found = findings(3, |test, from, _| test == Test::PodToService && from == 1);
        assert_eq!(messages(&found), ["pod to Service fails on n1: no answer"]);
    }
}
