//! An MCP model of the project's own, rehearsed on two networks.

use crate::harness::Lab;

const MODEL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/reclass/mcp");

#[test]
fn a_model_is_applied_and_its_converted_spec_changes_nothing() {
    let arguments = ["-i", MODEL, "--cluster", "harbour", "--set", "network.plugin=routed"];
    let Some(lab) = Lab::up("reclass", &arguments) else { return };

    let columns = "custom-columns=:.metadata.name,:.status.addresses[0].address";
    let nodes = lab.kubectl(&["get", "nodes", "--no-headers", "-o", columns]).ok();
    let nodes: Vec<_> = nodes.split_whitespace().collect();
    assert_eq!(nodes, ["cmp01", "192.0.2.21", "cmp02", "192.0.2.22", "ctl01", "192.0.2.11"]);
    lab.kubectl(&["get", "nodes", "-l", "example.com/crane=tall", "-o", "name"]).says("node/cmp02");
    lab.kubectl(&["--server", "https://192.0.2.10:443", "get", "namespace", "docks"]).exits(0);
    let pilot_patches =
        |namespace| lab.kubectl(&["auth", "can-i", "patch", "pods", "--as=pilot", "-n", namespace]);
    pilot_patches("docks").exits(0);
    pilot_patches("default").exits(1);
    lab.ssh("cmp02", "getent hosts api.harbour.example").says("192.0.2.10");
    lab.ssh("ctl01", "ss -Hltn").says("192.0.2.11:4001");

    let converted = lab.write("cluster.yaml", &lab.keelson(&["convert"]).ok());
    lab.keelson(&["plan", "--check", "-i", &converted]).exits(0);
}
