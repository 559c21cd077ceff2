//! What runs, and what is wrong with it.

use keelson_pki::{Authority, Certificate, Time, date, embedded_pair};
use keelson_plan::{Facts, Observed, is_ready, paths};
use keelson_spec::{Host, Role};
use serde::Serialize;

use crate::Session;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub name: String,
    pub healthy: bool,
    pub api_answers: bool,
    pub etcd_members: Option<usize>,
    pub authorities_expire: Option<String>,
    pub rotation: Option<keelson_pki::Rotation>,
    pub hosts: Vec<HostStatus>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct HostStatus {
    pub name: String,
    pub address: String,
    pub roles: Vec<Role>,
    pub version: Option<String>,
    /// The earliest date among its certificates.
    pub certificates_expire: Option<String>,
    pub faults: Vec<String>,
}

impl Status {
    pub fn of(session: &Session) -> Self {
        let Session { spec, observed, keyring, .. } = session;
        let hosts: Vec<_> = spec.hosts.iter().map(|host| HostStatus::of(host, observed)).collect();
        let authorities = Authority::ALL
            .map(|authority| Certificate::parse(&keyring.authority(authority).signer.certificate));
        Self {
            name: spec.name.to_string(),
            healthy: observed.api.is_some() && hosts.iter().all(|host| host.faults.is_empty()),
            api_answers: observed.api.is_some(),
            etcd_members: observed.members.as_ref().map(Vec::len),
            authorities_expire: authorities
                .iter()
                .flatten()
                .map(|authority| authority.not_after)
                .min()
                .map(date),
            rotation: keyring.rotation,
            hosts,
        }
    }
}

impl HostStatus {
    fn of(host: &Host, observed: &Observed) -> Self {
        let facts = observed.hosts.get(&host.name);
        let node = observed.api.as_ref().and_then(|api| api.nodes.get(host.name.as_str()));
        let expiry = facts.and_then(earliest_expiry);
        let mut faults: Vec<_> = observed
            .unreachable
            .get(&host.name)
            .map(|cause| format!("unreachable: {cause}"))
            .into_iter()
            .collect();
        if let Some(facts) = facts {
            let stopped = facts.started.iter().filter(|unit| !facts.is_active(unit));
            faults
                .extend(stopped.map(|unit| format!("{} is not running", unit.trim_end_matches(".service"))));
            let checks = [
                (facts.started.is_empty(), "not installed"),
                (!facts.pending.is_empty(), "an apply did not finish"),
                (facts.is_active(keelson_plan::ETCD) && !facts.etcd_is_healthy, "etcd is not healthy"),
                (
                    facts.is_active(keelson_plan::API_SERVER) && !facts.api_is_healthy,
                    "the API server is not ready",
                ),
                (expiry.is_some_and(|expiry| expiry <= observed.now), "a certificate has expired"),
                (
                    host.is_node() && observed.api.is_some() && !node.is_some_and(is_ready),
                    "the node is not ready",
                ),
                (node.is_some_and(|node| node["spec"]["unschedulable"] == true), "cordoned"),
            ];
            faults.extend(checks.into_iter().filter(|(is_so, _)| *is_so).map(|(_, fault)| fault.into()));
        }
        let version = facts.and_then(|facts| facts.version_in(keelson_plan::KUBELET, "kubelet"));
        Self {
            name: host.name.to_string(),
            address: host.address.to_string(),
            roles: host.roles.iter().copied().collect(),
            version: version.map(|version| version.to_string()),
            certificates_expire: expiry.map(date),
            faults,
        }
    }
}

fn earliest_expiry(facts: &Facts) -> Option<Time> {
    let admin = facts
        .text(paths::ADMIN_KUBECONFIG)
        .and_then(|text| embedded_pair(&keelson_yaml::load(text, "").ok()?.to_json()));
    let files = facts.files.iter().filter(|(path, _)| path.ends_with(".crt") || path.ends_with(".pem"));
    let texts =
        files.map(|(_, file)| file.text.expose()).chain(admin.iter().map(|pair| pair.certificate.as_str()));
    texts.filter_map(|text| Certificate::parse(text).ok()).map(|certificate| certificate.not_after).min()
}
