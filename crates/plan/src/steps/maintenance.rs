//! Hosts on their way into and out of maintenance. Keelson does not connect to one that is in it.

use keelson_problem::Problem;
use keelson_spec::{Host, Role};
use serde_json::json;

use super::builder::{Builder, Work};
use super::gates::{self, Stops};
use super::{hooks, proofs};
use crate::marks::{self, Maintenance};
use crate::{Action, Step, StepId, membership, nodes, objects};

const REASON: &str = "maintenance";

fn note(host: &Host, state: Option<Maintenance>) -> Action {
    let patch = json!({"data": {marks::maintenance_key(&host.name): state.map(Maintenance::word)}});
    Action::Patch { path: objects::LEDGER.into(), patch }
}

/// Drains the hosts that are new to maintenance, one after another. Returns what the rollout must wait for.
pub fn enter(builder: &mut Builder, mut needs: Vec<StepId>) -> Result<Vec<StepId>, Problem> {
    let cluster = builder.cluster;
    let is_due = |host: &&Host| {
        host.maintenance
            && cluster.observed.takes_writes()
            && cluster.limit.is_none_or(|limit| limit.contains(&host.name))
            && marks::maintenance(cluster.observed, &host.name) != Some(Maintenance::Drained)
    };
    for host in cluster.spec.hosts.iter().filter(is_due) {
        let (node, member) = (cluster.node(&host.name), membership::member_of(cluster, host));
        if node.is_none() && member.is_none() {
            continue;
        }
        let stops = Stops {
            vote: member.is_some_and(|member| !member.is_learner),
            api: host.has(Role::ControlPlane),
        };
        needs.extend(gates::await_commands(cluster, &[], &mut builder.plan));
        let mut steps = gates::steps(builder, host, stops)?;
        steps.push(Step::on(&host.name, "", note(host, Some(Maintenance::Begun))));
        let mut undo = vec![Action::Uncordon];
        undo.extend(hooks::after(cluster.spec, host, REASON).into_iter().map(|step| step.action));
        undo.push(note(host, None));
        let is_new = marks::maintenance(cluster.observed, &host.name).is_none();
        for (index, step) in hooks::before(cluster.spec, host, REASON).into_iter().enumerate() {
            let on_failure = if index == 0 && is_new { vec![note(host, None)] } else { undo.clone() };
            steps.push(Step { on_failure, ..step });
        }
        if let Some(node) = node {
            let drain = Action::Drain { all: false, ends_pods: nodes::is_ready(node) };
            steps.push(Step { on_failure: undo, ..Step::on(&host.name, "cordon and drain", drain) });
        }
        steps.push(Step::on(&host.name, "put it into maintenance", note(host, Some(Maintenance::Drained))));
        for step in steps {
            needs = vec![builder.plan.add(step.needing(needs))];
        }
    }
    Ok(needs)
}

/// Has a host that comes back prove all of its work before it is uncordoned, since anything may have been done to it.
pub fn prepare_return(builder: &Builder, work: &mut Work) {
    let (cluster, host) = (builder.cluster, work.changes.host);
    if marks::maintenance(cluster.observed, &host.name).is_none() {
        return;
    }
    work.turn.is_returning = true;
    work.proofs = proofs::of_turn(cluster, work);
    work.turn.last = hooks::after(cluster.spec, host, REASON);
    work.turn.last.push(Step::on(&host.name, "end its maintenance", note(host, None)));
}

/// The last steps of a host that comes back with no turn in the rollout.
pub fn end_return(builder: &mut Builder, work: &mut Work) -> Option<StepId> {
    let mut last = None;
    for step in std::mem::take(&mut work.turn.last) {
        let earlier = work.steps.clone();
        last = Some(builder.add_step(work, step.needing(earlier)));
    }
    last
}
