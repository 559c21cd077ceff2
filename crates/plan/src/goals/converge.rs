//! Making the cluster match the spec: installing, adding hosts, repairing and upgrading.

use keelson_problem::{Problem, Problems};
use keelson_spec::{ProxyMode, Role};
use rayon::prelude::*;

use crate::checks::{fixed, preflight, versions};
use crate::observed::membership::{self, Standing};
use crate::steps::apply_objects::Objects;
use crate::steps::builder::{Builder, Work};
use crate::steps::changes::{self, Changes};
use crate::steps::rollout::Rollout;
use crate::steps::{etcd_data, maintenance, turn, whole_host};
use crate::{
    Action, Binary, Cluster, File, KUBELET, Plan, Proof, Record, Refusal, Step, StepId, Tier, Write,
    data_dirs, delivery, marks, network, nodes, paths,
};

pub fn plan(cluster: &Cluster) -> Result<Plan, Refusal> {
    let mut plan = Plan::default();
    let mut problems = Problems::default();
    fixed::check(cluster, &mut problems);
    let is_upgrade = versions::check(cluster, &mut problems, &mut plan.notes);
    network::check_change(cluster, &mut problems, &mut plan.notes);
    check_limit(cluster, &mut problems);
    problems.or_ok(()).map_err(Refusal::Input)?;
    if let Some(plan) = super::restore::drop_lost_nodes(cluster) {
        return Ok(plan);
    }
    let objects = Objects::new(cluster).map_err(Refusal::Input)?;
    let (hosts, standings) = hosts_to_change(cluster, &mut plan).map_err(Refusal::Hosts)?;
    report_unreachable(cluster, &mut plan);
    plan.notes.extend(preflight::notes(cluster).chain(crate::checks::support::planned(cluster)));

    let keys = spread_keys(cluster, &mut plan);
    let staged = delivery::stage(cluster, &hosts, &mut plan);
    let works = hosts.into_iter().zip(staged).zip(standings);
    let works = works
        .map(|((changes, staged), standing)| Work::new(cluster, changes, staged, standing, keys, &mut plan));
    // With etcd down nothing is served, so there is nothing for a slow rollout to protect.
    let is_serving = cluster.seen().any(|(_, facts)| facts.etcd_is_healthy || facts.api_is_healthy);
    let (disrupted, mut gentle): (Vec<_>, Vec<_>) =
        works.partition(|work| is_serving && work.changes.is_disruptive());
    let (mut control_hosts, mut workers): (Vec<_>, Vec<_>) =
        disrupted.into_iter().partition(Work::is_control_host);
    let mut builder = Builder::new(cluster, plan);
    for work in control_hosts.iter_mut().chain(&mut workers) {
        describe_turn(cluster, work);
    }
    for work in gentle.iter_mut().chain(&mut control_hosts).chain(&mut workers) {
        maintenance::prepare_return(&builder, work);
    }

    // What is down comes up before anything that is up goes down.
    for work in &mut gentle {
        builder.write(work);
        builder.start(work, Tier::Host..=Tier::Etcd);
    }
    for work in &mut gentle {
        builder.start(work, Tier::ControlPlane..=Tier::NodeSetup);
    }
    objects.apply_missing(&mut builder);
    let waits_for_upgrade =
        |work: &Work| is_upgrade && !work.is_control_host() && work.changes.verb(KUBELET).is_some();
    for work in gentle.iter_mut().filter(|work| !waits_for_upgrade(work)) {
        builder.finish_node(work);
        let returned = maintenance::end_return(&mut builder, work);
        builder.repaired.extend(returned);
    }
    let repaired = builder.repaired.clone();
    builder.repaired =
        maintenance::enter(&mut builder, repaired).map_err(|problem| Refusal::Hosts(problem.into()))?;

    let mut start = builder.repaired.clone();
    if is_upgrade {
        let all = gentle.iter().chain(&control_hosts).chain(&workers);
        start.extend(all.flat_map(|work| work.staged.values()));
        start = etcd_data::snapshot(&mut builder, start);
    }
    let all = control_hosts.iter_mut().chain(&mut workers);
    let mut rollout = Rollout::begin(&mut builder, all, start, &steps_of_turn);
    rollout.control_hosts(&mut builder, &mut control_hosts).map_err(Refusal::Hosts)?;
    rollout.end = etcd_data::clear_space_alarm(&mut builder, rollout.end);
    let upgraded = rollout.end;
    for work in gentle.iter_mut().filter(|work| waits_for_upgrade(work)) {
        work.prerequisites.extend(upgraded);
        builder.finish_node(work);
        maintenance::end_return(&mut builder, work);
    }
    rollout.workers(&mut builder, &mut workers).map_err(Refusal::Hosts)?;
    let is_restored = cluster.observed.has_mark(marks::RESTORED);
    let restored_workloads = if is_restored { objects.waits(cluster) } else { Vec::new() };
    let awaited = objects.apply_changed(&mut builder, rollout.end);
    let mut restored = Vec::new();
    for work in gentle.iter_mut().chain(&mut control_hosts).chain(&mut workers) {
        verify(&mut builder, work, awaited);
        restored.extend(end_restore(&mut builder, work));
        builder.finish_host(work, upgraded);
    }
    // Their restored status says nothing until every kubelet has reported.
    let restored = builder.plan.join(restored);
    for wait in restored_workloads {
        builder.plan.add(wait.needing(restored).needing(awaited));
    }
    Ok(builder.plan)
}

