//! The pod network. The rest of the planner knows the plugins only through these functions.

mod routed;

use keelson_problem::Problems;
use keelson_spec::{Host, Plugin, Spec};

pub use routed::Routes;

use crate::cluster::https;
use crate::objects::Group;
use crate::{Cluster, Facts, Settings, Survey, Wanted};

/// The catalogue's names of the release manifests that `groups` reads.
pub fn manifests_needed(_: &Spec) -> Vec<&'static str> {
    Vec::new()
}

/// Where clients outside the cluster find the API, given a control plane that is up.
pub fn api_server_url(spec: &Spec, healthy: &Host) -> String {
    https(healthy.address, spec.api.port.0)
}

/// The API's shared names and addresses, for its certificate.
pub fn api_names(_: &Spec) -> Vec<String> {
    Vec::new()
}

pub fn commands(spec: &Spec, _: &Host) -> Vec<&'static str> {
    if spec.network.plugin == Plugin::Routed { vec!["nft"] } else { Vec::new() }
}

pub fn survey(_: &Spec, _: &Host, _: &mut Survey) {}

/// Whether Keelson brings a network, without which no node becomes ready.
pub fn is_installed(spec: &Spec) -> bool {
    spec.network.plugin != Plugin::None
}

pub fn fixed_settings(spec: &Spec, settings: &mut Settings) {
    if is_installed(spec) {
        settings.insert("network.plugin".into(), format!("{:?}", spec.network.plugin).to_lowercase());
    }
}

/// What the plugin needs of the hosts and the live cluster.
pub fn check(cluster: &Cluster, problems: &mut Problems) {
    if cluster.spec.network.plugin == Plugin::Routed {
        routed::check(cluster, problems);
    }
}

pub fn add(cluster: &Cluster, host: &Host, facts: &Facts, wanted: &mut Wanted) {
    if cluster.spec.network.plugin == Plugin::Routed {
        routed::add(cluster, host, facts, wanted);
    }
}

pub fn groups(_: &Cluster) -> Result<Vec<Group>, Problems> {
    Ok(Vec::new())
}
