//! The network's settings and what is made of them, with no cluster.

use crate::harness::{Run, keelson};

const CLUSTER: &str = "tests/fixtures/network/cluster.yaml";
const DUAL_STACK: [&str; 2] = [
    "network.podCidrs=[10.233.64.0/18, 'fd00:1::/112']",
    "network.serviceCidrs=[10.233.0.0/18, 'fd00:2::/116']",
];

fn with_settings(command: &[&str], settings: &[&str]) -> Run {
    let settings = settings.iter().flat_map(|setting| ["--set", setting]);
    keelson(&command.iter().copied().chain(["-i", CLUSTER]).chain(settings).collect::<Vec<_>>())
}

/// Each case is some settings, and words of the one error that they must give.
#[track_caller]
fn assert_refused(cases: &[(&[&str], &str)]) {
    for (settings, expected) in cases {
        let refusal = with_settings(&["validate"], settings).refused();
        assert!(refusal.contains(expected), "{settings:?} gave {refusal}");
        assert_eq!(refusal.matches("error:").count(), 1, "{settings:?} gave {refusal}");
    }
}

#[test]
fn ranges_that_clash_are_refused_with_both_names() {
    let [pods, services] = DUAL_STACK;
    let multus = "network.multus.enabled=true";
    assert_refused(&[
        (&["network.podCidrs=[10.233.0.0/16]"], "10.233.0.0/16 overlaps the service range 10.233.0.0/18"),
        (
            &[pods, "network.serviceCidrs=[10.233.0.0/18, 'fd00:1::/116']"],
            "fd00:1::/112 overlaps the service",
        ),
        (&[pods, services, "hosts.w1.address6=fd00:1::9"], "contains the address of host w1 (fd00:1::9)"),
        (&["network.podCidrs=[10.233.64.0/23]"], "too small for 4 nodes with a /24 each"),
        (&["network.podCidrs=[10.233.64.1/18]"], "write 10.233.64.0/18"),
        (&[multus, "network.multus.flannelCidr=10.233.96.0/20"], "overlaps the pod range 10.233.64.0/18"),
        (&["network.mtu=1200", pods, services], "choose from 1280 to 65535"),
    ]);
}

#[test]
fn calicos_conflicts_are_refused() {
    let reflector = "hosts.cp1.network.routeReflector=1.0.0.1";
    let peers =
        "network.calico.bgp.peers=[{address: 192.0.2.1, asNumber: 1}, {address: 192.0.2.1, asNumber: 2}]";
    assert_refused(&[
        (&["network.calico.poolName=my_pool"], "is not a DNS name"),
        (&["network.calico.ipipMode=Sometimes"], "choose from Always, CrossSubnet, Never"),
        (&["network.calico.ipipMode=Always", "network.calico.vxlanMode=CrossSubnet"], "both IPIP and VXLAN"),
        (
            &["network.calico.poolCidrs=[10.9.0.0/20]"],
            "10.9.0.0/20 is not inside the pod range 10.233.64.0/18",
        ),
        (&["network.calico.poolCidrs=[10.233.64.0/25]"], "too small for 4 nodes with a /26 each"),
        (&["network.calico.blockSize=19"], "choose from 20 to 32"),
        (&["network.calico.backend=vxlan", "network.calico.ipipMode=Always"], "needs the back end `bird`"),
        (&["network.calico.backend=vxlan", reflector], "route reflectors need the back end `bird`"),
        (&["network.calico.vxlanMode=Never", "network.calico.bgp.mesh=false"], "would learn no routes"),
        (&[reflector, "hosts.w1.network.reflectorGroup=rack2"], "rack2, which has no route reflector"),
        (&[peers], "two BGP peers are called 192.0.2.1"),
        (&["network.calico.bgp.asNumber=0"], "is not an AS number"),
        (&["network.calico.addressDetection=eth0"], "is not one of Calico's ways"),
        (&["network.calico.dataplane=nftables", "kubeProxy.mode=ipvs"], "needs kube-proxy to use nftables"),
        (&["network.calico.typha={enabled: true, replicas: 5}"], "choose from 1 to 4"),
        (&["network.calico.version=3.1.3"], "older than 3.30.0"),
        (&["hosts.w1.network.mtu=1400"], "takes no MTU for a single host"),
    ]);
}

#[test]
fn flannels_conflicts_are_refused() {
    let [pods, services] = DUAL_STACK;
    let flannel = "network.plugin=flannel";
    let beside = "network.multus={enabled: true, flannelCidr: 10.20.0.0/16}";
    assert_refused(&[
        (&[flannel, "network.flannel.vni=16777216"], "is not a VXLAN network identifier"),
        (&[flannel, "network.flannel={backend: host-gw, directRouting: true}"], "belongs to Flannel's vxlan"),
        (&["network.plugin=canal", pods, services], "Canal carries IPv4 only"),
        (&[flannel, beside], "cannot be a second network beside the plugin flannel"),
        (&[beside, "network.flannel.port=4789"], "would both use UDP port 4789"),
    ]);
}

#[test]
fn an_api_address_that_cannot_work_is_refused() {
    let address = "api.virtualIp=192.0.2.10";
    assert_refused(&[
        (&["api.virtualIp=192.0.2.21"], "is the address of host w1"),
        (&["api.virtualIp=10.233.0.9"], "lies in the cluster's own range 10.233.0.0/18"),
        (&["api.external=https://lb.example.com"], "neither a DNS name nor an address"),
        (&["api.localBalancer=false"], "workers have no address for the API"),
        (&[address, "api.frontPort=2379"], "port 2379 is etcd's"),
        (&[address, "hosts.cp1.network.virtualIpPriority=255"], "choose from 2 to 254"),
        (&["api.kubeVip.enabled=true"], "kube-vip has no address to hold"),
        (&[address, "api.kubeVip.enabled=true", "api.frontPort=443"], "the API servers' own port, 6443"),
    ]);
}
