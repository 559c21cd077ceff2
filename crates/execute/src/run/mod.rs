//! Doing what one step says.

mod commands;
mod reboot;
pub(crate) mod schedule;
pub(crate) mod units;

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use keelson_artifacts::Store;
use keelson_plan::{Action, Command, KUBELET, Observed, Plan, Probe};
use keelson_spec::Name;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use self::units::Units;
use crate::Clients;
use crate::deliver::Deliveries;
use crate::helm::Helm;
use crate::patience::keep_trying;
use crate::prove::Prover;

/// For what has no deadline of its own, such as a package manager or a copy over a slow link.
const LONGEST_STEP: Duration = Duration::from_secs(60 * 60);
const MOST_TRIES: u8 = 3;

pub struct Run {
    pub clients: Arc<Clients>,
    pub helm: Helm,
    units: Arc<Units>,
    prover: Prover,
    deliveries: Deliveries,
    drain_limit: Duration,
}

impl Run {
    pub fn new(clients: Clients, observed: &Observed, store: Store) -> Self {
        let clients = Arc::new(clients);
        let units = Arc::new(Units::new(clients.clone()));
        Self {
            prover: Prover::new(clients.clone(), units.clone(), observed),
            helm: Helm::new(store.clone(), &clients.spec),
            deliveries: Deliveries::new(&clients, observed, store),
            drain_limit: Duration::from_secs(clients.spec.rollout.drain_timeout_seconds.into()),
            clients,
            units,
        }
    }

    /// Gets ready for the plan's steps. A download that cannot be had fails here, before any change.
    pub async fn begin(&self, plan: &Plan) -> Result<()> {
        for plan in std::iter::once(plan).chain(&plan.later) {
            self.deliveries.resolve(plan).await?;
        }
        if plan.steps.iter().any(|step| matches!(step.action, Action::Install(_) | Action::Uninstall { .. }))
        {
            self.helm.prepare().await?;
        }
        self.deliveries.expect(plan);
        Ok(())
    }

    pub async fn end(&self) {
        tokio::join!(self.deliveries.close(), self.prover.clear());
    }

    /// An action that fails while a connection drops is done again, if the planner allows that.
    pub async fn act(&self, host: Option<&Name>, action: &Action) -> Result<()> {
        let connections = &self.clients.connections;
        let limit = match action {
            Action::Command(Command { limit, .. }) | Action::Pause(limit) => LONGEST_STEP + *limit,
            Action::Reboot(_) => LONGEST_STEP + reboot::limit(&self.clients),
            _ => LONGEST_STEP.max(self.drain_limit + self.clients.api.limit),
        };
        let mut tries_left = if action.is_repeatable() { MOST_TRIES } else { 1 };
        loop {
            connections.until_locked().await?;
            let drops = connections.drops();
            let result = timeout(limit, Box::pin(self.act_unhurried(host, action)))
                .await
                .with_context(|| format!("gave up after {} s", limit.as_secs()))?;
            tries_left -= 1;
            if result.is_ok() || tries_left == 0 {
                return result;
            }
            // A script can end a moment before the session that holds its connection does.
            tokio::time::sleep(Duration::from_millis(200)).await;
            if connections.drops() == drops {
                return result;
            }
        }
    }

