//! A live test of the pod network.

mod diagnose;
mod full;
mod objects;
mod paths;
mod probe;
mod quick;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use keelson_plan::script;
use keelson_plan::{Pod, Script, pods};
use keelson_spec::{ProxyMode, Spec};
use serde::Serialize;

pub use diagnose::Finding;
pub use full::Options;
pub use probe::{Probe, Test};

use crate::Clients;
use paths::Endpoint;
use probe::Question;

const PODS: &str = "/api/v1/namespaces/kube-system/pods";

#[derive(Default, Serialize)]
pub struct Report {
    /// The nodes that took part.
    pub nodes: Vec<String>,
    /// Empty if the network works.
    pub findings: Vec<Finding>,
    pub probes: Vec<Probe>,
}

/// Whether anything is known to serve Services. With neither, it is the user's own plugin's business.
fn has_services(spec: &Spec) -> bool {
    spec.kube_proxy.mode != ProxyMode::None || spec.network.runs_calico()
}

fn dns_probe(spec: &Spec, from: &str, process: Option<u32>) -> Option<Probe> {
    let server = (spec.dns_address(), 53).into();
    (spec.dns.enabled && has_services(spec)).then(|| Probe::new(Test::Dns, from, process, None, server))
}

pub struct NetworkCheck<'a> {
    pub clients: &'a Clients,
}

impl NetworkCheck<'_> {
    /// Finds each pod's process and MTU on its host. None for one that has just ended.
    async fn locate(&self, pods: &[&Pod], port: u16) -> Result<Vec<Option<Endpoint>>> {
        let locate = async |pod: &Pod| {
            let node = pods::node_name(pod);
            let id = pods::containers(pod).last().and_then(|container| container.container_id.as_deref());
            let script = script!("locate", id.unwrap_or_default().rsplit('/').take(1));
            let found =
                self.clients.connections.get(node)?.run(&script).await.with_context(|| node.to_owned())?;
            let numbers: Vec<u32> =
                found.split_whitespace().filter_map(|number| number.parse().ok()).collect();
            let addresses = pods::addresses(pod);
            anyhow::Ok(match numbers[..] {
                [process, mtu] => Some(Endpoint { node: node.into(), addresses, port, process, mtu }),
                _ => None,
            })
        };
        try_join_all(pods.iter().map(|pod| locate(pod))).await
    }

    /// Sends the probes, and again those that fail, since routes and rules take a moment to arrive.
    async fn send(&self, spec: &Spec, probes: &mut [Probe], patience: Duration) -> Result<()> {
        let name = format!("kubernetes.default.svc.{}", spec.dns.domain);
        let question = Question { name, answer: spec.network.service_cidrs[0].nth(1) };
        // However long the first try took, one lost packet or busy moment is no fault.
        let (start, mut must_repeat) = (Instant::now(), !patience.is_zero());
        loop {
            let mut by_host: BTreeMap<String, Vec<&mut Probe>> = BTreeMap::new();
            for probe in probe::unsettled(probes) {
                by_host.entry(probe.from.clone()).or_default().push(probe);
            }
            let limit = probe::limit(start.elapsed());
            let sent =
                by_host.iter_mut().map(|(host, probes)| self.send_from(host, probes, &question, limit));
            try_join_all(sent).await?;
            if !probes.iter().any(Probe::failed) || (start.elapsed() >= patience && !must_repeat) {
                return Ok(());
            }
            must_repeat = false;
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }

    async fn send_from(
        &self,
        host: &str,
        probes: &mut [&mut Probe],
        question: &Question,
        limit: Duration,
    ) -> Result<()> {
        let first = [
            include_str!("../scripts/probe.sh").into(),
            "probe".into(),
            limit.as_secs().to_string(),
            question.escaped(),
        ];
        let paths = probes.iter().enumerate().map(|(index, probe)| probe.argument(index));
        let arguments = first.into_iter().chain(paths).collect();
        let script = Script { name: "probe", text: r#"exec bash -c "$@""#, arguments };
        let results =
            self.clients.connections.get(host)?.run(&script).await.with_context(|| host.to_owned())?;
        for line in results.lines() {
            if let [index, status, output] = line.splitn(3, ' ').collect::<Vec<_>>()[..]
                && let Some(probe) = index.parse().ok().and_then(|index: usize| probes.get_mut(index))
            {
                probe.judge(status, output, question);
            }
        }
        Ok(())
    }
}
