//! Where clients find the Kubernetes API.

use crate::checks::Checks;
use crate::{Port, Spec, Text, section};

section! {
    pub struct Api {
        /// The API servers' port, and that of each worker's local balancer.
        pub port: Port = Port(6443),
        /// More names and addresses for the API's certificate.
        pub extra_names: Vec<Text>,
    }
}

pub(crate) fn check(spec: &Spec, checks: &mut Checks) {
    for (index, name) in spec.api.extra_names.iter().enumerate() {
        let is_name = name.trim_start_matches("*.").to_lowercase().parse::<crate::Name>().is_ok();
        if !is_name && name.parse::<std::net::IpAddr>().is_err() {
            let message = format!("{:?} is neither a DNS name nor an address", name.as_str());
            checks.fail(&format!("api.extraNames.{index}"), message, "leave out any scheme or port");
        }
    }
}