fn describe_turn(cluster: &Cluster, work: &mut Work) {
    let changes_version = |binary| work.changes.version_change(binary).is_some();
    let is_upgrade = [Binary::Kubelet, Binary::ApiServer, Binary::Etcd].into_iter().any(changes_version);
    if cluster.spec.rollout.upgrade_packages && changes_version(Binary::Kubelet) {
        work.turn.stops_host = Some("Kubernetes and its packages are upgraded".into());
    }
    work.turn.reason = if is_upgrade { "upgrade" } else { "apply" };
}

fn steps_of_turn<'a>(builder: &mut Builder<'a, '_>, work: &mut Work<'a>) {
    if work.turn.stops_host.is_some() {
        whole_host::upgrade_packages(builder, work);
    }
    turn::make_changes(builder, work);
}

/// A cluster is founded by all of its first members together.
fn check_limit(cluster: &Cluster, problems: &mut Problems) {
    let mut founders =
        cluster.control_planes.iter().chain(&cluster.etcd_hosts).filter(|_| !cluster.is_founded);
    if let Some(host) = founders.find(|host| !cluster.may_write(host)) {
        let message = format!(
            "a new cluster needs all of its control planes and etcd members, and {} is left out",
            host.name
        );
        problems.push(Problem::new(message).hint("check that it answers and is inside --limit"));
    }
}

type Hosts<'a> = (Vec<Changes<'a>>, Vec<Option<Standing>>);

fn hosts_to_change<'a>(cluster: &Cluster<'a>, plan: &mut Plan) -> Result<Hosts<'a>, Problems> {
    let mut problems = Problems::default();
    let (mut hosts, mut standings) = (Vec::new(), Vec::new());
    if cluster.api().is_none() {
        plan.follow_up =
            Some("the API does not answer, so nodes and objects are planned once it does".into());
    }
    for (host, facts) in cluster.seen() {
        if facts.paths.contains(paths::RESTORING) {
            let message = format!("a restore stopped half-way on {}", host.name);
            problems.push(Problem::new(message).hint("run `keelson restore` again"));
        }
        if !cluster.may_write(host) || (cluster.api().is_none() && !host.is_control_host()) {
            continue;
        }
        match host.has(Role::Etcd).then(|| membership::standing(cluster, host, facts)).transpose() {
            Err(problem) => problems.push(problem),
            Ok(Some(Standing::Unknown)) => {
                plan.follow_up = Some(format!("{} is planned once etcd is ready for it", host.name))
            }
            Ok(standing) => {
                hosts.push((host, facts));
                standings.push(standing);
            }
        }
    }
    let hosts: Vec<_> =
        hosts.into_par_iter().map(|(host, facts)| Changes::new(cluster, host, facts)).collect();
    preflight::check(cluster, &hosts, &mut problems);
    data_dirs::check(cluster, &mut problems);
    problems.or_ok((hosts, standings))
}

