//! etcd's membership, through its JSON gateway.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use keelson_plan::{Member, Probe};
use keelson_spec::Name;
use reqwest::Method;
use serde_json::{Value, json};

use crate::http::{Http, unanswered};

pub struct Etcd<'a> {
    pub http: &'a Http,
    pub service: Probe,
    /// The members to ask, in this order.
    pub hosts: &'a [Name],
}

impl Etcd<'_> {
    async fn ask(&self, host: &Name, call: &str, body: &Value) -> Result<Value> {
        let request = self
            .http
            .request(host, self.service, Method::POST, &format!("/v3/cluster/member/{call}"))
            .await?;
        let response = request.json(body).timeout(Duration::from_secs(8)).send().await;
        let response = response.map_err(|error| unanswered(self.service.port, &error))?;
        let (status, answer) = (response.status(), response.json::<Value>().await?);
        ensure!(status.is_success(), "{}", answer["message"].as_str().unwrap_or("etcd refused"));
        Ok(answer)
    }

    async fn ask_any(&self, call: &str, body: Value) -> Result<Value> {
        let mut last = anyhow!("no etcd member can be asked");
        for host in self.hosts {
            match self.ask(host, call, &body).await {
                Ok(answer) => return Ok(answer),
                Err(error) => last = error.context(format!("etcd on {host}")),
            }
        }
        Err(last)
    }

    /// As a quorum agrees on them.
    pub async fn members(&self) -> Result<Vec<Member>> {
        let answer = self.ask_any("list", json!({"linearizable": true})).await?;
        let member = |member: &Value| {
            Some(Member {
                id: member["ID"].as_str()?.parse().ok()?,
                name: member["name"].as_str().unwrap_or_default().into(),
                peer_urls: serde_json::from_value(member["peerURLs"].clone()).ok()?,
                has_started: member["clientURLs"].is_array(),
                is_learner: member["isLearner"] == true,
            })
        };
        answer["members"]
            .as_array()
            .and_then(|members| members.iter().map(member).collect())
            .context("etcd's list of members is garbled")
    }

    async fn find(&self, peer_url: &str) -> Result<Option<Member>> {
        Ok(self
            .members()
            .await?
            .into_iter()
            .find(|member| member.peer_urls.iter().any(|url| url == peer_url)))
    }

    // Each change looks first, since an answer can be lost after the change was made.

    pub async fn add_learner(&self, peer_url: &str) -> Result<()> {
        if self.find(peer_url).await?.is_none() {
            self.ask_any("add", json!({"peerURLs": [peer_url], "isLearner": true})).await?;
        }
        Ok(())
    }

    pub async fn promote(&self, peer_url: &str) -> Result<()> {
        let member =
            self.find(peer_url).await?.with_context(|| format!("etcd has no member at {peer_url}"))?;
        if member.is_learner {
            self.ask_any("promote", json!({"ID": member.id.to_string()})).await?;
        }
        Ok(())
    }

    pub async fn remove(&self, id: u64) -> Result<()> {
        if self.members().await?.iter().any(|member| member.id == id) {
            self.ask_any("remove", json!({"ID": id.to_string()})).await?;
        }
        Ok(())
    }
}
