//! Which containerd and runc a node gets where the spec leaves that open.

use keelson_artifacts::File as Program;
use keelson_spec::Version;

use super::{CONTAINERD, RUNC};
use crate::{Cluster, Facts, KUBELET, paths};

/// A node keeps what it runs until Kubernetes goes to its next minor release, and a new one gets what the others have.
pub fn release(cluster: &Cluster, name: &str, facts: &Facts) -> Program {
    let catalogue = cluster.catalogue;
    let minor = cluster.spec.kubernetes.version.minor;
    let kept = |facts: &Facts| {
        let is_upgrade = facts.version_in(KUBELET, "kubelet").is_some_and(|kubelet| kubelet.minor != minor);
        running(facts, name).filter(|version| !is_upgrade || *version > catalogue.version(name))
    };
    let version = catalogue.stated_version(name).or_else(|| kept(facts)).unwrap_or_else(|| {
        let others = cluster.control_planes.iter().filter(|_| running(facts, name).is_none());
        catalogue.default_version(name, others.filter_map(|host| kept(cluster.facts(host)?)).min())
    });
    let arch = facts.arch().unwrap_or_default();
    match name {
        "containerd" => catalogue.containerd(version, arch, facts.in_force.has_old_libc),
        _ => catalogue.file_at(name, version, arch),
    }
}

fn running(facts: &Facts, name: &str) -> Option<Version> {
    facts.started.get(CONTAINERD)?;
    if name == "containerd" {
        return facts.version_in(CONTAINERD, name);
    }
    let folder = facts.links.get(RUNC)?.strip_prefix(paths::PROGRAMS)?.strip_prefix("/runc/")?;
    folder.split_once('-')?.0.parse().ok()
}
