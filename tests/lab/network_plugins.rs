//! The network plugins, Multus and kube-vip, with real traffic.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::built::Cluster;
use crate::harness::{eventually, wait_until};
use crate::workload::stage;

const NODES: [&str; 3] = ["one.example.com", "two", "three"];

impl Cluster {
    /// Three nodes that are not named as their hosts are, with cluster addresses on a second interface.
    /// That interface has a small MTU, and not the default route.
    fn on_second_interface(name: &str) -> Option<Self> {
        let mut cluster = Self::boot(name, "1", "2")?;
        for (index, host) in cluster.inventory["hosts"].as_array_mut().unwrap().iter_mut().enumerate() {
            let (address, address6) = (format!("10.88.0.1{index}"), format!("fd88::1{index}"));
            let second = format!(
                "ip link add cluster link eth0 mtu 1400 up type macvlan && ip address add {address}/24 dev cluster \
                 && ip address add {address6}/64 dev cluster nodad"
            );
            cluster.lab.ssh(host["name"].as_str().unwrap(), &second).exits(0);
            host["ssh"] = json!({"host": host["address"]});
            (host["name"], host["address"], host["address6"]) =
                (json!(NODES[index]), json!(address), json!(address6));
        }
        Some(cluster)
    }

    fn network(&mut self, settings: Value) {
        self.inventory["network"].as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
    }

    fn dual_stack(&mut self) {
        self.inventory["network"]["podCidrs"] = json!(["10.233.64.0/18", "fd00:1::/112"]);
        self.inventory["network"]["serviceCidrs"] = json!(["10.233.0.0/18", "fd00:2::/116"]);
    }

    /// Installs and checks it, and returns the check's probes.
    fn install(&self, pod_mtu: u32) -> Vec<Value> {
        self.apply();
        let report = self.keelson(&["check", "--wait", "30", "-o", "json"]).json();
        self.assert_settled();
        assert_eq!(report["nodes"], json!(NODES));
        let probes = report["probes"].as_array().unwrap().clone();
        let sizes: Vec<_> = probes.iter().filter_map(|probe| probe["packetBytes"].as_u64()).collect();
        assert_eq!(
            sizes,
            vec![
                u64::from(pod_mtu);
                6 * self.inventory["network"]["podCidrs"].as_array().map_or(1, Vec::len)
            ]
        );
        probes
    }
}

#[test]
#[ignore = "needs KEELSON_TEST_IMAGES, and upstream's manifests in ../shared"]
fn flannel_over_vxlan() {
    let Some(mut cluster) = Cluster::on_second_interface("flannel-vxlan") else { return };
    cluster.network(json!({"plugin": "flannel", "flannel": {"vni": 7, "port": 8500}}));
    cluster.lab.ssh("w1", "ip link add cni0 type bridge && ip address add 10.244.3.1/24 dev cni0").exits(0);
    cluster.install(1350);
    cluster
        .lab
        .ssh("w1", "ip -d link show flannel.7")
        .says("local 10.88.0.11 dev cluster")
        .says("dstport 8500");

    cluster.lab.ssh("w2", "iptables -I INPUT -p udp -s 10.88.0.11 -j DROP").exits(0);
    let check = cluster.keelson(&["check", "--wait", "5"]).exits(1);
    check.says("no pod traffic passes between three and two").says("UDP port 8500");
}

#[test]
#[ignore = "needs KEELSON_TEST_IMAGES, and upstream's manifests in ../shared"]
fn flannel_over_plain_routes_in_both_families() {
    let Some(mut cluster) = Cluster::on_second_interface("flannel-host-gw") else { return };
    cluster.network(json!({"plugin": "flannel", "flannel": {"backend": "host-gw"}}));
    cluster.dual_stack();
    cluster.install(1400);
    cluster.lab.ssh("w1", "ip route").says("via 10.88.0.12 dev cluster");
}

