//! Testing that a host does its work, before and after its turn in a rollout, and the check that ends a run.

mod api;
mod leader;
mod pods;

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures_util::future::join_all;
use keelson_plan::{KUBELET, Observed, Proof, Write};
use keelson_spec::Name;
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::Clients;
use crate::check::NetworkCheck;
use crate::patience::keep_trying;
use crate::run::units::Units;

/// On every object that a proof makes.
const LABEL: &str = "keelson/proof";
const PODS: &str = "/api/v1/namespaces/kube-system/pods";
const SERVICES: &str = "/api/v1/namespaces/kube-system/services";
const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/kube-system/deployments";
/// What works does so within this time.
const BASELINE_PATIENCE: Duration = Duration::from_secs(20);
/// A host is not left broken for longer, unless a pod has to start.
const PATIENCE: Duration = Duration::from_secs(60);
/// A client whose API server has restarted several times waits up to a minute to watch again, and then another to list.
const LONGEST_BACKOFF: Duration = Duration::from_secs(150);

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Before,
    After,
}

pub(crate) struct Prover {
    clients: Arc<Clients>,
    units: Arc<Units>,
    /// Two nodes that run, of which one can send to any other.
    witnesses: Vec<Name>,
    has_made_objects: AtomicBool,
    memory: Mutex<Memory>,
}

/// What the baselines leave for the proofs.
#[derive(Default)]
struct Memory {
    /// What failed on each host before it changed.
    excused: HashSet<(Name, String)>,
    proofs: Vec<(Name, Vec<Proof>)>,
    /// The path of each node's test pod.
    pods: HashMap<Name, String>,
    /// The API servers that took a test pod.
    admitting: HashSet<Name>,
    /// A service account's token, such as running pods hold.
    token: Option<String>,
}

impl Prover {
    pub fn new(clients: Arc<Clients>, units: Arc<Units>, observed: &Observed) -> Self {
        let nodes = observed.hosts.iter().filter(|(_, facts)| facts.is_active(KUBELET));
        let witnesses = nodes.map(|(name, _)| name.clone()).take(2).collect();
        Self { clients, units, witnesses, has_made_objects: false.into(), memory: Mutex::default() }
    }

    fn network(&self) -> NetworkCheck<'_> {
        NetworkCheck { clients: &self.clients }
    }

    fn memory(&self) -> MutexGuard<'_, Memory> {
        self.memory.lock().expect("no holder panics")
    }
}

fn metadata() -> Value {
    json!({"generateName": "keelson-proof-", "labels": {LABEL: "true"}})
}

fn all_or_causes(results: impl IntoIterator<Item = Result<()>>) -> Result<()> {
    let causes: Vec<_> =
        results.into_iter().filter_map(|result| Some(format!("{:#}", result.err()?))).collect();
    if causes.is_empty() { Ok(()) } else { bail!(causes.join("\n  ")) }
}

impl Prover {
    pub(crate) async fn take_baseline(&self, host: &Name, proofs: &[Proof]) -> Result<()> {
        self.test_all(Stage::Before, host, proofs).await
    }

    pub(crate) async fn prove(&self, host: &Name, proofs: &[Proof], mark: &str) -> Result<()> {
        self.test_all(Stage::After, host, proofs).await?;
        self.memory().proofs.push((host.clone(), proofs.into()));
        self.units.write(host, &Write { settled: vec![mark.into()], ..Write::default() }).await
    }

    /// What was excused during the rollout must hold by now.
    pub(crate) async fn closing_check(&self) -> Result<()> {
        let Memory { excused, mut proofs, .. } = std::mem::take(&mut *self.memory());
        proofs.retain(|(host, _)| excused.iter().any(|(other, _)| other == host));
        proofs.iter_mut().for_each(|(_, proofs)| proofs.retain(|proof| !matches!(proof, Proof::Leads(_))));
        let again = join_all(proofs.iter().map(async |(host, proofs)| {
            self.test_all(Stage::After, host, proofs).await.with_context(|| host.to_string())
        }));
        let network = async {
            let findings = self.network().check_quickly(None).await?.findings;
            all_or_causes(findings.iter().map(|finding| bail!("{finding}")))
        };
        let (again, network, controllers, scheduler) = tokio::join!(
            again,
            network,
            self.controllers_work(LONGEST_BACKOFF),
            self.scheduler_works(LONGEST_BACKOFF)
        );
        all_or_causes(again.into_iter().chain([network, controllers, scheduler]))
    }

