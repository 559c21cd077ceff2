//! The one rollout, through which passes whatever can disrupt a host: its order, its batches and its pauses.

use std::time::Duration;

use keelson_problem::{Problem, Problems};
use keelson_spec::{Confirm, Role};

use super::builder::{Builder, Work};
use super::turn::{self, Steps};
use super::{gates, proofs};
use crate::{Action, Cluster, Meta, Step, StepId, marks, membership, nodes};

pub struct Rollout<'s, 'a> {
    /// The step after which every host so far is back in service.
    pub end: Option<StepId>,
    steps: Steps<'s, 'a>,
    /// How many are yet to go.
    canaries: usize,
    has_workers: bool,
    follows_canaries: bool,
}

impl<'s, 'a> Rollout<'s, 'a> {
    /// Gives each host its proofs. Before any host changes, and after `start`, it sees which of them hold.
    pub fn begin<'w>(
        builder: &mut Builder<'a, '_>,
        hosts: impl Iterator<Item = &'w mut Work<'a>>,
        mut start: Vec<StepId>,
        steps: Steps<'s, 'a>,
    ) -> Self
    where
        'a: 'w,
    {
        let cluster = builder.cluster;
        let mut hosts = hosts.peekable();
        let quiet = hosts.peek().and_then(|_| gates::await_commands(cluster, &[], &mut builder.plan));
        start.extend(quiet);
        let settled = builder.plan.join(builder.repaired.iter().copied().chain(builder.core).chain(quiet));
        let mut workers = Vec::new();
        for work in hosts {
            let (host, facts) = (work.changes.host, work.changes.facts);
            if !host.is_control_host() {
                workers.push(batch_label(cluster, work));
            }
            work.proofs = proofs::of_turn(cluster, work);
            let before = proofs::before(&work.proofs, facts);
            if work.changes.wanted.images.is_empty() {
                work.proofs.clone_from(&before);
            }
            // A host that a run left unproven gets no excuse, or the same change would pass at the second try.
            if !before.is_empty() && !facts.pending.contains(marks::UNPROVEN) && !work.turn.is_returning {
                let step = Step::on(&host.name, "see what works now", Action::Baseline(before));
                start.push(builder.plan.add(step.needing(settled)));
            }
        }
        let unlabelled = workers.iter().filter(|label| label.is_none()).count();
        if let Some(label) = cluster.spec.rollout.batch_label.as_ref().filter(|_| unlabelled > 0) {
            let message = format!("{unlabelled} of the workers lack the label {label}, and go one at a time");
            builder.plan.notes.push(Problem::new(message));
        }
        Self {
            end: builder.plan.join(start),
            steps,
            canaries: cluster.spec.rollout.canaries as usize,
            has_workers: !workers.is_empty(),
            follows_canaries: false,
        }
    }

    /// For work that needs no order among the roles: hosts that are out of service go first, and then the canaries.
    pub fn all(&mut self, builder: &mut Builder<'a, '_>, hosts: Vec<Work<'a>>) -> Result<(), Problems> {
        let cluster = builder.cluster;
        let (control_hosts, mut workers): (Vec<_>, Vec<_>) =
            hosts.into_iter().partition(Work::is_control_host);
        let (mut mid_turn, mut control_hosts): (Vec<_>, Vec<_>) =
            control_hosts.into_iter().partition(Work::is_mid_turn);
        sort_workers(cluster, &mut workers);
        let out = workers.iter().filter(|work| !is_in_service(cluster, work)).count();
        let leading = out.max(self.canaries).min(workers.len());
        let (first, rest) = workers.split_at_mut(leading);
        self.control_hosts(builder, &mut mid_turn)?;
        self.workers(builder, first)?;
        self.control_hosts(builder, &mut control_hosts)?;
        self.workers(builder, rest)
    }

    /// One at a time. Those that are unwell go first, while the others still carry the cluster, and etcd's
    /// leader goes after the other members.
    pub fn control_hosts(
        &mut self,
        builder: &mut Builder<'a, '_>,
        hosts: &mut [Work<'a>],
    ) -> Result<(), Problems> {
        let leader = membership::leader(builder.cluster).map(|host| &host.name);
        hosts.sort_by_key(|work| {
            let (host, facts) = (work.changes.host, work.changes.facts);
            let has_vote_to_lose = !host.has(Role::Etcd) || facts.etcd_is_healthy;
            let is_serving = !host.has(Role::ControlPlane) || facts.api_is_healthy;
            let leads = leader == Some(&host.name) && turn::stops_etcd(work);
            (has_vote_to_lose, is_serving, !work.is_mid_turn(), !host.has(Role::Etcd), leads, &host.name)
        });
        hosts.chunks_mut(1).try_for_each(|batch| self.batch(builder, batch))
    }

    /// In batches, each of which is back in service before the next goes out.
    pub fn workers(&mut self, builder: &mut Builder<'a, '_>, hosts: &mut [Work<'a>]) -> Result<(), Problems> {
        let cluster = builder.cluster;
        let settings = &cluster.spec.rollout;
        sort_workers(cluster, hosts);
        let all = cluster.spec.nodes().filter(|host| !host.is_control_host() && !host.maintenance).count();
        let budget = (all * settings.worker_percent as usize / 100).max(1);
        let mut rest = hosts;
        while let Some(first) = rest.first() {
            let label = batch_label(cluster, first);
            let is_alike = |work: &&Work<'a>| {
                settings.batch_label.is_none() || (label.is_some() && batch_label(cluster, work) == label)
            };
            let most = if self.canaries > 0 { budget.min(self.canaries) } else { budget };
            let size = rest.iter().take(most).take_while(is_alike).count().max(1);
            let (batch, later) = rest.split_at_mut(size);
            self.batch(builder, batch)?;
            rest = later;
        }
        Ok(())
    }

    fn batch(&mut self, builder: &mut Builder<'a, '_>, batch: &mut [Work<'a>]) -> Result<(), Problems> {
        self.pause(builder, batch);
        let is_alone = batch.len() == 1;
        let mut ends = Vec::new();
        for work in batch.iter_mut() {
            work.prerequisites.extend(self.end);
            ends.extend(turn::take(builder, work, is_alone, self.steps)?);
        }
        let is_back = builder.plan.join(ends);
        let ends: Vec<_> = batch.iter_mut().filter_map(|work| turn::end(builder, work, is_back)).collect();
        self.end = builder.plan.join(ends).or(is_back);
        builder.plan.batches.push(batch.iter().map(|work| work.changes.host.name.clone()).collect());

        // Where the rollout has no workers, control planes are the canaries.
        let are_canaries = self.canaries > 0 && !(self.has_workers && batch[0].is_control_host());
        if are_canaries {
            self.canaries = self.canaries.saturating_sub(batch.len());
        }
        self.follows_canaries = are_canaries && self.canaries == 0;
        Ok(())
    }

    /// The wait and the question between the last batch and `next`.
    fn pause(&mut self, builder: &mut Builder, next: &[Work]) {
        let settings = &builder.cluster.spec.rollout;
        let Some(last) = builder.plan.batches.last() else { return };
        let (host, mut steps) = (&next[0].changes.host.name, Vec::new());
        if settings.pause_seconds > 0 {
            let pause = Action::Pause(Duration::from_secs(settings.pause_seconds.into()));
            steps.push(Step::on(host, format!("pause for {} s", settings.pause_seconds), pause));
        }
        if settings.confirm == Confirm::EveryBatch
            || (settings.confirm == Confirm::AfterCanaries && self.follows_canaries)
        {
            let last: Vec<_> = last.iter().map(|name| name.as_str()).collect();
            let next: Vec<_> = next.iter().map(|work| work.changes.host.name.as_str()).collect();
            let text = format!("back in service: {}; next: {}", last.join(", "), next.join(", "));
            steps.push(Step::on(host, "ask whether to go on", Action::Ask(text)));
        }
        for step in steps {
            self.end = Some(builder.plan.add(step.needing(self.end)));
        }
    }
}

fn is_in_service(cluster: &Cluster, work: &Work) -> bool {
    !work.is_mid_turn() && cluster.node(&work.changes.host.name).is_some_and(nodes::is_ready)
}

fn sort_workers<'a>(cluster: &Cluster<'a>, hosts: &mut [Work<'a>]) {
    hosts.sort_by_key(|work| {
        (is_in_service(cluster, work), batch_label(cluster, work), &work.changes.host.name)
    });
}

/// From the inventory, or else from the Node, which a cloud may have labelled.
fn batch_label<'a>(cluster: &Cluster<'a>, work: &Work<'a>) -> Option<&'a str> {
    let (key, host) = (cluster.spec.rollout.batch_label.as_ref()?, work.changes.host);
    host.labels.get(key).map(|value| value.as_str()).or_else(|| cluster.node(&host.name)?.label(key))
}