#[test]
#[ignore = "needs KEELSON_TEST_IMAGES, and upstream's manifests in ../shared"]
fn calico_over_vxlan_in_both_families_enforces_policy() {
    let Some(mut cluster) = Cluster::on_second_interface("calico-vxlan") else { return };
    cluster.network(json!({"plugin": "calico"}));
    cluster.dual_stack();
    let probes = cluster.install(1330);
    assert_eq!(probes.iter().filter(|probe| probe["test"] == "policy").count(), 12);
    cluster.lab.ssh("cp1", "cat /var/lib/calico/nodename").says(NODES[0]);

    let allow_all = json!({
        "apiVersion": "crd.projectcalico.org/v1",
        "kind": "GlobalNetworkPolicy",
        "metadata": {"name": "default.open"},
        "spec": {"order": 1, "selector": "all()", "types": ["Ingress"], "ingress": [{"action": "Allow"}]},
    });
    cluster.kubectl(&format!("create -f - <<'END'\n{allow_all}\nEND")).exits(0);
    cluster.keelson(&["check", "--wait", "5"]).exits(1).says("a NetworkPolicy is not enforced");
}

#[test]
#[ignore = "needs KEELSON_TEST_IMAGES, and upstream's manifests in ../shared"]
fn calico_over_bgp_with_a_route_reflector() {
    let Some(mut cluster) = Cluster::on_second_interface("calico-bgp") else { return };
    let calico = json!({"vxlanMode": "Never", "bgp": {"asNumber": 65100}});
    cluster.network(json!({"plugin": "calico", "calico": calico}));
    cluster.inventory["kubeProxy"]["mode"] = json!("iptables");
    cluster.inventory["hosts"][0]["network"] = json!({"routeReflector": "244.0.0.1"});
    cluster.install(1400);
    // A worker has one session, with the reflector, and still learns the other worker's routes.
    let sessions = cluster.lab.ssh("w1", "ss -Htn state established '( sport = 179 or dport = 179 )'").ok();
    assert!(sessions.lines().count() == 1 && sessions.contains("10.88.0.10:"), "{sessions}");
    cluster.lab.ssh("w1", "ip route show proto bird").says("via 10.88.0.12 dev cluster");
}

#[test]
#[ignore = "needs KEELSON_TEST_IMAGES, and upstream's manifests in ../shared"]
fn canal_enforces_policy_over_flannel() {
    let Some(mut cluster) = Cluster::on_second_interface("canal") else { return };
    cluster.network(json!({"plugin": "canal"}));
    cluster.inventory["artifacts"]["imageOverrides"]["flannel"] =
        json!({"repo": "ghcr.io/flannel-io/flannel", "tag": "v0.28.9"});
    assert!(cluster.install(1350).iter().any(|probe| probe["test"] == "policy"));
}

#[test]
#[ignore = "needs KEELSON_TEST_IMAGES, and upstream's manifests in ../shared"]
fn multus_joins_a_pod_to_calico_and_flannel_and_kube_vip_holds_the_address() {
    let Some(mut cluster) = Cluster::on_second_interface("multus") else { return };
    let multus = json!({"enabled": true, "flannelCidr": "10.20.0.0/16"});
    cluster.network(json!({"plugin": "calico", "multus": multus}));
    // The workers have no other way to the API.
    cluster.inventory["api"] = json!({"virtualIp": "10.88.0.100", "kubeVip": {"enabled": true}});
    cluster.install(1350);
    cluster.check_all(&[|cluster| pods_wait_for_multus_and_join(cluster, "kube-system/flannel", "10.20.")]);

    cluster.keelson(&["reset", "--yes"]).exits(0);
    let left = cluster.lab.ssh("cp1", "ip -brief address; ip route").ok();
    assert!(
        ["10.88.0.100", "cali", "flannel", "10.233."].iter().all(|trace| !left.contains(trace)),
        "{left}"
    );
}

