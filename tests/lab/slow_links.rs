//! An operator and a worker on slow links.

use std::process::Stdio;

use crate::harness::{Lab, eventually};
use crate::workload::{signal, stage};

#[test]
#[ignore = "takes a minute"]
fn the_operator_sends_two_copies_and_a_slow_worker_holds_up_no_other() {
    let Some(lab) = Lab::up("slow", &["--bare", "--control-planes", "1", "--workers", "5"]) else { return };
    // Frames between hosts cross the bridge without entering its own queue.
    let uplink = lab.exec(&["sh", "-c", "ip -o address show to 10.77.0.1 | cut -d' ' -f2"]).ok();
    let cable = lab.ssh("w1", "cat /sys/class/net/eth0/iflink").ok();
    let cable =
        lab.exec(&["sh", "-c", &format!("ip -o link | sed -n 's/^{cable}: \\([^@]*\\).*/\\1/p'")]).ok();
    for (link, rate) in [(&uplink, "400mbit"), (&cable, "4mbit")] {
        let shape = format!("tc qdisc add dev {link} root tbf rate {rate} burst 512k latency 50ms");
        lab.exec(&["sh", "-c", &shape]).exits(0);
    }

    let mut apply = lab.inside("keelson");
    // Uncompressed, so that the files' sizes say what one copy is.
    apply.args(["apply", "--yes", "--set", "artifacts.compress=0"]).stdout(Stdio::null());
    let mut apply = apply.spawn().unwrap();
    let ready = "kubectl --kubeconfig /etc/kubernetes/admin.conf wait --for=condition=Ready --timeout=0 node w2 w3 w4 w5";
    eventually("the other workers", 120, || lab.ssh("cp1", ready));
    assert!(apply.try_wait().unwrap().is_none() && !lab.ssh("w1", "pidof kubelet").succeeded());

    let sent =
        lab.exec(&["tc", "-s", "-j", "qdisc", "show", "dev", &uplink]).json()[0]["bytes"].as_u64().unwrap();
    let size = |host: &str, paths: &str| {
        lab.ssh(host, &format!("du -cb --exclude '.*' {paths} | tail -n 1 | cut -f 1"))
            .ok()
            .parse::<u64>()
            .unwrap()
    };
    let images: u64 = lab
        .artifacts()
        .join("images")
        .read_dir()
        .unwrap()
        .map(|file| file.unwrap().path().metadata().unwrap().len())
        .sum();
    let (everything, for_workers) =
        (size("cp1", "/opt/keelson") + images, size("w2", "/opt/keelson") + images);
    stage(&format!("{sent} bytes sent; the control plane has {everything} and a worker {for_workers}"));
    // Headers add a few percent.
    assert!(sent < (everything + for_workers) * 11 / 10);

    signal(apply.id(), nix::sys::signal::SIGINT);
    assert_eq!(apply.wait().unwrap().code(), Some(1));
    lab.ssh("w2", "! ss -Htln sport = :10270 | grep . && test ! -e /opt/keelson/.passing").exits(0);
}
