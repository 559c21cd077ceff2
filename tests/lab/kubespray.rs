//! A Kubespray inventory, applied unchanged.

use crate::harness::Lab;

const INVENTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/kubespray/lab/hosts.ini");

#[test]
fn an_inventory_is_applied_and_its_conversion_changes_nothing() {
    let Some(lab) = Lab::up("kubespray", &["-i", INVENTORY]) else { return };
    let node = lab.kubectl(&["get", "node", "beta", "-o", "json"]).json();
    assert_eq!(node["metadata"]["labels"]["example.org/name"], "BETA");
    assert_eq!(node["status"]["capacity"]["pods"], "42");
    assert_eq!(node["status"]["addresses"][0]["address"], "10.78.0.21");

    let converted = lab.write("cluster.yaml", &lab.keelson(&["convert"]).ok());
    lab.keelson(&["plan", "--check", "-i", &converted]).exits(0);

    let from_facts = "{kubelet_custom_flags: ['--provider-id=lab://{{ ansible_default_ipv4.address }}/{{ ansible_hostname }}/{{ ansible_facts.os_family }}']}";
    let plan = lab
        .keelson(&["plan", "--check", "-l", "kube_node", "-e", from_facts])
        .exits(3)
        .says("lab://10.78.0.21/beta/Debian");
    assert!(!plan.stdout.contains("lab://10.78.0.11"), "{plan}");
}
