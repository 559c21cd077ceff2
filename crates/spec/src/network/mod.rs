//! The pod network and the cluster's address ranges.

mod ranges;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::checks::Checks;
use crate::{Cidr, Spec, Version, section};

section! {
    pub struct Network {
        pub plugin: Plugin,
        /// One range, or one of each IP family with the main one first.
        pub pod_cidrs: Vec<Cidr> = vec![Cidr::known("10.233.64.0/18")],
        pub service_cidrs: Vec<Cidr> = vec![Cidr::known("10.233.0.0/18")],
        /// The size of each node's share of the IPv4 pod range.
        pub node_prefix: u8 = 24,
        pub node_prefix6: u8 = 120,
        pub cni_plugins_version: Option<Version>,
    }
}

impl Network {
    pub fn node_prefix_in(&self, range: &Cidr) -> u8 {
        if range.is_ipv4() { self.node_prefix } else { self.node_prefix6 }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Plugin {
    /// A bridge on each node and a static route to every other, for hosts on one segment.
    #[default]
    Routed,
    /// The user installs a plugin afterwards.
    None,
}

section! {
    /// One host's own network settings.
    pub struct HostNetwork {
        /// The pods' MTU on this host. By default it follows from the cluster address's interface.
        pub mtu: Option<u32>,
    }
}

pub(crate) fn check(spec: &Spec, checks: &mut Checks) {
    ranges::check(spec, checks);
}
