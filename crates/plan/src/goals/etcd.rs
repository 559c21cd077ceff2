//! Looking after etcd: defragmenting it, clearing its NOSPACE alarm, and moving its leader.

use keelson_problem::{Problem, Problems};
use keelson_spec::{Host, Name, Role};

use crate::membership::{self, quorum};
use crate::steps::gates;
use crate::{Action, Cluster, Facts, Plan, Probe, Refusal, Step};

#[derive(Clone, Debug)]
pub enum EtcdGoal {
    Defragment,
    /// The pass after that, once the new sizes are known.
    ClearSpaceAlarm,
    MoveLeader(Name),
}

pub fn plan(cluster: &Cluster, goal: &EtcdGoal) -> Result<Plan, Refusal> {
    if cluster.observed.members.is_none() {
        return Err(unfit("etcd has no quorum".into(), "`keelson status` shows which members are down"));
    }
    match goal {
        EtcdGoal::Defragment => defragment(cluster),
        EtcdGoal::ClearSpaceAlarm => clear_space_alarm(cluster),
        EtcdGoal::MoveLeader(name) => move_leader(cluster, name),
    }
}

fn unfit(message: String, hint: &str) -> Refusal {
    Refusal::Hosts(Problem::new(message).hint(hint).into())
}

fn is_full(cluster: &Cluster) -> bool {
    cluster.seen().flat_map(|(_, facts)| &facts.etcd).any(|etcd| etcd.alarms.contains("NOSPACE"))
}

fn defragment(cluster: &Cluster) -> Result<Plan, Refusal> {
    let mut plan = Plan::default();
    let (healthy, voters) = (membership::healthy_voters(cluster), membership::voters(cluster).count());
    let mut members = Vec::new();
    for host in &cluster.etcd_hosts {
        if cluster.limit.is_some_and(|limit| !limit.contains(&host.name)) {
            continue;
        }
        match cluster.facts(host).filter(|_| healthy.contains(&host.name)) {
            Some(facts) => members.push((*host, facts)),
            None if host.maintenance => {
                plan.notes.push(Problem::new(format!("{} is in maintenance", host.name)))
            }
            None => plan.left_out.push(
                Problem::new(format!("{} has no healthy member, and is not defragmented", host.name))
                    .hint("`keelson status` shows what is wrong"),
            ),
        }
    }
    if members.is_empty() && plan.left_out.is_empty() {
        return Err(Refusal::Input(Problem::new("--limit leaves no etcd member that is in service").into()));
    }
    // One or two members have none to spare at any time, and a full one must still have a way out.
    let needed = quorum(voters).min(voters - 1);
    if healthy.len() <= needed {
        let message = format!(
            "defragmenting a member would cost etcd its quorum, since only {} of {voters} are healthy",
            healthy.len()
        );
        return Err(unfit(message, "bring the others back first; `keelson status` shows what is wrong"));
    }
    let cramped = members.iter().filter_map(|(host, facts)| lacks_disk(cluster, host, facts));
    Problems(cramped.collect()).or_ok(()).map_err(Refusal::Hosts)?;

    let leader = membership::leader(cluster);
    members.sort_by_key(|(host, _)| Some(*host) == leader);
    let is_full = is_full(cluster);
    let mut previous = gates::await_commands(cluster, &[], &mut plan);
    for (host, facts) in members {
        let name = &host.name;
        let others: Vec<_> = healthy.iter().filter(|other| *other != name).cloned().collect();
        let mut then = |step: Step| previous = Some(plan.add(step.needing(previous)));
        if needed > 0 {
            let gate = Action::AwaitHosts { hosts: others.clone(), needed, probe: Probe::etcd(cluster.spec) };
            then(Step::on(name, "wait until the other members can stand in", gate));
            if Some(host) == leader {
                then(membership::hand_over(name, others));
            }
        }
        let mut step = Step::on(name, "defragment etcd", Action::Defragment { compacts: is_full });
        if let Some(etcd) = &facts.etcd {
            step.reasons.push(format!("{} of {} MiB are in use", mib(etcd.bytes_in_use), mib(etcd.bytes)));
        }
        if is_full {
            step.reasons.push("it is full, so its old revisions go first".into());
        }
        if needed < quorum(voters) {
            step.reasons.push("etcd pauses meanwhile, having no member to spare".into());
        }
        then(Step { disrupts: true, ..step });
        let await_own = |probe| Action::AwaitHosts { hosts: vec![name.clone()], needed: 1, probe };
        then(Step::on(name, "wait for etcd", await_own(Probe::etcd(cluster.spec))));
        if facts.api_is_healthy {
            then(Step::on(name, "wait for kube-apiserver", await_own(Probe::api(cluster.spec))));
        }
    }
    if is_full {
        plan.follow_up = Some("the NOSPACE alarm is cleared if every member then has room".into());
    }
    Ok(plan)
}

