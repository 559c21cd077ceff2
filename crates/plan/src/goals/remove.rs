//! Taking hosts out, and wiping the cluster.

use keelson_problem::{Problem, Problems};
use keelson_spec::{Host, Name, Role};

use crate::checks::{fixed, versions};
use crate::components::CONTAINERD;
use crate::observed::membership::{self, quorum};
use crate::script;
use crate::steps::gates;
use crate::steps::wipe::wipe;
use crate::{Action, Cluster, Facts, Impact, KUBELET, Member, Plan, Probe, Refusal, Step, nodes, paths};

fn refuse(message: String, hint: &str) -> Refusal {
    Refusal::Hosts(Problem::new(message).hint(hint).into())
}

/// By address, or else by its exact name: the host may have moved, or left the inventory.
fn member_named<'a>(cluster: &Cluster<'a>, name: &Name) -> Option<&'a Member> {
    let host = cluster.spec.host(name);
    let by_address = host.and_then(|host| membership::member_of(cluster, host));
    let is_unclaimed = |member: &Member| {
        cluster.etcd_hosts.iter().all(|host| membership::member_of(cluster, host) != Some(member))
    };
    let member_name = host.map_or(name.as_str(), Host::member_name);
    by_address.or(cluster
        .observed
        .members
        .iter()
        .flatten()
        .find(|member| member.name == member_name && is_unclaimed(member)))
}

pub fn plan(cluster: &Cluster, names: &[Name]) -> Result<Plan, Refusal> {
    let mut plan = take_out(cluster, names)?;
    for name in names {
        plan.notes.push(match cluster.records.contains_key(name) {
            true => {
                Problem::new(format!("afterwards, delete {name} from the inventory and run `keelson apply`"))
            }
            false => Problem::new(format!(
                "{name} is not wiped, since it is out of reach, blank or not in the inventory"
            ))
            .hint("it may still hold its keys, so wipe it before it is used again; then run `keelson apply`"),
        });
    }
    Ok(plan)
}

pub fn plan_replacement(cluster: &Cluster, name: &Name) -> Result<Plan, Refusal> {
    if cluster.spec.host(name).and_then(|host| cluster.facts(host)).is_none() {
        let hint = "the new host must be in the inventory and answer; one that is gone is taken out with `keelson remove`";
        return Err(refuse(format!("cannot reach {name}"), hint));
    }
    // What would keep it from joining again is found before it leaves.
    let mut problems = Problems::default();
    fixed::check_recorded_settings(cluster, &mut problems);
    versions::check(cluster, &mut problems, &mut Vec::new());
    problems.or_ok(()).map_err(Refusal::Input)?;
    let plan = take_out(cluster, std::slice::from_ref(name))?;
    Ok(Plan { follow_up: Some(format!("{name} then joins as a new host")), ..plan })
}

