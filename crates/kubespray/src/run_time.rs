//! The inventory as Kubespray's playbooks see it, with the groups that they add.

use std::collections::HashMap;
use std::sync::Arc;

use keelson_problem::Problems;
use serde_json::Value as Json;

use crate::inventory::{Inventory, Sources};
use crate::jinja::{Defaults, Engine};

/// Each group, and the groups whose hosts join it.
const ADDED_GROUPS: [(&str, &[&str]); 5] = [
    ("kube_control_plane", &["kube-master"]),
    ("kube_node", &["kube-node"]),
    ("calico_rr", &["calico-rr"]),
    ("no_floating", &["no-floating"]),
    ("k8s_cluster", &["kube_node", "kube_control_plane", "calico_rr"]),
];

impl Sources {
    pub(crate) fn at_run_time(
        &self,
        defaults: Defaults,
        facts: HashMap<String, Json>,
    ) -> Result<Arc<Engine>, Problems> {
        let mut graph = self.graph.clone();
        for (name, sources) in ADDED_GROUPS {
            let members = graph.members_of(name);
            let mut joining: Vec<_> = sources.iter().flat_map(|source| graph.members_of(source)).collect();
            joining.retain(|host| !members.contains(host));
            // The order of an old group is kept, since users pick `groups.kube_control_plane[0]`.
            if sources.len() > 1 {
                joining.sort_unstable();
            }
            for host in joining {
                let group = graph.group(name);
                graph.join(group, host);
            }
        }
        graph.reconcile();
        let groups = ["k8s_cluster", "k8s-cluster", "etcd", "bastion"];
        let in_play = groups.iter().flat_map(|group| graph.members_of(group));
        let in_play = in_play.chain(graph.hosts.get_index_of("bastion")).collect();
        Ok(Engine::new(Inventory::new(self, graph, Some(&in_play))?, defaults, facts))
    }
}
