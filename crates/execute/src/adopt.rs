//! Reading hosts that another installer runs, and their etcd's data.

use std::io::Write;
use std::time::Duration;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::future::try_join_all;
use keelson_plan::Observed;
use keelson_plan::adopt::{Foreign, is_foreign};
use reqwest::Method;
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tokio::time::timeout;

use crate::Run;

const LONGEST_SILENCE: Duration = Duration::from_secs(60);

impl Run {
    /// Adds what runs on each host that is not Keelson's yet.
    pub async fn inspect(&self, observed: &mut Observed) -> Result<()> {
        let hosts = observed.hosts.iter_mut().filter(|(_, facts)| is_foreign(facts));
        let inspections = hosts.map(|(name, facts)| async move {
            let ask = async |files| {
                let answer =
                    timeout(LONGEST_SILENCE, self.connections.get(name)?.run(&Foreign::question(files)))
                        .await;
                let answer = answer.map_err(Into::into).flatten();
                answer
                    .map(|answer| Foreign::from_answer(&answer))
                    .with_context(|| format!("cannot inspect {name}"))
            };
            facts.foreign = Some(ask(ask(Vec::new()).await?.named_files()).await?);
            anyhow::Ok(())
        });
        try_join_all(inspections).await.map(drop)
    }

    /// Asks etcd itself for a snapshot, which needs no program on the host and leaves nothing there.
    pub async fn stream_snapshot(&self, observed: &Observed) -> Result<NamedTempFile> {
        let mut healthy = observed.hosts.iter().filter(|(_, facts)| facts.etcd_is_healthy);
        let (member, _) = healthy.next().context("no etcd member is healthy")?;
        let request = self.http.request(member, self.etcd, Method::POST, "/v3/maintenance/snapshot").await?;
        let mut response =
            timeout(LONGEST_SILENCE, request.json(&json!({})).send()).await??.error_for_status()?;
        let (mut snapshot, mut buffer) = (NamedTempFile::new()?, Vec::new());
        while let Some(chunk) = timeout(LONGEST_SILENCE, response.chunk()).await?? {
            buffer.extend_from_slice(&chunk);
            while let Some(end) = buffer.iter().position(|byte| *byte == b'\n') {
                let message: Value = serde_json::from_slice(buffer.drain(..=end).as_slice())?;
                let blob = message["result"]["blob"].as_str();
                let blob = blob.with_context(|| format!("etcd on {member} says {}", message["error"]))?;
                snapshot.write_all(&BASE64_STANDARD.decode(blob)?)?;
            }
        }
        Ok(snapshot)
    }
}
