//! A timer by which the hosts that hold an authority's key renew their own certificates.
//! Kubelets ask the API for theirs.

use keelson_spec::{Host, Role};

use super::{API_SERVER, ETCD};
use crate::cluster::authority_path;
use crate::unit::{CommandLine, Unit};
use crate::{Cluster, Content, Facts, File, Service, Tier, Wanted};

const ABOUT: &str = "Renewal of Kubernetes certificates";

/// An upgrade restarts the programs that hold these certificates anyway, so it gives them new ones.
pub fn is_due_with_upgrade(cluster: &Cluster, facts: &Facts, path: &str) -> bool {
    let (unit, program) = match path.strip_prefix("/etc/kubernetes/") {
        Some(rest) if rest.starts_with("pki/etcd/") => (ETCD, "etcd"),
        Some(_) => (API_SERVER, "kube-apiserver"),
        None => return false,
    };
    facts.version_in(unit, program).is_some_and(|running| running != cluster.catalogue.version(program))
}

/// Covers every certificate that is in `wanted` so far.
pub fn add(cluster: &Cluster, host: &Host, wanted: &mut Wanted) {
    if !host.has(Role::ControlPlane) && !host.has(Role::Etcd) {
        return;
    }
    let script = File::script("renew", include_str!("../scripts/renew.sh"));
    let mut command = CommandLine::script(&script).words([cluster.spec.certificates.validity_days]);
    let mut authorities = Vec::new();
    for file in wanted.all_files() {
        if let Content::Credential(credential) = &file.content {
            let authority = credential.identity.authority;
            command = command.words([&authority_path(authority), &file.path]);
            authorities.extend((!authorities.contains(&authority)).then_some(authority));
        }
    }
    let mut job = Unit::job("keelson-renew.service", ABOUT, &command);
    if !cluster.spec.certificates.auto_renew {
        // Even then the cluster must not die. The timer runs daily, so it needs a few days.
        let days = (cluster.spec.certificates.validity_days / 10).max(3);
        job = job.environment("SECONDS_LEFT", &(days * 86_400).to_string());
    }
    let timer = Service::harmless(Unit::timer("keelson-renew.timer", ABOUT, "daily"), Tier::Host);
    let signers = authorities.into_iter().flat_map(|authority| cluster.signer(authority));
    wanted.services.push(timer.reading([job.file(), script]).reading(signers));
}
