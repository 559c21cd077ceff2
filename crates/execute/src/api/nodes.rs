//! Editing and awaiting Nodes.

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use keelson_plan::objects::seconds;
use keelson_plan::{CORDON_MARK, NodeEdit, is_ready, ready_condition};
use keelson_spec::Version;
use reqwest::StatusCode;
use serde_json::{Value, json};

use super::Api;
use crate::patience::keep_trying;

fn path(name: &str) -> String {
    format!("/api/v1/nodes/{name}")
}

impl Api {
    /// Patches the Node as `patch` says from its present state, again if someone else wrote in between.
    pub(super) async fn change_node(
        &self,
        name: &str,
        patch: impl Fn(&Value) -> Option<Value>,
    ) -> Result<bool> {
        for _ in 0..20 {
            let Some(node) = self.get(&path(name)).await? else { return Ok(false) };
            let Some(mut patch) = patch(&node) else { return Ok(true) };
            patch["metadata"]["resourceVersion"] = node["metadata"]["resourceVersion"].clone();
            let answer = self.merge(&path(name), &patch).await?;
            if answer.status != StatusCode::CONFLICT {
                return answer.ok().map(|_| true);
            }
        }
        Err(anyhow!("others keep changing the Node"))
    }

    pub(crate) async fn edit_node(&self, name: &str, edit: &NodeEdit) -> Result<()> {
        let patch = |node: &Value| {
            Some(edit.patch(node)).filter(|(_, changes)| !changes.is_empty()).map(|(patch, _)| patch)
        };
        while !self.change_node(name, patch).await? {
            let answer = self.create("/api/v1/nodes", &edit.new_node()).await?;
            if answer.status != StatusCode::CONFLICT {
                return answer.ok().map(drop);
            }
        }
        Ok(())
    }

    pub(crate) async fn delete_node(&self, name: &str) -> Result<()> {
        self.delete(&path(name)).await.map(drop)
    }

    pub(crate) async fn uncordon(&self, name: &str) -> Result<()> {
        let lift = json!({"metadata": {"annotations": {CORDON_MARK: null}}, "spec": {"unschedulable": null}});
        let is_ours = |node: &Value| !node["metadata"]["annotations"][CORDON_MARK].is_null();
        self.change_node(name, |node| is_ours(node).then(|| lift.clone())).await.map(drop)
    }

    pub(super) async fn pods_on(&self, name: &str) -> Result<Vec<Value>> {
        self.list(&format!("/api/v1/pods?fieldSelector=spec.nodeName%3D{name}")).await
    }

    /// `started` is by the host's clock, as are the kubelet's reports.
    pub(crate) async fn await_node(
        &self,
        name: &str,
        version: Version,
        ready: bool,
        started: f64,
    ) -> Result<()> {
        let lag = |node: &Value| {
            let condition = ready_condition(node);
            let running = node["status"]["nodeInfo"]["kubeletVersion"].as_str().unwrap_or_default();
            let is_version = running.split(['-', '+']).next().is_some_and(|text| text.parse() == Ok(version));
            if condition.is_null() || seconds(&condition["lastHeartbeatTime"]) < started.floor() {
                Some("the kubelet has not reported to the API".into())
            } else if !is_version {
                Some(format!("the kubelet reports version {running}"))
            } else {
                (ready && !is_ready(node)).then(|| {
                    format!("the node is not ready: {}", condition["message"].as_str().unwrap_or_default())
                })
            }
        };
        if version.minor == 33 {
            self.prompt_report(name, started).await?;
        }
        self.watch(&path(name), lag).await
    }

    /// After a restart, a kubelet of 1.33 reports only once the status differs from its own.
    async fn prompt_report(&self, name: &str, started: f64) -> Result<()> {
        let prompt = |node: &Value| {
            let mut conditions = node["status"]["conditions"].clone();
            let ready =
                conditions.as_array_mut()?.iter_mut().find(|condition| condition["type"] == "Ready")?;
            ready["message"] = "the kubelet has been restarted".into();
            let is_silent = seconds(&ready["lastHeartbeatTime"]) < started.floor();
            is_silent.then(|| json!({"status": {"conditions": conditions}}))
        };
        self.change_node(&format!("{name}/status"), prompt).await.map(drop)
    }

    /// A kubelet that restarts probes its pods afresh. One that stays unready is the workload's own matter.
    pub(crate) async fn await_pods(&self, name: &str, started: f64) -> Result<()> {
        let is_recovering = |pod: &Value| {
            let since = seconds(&ready_condition(pod)["lastTransitionTime"]);
            pod["status"]["phase"] == "Running" && !is_ready(pod) && since >= started.floor()
        };
        let settled = keep_trying(Duration::from_secs(60).min(self.limit), || async {
            ensure!(!self.pods_on(name).await?.iter().any(is_recovering), "pods are unready");
            Ok(())
        });
        let _ = settled.await;
        Ok(())
    }
}