fn mib(bytes: u64) -> u64 {
    bytes.div_ceil(1 << 20)
}

/// etcd writes a second file before it drops the first, and some releases crash if that fills the disk.
fn lacks_disk(cluster: &Cluster, host: &Host, facts: &Facts) -> Option<Problem> {
    let dir = cluster.spec.etcd.data_folder.as_str();
    let (free, needed) = (*facts.free_bytes.get(dir)?, facts.etcd.as_ref()?.bytes_in_use / 4 * 5);
    let message = format!(
        "{}: defragmenting takes {} MiB in {dir}, and {} are free",
        host.name,
        mib(needed),
        free >> 20
    );
    (free < needed).then(|| Problem::new(message).hint("make room on that disk"))
}

/// Any member that is still full would raise the alarm again at once.
fn clear_space_alarm(cluster: &Cluster) -> Result<Plan, Refusal> {
    let mut plan = Plan::default();
    if !is_full(cluster) {
        return Ok(plan);
    }
    let mut problems = Problems::default();
    for (host, facts) in membership::voting_hosts(cluster) {
        let quota = facts.etcd_quota();
        let Some(etcd) = facts.etcd.as_ref().filter(|etcd| !etcd.has_room(quota)) else { continue };
        let message = format!(
            "the alarm NOSPACE stays, since etcd on {} still holds {} of its {} MiB",
            host.name,
            mib(etcd.bytes),
            mib(quota)
        );
        problems.push(Problem::new(message).hint(match cluster.may_write(host) {
            true => "raise `etcd.extraArgs.quota-backend-bytes` to twice the size, and `keelson apply`",
            false => "defragment that member too",
        }));
    }
    problems.or_ok(()).map_err(Refusal::Hosts)?;
    let action = Action::ClearSpaceAlarm { through: membership::healthy_voters(cluster) };
    plan.add(Step::new("clear etcd's NOSPACE alarm", action).because(["every member has room again"]));
    Ok(plan)
}

fn move_leader(cluster: &Cluster, name: &Name) -> Result<Plan, Refusal> {
    if !cluster.spec.host(name).is_some_and(|host| host.has(Role::Etcd)) {
        let members = Vec::from_iter(cluster.etcd_hosts.iter().map(|host| host.name.as_str()));
        let problem = Problem::new(format!("the inventory has no etcd host {name}"));
        return Err(Refusal::Input(problem.hint(format!("choose from {}", members.join(", "))).into()));
    }
    let hint = "`keelson status` shows what is wrong";
    if !membership::healthy_voters(cluster).contains(name) {
        return Err(unfit(format!("{name} cannot lead, since it has no healthy member with a vote"), hint));
    }
    let Some(leader) = membership::leader(cluster) else {
        return Err(unfit("etcd's leader is out of reach, and only it can hand over".into(), hint));
    };
    let mut plan = Plan::default();
    if leader.name != *name {
        plan.add(membership::hand_over(&leader.name, vec![name.clone()]).because([format!("to {name}")]));
    }
    Ok(plan)
}
