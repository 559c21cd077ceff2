//! A timer by which the hosts that hold an authority's key renew their own certificates.
//! Kubelets ask the API for theirs.

use keelson_spec::{Host, Role, Spec};

use crate::cluster::authority_path;
use crate::unit::{CommandLine, Unit};
use crate::{Cluster, Content, File, Service, Tier, Wanted};

const ABOUT: &str = "Renewal of Kubernetes certificates";

pub fn runs_on(spec: &Spec, host: &Host) -> bool {
    spec.certificates.auto_renew && (host.has(Role::ControlPlane) || host.has(Role::Etcd))
}

/// Covers every certificate that is in `wanted` so far.
pub fn add(cluster: &Cluster, host: &Host, wanted: &mut Wanted) {
    if !runs_on(cluster.spec, host) {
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
    let job = Unit::job("keelson-renew.service", ABOUT, &command).file();
    let timer = Service::harmless(Unit::timer("keelson-renew.timer", ABOUT, "daily"), Tier::Host);
    let signers = authorities.into_iter().flat_map(|authority| cluster.signer(authority));
    wanted.services.push(timer.reading([job, script]).reading(signers));
}