    async fn act_unhurried(&self, host: Option<&Name>, action: &Action) -> Result<()> {
        let host = || host.expect("the planner gives this step a host");
        let (api, limit) = (&self.clients.api, self.clients.api.limit);
        let etcd = |hosts| self.clients.etcd(hosts);
        match action {
            Action::Join => Ok(()),
            Action::Run(script) => self.clients.connections.get(host())?.run(script).await.map(drop),
            Action::Deliver(delivery) => Box::pin(self.deliveries.deliver(host(), delivery)).await,
            Action::Write(write) => self.units.write(host(), write).await,
            Action::Start { unit, verb, probe } => self.units.start(host(), *unit, Some(*verb), *probe).await,
            Action::AwaitUnit { unit, probe } => self.units.start(host(), *unit, None, Some(*probe)).await,
            Action::AwaitHosts { hosts, needed, probe } => {
                keep_trying(limit, || self.enough_pass(hosts, *needed, *probe)).await
            }
            Action::AwaitCommand => commands::await_earlier(self.clients.connections.get(host())?).await,
            Action::GiveHeadStart { address, probe, limit } => {
                let _ = keep_trying(*limit, || self.clients.http.probe_from(host(), *address, *probe)).await;
                Ok(())
            }
            Action::Upload { source, script } => {
                let mut session = self.clients.connections.get(host())?.start(script).await?;
                let mut file = tokio::fs::File::open(source)
                    .await
                    .with_context(|| format!("cannot read {}", source.display()))?;
                let sent = tokio::io::copy(&mut file, &mut session.take_input()).await;
                session.finish().await.and(sent.map(drop).map_err(Into::into))
            }
            Action::Command(command) => Box::pin(commands::run(&self.clients, host(), command)).await,
            Action::Reboot(script) => {
                Box::pin(reboot::reboot(&self.clients, &self.units, host(), script)).await
            }
            Action::Pause(time) => {
                tokio::time::sleep(*time).await;
                Ok(())
            }
            Action::Ask(_) => bail!("only a workflow can ask the operator"),

            Action::AddLearner { peer_url, through } => {
                keep_trying(limit, || async { etcd(through).add_learner(peer_url).await }).await
            }
            Action::PromoteLearner { peer_url, through } => {
                keep_trying(limit, || async { etcd(through).promote(peer_url).await }).await
            }
            Action::RemoveMember { id, through } => {
                keep_trying(limit, || async { etcd(through).remove(*id).await }).await
            }
            Action::ClearSpaceAlarm { through } => {
                keep_trying(limit, || async { etcd(through).clear_space_alarm().await }).await
            }
            Action::MoveLeader { to } => {
                keep_trying(limit, || async { etcd(to).take_lead_from(host()).await }).await
            }
            Action::Defragment { compacts } => etcd(&[]).defragment(host(), *compacts).await,

            Action::Apply { group, objects, prune, paths } => {
                api.apply_group(group, objects, prune, paths).await
            }
            Action::Create { collection, object } => api.create(collection, object).await?.ok().map(drop),
            Action::Delete { path } => api.delete(path).await.map(drop),
            Action::Install(install) => Box::pin(self.helm.install(install, api)).await,
            Action::Uninstall { release, group, paths } => {
                Box::pin(self.helm.uninstall(release, api)).await?;
                api.record(group, paths).await
            }
            Action::AwaitKinds { kinds, limit } => api.await_kinds(kinds, *limit).await,
            Action::Patch { path, patch } => api.merge(path, patch).await?.ok().map(drop),
            Action::AwaitWorkload { path, excused } => api.await_workload(path, *excused).await,
            Action::ReleaseLease { lease, unit, hostname } => {
                api.release_lease(lease, hostname, self.units.start_time(host(), *unit)).await
            }
            Action::FreeLeases => api.free_leases().await,

            Action::EditNode(edit) => api.edit_node(host(), edit).await,
            Action::Drain { all, ends_pods } => api.drain(host(), *all, *ends_pods, self.drain_limit).await,
            Action::Uncordon => api.uncordon(host()).await,
            Action::DeleteNode => api.delete_node(host()).await,
            Action::PromptReport => api.prompt_report(host(), self.units.start_time(host(), KUBELET)).await,
            Action::AwaitNode { version, ready } => {
                let wait = api.await_node(host(), *version, *ready, self.units.start_time(host(), KUBELET));
                // Most nodes are there long before watching their kubelet would pay.
                self.units.while_running((host(), KUBELET), (Duration::from_secs(10), 2), wait).await
            }
            Action::AwaitNodeSinceBoot { ready } => {
                api.await_boot(host(), &reboot::last_boot(&self.clients, host()).await?.id, *ready).await
            }
            Action::AwaitPods => api.await_pods(host(), self.units.start_time(host(), KUBELET)).await,
            Action::AwaitDns { server, name } => self.await_dns(host(), *server, name).await,

            Action::Baseline(proofs) => Box::pin(self.prover.take_baseline(host(), proofs)).await,
            Action::Prove { proofs, settles } => Box::pin(self.prover.prove(host(), proofs, settles)).await,
            Action::OweCheck(is_owed) => api.owe_check(*is_owed).await,
            Action::Check => Box::pin(self.prover.closing_check()).await,
        }
    }

    async fn enough_pass(&self, hosts: &[Name], needed: usize, probe: Probe) -> Result<()> {
        let probe_one = |host| async move {
            self.clients.http.probe(host, probe).await.map_err(|cause| format!("{host}: {cause}"))
        };
        let mut probes: FuturesUnordered<_> = hosts.iter().map(probe_one).collect();
        let (mut passed, mut causes) = (0, Vec::new());
        while passed < needed {
            match probes.next().await {
                Some(Ok(())) => passed += 1,
                Some(Err(cause)) => causes.push(cause),
                None => {
                    return Err(anyhow!(
                        "{passed} other hosts are healthy and {needed} must be\n  {}",
                        causes.join("\n  ")
                    ));
                }
            }
        }
        Ok(())
    }

    /// Asks over TCP from the host, which takes kube-proxy's rules, the pod network and CoreDNS.
    async fn await_dns(&self, host: &Name, server: IpAddr, name: &str) -> Result<()> {
        let socket = self.clients.connections.get(host)?.tunnel(SocketAddr::new(server, 53)).await?;
        let labels = name
            .split('.')
            .chain([""])
            .flat_map(|label| [label.len() as u8].into_iter().chain(label.bytes()));
        let record_type = if server.is_ipv4() { 1 } else { 28 };
        let query: Vec<u8> = [0, 1, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0]
            .into_iter()
            .chain(labels)
            .chain([0, record_type, 0, 1])
            .collect();
        let start = tokio::time::Instant::now();
        let ask = || async {
            let mut stream = tokio::net::UnixStream::connect(&socket).await?;
            stream.write_all(&[&(query.len() as u16).to_be_bytes(), &query[..]].concat()).await?;
            let mut header = [0; 14];
            // A connection that began before the rules were there hangs, so a new one is quicker than waiting.
            timeout(Duration::from_millis(250) + start.elapsed() / 4, stream.read_exact(&mut header))
                .await??;
            ensure!(header[5] & 0xf == 0 && header[9] > 0, "the name is not known");
            Ok(())
        };
        let hint = "hint: check that no firewall blocks traffic between the nodes, and run `keelson check`";
        keep_trying(self.clients.api.limit, ask)
            .await
            .map_err(|cause| anyhow!("cannot resolve {name} at {server}: {cause:#}\n  {hint}"))
    }
}
