//! Putting a snapshot in the place of etcd's data, on the same hosts or new ones.

use std::path::Path;

use keelson_problem::{Problem, Problems};

use super::converge::spread_keys;
use super::remove::stop_control_plane;
use crate::changes::Changes;
use crate::checks::{identity, preflight};
use crate::components::etcd::peer_url;
use crate::record::joined;
use crate::step::script;
use crate::{
    Action, Cluster, ETCD, File, Plan, Record, Refusal, Settings, Step, StepId, Write, delivery, paths,
};

/// Nothing stops until every member has unpacked the snapshot, and nothing starts until all have switched to it.
pub fn plan(cluster: &Cluster, snapshot: &Path, settings: Option<&Settings>) -> Result<Plan, Refusal> {
    let spec = cluster.spec;
    let mut problems = Problems::default();
    identity::check(cluster, &mut problems);
    if let Some(settings) = settings.filter(|_| problems.is_empty()) {
        // Where new hosts keep their files, and etcd's own ports, are nothing to the snapshot.
        let mut settings = settings.clone();
        settings.retain(|field, _| !field.starts_with("etcd.") && !field.starts_with("containerd."));
        identity::check_settings(cluster, &settings, &mut problems);
    }
    problems.or_ok(()).map_err(Refusal::Input)?;

    let mut problems = Problems::default();
    let mut control_hosts = [&cluster.etcd_hosts[..], &cluster.control_planes].concat();
    control_hosts.sort_by_key(|host| &host.name);
    control_hosts.dedup_by_key(|host| &host.name);
    for host in control_hosts.iter().filter(|host| !cluster.may_write(host)) {
        let hint =
            "a restore needs every control plane and etcd member; take one that is gone out of the inventory";
        problems.push(Problem::new(format!("cannot reach {}", host.name)).hint(hint));
    }
    let members =
        cluster.etcd_hosts.iter().filter_map(|host| Some(Changes::new(cluster, host, cluster.facts(host)?)));
    let members: Vec<_> = members.collect();
    preflight::check(cluster, &members, &mut problems);
    problems.or_ok(()).map_err(Refusal::Hosts)?;

    let mut plan =
        Plan { sequel: Some("the cluster then starts from the restored data".into()), ..Plan::default() };
    let staged = delivery::stage(cluster, &members, &mut plan);
    let peers = joined(
        cluster.etcd_hosts.iter().map(|host| format!("{}={}", host.member_name(), peer_url(spec, host))),
    );
    let unpack = members.iter().zip(staged).map(|(Changes { host, facts, .. }, staged)| {
        let etcd = cluster.program("etcd", facts);
        let arguments = [
            etcd.program("etcdutl"),
            spec.etcd.data_folder.to_string(),
            format!("--name={}", host.member_name()),
            format!("--initial-advertise-peer-urls={}", peer_url(spec, host)),
            format!("--initial-cluster={peers}"),
            // A new token makes a new cluster ID, so that a member with the old data cannot join.
            format!("--initial-cluster-token={}-{}", cluster.keyring.cluster_id, cluster.observed.now),
        ];
        let action = Action::Upload { source: snapshot.into(), script: script!("restore-unpack", arguments) };
        Step::on(&host.name, "unpack the snapshot", action).needing(staged.get(&etcd.folder()).copied())
    });
    let unpack: Vec<_> = unpack.collect();

    let mut previous: Vec<StepId> = spread_keys(cluster, &mut plan).into_iter().collect();
    let mut together = |steps: Vec<Step>| {
        previous = steps.into_iter().map(|step| plan.add(step.needing(previous.iter().copied()))).collect();
    };
    let on = |hosts: &[&keelson_spec::Host], title: &str, action: &dyn Fn(&keelson_spec::Host) -> Action| {
        hosts.iter().map(|host| Step::on(&host.name, title, action(host))).collect::<Vec<_>>()
    };
    together(unpack);
    together(on(&control_hosts, "mark the restore as begun", &|host| {
        let files = vec![Record::wanted(cluster, host), File::text(paths::RESTORING, "").unmanaged()];
        Action::Write(Write { files, ..Write::default() })
    }));
    together(on(&cluster.control_planes, "stop the control plane", &|_| Action::Run(stop_control_plane())));
    together(on(&cluster.etcd_hosts, "stop etcd", &|_| Action::Run(script!("stop", [ETCD]))));
    together(on(&cluster.etcd_hosts, "switch to the restored data, keeping the old beside it", &|_| {
        Action::Run(script!("restore-swap", [&spec.etcd.data_folder]))
    }));
    together(on(&control_hosts, "mark the restore as done", &|_| {
        Action::Write(Write { delete: vec![paths::RESTORING.into()], ..Write::default() })
    }));
    Ok(plan)
}