fn report_unreachable(cluster: &Cluster, plan: &mut Plan) {
    for (name, cause) in &cluster.observed.unreachable {
        if cluster.spec.host(name).is_some_and(|host| host.maintenance) {
            plan.notes.push(Problem::new(format!("{name} is in maintenance")));
            continue;
        }
        let problem = Problem::new(format!("cannot reach {name}: {cause}"));
        match cluster.limit.is_none_or(|limit| limit.contains(name)) {
            true => plan.left_out.push(problem.hint(cluster.observed.or_remove("it is left as it is", name))),
            false => plan.notes.push(problem),
        }
    }
}

/// Every control plane gets the keyring before any host gets what is made from it.
pub(super) fn spread_keys(cluster: &Cluster, plan: &mut Plan) -> Option<StepId> {
    let keyring = File::secret(paths::KEYRING, cluster.keyring.to_json()).unmanaged();
    let mut steps = Vec::new();
    for host in cluster.control_planes.iter().filter(|host| cluster.may_write(host)) {
        if let Some(edit) = changes::edit(cluster, &cluster.observed.hosts[&host.name], &keyring) {
            let write =
                Write { files: vec![keyring.clone(), Record::wanted(cluster, host)], ..Write::default() };
            steps.push(plan.add(Step {
                edits: vec![edit],
                ..Step::on(&host.name, "store the cluster's keys", Action::Write(write))
            }));
        }
    }
    plan.join(steps)
}

/// A node that was not ready becomes so, and then reaches DNS through its Service and the pod network.
fn verify(builder: &mut Builder, work: &Work, workloads: Option<StepId>) {
    let (cluster, host) = (builder.cluster, work.changes.host);
    let spec = cluster.spec;
    if !host.is_node() || cluster.api().is_none() || cluster.node(&host.name).is_some_and(nodes::is_ready) {
        return;
    }
    // kube-vip is a static pod, so no unit's probe speaks for it.
    let starts_kube_vip =
        spec.api.kube_vip.enabled && host.has(Role::ControlPlane) && work.changes.verb(KUBELET).is_some();
    if let Some(proof) = crate::components::api_address::proof(spec, &host.name).filter(|_| starts_kube_vip) {
        let action = Action::Prove { proofs: vec![proof], settles: marks::UNPROVEN };
        let step = Step::on(&host.name, "wait for the virtual IP to answer", action);
        builder.plan.add(step.needing(work.steps.iter().copied()));
    }
    if !network::is_installed(spec) {
        return;
    }
    let action = Action::AwaitNode { version: spec.kubernetes.version, ready: true };
    let ready = builder.plan.add(
        Step::on(&host.name, "wait for the node to be ready", action).needing(work.steps.iter().copied()),
    );
    if spec.dns.enabled && spec.kube_proxy.mode != ProxyMode::None {
        let action = Action::AwaitDns {
            server: spec.dns_address(),
            name: format!("kubernetes.default.svc.{}", spec.dns.domain),
        };
        builder
            .plan
            .add(Step::on(&host.name, "wait for DNS to answer", action).needing([ready]).needing(workloads));
    }
}

/// A restore is over for a node when it starts pods again.
fn end_restore(builder: &mut Builder, work: &Work) -> Option<StepId> {
    let (cluster, Changes { host, facts, .. }) = (builder.cluster, &work.changes);
    if cluster.observed.api.is_none() || !facts.pending.contains(marks::RESTORED) {
        return None;
    }
    let mut proofs = Vec::new();
    if network::is_installed(cluster.spec) || cluster.node(&host.name).is_some_and(nodes::is_ready) {
        proofs.push(Proof::RunsPods { image: cluster.catalogue.image("pause").reference, traffic: false });
    }
    let step =
        Step::on(&host.name, "prove that it starts pods", Action::Prove { proofs, settles: marks::RESTORED });
    Some(builder.plan.add(step.because(["the cluster was restored"]).needing(work.steps.iter().copied())))
}
