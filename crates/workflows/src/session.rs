//! One command's view of a cluster.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Result, ensure};
use keelson_execute::Stop;
use keelson_pki::Keyring;
use keelson_plan::{Cluster, Goal, Inputs, Observed, delivery, find_keyring, objects};
use keelson_spec::{Host, Name, Role, Spec};

use crate::{Console, Fleet, Supplies};

/// The hosts to read. The control planes and etcd members are always among them.
#[derive(Clone, Default)]
pub struct Access {
    /// Whether to lock the cluster, in order to change it.
    pub locks: bool,
    /// The only hosts that may be written to, and the only workers that are read.
    pub limit: Option<BTreeSet<Name>>,
}

impl Access {
    pub const READ: Self = Self { locks: false, limit: None };
    pub const CHANGE: Self = Self { locks: true, limit: None };

    #[must_use]
    pub fn within(self, limit: Option<BTreeSet<Name>>) -> Self {
        Self { limit, ..self }
    }

    #[must_use]
    pub fn without_workers(self) -> Self {
        self.within(Some(BTreeSet::new()))
    }
}

pub struct Session {
    pub spec: Spec,
    pub observed: Observed,
    /// The cluster's keys, or new ones where it has none.
    pub keyring: Arc<Keyring>,
    pub has_keys: bool,
    pub supplies: Box<dyn Supplies>,
    pub(crate) fleet: Rc<dyn Fleet>,
    pub(crate) console: Rc<dyn Console>,
    pub(crate) limit: Option<BTreeSet<Name>>,
    pub(crate) stop: Stop,
}

pub(crate) fn is_control_host(host: &Host) -> bool {
    host.has(Role::ControlPlane) || host.has(Role::Etcd)
}

impl Session {
    pub async fn open(
        spec: Spec,
        Access { locks, limit }: Access,
        fleet: Rc<dyn Fleet>,
        supplies: Box<dyn Supplies>,
        console: Rc<dyn Console>,
    ) -> Result<Self> {
        let stop = Stop::default();
        let is_read = |host: &&Host| {
            is_control_host(host) || limit.as_ref().is_none_or(|limit| limit.contains(&host.name))
        };
        let hosts: Vec<_> = spec.hosts.iter().filter(is_read).collect();
        let observed = fleet.connect(&spec, &hosts, locks.then_some(&stop)).await?;
        let found = find_keyring(&spec, &observed)?;
        let has_keys = found.is_some();
        let keyring = Arc::new(found.map_or_else(|| Keyring::generate(observed.now), Ok)?);
        fleet.use_keys(&spec, &observed, keyring.clone());
        Ok(Self { spec, observed, keyring, has_keys, supplies, fleet, console, limit, stop })
    }

    pub fn require_cluster(&self) -> Result<()> {
        ensure!(self.has_keys, "these hosts hold no cluster of Keelson's\n  hint: `keelson apply` makes one");
        Ok(())
    }

    /// Reads the health of a cluster that must exist.
    pub async fn visit(&mut self) -> Result<()> {
        self.require_cluster()?;
        self.observe_cluster(&[]).await
    }

    /// Plans with this keyring from now on.
    pub(crate) fn use_keyring(&mut self, keyring: Keyring) {
        self.keyring = Arc::new(keyring);
        self.fleet.use_keys(&self.spec, &self.observed, self.keyring.clone());
    }

    pub(crate) async fn look_again(&mut self) -> Result<()> {
        self.observed = self.fleet.look_again(&self.spec).await?;
        self.fleet.use_keys(&self.spec, &self.observed, self.keyring.clone());
        Ok(())
    }

    pub async fn observe_cluster(&mut self, paths: &[String]) -> Result<()> {
        self.fleet.observe_cluster(&self.spec, &mut self.observed, paths).await
    }

    pub(crate) fn inputs<'a>(&'a self, goal: &'a Goal) -> Inputs<'a> {
        let Self { spec, observed, keyring, supplies, limit, .. } = self;
        let (catalogue, manifests) = (supplies.catalogue(), supplies.manifests());
        Inputs { spec, observed, keyring, catalogue, manifests, limit: limit.as_ref(), goal }
    }

    /// Reads what planning needs beyond the hosts' facts, and the objects at `more_paths`.
    pub(crate) async fn observe(&mut self, goal: &Goal, more_paths: &[&str]) -> Result<()> {
        let mut paths = Vec::from_iter(more_paths.iter().map(ToString::to_string));
        if matches!(goal, Goal::Converge | Goal::Renew | Goal::Restore { .. }) {
            self.supplies.fetch_manifests(&self.spec).await?;
            let cluster = Cluster::new(self.inputs(goal))?;
            for group in cluster.groups()? {
                paths.extend(group.objects.iter().map(objects::path));
                paths.extend(group.replaces.iter().map(ToString::to_string));
            }
            paths.extend(keelson_plan::watched_paths(&cluster));
            let needs =
                delivery::kinds(&cluster).iter().map(|hosts| delivery::needs(&cluster, hosts[0])).collect();
            self.supplies.pin(needs).await?;
        }
        if matches!(goal, Goal::Reset) {
            return Ok(());
        }
        self.observe_cluster(&paths).await
    }

    pub(crate) fn note(&self, message: impl ToString) {
        self.console.note(&message.to_string());
    }
}