fn take_out(cluster: &Cluster, names: &[Name]) -> Result<Plan, Refusal> {
    let (Some(api), Some(_)) = (&cluster.observed.api, &cluster.observed.members) else {
        let hint = "repair it with `keelson apply`, or use `keelson restore` if etcd has lost its quorum";
        return Err(refuse("no host can be taken out while the cluster does not answer".into(), hint));
    };
    let mut unknown = Problems::default();
    for name in names {
        if cluster.spec.host(name).is_none()
            && !api.nodes.contains_key(name.as_str())
            && member_named(cluster, name).is_none()
        {
            let known = cluster
                .spec
                .hosts
                .iter()
                .map(|host| host.name.as_str())
                .chain(api.nodes.keys().map(String::as_str));
            unknown.push(Problem::new(format!("the cluster has no host {name}")).suggest(name, known));
        }
    }
    unknown.or_ok(()).map_err(Refusal::Input)?;
    let stays = |host: &&&Host| {
        !names.contains(&host.name) && cluster.facts(host).is_some_and(|facts| facts.api_is_healthy)
    };
    if !cluster.control_planes.iter().any(|host| stays(&host)) {
        return Err(refuse(
            "no healthy control plane would be left".into(),
            "add one first, or wipe all with `keelson reset`",
        ));
    }

    let mut plan = Plan::default();
    let mut healthy = membership::healthy_voters(cluster);
    let mut voters = membership::voters(cluster).count();
    let mut previous = gates::await_commands(cluster, names, &mut plan);
    // A dead member leaves first, which makes room for the healthy ones to go.
    let mut names: Vec<_> = names.iter().collect();
    names.sort_by_key(|name| (healthy.contains(name), *name));
    names.dedup();
    for name in names {
        let mut then = |step: Step| previous = Some(plan.add(step.needing(previous)));
        let seen = cluster.spec.host(name).and_then(|host| Some((host, cluster.facts(host)?)));
        let ours = seen.filter(|_| cluster.records.contains_key(name));
        let node = api.nodes.get(name.as_str());
        let answers = node.is_some_and(|node| {
            nodes::addresses(node).iter().any(|address| cluster.observed.answering.contains(address))
        });
        // A node whose host is gone or blank may still count as ready, but runs no pod that a budget could guard.
        let runs_pods = match ours {
            Some((_, facts)) => facts.is_active(KUBELET),
            None => answers || cluster.spec.host(name).is_none(),
        };
        if node.is_some_and(nodes::is_ready) && runs_pods {
            let ends_pods = ours.map_or(answers, |(host, facts)| can_end_pods(host, facts));
            let drain = Step::on(name, "cordon and drain", Action::Drain { all: true, ends_pods });
            then(Step { on_failure: vec![Action::Uncordon], ..drain });
        }
        if let Some(member) = member_named(cluster, name) {
            healthy.retain(|other| other != name);
            voters -= usize::from(!member.is_learner);
            if healthy.len() < quorum(voters) {
                let message = format!(
                    "without {name}, etcd would have {} healthy members of {voters}, which is no quorum",
                    healthy.len()
                );
                return Err(refuse(message, "repair, add or remove other members first"));
            }
            let gate = Action::AwaitHosts {
                hosts: healthy.clone(),
                needed: quorum(voters),
                probe: Probe::etcd(cluster.spec),
            };
            then(Step::on(name, "check the remaining etcd members", gate));
            if ours.is_some_and(|(host, _)| host.has(Role::ControlPlane)) {
                then(stop_control_plane(name));
            }
            let action = Action::RemoveMember { id: member.id, through: healthy.clone() };
            then(Step::on(name, format!("remove etcd member {:x}", member.id), action));
        }
        if let Some((host, facts)) = ours {
            previous = Some(wipe(cluster, host, facts, previous, &mut plan));
        }
        if node.is_some() {
            previous =
                Some(plan.add(Step::on(name, "delete the Node", Action::DeleteNode).needing(previous)));
        }
    }
    Ok(plan)
}

/// A control plane's kubelet reports through the API server beside it, and that through the member beside it.
fn can_end_pods(host: &Host, facts: &Facts) -> bool {
    let has_api = facts.api_is_healthy && (facts.etcd_is_healthy || !host.has(Role::Etcd));
    facts.is_active(CONTAINERD) && (has_api || !host.has(Role::ControlPlane))
}

pub(super) fn stop_control_plane(host: &Name) -> Step {
    use crate::components::{API_SERVER, CONTROLLER_MANAGER, SCHEDULER};
    let stop = Action::Run(script!("stop", [CONTROLLER_MANAGER, SCHEDULER, API_SERVER]));
    Step { impact: Some(Impact::Stops), ..Step::on(host, "stop the control plane", stop) }
}

pub fn plan_reset(cluster: &Cluster) -> Result<Plan, Refusal> {
    let mut plan = Plan::default();
    for (host, facts) in cluster.seen() {
        if [paths::RECORD, paths::KEYRING].iter().any(|path| facts.text(path).is_some())
            || !facts.staged.is_empty()
        {
            wipe(cluster, host, facts, None, &mut plan);
        }
    }
    let dir = &cluster.spec.etcd.snapshots.folder;
    plan.notes.push(
        Problem::new(format!("snapshots in {dir} are kept, but the keys to their Secrets are not"))
            .hint("`keelson backup` saves both"),
    );
    Ok(plan)
}
