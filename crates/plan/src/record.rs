//! What each host remembers of its place in the cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use keelson_spec::{Cidr, Name, Role, Spec};
use serde::{Deserialize, Serialize};

use crate::{Facts, File, paths};

const FORMAT: u32 = 1;

/// The fields of the spec that a running cluster cannot change, by name.
pub type Settings = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub format: u32,
    pub cluster_id: String,
    pub name: Name,
    pub address: IpAddr,
    pub roles: BTreeSet<Role>,
    /// This node's share of the pod ranges.
    pub pod_ranges: Vec<Cidr>,
    pub settings: Settings,
}

impl Record {
    pub(crate) fn wanted(cluster: &crate::Cluster, host: &keelson_spec::Host) -> File {
        let record = Self {
            format: FORMAT,
            cluster_id: cluster.keyring.cluster_id.clone(),
            name: host.name.clone(),
            address: host.address,
            roles: host.roles.clone(),
            pod_ranges: cluster.pod_ranges(host).to_vec(),
            settings: cluster.settings.clone(),
        };
        File::json(paths::RECORD, &record).unmanaged()
    }

    /// None on a host that Keelson has not written to.
    pub fn of(facts: &Facts) -> Result<Option<Self>, String> {
        let Some(text) = facts.text(paths::RECORD) else { return Ok(None) };
        let value: serde_json::Value = serde_json::from_str(text).map_err(|error| error.to_string())?;
        match value["format"].as_u64() {
            Some(format) if format > FORMAT.into() => {
                Err(format!("it has format {format}, which needs a newer Keelson"))
            }
            _ => serde_json::from_value(value).map_err(|error| error.to_string()),
        }
    }
}

pub fn joined<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(",")
}

pub fn settings(spec: &Spec) -> Settings {
    let network = &spec.network;
    let prefixes = network.pod_cidrs.iter().map(|range| network.node_prefix_in(range));
    let mut settings: Settings = [
        ("network.podCidrs", joined(&network.pod_cidrs)),
        ("network.serviceCidrs", joined(&network.service_cidrs)),
        ("network.nodePrefix", joined(prefixes)),
        ("dns.domain", spec.dns.domain.to_string()),
        ("dns.address", spec.dns_address().to_string()),
        ("api.port", spec.api.port.to_string()),
        ("etcd.clientPort", spec.etcd.client_port.to_string()),
        ("etcd.peerPort", spec.etcd.peer_port.to_string()),
        ("etcd.dataFolder", spec.etcd.data_folder.to_string()),
        ("containerd.dataFolder", spec.containerd.data_folder.to_string()),
    ]
    .map(|(field, value)| (field.to_owned(), value))
    .into();
    crate::network::fixed_settings(spec, &mut settings);
    settings
}
