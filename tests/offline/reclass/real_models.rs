//! Mirantis's own models, where `../shared` has them.

use std::io::Write;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::{assert_says, spec_of};
use crate::harness::keelson;

fn shared(name: &str) -> Option<PathBuf> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/reclass").join(name);
    if !path.exists() {
        // Written past the capture that hides a passing test's output.
        std::io::stderr().write_all(b"skipped a test of real MCP models: ../shared is absent\n").unwrap();
    }
    path.exists().then_some(path)
}

#[test]
fn every_node_is_what_reclass_makes_of_it() {
    for name in ["mcp-january", "mcp-october"] {
        let Some(model) = shared(name) else { return };
        let inventory = keelson(&["inventory", "--list", "-i", model.to_str().unwrap()]).ok();
        let inventory: Value = serde_json::from_str(&inventory).unwrap();
        let nodes = inventory["nodes"].as_object().unwrap();
        let answers = model.with_file_name(format!("{name}-expected"));
        assert_eq!(nodes.len(), answers.read_dir().unwrap().count());
        for (node, info) in nodes {
            let expected = std::fs::read(answers.join(format!("{node}.json"))).unwrap();
            assert!(*info == serde_json::from_slice::<Value>(&expected).unwrap(), "{name}: {node} differs");
        }
    }
}

#[test]
fn every_cluster_converts_once_its_version_range_and_retired_parts_are_dealt_with() {
    let common = ["k8s-ha-calico", "sl-k8s-calico", "virtual-mcp11-k8s-calico"];
    let january = common.map(|cluster| ("mcp-january", cluster));
    let october =
        common.into_iter().chain(["k8s-ha-calico-flannel-virtlet"]).map(|cluster| ("mcp-october", cluster));
    for (name, cluster) in october.chain(january) {
        let Some(model) = shared(name) else { return };
        let mut args = vec!["convert", "-i", model.to_str().unwrap(), "--cluster", cluster];
        let causes = ["is not supported", "192.168.0.0/16"];
        assert_says(&keelson(&args).refused(), &causes);
        args.extend(["--set", "kubernetes.version=1.34.3", "--set", "network.podCidrs=[10.71.0.0/16]"]);
        if cluster.ends_with("virtlet") {
            args.extend(["--ignore", "kubernetes:common:addons:virtlet"]);
        }
        let spec = spec_of(keelson(&args));
        assert_eq!(spec["hosts"].as_array().unwrap().len(), 5);
        let api = (&spec["api"]["virtualIp"], &spec["api"]["frontPort"], &spec["etcd"]["clientPort"]);
        assert_eq!(api, (&json!("192.168.10.253"), &json!(443), &json!(4001)));
        if (name, cluster) == ("mcp-october", "sl-k8s-calico") {
            let bindings = spec["access"]["bindings"].as_array().unwrap().iter();
            let mut bound: Vec<_> = bindings.map(|binding| binding["role"].as_str().unwrap()).collect();
            bound.sort_unstable();
            assert_eq!(bound, ["cluster-admin", "view"]);
            assert_eq!(spec["access"]["namespaces"], json!(["kube-system", "netchecker"]));
            let entry = json!({"address": "192.168.10.253", "names": ["ctl", "ctl.sl-k8s-calico.local"]});
            assert!(spec["system"]["hostsEntries"].as_array().unwrap().contains(&entry));
        }
    }
}