    /// Also what a run that was killed left behind.
    pub(crate) async fn clear(&self) {
        if self.has_made_objects.swap(false, Relaxed) {
            join_all([PODS, SERVICES, DEPLOYMENTS].map(|collection| self.delete_made(collection, ""))).await;
        }
    }

    async fn delete_made(&self, collection: &str, query: &str) {
        let path = format!("{collection}?labelSelector={LABEL}&gracePeriodSeconds=0{query}");
        // What stays is deleted by the next run's check.
        let _ = self.clients.api.ask(None, Method::DELETE, &path, |request| request).await;
    }

    /// The new object with its path. None if the cluster's own policies refuse it, which is no fault.
    async fn make(&self, collection: &str, object: &Value) -> Result<Option<(String, Value)>> {
        self.has_made_objects.store(true, Relaxed);
        let answer = self.clients.api.create(collection, object).await?;
        if [StatusCode::BAD_REQUEST, StatusCode::FORBIDDEN, StatusCode::UNPROCESSABLE_ENTITY]
            .contains(&answer.status)
        {
            return Ok(None);
        }
        let made = answer.ok()?;
        Ok(Some((format!("{collection}/{}", made["metadata"]["name"].as_str().unwrap_or_default()), made)))
    }

    /// None is cut short when another fails, since each has to clear up after itself.
    async fn test_all(&self, stage: Stage, host: &Name, proofs: &[Proof]) -> Result<()> {
        all_or_causes(join_all(proofs.iter().map(|proof| self.test(stage, host, proof))).await)
    }

    async fn test(&self, stage: Stage, host: &Name, proof: &Proof) -> Result<()> {
        let server =
            self.clients.spec.host(host).filter(|it| it.has(keelson_spec::Role::ControlPlane)).map(|_| host);
        match proof {
            Proof::Serves { from, address, probe } => {
                let fault =
                    format!("{from} does not reach {}", std::net::SocketAddr::new(*address, probe.port));
                let reach = || async { self.clients.http.probe_from(from, *address, *probe).await.map(drop) };
                self.claim(stage, host, &fault, self.patiently(reach)).await
            }
            Proof::TakesWrites => {
                self.claim(
                    stage,
                    host,
                    "the API takes no write",
                    self.patiently(|| self.clients.api.takes_write(server)),
                )
                .await
            }
            Proof::Admits => self.admits(stage, host).await,
            Proof::ReachesKubelet => {
                let reach = self.patiently(|| self.reaches_kubelet(server, host));
                self.claim(stage, host, "the API does not reach its kubelet", reach).await
            }
            Proof::Leads(_) | Proof::ServesNewService if stage == Stage::Before => Ok(()),
            Proof::Leads(leader) => self.leads(host, leader).await,
            Proof::HasControllers => {
                self.claim(stage, host, "no controller manager leads", self.controllers_work(LONGEST_BACKOFF))
                    .await
            }
            Proof::RunsPods { image, traffic } => self.runs_pods(stage, host, image, *traffic).await,
            Proof::ServesNewService => self.serves_new_service(host).await,
        }
    }

    async fn patiently<F: Future<Output = Result<()>>>(&self, attempt: impl Fn() -> F) -> Result<()> {
        keep_trying(PATIENCE.min(self.clients.api.limit), attempt).await
    }

    /// `fault` says what it means if `test` fails. One that was there before the change is not held against it.
    async fn claim(
        &self,
        stage: Stage,
        host: &Name,
        fault: &str,
        test: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let key = (host.clone(), fault.to_owned());
        if stage == Stage::Before {
            if !timeout(BASELINE_PATIENCE, test).await.is_ok_and(|result| result.is_ok()) {
                self.memory().excused.insert(key);
            }
            return Ok(());
        }
        if self.memory().excused.contains(&key) {
            return Ok(());
        }
        test.await.context(key.1)
    }
}
