//! The one disruption budget that all restarts share.

use keelson_problem::{Problem, Problems};
use keelson_spec::{Name, Role};

use super::host_steps::{Builder, Work};
use crate::components::{CONTAINERD, etcd};
use crate::{API_SERVER, Action, ETCD, KUBELET, Probe, Step, StepId, Tier, membership, nodes};

const SNAPSHOTS_KEPT: u32 = 3;

/// Saves etcd's data on a healthy member, once `needs` are done.
pub fn snapshot(builder: &mut Builder, needs: Vec<StepId>) -> Vec<StepId> {
    let cluster = builder.cluster;
    let mut members = membership::voting_hosts(cluster)
        .filter(|(host, facts)| facts.etcd_is_healthy && cluster.may_write(host));
    let Some((host, facts)) = members.next() else { return needs };
    let etcdctl = cluster.program("etcd", facts).program("etcdctl");
    let script = etcd::take_snapshot(cluster.spec, &etcdctl, "before-upgrade", SNAPSHOTS_KEPT);
    let title = format!("save an etcd snapshot in {}", cluster.spec.etcd.snapshots.folder);
    vec![builder.plan.add(Step::on(&host.name, title, Action::Run(script)).needing(needs))]
}

/// Control planes and etcd members. Those that are unwell go first, while the others still carry the cluster.
pub fn one_at_a_time<'a>(
    builder: &mut Builder<'a, '_>,
    mut hosts: Vec<Work<'a>>,
    start: Vec<StepId>,
) -> Result<(Vec<Work<'a>>, Option<StepId>), Problems> {
    hosts.sort_by_key(|work| {
        let (host, facts) = (work.changes.host, work.changes.facts);
        let has_vote_to_lose = !host.has(Role::Etcd) || facts.etcd_is_healthy;
        let is_serving = !host.has(Role::ControlPlane) || facts.api_is_healthy;
        (has_vote_to_lose, is_serving, !work.is_cordoned(), !host.has(Role::Etcd), &host.name)
    });
    let mut previous = builder.plan.join(start);
    for work in &mut hosts {
        work.prerequisites.extend(previous);
        gate(builder, work)?;
        previous = Some(roll(builder, work));
    }
    Ok((hosts, previous))
}

/// Workers. A batch is back in service before the next goes out.
pub fn in_batches<'a>(
    builder: &mut Builder<'a, '_>,
    mut hosts: Vec<Work<'a>>,
    start: Option<StepId>,
) -> (Vec<Work<'a>>, Option<StepId>) {
    let cluster = builder.cluster;
    let is_in_service = |work: &Work| {
        !work.is_cordoned() && cluster.node(&work.changes.host.name).is_some_and(nodes::is_ready)
    };
    hosts.sort_by_key(|work| (is_in_service(work), &work.changes.host.name));
    let workers =
        cluster.spec.nodes().filter(|host| !host.has(Role::ControlPlane) && !host.has(Role::Etcd)).count();
    let size = (workers * cluster.spec.rollout.worker_percent as usize / 100).max(1);
    let mut previous = start;
    for batch in hosts.chunks_mut(size) {
        let roll_one = |work: &mut Work<'a>| {
            work.prerequisites.extend(previous);
            roll(builder, work)
        };
        let ends: Vec<_> = batch.iter_mut().map(roll_one).collect();
        previous = builder.plan.join(ends);
    }
    (hosts, previous)
}

/// Holds the host back until the others can do without it.
pub fn gate(builder: &mut Builder, work: &mut Work) -> Result<(), Problem> {
    let (cluster, host, facts) = (builder.cluster, work.changes.host, work.changes.facts);
    let others =
        |hosts: &[Name]| hosts.iter().filter(|name| **name != host.name).cloned().collect::<Vec<_>>();
    let mut gates = Vec::new();
    if work.changes.restarts(ETCD) && builder.voters.0.contains(&host.name) {
        // With one or two members there is no restart without a pause.
        let needed = membership::quorum(builder.voters.1).min(builder.voters.1 - 1);
        gates.push((
            "etcd",
            "cost etcd its quorum",
            others(&builder.voters.0),
            needed,
            Probe::etcd(cluster.spec),
        ));
    }
    if (work.changes.restarts(API_SERVER) || work.changes.restarts(ETCD)) && facts.api_is_healthy {
        let can_serve = |other: &&&keelson_spec::Host| {
            cluster.facts(other).is_some_and(|facts| facts.api_is_healthy || cluster.may_write(other))
        };
        let servers: Vec<_> =
            cluster.control_planes.iter().filter(can_serve).map(|other| other.name.clone()).collect();
        let needed = usize::from(cluster.control_planes.len() > 1);
        gates.push(("API server", "leave no API server", others(&servers), needed, Probe::api(cluster.spec)));
    }
    for (what, harm, hosts, needed, probe) in gates.into_iter().filter(|gate| gate.3 > 0) {
        if hosts.len() < needed {
            let message = format!("restarting {} would {harm}, since other hosts are down", host.name);
            return Err(
                Problem::new(message).hint("bring them back first, or take them out with `keelson remove`")
            );
        }
        let title = format!("wait until another host's {what} can stand in");
        let gate = builder.add(work, title, Action::AwaitHosts { hosts, needed, probe }, |step| step);
        work.prerequisites = vec![gate];
    }
    Ok(())
}

/// One host's turn, from its drain to its return. Files change only now, so that a crash picks up nothing early.
pub fn roll<'a>(builder: &mut Builder<'a, '_>, work: &mut Work<'a>) -> StepId {
    let cluster = builder.cluster;
    work.prerequisites.extend(work.staged.values().copied().chain(builder.core));
    work.is_rolling = true;
    let mut upgrades =
        [(KUBELET, "kubelet"), (CONTAINERD, "containerd")].into_iter().filter_map(|(unit, name)| {
            work.changes
                .version_change(unit, name)
                .map(|(from, to)| format!("{name} goes from {from} to {to}"))
        });
    let host = work.changes.host;
    let has_refuge = || cluster.spec.hosts_with(Role::Worker).any(|other| other.name != host.name);
    let is_ready = cluster.node(&host.name).is_some_and(nodes::is_ready);
    if let Some(reason) = upgrades.next().filter(|_| cluster.spec.rollout.drain && is_ready && has_refuge()) {
        builder.drain(work, reason);
    }
    builder.write(work);
    builder.start(work, Tier::Host..=Tier::Etcd);
    builder.start(work, Tier::ControlPlane..=Tier::NodeSetup);
    builder.finish_node(work);
    work.prerequisites[0]
}
