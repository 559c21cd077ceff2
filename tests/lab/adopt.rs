//! Adopting clusters that real kubeadm built.

mod foreign;
mod plugins;

use foreign::{FIXTURES, Foreign};

use crate::workload::stage;

/// The one flag that the kubeadm cluster has beyond kubeadm's own.
const KEEP_FLAG: [&str; 2] = ["--set", "kubernetes.apiServer.extraArgs.event-ttl=2h"];
/// kube-proxy starts last, so its failure leaves the most to undo.
const BREAK_PROXY: [&str; 2] = ["--set", "kubeProxy.extraArgs.vmodule=nonsense"];

#[test]
fn one_kubeadm_host_is_adopted_once_nothing_would_be_lost() {
    let Some(mut cluster) = Foreign::build("kubeadm", &["--control-planes", "1"], &["cp1=10.77.0.11=cew"])
    else {
        return;
    };
    let files = cluster.files("cp1");
    cluster.lab.keelson(&["apply", "--yes"]).exits(1).says("keelson adopt");
    cluster.adopt(&[&["--yes"]]).exits(2).says("kube-apiserver's --event-ttl is 2h").says(KEEP_FLAG[1]);
    cluster.adopt(&[&["--dry-run"], &KEEP_FLAG]).exits(0).says("stop the old components");
    assert_eq!(cluster.files("cp1"), files);
    cluster.lab.ssh("cp1", "test ! -e /var/lib/keelson -a ! -e /opt/keelson").exits(0);

    cluster.adopt(&[&["--yes"], &KEEP_FLAG, &BREAK_PROXY]).exits(1).says("The host was put back as it was");
    assert_eq!(cluster.files("cp1"), files);
    let imported = ["-i", &cluster.import()];
    let adopt = [&["adopt", "--yes", "--backup", "backup.tar"], &imported[..]].concat();
    cluster.plain_keelson(&adopt).exits(0).says("still stored unencrypted");
    cluster.lab.exec(&["tar", "tf", &cluster.path("backup.tar")]).exits(0).says("etcd.db");
    cluster.check_adopted(&imported);

    // This release's kubelet would not report a restart that leaves its status as it was.
    let quiet_change =
        ["--set=kubelet.config.containerLogMaxFiles=6", "--set=rollout.healthTimeoutSeconds=25"];
    cluster.lab.change(&[&["apply"], &imported[..], &quiet_change].concat()).exits(0).says("restart kubelet");
}

#[test]
#[ignore = "long: takes several minutes on two cores"]
fn three_kubeadm_hosts_are_adopted_after_a_killed_run_and_then_upgraded() {
    let hosts = ["cp1=10.77.0.11=cew", "cp2=10.77.0.12=cew", "cp3=10.77.0.13=cew"];
    let Some(mut cluster) = Foreign::build("kubeadm", &["--set", "network.plugin=none"], &hosts) else {
        return;
    };
    // What systemd does to some pods in time, on cgroup v1.
    let displace = r#"for process in $(pidof pause); do
        group=/sys/fs/cgroup/devices$(sed -n 's/.*:devices://p' /proc/$process/cgroup)
        case $group in *.scope) echo $process >"$group/../cgroup.procs" && rmdir "$group" || exit;; esac; done"#;
    cluster.lab.ssh("cp3", displace).exits(0);
    let mut run = cluster.adopt_command(&[&["--yes"], &KEEP_FLAG[..]].concat()).spawn().unwrap();
    let half_way =
        "timeout 150 sh -c 'until [ -e /var/lib/keelson/started/etcd.service ]; do sleep 0.2; done'";
    let waited = cluster.lab.ssh("cp2", half_way);
    run.kill().and_then(|()| run.wait()).unwrap();
    waited.exits(0);
    cluster.lab.keelson(&["plan"]).exits(1).says("adoption of this cluster is not finished");

    cluster.adopt(&[&["--yes"], &KEEP_FLAG]).exits(0).says("a run stopped while moving it");
    cluster.check_adopted(&KEEP_FLAG);
    cluster.upgrade(&KEEP_FLAG);
}

#[test]
#[ignore = "long: takes several minutes on two cores"]
fn a_cluster_in_kubesprays_layout_is_imported_and_adopted_with_dns_throughout() {
    let hosts = ["node1=10.77.0.11=cew", "node2=10.77.0.12=cw", "node3=10.77.0.13=ew", "store=10.77.0.14=e"];
    let inventory = format!("{FIXTURES}/kubespray/inventory.ini");
    let Some(mut cluster) = Foreign::build("kubespray", &["-i", &inventory], &hosts) else { return };
    cluster.kubectl(&["apply", "-f", &format!("{FIXTURES}/resolver.yaml")]).exits(0);
    cluster.kubectl(&["rollout", "status", "daemonset/resolver", "--timeout=90s"]).exits(0);

    cluster.adopt(&[&["--dry-run"]]).exits(2).says("registryPullQPS");
    let overrides = cluster.path("overrides.yaml");
    cluster.adopt(&[&["--dry-run", "--write-overrides", &overrides]]).exits(0);
    stage(&std::fs::read_to_string(&overrides).unwrap());
    cluster
        .adopt(&[&["--dry-run", "--set", &format!("@{overrides}")]])
        .exits(0)
        .says("delete daemonsets/nodelocaldns");

    let imported = cluster.import();
    stage(
        &cluster
            .plain_keelson(&["adopt", "--yes", "-i", &imported])
            .exits(0)
            .says("etcd1")
            .says("secretbox")
            .stderr,
    );
    cluster.lab.ssh("node1", "systemctl is-enabled k8s-certs-renew.timer").says("disabled");
    cluster
        .lab
        .ssh("node3", "timeout 30 sh -c 'while ip link show nodelocaldns; do sleep 1; done; sleep 2'")
        .exits(0);
    let lookups = cluster.kubectl(&["logs", "-l", "name=resolver", "--tail=-1", "--prefix"]).ok();
    let failed = Vec::from_iter(lookups.lines().filter(|line| !line.ends_with("answered")));
    stage(&format!("{} lookups", lookups.lines().count()));
    assert!(lookups.lines().count() > 100 && failed.is_empty(), "{failed:#?}");
    cluster.kubectl(&["delete", "daemonset", "resolver"]).exits(0);
    cluster.check_adopted(&["-i", &imported]);
    cluster.upgrade(&["-i", &imported]);
}
