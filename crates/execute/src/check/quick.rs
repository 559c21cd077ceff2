//! The check that ends an `apply`. It starts no pod: CoreDNS's own are its far ends.

use std::time::Duration;

use anyhow::Result;
use keelson_plan::is_ready;
use keelson_spec::{Plugin, Spec};
use serde_json::Value;

use super::diagnose::diagnose;
use super::{PODS, Report, dns_probe, paths, text};
use crate::Run;

const PATIENCE: Duration = Duration::from_secs(20);
const MOST_FAR_ENDS: usize = 2;
const POLICIES: [&str; 3] = [
    "/apis/networking.k8s.io/v1/namespaces/kube-system/networkpolicies",
    "/apis/crd.projectcalico.org/v1/namespaces/kube-system/networkpolicies",
    "/apis/crd.projectcalico.org/v1/globalnetworkpolicies",
];

impl Run {
    /// Tests from every ready node within reach to CoreDNS's pods and Service, and between those pods.
    pub async fn check_quickly(&self, spec: &Spec) -> Result<Report> {
        if spec.network.plugin == Plugin::None || !spec.dns.enabled {
            return Ok(Report::default());
        }
        let dns_pods = format!("{PODS}?labelSelector=k8s-app%3Dkube-dns");
        let (nodes, pods, is_guarded) = tokio::try_join!(
            self.api.list("/api/v1/nodes"),
            self.api.list(&dns_pods),
            self.has_policies(spec)
        )?;
        let nodes = nodes.iter().filter(|node| is_ready(node)).map(|node| text(&node["metadata"]["name"]));
        let nodes: Vec<_> = nodes.filter(|node| self.connections.get(node).is_ok()).collect();
        let serves = |pod: &&Value| {
            is_ready(pod)
                && pod["metadata"]["deletionTimestamp"].is_null()
                && nodes.contains(&text(&pod["spec"]["nodeName"]))
        };
        let pods: Vec<_> = pods.iter().filter(serves).take(MOST_FAR_ENDS).collect();
        if is_guarded || pods.is_empty() {
            return Ok(Report::default());
        }
        let pods: Vec<_> = self.locate(&pods, 53).await?.into_iter().flatten().collect();
        let mut probes = Vec::new();
        for node in &nodes {
            let sender = pods.iter().find(|pod| pod.node == *node).filter(|_| pods.len() > 1);
            let others =
                pods.iter().filter(|pod| sender.is_none_or(|sender| sender.addresses != pod.addresses));
            probes.extend(others.flat_map(|pod| paths::direct(node, sender, pod)));
            probes.extend(dns_probe(spec, node, None));
        }
        self.send(spec, &mut probes, PATIENCE.min(self.api.limit)).await?;
        Ok(Report {
            nodes: nodes.into_iter().map(Into::into).collect(),
            findings: diagnose(spec, &probes),
            probes,
        })
    }

    /// The user's policies may rightly keep hosts away from CoreDNS.
    async fn has_policies(&self, spec: &Spec) -> Result<bool> {
        let has_any = async |path: &str| {
            let list = self.api.get(&format!("{path}?limit=1")).await?;
            anyhow::Ok(list.is_some_and(|list| list["items"][0].is_object()))
        };
        let paths = POLICIES.into_iter().filter(|_| spec.network.runs_calico());
        Ok(futures_util::future::try_join_all(paths.map(has_any)).await?.contains(&true))
    }
}
