//! kube-proxy disregards most flags once it has a configuration file, so the user's become fields of that.

use keelson_spec::Flags;
use serde_json::{Value, json};

#[derive(Clone, Copy)]
enum Kind {
    Text,
    /// A number, or true or false.
    Literal,
    List,
}
use Kind::{List, Literal, Text};

const FIELDS: &[(&str, Kind, &[&str])] = &[
    ("bind-address", Text, &["bindAddress"]),
    ("bind-address-hard-fail", Literal, &["bindAddressHardFail"]),
    ("cluster-cidr", Text, &["clusterCIDR"]),
    ("config-sync-period", Text, &["configSyncPeriod"]),
    ("conntrack-max-per-core", Literal, &["conntrack.maxPerCore"]),
    ("conntrack-min", Literal, &["conntrack.min"]),
    ("conntrack-tcp-be-liberal", Literal, &["conntrack.tcpBeLiberal"]),
    ("conntrack-tcp-timeout-close-wait", Text, &["conntrack.tcpCloseWaitTimeout"]),
    ("conntrack-tcp-timeout-established", Text, &["conntrack.tcpEstablishedTimeout"]),
    ("conntrack-udp-timeout", Text, &["conntrack.udpTimeout"]),
    ("conntrack-udp-timeout-stream", Text, &["conntrack.udpStreamTimeout"]),
    ("detect-local-mode", Text, &["detectLocalMode"]),
    ("healthz-bind-address", Text, &["healthzBindAddress"]),
    ("iptables-localhost-nodeports", Literal, &["iptables.localhostNodePorts"]),
    ("iptables-masquerade-bit", Literal, &["iptables.masqueradeBit", "nftables.masqueradeBit"]),
    ("iptables-min-sync-period", Text, &["iptables.minSyncPeriod", "nftables.minSyncPeriod"]),
    ("iptables-sync-period", Text, &["iptables.syncPeriod", "nftables.syncPeriod"]),
    ("ipvs-exclude-cidrs", List, &["ipvs.excludeCIDRs"]),
    ("ipvs-min-sync-period", Text, &["ipvs.minSyncPeriod"]),
    ("ipvs-scheduler", Text, &["ipvs.scheduler"]),
    ("ipvs-strict-arp", Literal, &["ipvs.strictARP"]),
    ("ipvs-sync-period", Text, &["ipvs.syncPeriod"]),
    ("ipvs-tcp-timeout", Text, &["ipvs.tcpTimeout"]),
    ("ipvs-tcpfin-timeout", Text, &["ipvs.tcpFinTimeout"]),
    ("ipvs-udp-timeout", Text, &["ipvs.udpTimeout"]),
    ("kube-api-burst", Literal, &["clientConnection.burst"]),
    ("kube-api-content-type", Text, &["clientConnection.contentType"]),
    ("kube-api-qps", Literal, &["clientConnection.qps"]),
    ("kubeconfig", Text, &["clientConnection.kubeconfig"]),
    ("masquerade-all", Literal, &["iptables.masqueradeAll", "nftables.masqueradeAll"]),
    ("metrics-bind-address", Text, &["metricsBindAddress"]),
    ("nodeport-addresses", List, &["nodePortAddresses"]),
    ("oom-score-adj", Literal, &["oomScoreAdj"]),
    ("pod-bridge-interface", Text, &["detectLocal.bridgeInterface"]),
    ("pod-interface-name-prefix", Text, &["detectLocal.interfaceNamePrefix"]),
    ("profiling", Literal, &["enableProfiling"]),
    ("proxy-mode", Text, &["mode"]),
    ("show-hidden-metrics-for-version", Text, &["showHiddenMetricsForVersion"]),
];

/// Puts the flags into `config`, and returns those that kube-proxy still reads, such as the ones for logging.
pub fn move_into(config: &mut Value, flags: &Flags) -> Flags {
    let literal = |text: &str| {
        if text.is_empty() { json!(true) } else { serde_json::from_str(text).unwrap_or(json!(text)) }
    };
    let mut rest = flags.clone();
    if let Some(gates) = rest.remove("feature-gates") {
        for (gate, on) in gates.split(',').filter_map(|pair| pair.split_once('=')) {
            config["featureGates"][gate.trim()] = literal(on.trim());
        }
    }
    for (flag, kind, fields) in FIELDS {
        let Some(text) = rest.remove(*flag) else { continue };
        let value = match kind {
            Text => json!(text),
            Literal => literal(&text),
            List => text.split(',').collect(),
        };
        for field in *fields {
            *field.split('.').fold(&mut *config, |section, key| &mut section[key]) = value.clone();
        }
    }
    rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_become_fields_of_their_own_types() {
        let flags = json!({"conntrack-min": 7, "ipvs-strict-arp": "", "nodeport-addresses": "a,b", "feature-gates": "X=true", "v": 2});
        let mut config = json!({});
        let rest = move_into(&mut config, &serde_json::from_value(flags).unwrap());
        let expected = json!({
            "featureGates": {"X": true}, "conntrack": {"min": 7}, "ipvs": {"strictARP": true}, "nodePortAddresses": ["a", "b"],
        });
        assert_eq!((config, json!(rest)), (expected, json!({"v": "2"})));
    }
}
