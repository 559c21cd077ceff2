//! Proofs of the controller manager and the scheduler.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::join_all;
use k8s_openapi::api::apps::v1::Deployment;
use keelson_plan::leases::Lease;
use keelson_plan::{CONTROLLER_MANAGER, Leader, Probe, UnitName, leases, script};
use keelson_spec::Name;
use serde_json::json;

use super::{DEPLOYMENTS, LABEL, PATIENCE, PODS, Prover, all_or_causes, metadata, pods};
use crate::ssh::Session;

impl Prover {
    /// Which candidate wins an election is chance, so the others stand aside until this one has led.
    pub(super) async fn leads(&self, host: &Name, leader: &Leader) -> Result<()> {
        let pauses = join_all(leader.rivals.iter().map(|(rival, _)| self.pause(rival, leader.unit))).await;
        let work = async {
            if !self.takes_lease(leader).await? {
                return Ok(());
            }
            if leader.unit != CONTROLLER_MANAGER {
                return self.scheduler_works(PATIENCE).await;
            }
            self.patiently(|| self.has_started_controllers(host, leader.probe)).await?;
            self.controllers_work(PATIENCE).await
        };
        let mut results = Vec::new();
        if pauses.iter().all(Result::is_ok) {
            let result = self.units.while_running((host, leader.unit), (Duration::ZERO, 1), work).await;
            results.push(result.with_context(|| format!("{} does not work as the leader", leader.unit)));
        }
        results.extend(
            join_all(pauses.into_iter().map(|pause| async move { pause?.finish().await.map(drop) })).await,
        );
        all_or_causes(results)
    }

    /// The unit is stopped for as long as the session lasts.
    async fn pause(&self, host: &Name, unit: UnitName) -> Result<Session> {
        let longest = (3 * PATIENCE).as_secs().to_string();
        let mut session =
            self.clients.connections.get(host)?.start(&script!("stand-aside", [&*unit, &longest])).await?;
        ensure!(session.line().await.is_some(), "cannot stop {unit} on {host}");
        Ok(session)
    }

    /// False if it goes to a host that this run may not touch.
    async fn takes_lease(&self, leader: &Leader) -> Result<bool> {
        let path = leases::path(&leader.lease);
        let first = self.clients.api.read::<Lease>(&path).await?.unwrap_or_default();
        crate::patience::keep_trying(PATIENCE.min(self.clients.api.limit), || async {
            let lease: Lease = self.clients.api.read(&path).await?.context("it has no lease")?;
            if leases::is_held_on(&lease, &leader.hostname) {
                ensure!(leases::renewed(&lease) != leases::renewed(&first), "it does not renew its lease");
                return Ok(true);
            }
            if leader.rivals.iter().any(|(_, hostname)| leases::is_held_on(&lease, hostname)) {
                self.clients.api.merge(&path, &leases::release(&lease)).await?;
            } else if !leases::holder(&lease).is_empty() {
                return Ok(false);
            }
            anyhow::bail!("it does not take the lease")
        })
        .await
    }

    /// It lists them once the last has started, and exits if one cannot.
    async fn has_started_controllers(&self, host: &Name, probe: Probe) -> Result<()> {
        let checks = Probe { path: "/healthz?verbose", ..probe };
        let listed = self.clients.http.probe_from(host, [127, 0, 0, 1].into(), checks).await?;
        ensure!(listed.contains("-controller ok"), "its controllers have not started");
        Ok(())
    }

    pub(super) async fn controllers_work(&self, limit: Duration) -> Result<()> {
        let labels = json!({LABEL: "template"});
        let template = json!({"metadata": {"labels": labels}, "spec": {"containers": pods::pod("pause")["spec"]["containers"]}});
        let spec = json!({"replicas": 0, "selector": {"matchLabels": labels}, "template": template});
        let deployment = json!({"metadata": metadata(), "spec": spec});
        let seen = self.sees(DEPLOYMENTS, deployment, limit, |it: &Deployment| {
            it.status.as_ref().is_some_and(|status| status.observed_generation.is_some())
        });
        seen.await.context("no controller manager takes up a new Deployment")
    }

    /// No node fits the pod, and only a scheduler would say so.
    pub(super) async fn scheduler_works(&self, limit: Duration) -> Result<()> {
        let mut pod = pods::pod("pause");
        pod["spec"]["nodeSelector"] = json!({LABEL: "nowhere"});
        let seen = self.sees(PODS, pod, limit, |pod| !keelson_plan::pods::conditions(pod).is_empty());
        seen.await.context("no scheduler takes up a new pod")
    }

    async fn sees<T: serde::de::DeserializeOwned>(
        &self,
        collection: &str,
        object: serde_json::Value,
        limit: Duration,
        is_seen: fn(&T) -> bool,
    ) -> Result<()> {
        let Some((path, _)) = self.make(collection, &object).await? else { return Ok(()) };
        let watch =
            self.clients.api.watch(&path, |object| (!is_seen(object)).then(|| "it stays untouched".into()));
        tokio::time::timeout(limit, watch).await.ok().context("it stays untouched")?
    }
}
