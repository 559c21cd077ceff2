//! Whose hosts these are, and where the cluster's keys lie.

use keelson_pki::Keyring;
use keelson_problem::{Problem, Problems};
use keelson_spec::{Role, Spec};

use crate::{ETCD, Facts, Goal, Inputs, KUBELET, Observed, Record, Refusal, paths};

fn unreachable(observed: &Observed) -> impl Iterator<Item = Problem> {
    observed.unreachable.iter().map(|(name, cause)| Problem::new(format!("cannot reach {name}: {cause}")))
}

fn unreadable(name: &str, path: &str, cause: impl std::fmt::Display) -> Problem {
    Problem::new(format!("cannot use {path} on {name}: {cause}"))
}

/// The newest keyring on any host. None only if every control plane answered and has none.
pub fn find_keyring(spec: &Spec, observed: &Observed) -> Result<Option<Keyring>, Refusal> {
    let mut problems = Problems::default();
    let mut found = Vec::new();
    for (name, facts) in &observed.hosts {
        match facts.text(paths::KEYRING).map(Keyring::parse) {
            Some(Ok(keyring)) => found.push(keyring),
            Some(Err(cause)) => problems.push(unreadable(name, paths::KEYRING, cause)),
            None => {}
        }
    }
    let newest = found.into_iter().max_by_key(|keyring| (keyring.generation, keyring.changed));
    if newest.is_none()
        && spec.hosts_with(Role::ControlPlane).any(|host| !observed.hosts.contains_key(&host.name))
    {
        problems.0.extend(unreachable(observed));
        if let Some(last) = problems.0.last_mut() {
            last.hint = Some(
                "no control plane that answered has the cluster's keys, and one that did not may".into(),
            );
        }
    }
    problems.or_ok(newest).map_err(Refusal::Hosts)
}

fn sign_of_a_cluster(spec: &Spec, facts: &Facts) -> Option<String> {
    let paths = paths::SIGNS_OF_A_CLUSTER.map(String::from).into_iter().chain([paths::etcd_log(spec)]);
    let file = paths.into_iter().find(|path| facts.paths.contains(path)).map(|path| format!("it has {path}"));
    file.or([KUBELET, ETCD]
        .into_iter()
        .find(|unit| facts.is_active(unit))
        .map(|unit| format!("it runs {unit}")))
}

/// Every host must be blank or belong to the keyring's cluster.
pub fn check(inputs: Inputs) -> Result<(), Problems> {
    let Inputs { spec, observed, keyring, goal, .. } = inputs;
    if observed.hosts.values().any(|facts| facts.pending.contains(crate::adopt::UNFINISHED)) {
        let problem = Problem::new("the adoption of this cluster is not finished");
        return Err(problem.hint("run `keelson adopt` again").into());
    }
    let mut problems = Problems::default();
    let keeper = observed.hosts.iter().find(|(_, facts)| {
        facts
            .text(paths::KEYRING)
            .is_some_and(|text| Keyring::parse(text).is_ok_and(|own| own.cluster_id == keyring.cluster_id))
    });
    let mut clusters = std::collections::BTreeMap::new();
    for (name, facts) in &observed.hosts {
        let own_keyring = facts.text(paths::KEYRING).and_then(|text| Keyring::parse(text).ok());
        let id = match Record::of(facts) {
            Err(cause) => {
                problems.push(unreadable(name, paths::RECORD, cause));
                continue;
            }
            Ok(Some(record)) if record.name != *name => {
                let message = format!("the host listed as {name} is the cluster's {}", record.name);
                let hint =
                    format!("check its address; to rename a node, `keelson remove {}` first", record.name);
                problems.push(Problem::new(message).hint(hint));
                continue;
            }
            Ok(record) => record.map(|record| record.cluster_id).or(own_keyring.map(|own| own.cluster_id)),
        };
        match (id, sign_of_a_cluster(spec, facts)) {
            (Some(id), _) => drop(clusters.entry(id).or_insert(name)),
            (None, Some(sign)) => problems.push(
                Problem::new(format!("{name} is part of a cluster that Keelson did not build: {sign}"))
                    .hint("take that cluster over with `keelson adopt`, or wipe the host with the tool that built it"),
            ),
            (None, None) => {}
        }
    }
    let stranger = clusters.iter().find(|(id, _)| **id != keyring.cluster_id).map(|(_, name)| name);
    match (clusters.values().collect::<Vec<_>>().as_slice(), stranger) {
        ([one, another, ..], _) => problems.push(
            Problem::new(format!("{one} and {another} belong to two different clusters"))
                .hint("check the addresses; `keelson adopt` and `keelson apply` take one cluster at a time"),
        ),
        (_, Some(name)) if matches!(goal, Goal::Restore { .. }) => {
            let message = format!("{name} belongs to another cluster than the backup's");
            problems.push(Problem::new(message).hint("check the inventory, or wipe that cluster with `keelson reset`"));
        }
        (_, Some(name)) if !matches!(goal, Goal::Reset) => problems.push(
            Problem::new(format!("{name} belongs to a cluster whose keys are on none of the listed control planes"))
                .hint("list its control planes, bring it back with `keelson restore`, or wipe it with `keelson reset`"),
        ),
        _ => {}
    }
    // A cluster that exists carries on past a dead host. One that is being made or wiped does not.
    if (keeper.is_none() && matches!(goal, Goal::Converge | Goal::Renew)) || matches!(goal, Goal::Reset) {
        problems.0.extend(unreachable(observed));
    }
    problems.or_ok(())
}
