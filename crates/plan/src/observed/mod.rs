//! What the hosts, etcd and the API hold now.

pub mod charts;
pub(crate) mod in_force;
pub mod marks;
pub(crate) mod membership;
pub(crate) mod record;
pub(crate) mod snapshot;
pub(crate) mod survey;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;
use keelson_pki::Time;
use keelson_spec::{Arch, Host, Name, Secret, Spec, Version};
use serde_json::Value;

use crate::{Binary, Node, UnitName, paths};

#[derive(Clone, Debug, Default)]
pub struct Observed {
    pub now: Time,
    /// The hosts that answered. Any other is unknown, never empty.
    pub hosts: BTreeMap<Name, Facts>,
    /// The hosts that were asked and did not answer, with the cause.
    pub unreachable: BTreeMap<Name, String>,
    /// None if no member answered.
    pub members: Option<Vec<Member>>,
    /// None if no API server answered.
    pub api: Option<ApiState>,
    /// Why the API gave nothing, although a server was ready.
    pub api_failure: Option<String>,
    /// Of the addresses that were asked after, those at which a service of this cluster runs.
    pub answering: BTreeSet<IpAddr>,
    /// What each host within the limit printed for the [goal's own question](crate::Goal::question).
    pub answers: BTreeMap<Name, String>,
    pub charts: charts::Charts,
}

impl Observed {
    /// Fresh hosts of the commonest kind, for commands that connect to nothing.
    pub fn assumed(spec: &Spec, now: Time) -> Self {
        let hosts = spec.hosts.iter().map(|host| (host.name.clone(), Facts::assumed(host))).collect();
        Self { now, hosts, ..Self::default() }
    }

    pub fn has_mark(&self, mark: &str) -> bool {
        self.hosts.values().any(|facts| facts.pending.contains(mark))
    }

    /// Whether the API answers and etcd has raised no alarm.
    pub fn takes_writes(&self) -> bool {
        self.api.is_some()
            && self.hosts.values().flat_map(|facts| &facts.etcd).all(|etcd| etcd.alarms.is_empty())
    }

    /// A hint about a host that is out of reach. It offers `remove` only while that can work.
    pub fn or_remove(&self, hint: &str, host: &str) -> String {
        match self.api.is_some() && self.members.is_some() {
            true => format!("{hint}; if it is gone for good, `keelson remove {host}`"),
            false => hint.into(),
        }
    }

