//! What must hold elsewhere before a host, its API server or its etcd member may stop.

use keelson_problem::Problem;
use keelson_spec::{Host, Name};

use super::builder::Builder;
use crate::{Action, Cluster, Plan, Probe, Step, StepId, membership};

/// What a host is about to stop serving.
pub struct Stops {
    pub vote: bool,
    pub api: bool,
}

/// `needed` of `hosts` must pass the probe before another host's `service` may stop.
struct Gate {
    service: &'static str,
    /// What going on without them would do.
    harm: &'static str,
    hosts: Vec<Name>,
    needed: usize,
    probe: Probe,
}

/// The steps that hold the host back until the others can do without it.
pub fn steps(builder: &Builder, host: &Host, stops: Stops) -> Result<Vec<Step>, Problem> {
    let (cluster, voters) = (builder.cluster, &builder.voters);
    let mut gates = Vec::new();
    if stops.vote {
        gates.push(Gate {
            service: "etcd",
            harm: "cost etcd its quorum",
            hosts: voters.hosts.clone(),
            // With one or two members there is no restart without a pause.
            needed: membership::quorum(voters.total).min(voters.total.saturating_sub(1)),
            probe: Probe::etcd(cluster.spec),
        });
    }
    if stops.api {
        let can_serve = |other: &&&Host| {
            cluster.facts(other).is_some_and(|facts| facts.api_is_healthy || cluster.may_write(other))
        };
        gates.push(Gate {
            service: "API server",
            harm: "leave no API server",
            hosts: cluster.control_planes.iter().filter(can_serve).map(|other| other.name.clone()).collect(),
            needed: usize::from(cluster.control_planes.len() > 1),
            probe: Probe::api(cluster.spec),
        });
    }
    let mut steps = Vec::new();
    for Gate { service, harm, mut hosts, needed, probe } in gates.into_iter().filter(|gate| gate.needed > 0) {
        hosts.retain(|name| *name != host.name);
        if hosts.len() < needed {
            return Err(refusal(builder, host, harm));
        }
        let title = format!("wait until another host's {service} can stand in");
        steps.push(Step::on(&host.name, title, Action::AwaitHosts { hosts, needed, probe }));
    }
    Ok(steps)
}

/// A command that a killed run left going may yet stop anything, however healthy its host looks. So it is waited for
/// even outside --limit, unless that host is `leaving`.
pub fn await_commands(cluster: &Cluster, leaving: &[Name], plan: &mut Plan) -> Option<StepId> {
    let mut waits = Vec::new();
    for (host, _) in
        cluster.seen().filter(|(host, facts)| facts.runs_command && !leaving.contains(&host.name))
    {
        let name = &host.name;
        let message = format!("{name} still runs an earlier rollout's command or hook, which must end first");
        let note = Problem::new(message).hint("its output is in /var/lib/keelson/command.log there");
        if !plan.notes.contains(&note) {
            plan.notes.push(note);
        }
        waits.push(plan.add(Step::on(name, "wait for the earlier command to end", Action::AwaitCommand)));
    }
    plan.join(waits)
}

fn refusal(builder: &Builder, host: &Host, harm: &str) -> Problem {
    let is_away = |other: &&Host| other.maintenance && other.is_control_host() && other.name != host.name;
    let act = if host.maintenance { "maintenance of" } else { "changing" };
    match builder.cluster.spec.hosts.iter().find(is_away) {
        Some(other) => {
            Problem::new(format!("{act} {} would {harm}, since {} is in maintenance", host.name, other.name))
                .hint("end that maintenance first, or choose only workers with --limit")
        }
        None => Problem::new(format!("{act} {} would {harm}, since other hosts are down", host.name))
            .hint("bring them back first, or take them out with `keelson remove`"),
    }
}
