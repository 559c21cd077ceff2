//! Releases that upstream no longer supports.

use std::collections::BTreeMap;

use keelson_artifacts::end_of_support;
use keelson_problem::Problem;
use keelson_spec::{Name, Role, Version};

use super::preflight::some_of;
use crate::components::CONTAINERD;
use crate::{Cluster, ETCD, KUBELET, Observed};

/// The unit, its program, what people call it, and the way on.
const COMPONENTS: [(&str, &str, &str, &str); 3] = [
    (
        KUBELET,
        "kubelet",
        "Kubernetes",
        "raise `kubernetes.version`, in a running cluster by one minor release at a time",
    ),
    (ETCD, "etcd", "etcd", "raise `etcd.version`"),
    (CONTAINERD, "containerd", "containerd", "set `containerd.version` to a supported release"),
];

/// Of what the hosts run now.
pub fn ended_support(observed: &Observed) -> Vec<Problem> {
    notes(observed, |unit, program| {
        observed
            .hosts
            .iter()
            .filter_map(|(name, facts)| Some((name, facts.version_in(unit, program)?)))
            .collect()
    })
}

/// Of what they will run after the plan.
pub fn planned(cluster: &Cluster) -> Vec<Problem> {
    notes(cluster.observed, |unit, program| {
        let hosts = cluster
            .seen()
            .filter(|(host, _)| if unit == ETCD { host.has(Role::Etcd) } else { host.is_node() });
        hosts.map(|(host, facts)| (&host.name, cluster.program(program, facts).version)).collect()
    })
}

fn notes<'a>(observed: &Observed, releases: impl Fn(&str, &str) -> Vec<(&'a Name, Version)>) -> Vec<Problem> {
    let (today, mut notes) = (keelson_pki::date(observed.now), Vec::new());
    for (unit, program, title, hint) in COMPONENTS {
        let mut ended: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (host, version) in releases(unit, program) {
            if let Some(day) = end_of_support(program, version).filter(|day| **day < *today) {
                ended.entry((version.major, version.minor, day)).or_default().push(host);
            }
        }
        notes.extend(ended.into_iter().map(|((major, minor, day), hosts)| {
            Problem::new(format!(
                "upstream's support for {title} {major}.{minor} ended on {day} ({})",
                some_of(&hosts)
            ))
            .hint(hint)
        }));
    }
    notes
}
