//! All that running steps draws on.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use keelson_artifacts::Store;
use keelson_pki::Keyring;
use keelson_plan::{Observed, Probe};
use keelson_spec::{Name, Spec};

use crate::deliver::Deliveries;
use crate::http::Http;
use crate::prove::Proofs;
use crate::{Api, Connections};

pub struct Run {
    pub connections: Arc<Connections>,
    pub store: Store,
    pub api: Api,
    pub(crate) spec: Spec,
    pub(crate) http: Arc<Http>,
    pub(crate) proofs: Proofs,
    pub(crate) deliveries: Deliveries,
    pub(crate) etcd: Probe,
    pub(crate) drain_limit: Duration,
    /// When each unit was started, by its host's clock.
    pub(crate) started: Mutex<HashMap<(Name, String), f64>>,
}

impl Run {
    pub fn new(
        spec: &Spec,
        observed: &Observed,
        connections: Arc<Connections>,
        keyring: Arc<Keyring>,
        store: Store,
    ) -> Self {
        let http = Http::new(connections.clone(), keyring);
        let ready =
            observed.hosts.iter().find(|(_, facts)| facts.api_is_healthy).map(|(name, _)| name.clone());
        Self {
            connections,
            store,
            api: Api::new(http.clone(), spec, ready),
            spec: spec.clone(),
            http,
            proofs: Proofs::new(observed),
            deliveries: Deliveries::new(spec, observed),
            etcd: Probe::etcd(spec),
            drain_limit: Duration::from_secs(spec.rollout.drain_timeout_seconds.into()),
            started: Mutex::default(),
        }
    }
}