fn pods_wait_for_multus_and_join(cluster: &Cluster, network: &str, prefix: &str) {
    let start = |node: &str| {
        let placed = format!(r#"--overrides '{{"spec": {{"nodeName": "{node}"}}}}'"#);
        let joined = format!("--annotations k8s.v1.cni.cncf.io/networks={network}");
        cluster.kubectl(&format!("run {node} --image busybox:lab {joined} {placed} -- sleep 600")).exits(0);
    };
    let keep_to = |selector: Value| {
        let patch = json!({"spec": {"template": {"spec": {"nodeSelector": selector}}}});
        cluster
            .kubectl(&format!("patch -n kube-system daemonset/kube-multus-ds --type merge -p '{patch}'"))
            .exits(0);
    };
    start("two");
    keep_to(json!({"kubernetes.io/hostname": "two"}));
    eventually("Multus to leave", 30, || {
        cluster.lab.ssh("w2", "! ls /etc/cni/net.d | grep -Ex '00-multus.conf(list)?'")
    });
    start("three");
    eventually("the pod to wait", 30, || cluster.kubectl("get events | grep multus-is-not-running"));
    keep_to(Value::Null);

    let address = eventually("the second interface", 60, || {
        cluster.kubectl("exec three -- ip -4 -o address show net1")
    });
    let address = address.split([' ', '/']).find(|word| word.starts_with(prefix)).unwrap();
    eventually("an answer on it", 30, || cluster.kubectl(&format!("exec two -- ping -c 1 -W 1 {address}")));
}

#[test]
#[ignore = "needs KEELSON_TEST_IMAGES, and upstream's manifests in ../shared"]
fn multus_comes_to_a_running_flannel_and_goes() {
    let Some(mut cluster) = Cluster::on_second_interface("multus-flannel") else { return };
    cluster.network(json!({"plugin": "flannel"}));
    cluster.apply();
    cluster.network(json!({"multus": {"enabled": true}}));
    cluster.install(1350);
    cluster.check_all(&[pods_join_the_hosts_segment]);
    cluster.network(json!({"multus": {"enabled": false}}));
    cluster.install(1350);
}

fn pods_join_the_hosts_segment(cluster: &Cluster) {
    let config = json!({"cniVersion": "0.3.1", "type": "macvlan", "master": "eth0", "ipam": {"type": "host-local", "subnet": "10.21.0.0/24"}});
    let network = json!({
        "apiVersion": "k8s.cni.cncf.io/v1",
        "kind": "NetworkAttachmentDefinition",
        "metadata": {"name": "segment"},
        "spec": {"config": config.to_string()},
    });
    cluster.create(&network.to_string());
    // Each node counts from the same first address.
    cluster
        .lab
        .ssh(
            "w2",
            "mkdir -p /var/lib/cni/networks/segment && echo taken >/var/lib/cni/networks/segment/10.21.0.2",
        )
        .exits(0);
    pods_wait_for_multus_and_join(cluster, "segment", "10.21.");
}

#[test]
#[ignore = "needs KEELSON_TEST_IMAGES, and upstream's manifests in ../shared"]
fn kube_vips_address_outlives_its_holders_api_server_and_its_holder() {
    const ADDRESS: &str = "10.77.0.100";
    let Some(mut cluster) = Cluster::boot("kube-vip", "3", "1") else { return };
    cluster.inventory["api"] = json!({"virtualIp": ADDRESS, "kubeVip": {"enabled": true}});
    cluster.apply();
    let lab = &cluster.lab;
    let all = ["cp1", "cp2", "cp3"];
    let moves_from = |old: &str, hosts: &[&'static str]| {
        let start = Instant::now();
        let new = wait_until("one other holder of the address", 40, || {
            let holds = |host: &&&str| lab.ssh(host, "ip -o address").ok().contains(&format!(" {ADDRESS}/"));
            match hosts.iter().filter(holds).collect::<Vec<_>>()[..] {
                [only] if *only != old => Ok(*only),
                ref holders => Err(format!("{holders:?}")),
            }
        });
        let ask = format!("curl -sSfm 1 --cacert /etc/kubernetes/pki/ca.crt https://{ADDRESS}:6443/readyz");
        eventually("the API on the virtual IP", 30, || lab.ssh("w1", &ask));
        stage(&format!("{new} answers after {:?}", start.elapsed()));
        assert!(start.elapsed() < Duration::from_secs(30));
        new
    };
    let first = moves_from("", &all);
    cluster.keelson(&["status"]).exits(0);
    lab.ssh(first, "systemctl kill --signal STOP kube-apiserver").exits(0);
    let second = moves_from(first, &all);
    lab.ssh(first, "systemctl kill --signal CONT kube-apiserver").exits(0);
    lab.stop(second);
    moves_from(second, &Vec::from_iter(all.into_iter().filter(|host| *host != second)));
}

#[test]
#[ignore = "needs KEELSON_TEST_IMAGES and KEELSON_TEST_ADDONS"]
fn weave_carries_traffic() {
    let Some(mut cluster) = Cluster::on_second_interface("weave") else { return };
    cluster.network(json!({"plugin": "weave"}));
    cluster.addons(json!({"weave": {}}));
    cluster.apply();
    cluster.check_all(&[
        |cluster| drop(cluster.keelson(&["check", "--wait", "30"]).exits(0)),
        Cluster::assert_settled,
    ]);
}

#[test]
#[ignore = "needs KEELSON_TEST_IMAGES and KEELSON_TEST_ADDONS"]
fn cilium_carries_traffic_beside_multus_and_the_gateway_api() {
    let Some(mut cluster) = Cluster::boot("cilium", "1", "1") else { return };
    cluster.network(json!({"plugin": "cilium", "multus": {"enabled": true}}));
    let values = json!({
        // The agent must leave the cgroups and the kernel's settings alone, which the lab shares with this machine.
        "cgroup": {"autoMount": {"enabled": false}},
        "sysctlfix": {"enabled": false},
        // The chart's own lists, less the two that lab hosts may lack: SYS_MODULE and SYS_RESOURCE.
        "securityContext": {"capabilities": {
            "ciliumAgent": ["CHOWN", "KILL", "NET_ADMIN", "NET_RAW", "IPC_LOCK", "SYS_ADMIN", "DAC_OVERRIDE", "FOWNER", "SETGID", "SETUID", "SYSLOG"],
            "cleanCiliumState": ["NET_ADMIN", "SYS_ADMIN"],
        }},
        // The images have no Envoy.
        "envoy": {"enabled": false},
        "disableEnvoyVersionCheck": true,
        // For the operator alone, since the agent would attach programs to the cgroups.
        "operator": {"extraArgs": ["--kube-proxy-replacement=true"]},
        "gatewayAPI": {"enabled": true},
    });
    let volumes = ["host-proc-sys-kernel", "cilium-cgroup"].map(|name| json!({"name": name, "emptyDir": {}}));
    let agent = json!({"kind": "DaemonSet", "metadata": {"name": "cilium"}, "spec": {"template": {"spec": {"volumes": volumes}}}});
    cluster.addons(json!({"cilium": {"values": values, "patches": [agent]}, "gateway-api": {}}));
    cluster.retag("quay.io/cilium/certgen", "v0.4.6");
    cluster.apply();
    cluster.check_all(&[
        |cluster| drop(cluster.keelson(&["check", "--wait", "30"]).exits(0)),
        |cluster| drop(cluster.kubectl("logs -n kube-system -l name=cilium-operator --tail -1").says("TLSRoute support is enabled")),
        |cluster| drop(cluster.lab.ssh("w1", "ls /etc/cni/net.d/00-multus.conflist.fallback.conf && ! ls /etc/cni/net.d/*.cilium_bak").exits(0)),
        Cluster::assert_settled,
    ]);
}