    /// Whether the cluster has ever run, so that it has data to lose.
    pub fn is_founded(&self) -> bool {
        let has_run = |unit| self.hosts.values().any(|facts| facts.has_started(unit));
        self.members.is_some() || [crate::ETCD, crate::API_SERVER, crate::KUBELET].into_iter().any(has_run)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Facts {
    pub hostname: String,
    pub machine_id: String,
    /// As `uname -m` prints it.
    pub machine: String,
    /// Seconds by which the host's clock is ahead of the operator's.
    pub clock_skew: i64,
    pub cpus: u64,
    pub memory_kib: u64,
    pub has_cgroup_v2: bool,
    pub has_swap: bool,
    /// Whether root lacks CAP_SYS_RESOURCE, as in many system containers.
    pub is_confined: bool,
    pub interfaces: Vec<Interface>,
    /// The routes that Keelson added, as destination and gateway.
    pub routes: BTreeSet<(String, String)>,
    /// The ranges that the host reaches through no router.
    pub segments: Vec<IpNet>,
    pub listening: BTreeSet<u16>,
    pub in_force: crate::InForce,

    /// Of what the survey asked about, that which the host has.
    pub commands: BTreeSet<String>,
    pub packages: BTreeSet<String>,
    pub modules: BTreeSet<String>,
    pub paths: BTreeSet<String>,
    pub sysctls: BTreeMap<String, String>,
    pub free_bytes: BTreeMap<String, u64>,
    pub entries: BTreeMap<String, Vec<String>>,

    /// The files and links that Keelson wrote.
    pub managed: BTreeSet<String>,
    pub files: BTreeMap<String, StoredFile>,
    pub links: BTreeMap<String, String>,
    pub units: BTreeMap<String, UnitState>,
    /// Units whose files were replaced, and which have not been seen healthy since.
    pub pending: BTreeSet<String>,
    /// Whether a command or hook of the user's is running, which it does to its end even if its run has died.
    pub runs_command: bool,
    /// Units that have been seen healthy.
    pub started: BTreeSet<String>,
    /// The size of every file under [`paths::BINARIES`].
    pub staged: BTreeMap<String, u64>,
    pub images: BTreeSet<String>,
    /// The releases that its units and links are set to run.
    pub versions: BTreeMap<Binary, Version>,

    /// What its own member says, with a quorum or without.
    pub etcd: Option<EtcdStatus>,
    pub etcd_is_healthy: bool,
    pub api_is_healthy: bool,

    /// What another installer runs here. Only adoption looks for it.
    pub foreign: Option<crate::adopt::Foreign>,
}

impl Facts {
    fn assumed(host: &Host) -> Self {
        let interface =
            |address: IpAddr| Interface { name: "eth0".into(), address: address.into(), mtu: 1500 };
        let resolvers = StoredFile { mode: 0o644, text: Secret::new("nameserver 192.0.2.53\n") };
        Self {
            hostname: host.name.to_string(),
            machine: if host.arch == Some(Arch::Arm64) { "aarch64" } else { "x86_64" }.into(),
            has_cgroup_v2: true,
            interfaces: host.addresses().map(interface).collect(),
            files: [(paths::RESOLVER_FILES[0].into(), resolvers)].into(),
            ..Self::default()
        }
    }

    pub fn arch(&self) -> Option<Arch> {
        match self.machine.as_str() {
            "x86_64" => Some(Arch::Amd64),
            "aarch64" | "arm64" => Some(Arch::Arm64),
            _ => None,
        }
    }

    pub fn text(&self, path: &str) -> Option<&str> {
        self.files.get(path).map(|file| file.text.expose())
    }

    pub fn is_active(&self, unit: UnitName) -> bool {
        self.units.get(&*unit).is_some_and(|state| state.active)
    }

    /// Whether Keelson wrote the unit's file.
    pub fn manages(&self, unit: UnitName) -> bool {
        self.managed.contains(&paths::unit(unit))
    }

    /// Whether it has ever been seen healthy.
    pub fn has_started(&self, unit: UnitName) -> bool {
        self.started.contains(&*unit)
    }

    pub fn is_pending(&self, unit: UnitName) -> bool {
        self.pending.contains(&*unit)
    }

    pub fn interface_of(&self, address: IpAddr) -> Option<&Interface> {
        self.interfaces.iter().find(|interface| interface.address.addr() == address)
    }

    /// The value that `unit` is set to run with.
    pub fn flag(&self, unit: UnitName, name: &str) -> Option<&str> {
        crate::wanted::unit::flag(self.text(&paths::unit(unit))?, name)
    }

    /// The size at which its etcd stops taking writes.
    pub fn etcd_quota(&self) -> u64 {
        crate::wanted::unit::etcd_quota(self.text(&paths::unit(crate::ETCD)).unwrap_or_default())
    }

    pub fn version(&self, binary: Binary) -> Option<Version> {
        self.versions.get(&binary).copied()
    }
}

#[derive(Clone, Debug)]
pub struct Interface {
    pub name: String,
    pub address: IpNet,
    pub mtu: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct StoredFile {
    pub mode: u32,
    /// It may be a key.
    pub text: Secret,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct UnitState {
    pub active: bool,
    pub enabled: bool,
    pub has_failed: bool,
    /// How often systemd has had to start it again since it was last started by hand.
    pub restarts: u32,
    /// Seconds since its process started.
    pub uptime: i64,
}

impl UnitState {
    /// Restarts add up over months, as whenever a leader loses its lease, so only a recent one counts.
    pub fn keeps_restarting(&self) -> bool {
        self.restarts >= 3 && self.uptime < 60
    }
}

#[derive(Clone, Debug, Default)]
pub struct EtcdStatus {
    pub cluster_id: u64,
    pub member_id: u64,
    pub leader: Option<u64>,
    pub version: String,
    pub bytes: u64,
    /// What would be left of those after defragmenting.
    pub bytes_in_use: u64,
    /// How far its log has come.
    pub index: u64,
    /// Such as `NOSPACE`.
    pub alarms: BTreeSet<String>,
    pub members: Vec<Member>,
}

impl EtcdStatus {
    pub fn leads(&self) -> bool {
        self.leader == Some(self.member_id)
    }

    /// Whether it is far enough from `quota` for a NOSPACE alarm not to return at once.
    pub fn has_room(&self, quota: u64) -> bool {
        self.bytes < quota / 4 * 3
    }
}

/// A member as etcd lists it.
#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    pub id: u64,
    /// Empty until a member that was added has started.
    pub name: String,
    pub peer_urls: Vec<String>,
    pub has_started: bool,
    pub is_learner: bool,
}

impl Member {
    pub fn addresses(&self) -> Vec<IpAddr> {
        let address = |url: &String| url.split_once("://")?.1.parse::<std::net::SocketAddr>().ok();
        self.peer_urls.iter().filter_map(address).map(|address| address.ip()).collect()
    }
}

#[derive(Clone, Debug, Default)]
pub struct ApiState {
    pub nodes: BTreeMap<String, Node>,
    /// Of the objects that the planner asked for by path, those that exist.
    pub objects: BTreeMap<String, Value>,
    /// Of the Helm releases that it asked for, the revisions that are not superseded, oldest first.
    pub revisions: BTreeMap<charts::ReleaseName, Vec<charts::Revision>>,
    /// APIs that clients have called and a later release drops, with that release's minor number.
    pub deprecated_in_use: Vec<(String, u32)>,
}
