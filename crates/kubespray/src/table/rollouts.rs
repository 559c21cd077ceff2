//! How changes roll out.

use super::{Rule, custom, field, no_effect, noted};
use crate::mapping::Kind::{List, Seconds, Switch};
use crate::mapping::{Mapper, text_of};

pub(super) const RULES: &[Rule] = &[
    field("drain_nodes", "rollout.drain", Switch),
    field("drain_timeout", "rollout.drainTimeoutSeconds", Seconds),
    custom("serial", "rollout.workerPercent", serial)
        .says("a number of hosts becomes their share; of a list, the smallest counts"),
    noted(
        "upgrade_node_confirm upgrade_node_pause_seconds upgrade_node_post_upgrade_*",
        "Keelson waits until a node is healthy and does not pause; go one host at a time with --limit",
    ),
    noted(
        "drain_* upgrade_node_* allow_ungraceful_removal",
        "a drain gives every pod its own grace period, and stops the rollout if it fails",
    ),
    no_effect("delete_node_* upgrade_cluster_setup upgrade_post_*", "they steer Kubespray's own tasks"),
];

fn serial(mapper: &mut Mapper) {
    let Some(serial) = mapper.get_as("serial", List) else { return };
    let workers = mapper.members.iter().filter(|host| !host.is_control_plane && !host.is_etcd).count().max(1);
    let percent = |batch: &serde_json::Value| {
        let text = text_of(batch);
        if let Some(percent) = text.strip_suffix('%') {
            return percent.trim().parse().ok();
        }
        // To Ansible, no positive number means all hosts at once.
        let hosts =
            usize::try_from(text.parse::<i64>().ok()?).ok().filter(|hosts| *hosts > 0).unwrap_or(workers);
        let least = if hosts == 1 { 1 } else { hosts.min(workers).saturating_mul(100).div_ceil(workers) };
        Some(if workers * least / 100 > hosts { least - 1 } else { least })
    };
    let batches: Option<Vec<usize>> = serial.value.as_array().into_iter().flatten().map(percent).collect();
    match batches.as_ref().and_then(|batches| batches.iter().min()) {
        Some(&smallest) => {
            if smallest == 0 || batches.iter().flatten().any(|batch| *batch != smallest) {
                mapper.note(
                    &serial,
                    format!("`serial` becomes batches of {}% of the workers", smallest.max(1)),
                );
            }
            mapper.set("rollout.workerPercent", &serial.with(smallest.clamp(1, 100)));
        }
        None => mapper.invalid(&serial, "a number of hosts, or a share such as 20%"),
    }
}
