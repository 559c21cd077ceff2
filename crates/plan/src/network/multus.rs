//! Multus, which lets a pod join more networks than the plugin's.

use serde_json::{Value, json};

use super::flannel;
use super::patch::json_text;
use super::release::Release;
use crate::Cluster;
use crate::objects::object;

pub const MANIFEST: &str = "manifest-multus";

pub fn release(cluster: &Cluster) -> Release {
    let network = &cluster.spec.network;
    // The manifest of every release names the development image.
    let image = format!("ghcr.io/k8snetworkplumbingwg/multus-cni:v{}", cluster.catalogue.version(MANIFEST));
    let arguments = [
        "--multus-conf-file=auto".to_owned(),
        format!("--namespace-isolation={}", network.multus.namespace_isolation),
        // Left behind by a Multus that was switched off, its file would keep every pod from starting.
        "--cleanup-config-on-exit=true".to_owned(),
    ];
    // Under isolation, the network that Keelson defines stays open to all.
    let shared =
        network.multus.namespace_isolation.then(|| "--global-namespaces=default,kube-system".to_owned());
    let arguments: Vec<_> = arguments.into_iter().chain(shared).collect();
    let pod = json!({
        "initContainers": [{"name": "install-multus-binary", "image": image}],
        "containers": [{"name": "kube-multus", "image": image, "args": arguments}],
    });
    let patch = json!({"kind": "DaemonSet", "metadata": {"name": "kube-multus-ds"}, "spec": {"template": {"spec": pod}}});
    let additions = network.second_range().map(|_| flannel_network(cluster)).into_iter().collect();
    Release { name: "multus", manifest: MANIFEST, patches: vec![patch], additions, replaces: Vec::new() }
}

fn flannel_network(cluster: &Cluster) -> Value {
    let config = json!({"name": "flannel", "cniVersion": "0.3.1", "plugins": [flannel::cni_plugin(cluster.spec, false)]});
    let body = json!({"spec": {"config": json_text(&config)}});
    object("k8s.cni.cncf.io/v1", "NetworkAttachmentDefinition", "flannel", Some("kube-system"), body)
}
