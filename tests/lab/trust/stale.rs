//! Each of these is refused with nothing changed, `--yes` or not.

use std::process::Command;

use crate::harness::{Lab, Run};
use crate::workload::stage;

pub fn are_refused(lab: &Lab) {
    stage("stale inventories");
    let (without_cp3, only_cp3) = (lab.only(&["cp1", "cp2", "w1", "w2"]), lab.only(&["cp3"]));
    let refused =
        |arguments: &[&str], words: &str| assert_eq!(lab.change(arguments).exits(2).says(words).stdout, "");
    refused(&["certs", "rotate-encryption-key", "-i", &without_cp3], "cp3 is an etcd member of the cluster");
    refused(&["apply", "-i", &without_cp3], "cp3 is an etcd member of the cluster");
    refused(&["reset", "-i", &without_cp3], "cp3 still runs at 10.77.0.13");
    refused(&["apply", "--set", "hosts.w1.address=10.77.0.42"], "w1 has the address 10.77.0.21");
    refused(&["reset", "--set", "name=staging"], "this is the cluster called lab");
    refused(&["remove", "w1", "--set", "id=0123abcd"], "not 0123abcd");
    lab.keelson(&["kubeconfig", "--set", "name=staging"]).exits(2);
    lab.keelson(&["status", "--set", "api.port=7443", "--set", "kubernetes.version=1.33.4"])
        .exits(0)
        .says("1.34.3");

    stage("a backup through a pipe, with the members' disks full");
    for host in ["cp1", "cp2", "cp3"] {
        lab.ssh(host, "mkdir -p /var/backups/keelson; mount -t tmpfs -o size=4k full /var/backups/keelson")
            .exits(0);
    }
    let backup = lab.scratch.path().join("backup");
    let mut command = lab.inside("keelson");
    command.args(["backup", "--out", "-"]).current_dir(lab.scratch.path());
    Run::of(command.stdout(std::fs::File::create(&backup).unwrap())).exits(0);
    assert!(!lab.scratch.path().join("-").exists());
    let manifest = Run::of(Command::new("tar").arg("-xOf").arg(&backup).arg("backup.json")).json();
    assert_eq!([&manifest["name"], &manifest["kubernetes"]], ["lab", "1.34.3"]);

    let backup = backup.to_str().unwrap();
    refused(
        &["restore", backup, "-i", &only_cp3],
        "cp1 still runs at 10.77.0.11, so there would be two clusters",
    );
    refused(&["restore", backup, "--set", "kubernetes.version=1.33.4"], "the snapshot is of Kubernetes 1.34");
    lab.assert_settled(&[]);
}
