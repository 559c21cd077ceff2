//! Proofs of a node.

use anyhow::{Context, Result, anyhow, bail};
use keelson_plan::is_ready;
use keelson_spec::Name;
use serde_json::{Value, json};

use super::{PODS, SERVICES, Stage, metadata};
use crate::Run;

const NO_TRAFFIC: &str = "its pods' traffic does not pass";
/// After this long, a pod that a killed run left ends by itself.
const LIFETIME_SECONDS: u64 = 12 * 60 * 60;

/// One that the strictest Pod Security level admits.
pub(super) fn pod(image: &str) -> Value {
    let confined = json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}});
    json!({"metadata": metadata(), "spec": {
        "activeDeadlineSeconds": LIFETIME_SECONDS,
        "terminationGracePeriodSeconds": 0,
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "securityContext": {"runAsNonRoot": true, "runAsUser": 65535, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [{"name": "pause", "image": image, "securityContext": confined}],
    }})
}

impl Run {
    /// The earlier pod is tested first, since setting up a new one may mend what the change broke.
    pub(super) async fn runs_pods(
        &self,
        stage: Stage,
        host: &Name,
        image: &str,
        traffic: bool,
    ) -> Result<()> {
        let passes_traffic = async || match traffic {
            true => self.claim(stage, host, NO_TRAFFIC, self.patiently(|| self.passes_traffic(host))).await,
            false => Ok(()),
        };
        let test = async {
            if self.proofs.memory().pods.contains_key(host) {
                passes_traffic().await?;
            }
            self.claim(stage, host, "it starts no pod", self.starts_pod(host, image)).await?;
            passes_traffic().await
        };
        let result = test.await;
        if stage == Stage::After {
            self.proofs.memory().pods.remove(host);
            self.delete_made(PODS, &format!("&fieldSelector=spec.nodeName%3D{host}")).await;
        }
        result
    }

    async fn starts_pod(&self, host: &Name, image: &str) -> Result<()> {
        let mut pod = pod(image);
        pod["spec"]["nodeName"] = host.as_str().into();
        pod["spec"]["tolerations"] = json!([{"operator": "Exists"}]);
        let Some((path, made)) = self.make(PODS, &pod).await? else { return Ok(()) };
        let is_settled = |pod: &Value| is_ready(pod) || pod["status"]["phase"] == "Failed";
        let lag = |pod: &Value| (!is_settled(pod)).then(|| "the pod is not ready".into());
        if let Err(cause) = self.api.watch(&path, lag).await {
            let name = made["metadata"]["name"].as_str().unwrap_or_default();
            let query = format!(
                "/api/v1/namespaces/kube-system/events?fieldSelector=involvedObject.name%3D{name},type%3DWarning"
            );
            let events =
                self.api.ask(None, reqwest::Method::GET, &query, |request| request).await.unwrap_or_default();
            let said = events["items"].as_array().and_then(|events| events.last()?["message"].as_str());
            return Err(said.map_or(cause, |said| anyhow!("{said}")));
        }
        let status = &self.api.get(&path).await?.unwrap_or_default()["status"];
        // A node that is full has still done its work.
        if status["phase"] == "Failed"
            && !status["reason"].as_str().is_some_and(|reason| reason.starts_with("OutOf"))
        {
            bail!("{}", status["message"].as_str().unwrap_or("the pod has failed"));
        }
        self.proofs.memory().pods.insert(host.clone(), path);
        Ok(())
    }

    async fn passes_traffic(&self, host: &Name) -> Result<()> {
        let path = self.proofs.memory().pods.get(host).cloned();
        let pod = match path {
            Some(path) => self.api.get(&path).await?.filter(is_ready),
            None => None,
        };
        let witness = self.proofs.witnesses.iter().find(|other| *other != host);
        self.check_node(host, pod.as_ref(), witness.map(Name::as_str)).await
    }

    /// A kube-proxy that does nothing leaves its predecessor's rules, which serve every Service but a new one.
    pub(super) async fn serves_new_service(&self, host: &Name) -> Result<()> {
        if self.proofs.memory().excused.contains(&(host.clone(), NO_TRAFFIC.into())) {
            return Ok(());
        }
        let spec = json!({"selector": {"k8s-app": "kube-dns"}, "ports": [{"protocol": "UDP", "port": 53}]});
        let Some((path, service)) =
            self.make(SERVICES, &json!({"metadata": metadata(), "spec": spec})).await?
        else {
            return Ok(());
        };
        let address = service["spec"]["clusterIP"].as_str().unwrap_or_default().parse()?;
        let result = self.patiently(|| self.check_dns_service(host, address)).await;
        self.api.delete(&path).await?;
        result.context("its kube-proxy takes up no new Service")
    }
}
