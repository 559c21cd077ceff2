//! Applying and pruning objects.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use futures_util::future::try_join_all;
use keelson_plan::charts::ReleaseName;
use keelson_plan::objects::{self, LEDGER, Placed};
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};

use super::Api;
use crate::patience::{Final, keep_trying};

/// A new kind, or a system namespace of a new cluster, can take a moment to appear.
const TIME_TO_APPEAR: Duration = Duration::from_secs(30);

impl Api {
    /// One of Keelson's own objects.
    pub async fn apply(&self, object: &Value) -> Result<()> {
        self.apply_placed(&Placed::new(objects::path(object), object.clone())).await
    }

    /// Server-side, so that fields which others own are left alone.
    async fn apply_placed(&self, Placed { path, object, recreates }: &Placed) -> Result<()> {
        if *recreates {
            self.delete_and_wait(path).await?;
        }
        let query = format!("{path}?fieldManager=keelson&force=true");
        let start = Instant::now();
        let applied = keep_trying(self.limit, || async {
            let answer =
                self.call(Method::PATCH, &query, Some(("application/apply-patch+yaml", object))).await?;
            let may_pass = answer.status == StatusCode::NOT_FOUND && start.elapsed() < TIME_TO_APPEAR;
            answer.ok().map_err(|error| if may_pass { error } else { Final(error).into() })
        });
        applied.await.map(drop).with_context(|| format!("cannot apply {}", objects::short_name(path)))
    }

    /// Until it is gone, no other can take its name.
    pub(crate) async fn delete_and_wait(&self, path: &str) -> Result<()> {
        self.delete(path).await?;
        let gone = keep_trying(self.limit, || async {
            ensure!(self.get(path).await?.is_none(), "it is still there");
            Ok(())
        });
        gone.await.with_context(|| format!("cannot delete {}", objects::short_name(path)))
    }

    pub(crate) async fn record(&self, group: &str, paths: &[String]) -> Result<()> {
        let entry = (!paths.is_empty()).then(|| paths.join("\n"));
        let patch = json!({"data": {"format": "1", format!("group.{group}"): entry}});
        if self.merge(LEDGER, &patch).await?.found()?.is_none() {
            self.apply(&objects::object("v1", "ConfigMap", "keelson", Some("kube-system"), json!({})))
                .await?;
            self.merge(LEDGER, &patch).await?.ok()?;
        }
        Ok(())
    }

    /// What others need comes first: kinds and namespaces, then accounts and configs, then workloads.
    pub(crate) async fn apply_group(
        &self,
        group: &str,
        changed: &[Placed],
        prune: &[String],
        paths: &[String],
    ) -> Result<()> {
        let round = |object: &Value| match object["kind"].as_str().unwrap_or_default() {
            "CustomResourceDefinition" | "Namespace" => 0,
            kind if kind.ends_with("WebhookConfiguration") || kind == "APIService" => 3,
            _ if objects::is_workload(object) => 2,
            _ => 1,
        };
        // On record before they exist, so that a run that dies leaves nothing that cannot be pruned.
        // The record is pruned backwards, and the next run must keep this one's order.
        let recorded: Vec<_> = paths.iter().chain(prune.iter().rev()).cloned().collect();
        self.record(group, &recorded).await?;
        for number in 0..=3 {
            try_join_all(
                changed
                    .iter()
                    .filter(|each| round(&each.object) == number)
                    .map(|each| self.apply_placed(each)),
            )
            .await?;
        }
        let last_workload = prune.iter().rposition(|path| path.starts_with("/apis/apps/"));
        let has_release = paths.iter().any(|path| ReleaseName::from_path(path).is_some());
        for (index, path) in prune.iter().enumerate() {
            self.prune(path, has_release || last_workload.is_some_and(|last| index < last))
                .await
                .with_context(|| format!("cannot delete {}", objects::short_name(path)))?;
        }
        if prune.is_empty() { Ok(()) } else { self.record(group, paths).await }
    }

    /// An operator that is pruned before it has lifted a finalizer would leave the object stranded.
    async fn prune(&self, path: &str, may_need_operator: bool) -> Result<()> {
        let deleted = self.delete(path).await?;
        if !may_need_operator || deleted.is_none_or(|object| object["metadata"]["finalizers"].is_null()) {
            return Ok(());
        }
        keep_trying(self.limit, || async {
            let Some(object) = self.get(path).await? else { return Ok(()) };
            Err(anyhow!(
                "its finalizers {} remain, so the add-on's workloads stay; \
                 repair their controller or remove them, and apply again",
                object["metadata"]["finalizers"]
            ))
        })
        .await
    }

    /// It tries only briefly, so that a cluster that takes no writes can still be repaired.
    pub(crate) async fn owe_check(&self, is_owed: bool) -> Result<()> {
        let patch = json!({"data": {keelson_plan::marks::UNCHECKED: is_owed.then_some("true")}});
        keep_trying(std::time::Duration::from_secs(5), || self.merge(LEDGER, &patch)).await?.found().map(drop)
    }
}
