//! Hosts, etcd and an API that are only data, and what each action does to them.

use std::collections::{BTreeMap, BTreeSet};

use keelson_artifacts::Catalogue;
use keelson_pki::Keyring;
use keelson_plan::delivery::Delivery;
use keelson_plan::*;
use keelson_spec::{Draft, Host, Name, Secret, Spec};
use serde_json::{Value, json};

const FIRST_START: &str = "/run/keelson/etcd-first-start";

pub fn name(text: &str) -> Name {
    text.parse().unwrap()
}

/// Hosts whose names give their roles: `c` control plane, `e` etcd, `w` worker, then a number that is unique.
pub fn spec(hosts: &[impl AsRef<str>], assignments: &[&str]) -> Spec {
    let host = |name: &str| {
        let (letters, number) = name.split_at(name.find(|c: char| c.is_ascii_digit()).unwrap());
        let roles = [('c', "control-plane"), ('e', "etcd"), ('w', "worker")];
        let roles: Vec<_> =
            roles.iter().filter(|(letter, _)| letters.contains(*letter)).map(|(_, role)| role).collect();
        let address = std::net::Ipv4Addr::from(0x0a00_0000 + number.parse::<u32>().unwrap());
        json!({"name": name, "address": address, "roles": roles})
    };
    let hosts: Vec<_> = hosts.iter().map(|each| host(each.as_ref())).collect();
    let value = json!({"hosts": hosts, "network": {"plugin": "routed"}, "kubernetes": {"version": "1.33.4"}, "etcd": {"version": "3.5.33"}});
    let mut draft = Draft { value, ..Draft::default() };
    assignments.iter().for_each(|assignment| draft.assign(assignment));
    draft.build().unwrap()
}

/// What etcd's members hold and do, beside being members.
#[derive(Clone, Default)]
pub struct Etcd {
    /// It leads for as long as it runs.
    pub elected: Option<Name>,
    /// For how many more looks no member is healthy.
    pub election_looks: u32,
    /// Bytes beyond those of a new cluster.
    pub data: u64,
    pub history: u64,
    /// The members whose files are larger than that, with their sizes.
    pub bloated: BTreeMap<Name, u64>,
    /// It answers nobody meanwhile.
    pub defragmenting: Option<Name>,
}

impl Etcd {
    pub fn in_use(&self) -> u64 {
        (3 << 20) + self.data + self.history
    }
}

#[derive(Clone)]
pub struct World {
    pub spec: Spec,
    pub now: i64,
    pub hosts: BTreeMap<Name, Facts>,
    pub down: BTreeSet<Name>,
    pub members: Vec<Member>,
    pub api: ApiState,
    /// The etcd cluster of each member that is not in the first one.
    pub etcd_clusters: BTreeMap<Name, u64>,
    pub alarms: BTreeSet<String>,
    pub etcd: Etcd,
    pub turns: crate::turns::Turns,
    /// The members of the snapshot that was unpacked last.
    unpacked: Vec<Member>,
    pub limit: Option<BTreeSet<Name>>,
    /// The names of the keys with which Secrets are stored.
    pub secrets: BTreeSet<String>,
    /// The files that each unit found when it last started.
    read_at_start: BTreeMap<(Name, String), BTreeMap<String, StoredFile>>,
}

impl World {
    pub fn new(spec: Spec) -> Self {
        let (hosts, down, members, api, read_at_start) = Default::default();
        let mut world = Self {
            spec: spec.clone(),
            now: 1_800_000_000,
            hosts,
            down,
            members,
            api,
            etcd_clusters: BTreeMap::new(),
            alarms: BTreeSet::new(),
            etcd: Default::default(),
            turns: Default::default(),
            unpacked: Vec::new(),
            limit: None,
            secrets: BTreeSet::new(),
            read_at_start,
        };
        world.want(spec);
        world
    }

    pub fn installed(spec: Spec) -> Self {
        let mut world = Self::new(spec);
        world.run_in_order();
        world
    }

    /// Changes the inventory. Hosts that are new to it are blank.
    pub fn want(&mut self, spec: Spec) {
        for (host, mut facts) in spec.hosts.iter().map(|host| (host, Self::blank(host))) {
            let asked = survey(&spec, host);
            facts.interfaces[0].address = ipnet::IpNet::new(host.address, 16).unwrap();
            facts.paths.insert("/run/systemd/system".into());
            let facts = self.hosts.entry(host.name.clone()).or_insert(facts);
            facts.commands.extend(asked.commands);
            facts.modules.extend(asked.modules);
        }
        self.spec = spec;
    }

    fn blank(host: &Host) -> Facts {
        Observed::assumed(&Spec { hosts: vec![host.clone()], ..Spec::default() }, 0)
            .hosts
            .pop_first()
            .unwrap()
            .1
    }

    pub fn facts(&mut self, host: &str) -> &mut Facts {
        self.hosts.get_mut(host).unwrap()
    }

    pub fn facts_of(&self, host: &str) -> &Facts {
        &self.hosts[host]
    }

    pub fn wipe(&mut self, host: &str) {
        self.etcd_clusters.remove(host);
        let mut kept = self.hosts.remove(host).map(|facts| facts.entries).unwrap_or_default();
        kept.values_mut().for_each(|names| names.retain(|name| name != "member"));
        self.want(self.spec.clone());
        self.hosts.get_mut(host).into_iter().for_each(|facts| facts.entries = kept.clone());
    }

    pub fn runs(&self, host: &Name, unit: UnitName) -> bool {
        !self.down.contains(host) && self.hosts[host].is_active(unit)
    }

    fn peer_url(&self, host: &Name) -> String {
        format!("https://{}:2380", self.hosts[host].interfaces[0].address.addr())
    }

    pub fn voters(&self) -> Vec<&Name> {
        let votes = |host: &&Name| {
            self.members.iter().any(|member| !member.is_learner && member.peer_urls[0] == self.peer_url(host))
        };
        self.hosts.keys().take_while(|host| !host.starts_with('w')).filter(votes).collect()
    }

    pub fn leader(&self) -> Option<&Name> {
        let running: Vec<_> = self.voters().into_iter().filter(|host| self.runs(host, ETCD)).collect();
        let elected = running.iter().find(|host| Some(**host) == self.etcd.elected.as_ref());
        elected.or(running.first()).copied().filter(|_| self.has_quorum())
    }

    fn member_id(&self, host: &Name) -> Option<u64> {
        self.members.iter().find(|member| member.peer_urls[0] == self.peer_url(host)).map(|member| member.id)
    }

    pub fn has_quorum(&self) -> bool {
        let answers = |host: &&Name| self.runs(host, ETCD) && self.etcd.defragmenting.as_ref() != Some(*host);
        let running = self.voters().into_iter().filter(answers).count();
        self.etcd.election_looks == 0
            && running > self.members.iter().filter(|member| !member.is_learner).count() / 2
    }

    fn is_healthy(&self, host: &Name, unit: UnitName) -> bool {
        let has_own_etcd = self.hosts[host].manages(ETCD);
        self.runs(host, unit)
            && match unit {
                ETCD => self.has_quorum() && self.voters().contains(&host),
                API_SERVER if has_own_etcd => self.is_healthy(host, ETCD),
                API_SERVER => self.has_quorum(),
                _ => true,
            }
    }

    pub fn api_answers(&self) -> bool {
        self.hosts.keys().any(|host| self.is_healthy(host, API_SERVER))
    }

    pub fn observe(&self) -> Observed {
        let mut observed = Observed { now: self.now, ..Observed::default() };
        for Host { name: host, address, maintenance, .. } in &self.spec.hosts {
            let is_mistyped =
                !self.hosts[host].started.is_empty() && self.hosts[host].interface_of(*address).is_none();
            if self.down.contains(host) || is_mistyped || *maintenance {
                observed.unreachable.insert(host.clone(), "it is off".into());
                continue;
            }
            let (etcd_is_healthy, api_is_healthy) =
                (self.is_healthy(host, ETCD), self.is_healthy(host, API_SERVER));
            let etcd = self.runs(host, ETCD).then(|| EtcdStatus {
                cluster_id: self.etcd_clusters.get(host).copied().unwrap_or(1),
                member_id: self.member_id(host).unwrap_or(0),
                leader: self.leader().and_then(|leader| self.member_id(leader)),
                bytes: self.etcd.bloated.get(host).copied().unwrap_or(self.etcd.in_use()),
                bytes_in_use: self.etcd.in_use(),
                alarms: self.alarms.clone(),
                members: self.members.clone(),
                ..EtcdStatus::default()
            });
            observed.hosts.insert(
                host.clone(),
                Facts { etcd, etcd_is_healthy, api_is_healthy, ..self.hosts[host].clone() },
            );
        }
        observed.members =
            observed.hosts.values().any(|facts| facts.etcd_is_healthy).then(|| self.members.clone());
        observed.api = observed.hosts.values().any(|facts| facts.api_is_healthy).then(|| self.api.clone());
        observed
    }

    pub fn with_inputs<T>(
        &self,
        goal: &Goal,
        work: impl FnOnce(Inputs) -> Result<T, Refusal>,
    ) -> Result<(T, Keyring), String> {
        let (spec, observed) = (&self.spec, &self.observe());
        let found = find_keyring(spec, observed).map_err(|refusal| refusal.to_string())?;
        let keyring = found.unwrap_or_else(|| Keyring::generate(self.now).unwrap());
        let (catalogue, manifests) = (&Catalogue::new(spec).unwrap(), &BTreeMap::new());
        let result = work(Inputs {
            spec,
            observed,
            keyring: &keyring,
            catalogue,
            manifests,
            limit: self.limit.as_ref(),
            goal,
        });
        Ok((result.map_err(|refusal| refusal.to_string())?, keyring))
    }

    pub fn plan(&self, goal: &Goal) -> Result<(Plan, Keyring), String> {
        self.with_inputs(goal, plan)
    }

    pub fn assert_settled(&self) {
        let (plan, _) = self.plan(&Goal::Converge).unwrap();
        assert_eq!(plan.changes().map(|step| (&step.host, &step.title)).collect::<Vec<_>>(), []);
        let check = |inputs: Inputs| {
            let cluster = Cluster::new(inputs)?;
            for host in
                self.spec.hosts.iter().filter(|host| !self.down.contains(&host.name) && self.limit.is_none())
            {
                for service in cluster.wanted(host).services {
                    let (now, then) = (
                        &self.hosts[&host.name].files,
                        &self.read_at_start[&(host.name.clone(), service.unit.into())],
                    );
                    let stale = service.files.iter().find(|file| now.get(&file.path) != then.get(&file.path));
                    assert!(
                        stale.is_none(),
                        "{} on {} runs with an old {}",
                        service.unit,
                        host.name,
                        stale.unwrap().path
                    );
                }
            }
            Ok(())
        };
        self.with_inputs(&Goal::Converge, check).unwrap();
        assert!(
            self.hosts.iter().all(|(name, facts)| facts.pending.is_empty() || self.spec.host(name).is_none())
        );
        assert!(self.cordoned().is_empty() && self.members.iter().all(|member| !member.is_learner));
    }

    fn cordoned(&self) -> Vec<Name> {
        let nodes = self.api.nodes.iter().filter(|(_, node)| nodes::is_cordoned_by_keelson(node));
        nodes.map(|(node, _)| name(node)).collect()
    }

    /// The control hosts and the workers that are cordoned or in the middle of a restart.
    pub fn out_of_service(&self) -> (usize, usize) {
        let is_restarting =
            |facts: &Facts| facts.started.iter().any(|unit| !facts.is_active(UnitName::observed(unit)));
        let cordoned = self.cordoned();
        let out = self
            .spec
            .hosts
            .iter()
            .filter(|host| is_restarting(&self.hosts[&host.name]) || cordoned.contains(&host.name));
        let (workers, control): (Vec<_>, Vec<_>) = out.partition(|host| !host.is_control_host());
        (control.len(), workers.len())
    }

    /// The names of the encryption keys that each running API server read at its start. It writes with the first.
    pub fn keys_in_force(&self) -> Vec<Vec<String>> {
        let keys = |host: &Name| {
            let config =
                &self.read_at_start[&(host.clone(), API_SERVER.into())]["/etc/kubernetes/encryption.yaml"];
            let names = config.text.expose().lines().filter_map(|line| line.split_once("name: "));
            names.map(|(_, name)| name.to_owned()).collect()
        };
        self.hosts.keys().filter(|host| self.is_healthy(host, API_SERVER)).map(keys).collect()
    }

    /// Runs a plan front to back without checks, which stays quick for many hosts.
    pub fn run_in_order(&mut self) {
        let (plan, keyring) = self.plan(&Goal::Converge).unwrap();
        let mut waiting = Vec::new();
        for step in &plan.steps {
            self.begin(step.host.as_ref(), &step.action);
            waiting.push(step);
            waiting.retain(|step| !self.end(step.host.as_ref(), &step.action, &keyring));
        }
        assert!(waiting.is_empty());
    }

    pub fn begin(&mut self, host: Option<&Name>, action: &Action) {
        if let (Action::Start { unit, verb: Verb::Restart, .. }, Some(host)) = (action, host) {
            self.facts(host).units.entry(unit.to_string()).or_default().active = false;
        } else if let (Action::Start { unit, .. }, Some(host)) = (action, host) {
            self.launch(host, *unit);
        } else if let (Action::Reboot(script), Some(host)) = (action, host) {
            self.begin_reboot(host, script);
        } else if let Action::Defragment { .. } = action {
            assert_eq!(std::mem::replace(&mut self.etcd.defragmenting, host.cloned()), None);
        }
    }

    pub fn launch(&mut self, host: &Name, unit: UnitName) {
        let (log, url) = (paths::etcd_log(&self.spec), self.peer_url(host));
        let facts = self.hosts.get_mut(host).unwrap();
        let text = facts.text(&paths::unit(unit)).expect("a unit is written before it starts").to_owned();
        if let Some(dir) = text
            .split(['=', ' '])
            .find(|word| word.starts_with("/opt/keelson/"))
            .and_then(|path| path.rsplit_once('/'))
        {
            assert!(
                facts.staged.keys().any(|path| path.starts_with(dir.0)),
                "{unit} starts before its binary is there"
            );
        }
        if unit == ETCD && facts.paths.insert(log) {
            let permit =
                facts.files.remove(FIRST_START).expect("a member without data needs leave to start").text;
            let peers =
                permit.expose().lines().find_map(|line| line.strip_prefix("ETCD_INITIAL_CLUSTER=")).unwrap();
            let peers: BTreeSet<_> =
                peers.split(',').map(|peer| peer.split_once('=').unwrap().1.to_owned()).collect();
            if self.members.is_empty() {
                assert!(permit.expose().contains("STATE=new"));
                self.members = peers.iter().zip(1..).map(|(url, id)| member(id, url, false)).collect();
            }
            assert_eq!(
                peers,
                self.members.iter().map(|member| member.peer_urls[0].clone()).collect(),
                "etcd refuses another list"
            );
            let own = self.members.iter_mut().find(|member| member.peer_urls[0] == url).unwrap();
            (own.name, own.has_started) = (host.to_string(), true);
        }
        if &*unit == "keelson-routes.service" {
            let routes = facts
                .text("/etc/keelson/routes")
                .unwrap()
                .lines()
                .skip(1)
                .filter_map(|line| line.split_once(' '));
            facts.routes = routes.map(|(range, via)| (range.into(), via.into())).collect();
        }
        facts.units.entry(unit.into()).or_default().active = true;
        self.read_at_start.insert((host.clone(), unit.into()), facts.files.clone());
    }

    /// False if the step has to go on waiting.
    pub fn end(&mut self, host: Option<&Name>, action: &Action, keyring: &Keyring) -> bool {
        let host = &host.cloned().unwrap_or(name("api"));
        if let Some(has_ended) = self.end_turn_action(host, action) {
            return has_ended;
        }
        let unit_of = |probe: &Probe| if *probe == Probe::etcd(&self.spec) { ETCD } else { API_SERVER };
        match action {
            Action::Join | Action::AwaitPods | Action::AwaitDns { .. } => {}
            Action::Run(script) => match script.name {
                "wipe" => self.wipe(host),
                "stop" => self.facts(host).units.retain(|unit, _| !script.arguments.contains(unit)),
                "restore-swap" => {
                    (self.members, self.etcd_clusters) = (self.unpacked.clone(), BTreeMap::new());
                    let log = paths::etcd_log(&self.spec);
                    self.facts(host).paths.insert(log);
                    self.facts(host).started.insert(ETCD.into());
                }
                _ => {}
            },
            Action::Upload { script, .. } => {
                let peers = script.arguments.iter().find_map(|word| word.strip_prefix("--initial-cluster="));
                let peers = peers.unwrap().split(',').filter_map(|peer| peer.split_once('='));
                let restored = |((name, url), id): ((&str, &str), u64)| Member {
                    name: name.into(),
                    has_started: true,
                    ..member(id, url, false)
                };
                self.unpacked = peers.zip(100..).map(restored).collect();
            }
            Action::Deliver(delivery) => deliver(self.facts(host), delivery),
            Action::Write(write) => self.write(host, write, keyring),
            Action::Start { unit, probe, .. } => {
                if !self.runs(host, *unit) {
                    self.launch(host, *unit);
                }
                if probe.is_some() && !self.is_healthy(host, *unit) {
                    return false;
                }
                self.facts(host).pending.remove(&**unit);
                self.facts(host).started.insert(unit.to_string());
            }
            Action::AwaitUnit { unit, .. } => return self.is_healthy(host, *unit),
            Action::GiveHeadStart { .. } => {}
            Action::AwaitHosts { hosts, needed, probe } => {
                return hosts.iter().filter(|host| self.is_healthy(host, unit_of(probe))).count() >= *needed;
            }
            Action::AddLearner { peer_url, .. } => {
                assert!(
                    self.members.iter().all(|member| !member.is_learner),
                    "etcd takes one learner at a time"
                );
                if !self.voters().iter().all(|voter| self.runs(voter, ETCD)) {
                    return false;
                }
                self.members.push(member(
                    self.members.iter().map(|member| member.id).max().unwrap() + 1,
                    peer_url,
                    true,
                ));
            }
            Action::PromoteLearner { peer_url, .. } if self.runs(host, ETCD) && self.has_quorum() => {
                self.members.iter_mut().find(|member| member.peer_urls[0] == *peer_url).unwrap().is_learner =
                    false;
            }
            Action::RemoveMember { id, .. } if self.has_quorum() => {
                self.members.retain(|member| member.id != *id)
            }
            Action::PromoteLearner { .. } | Action::RemoveMember { .. } => return false,
            Action::ClearSpaceAlarm { .. } => self.alarms.clear(),
            Action::MoveLeader { .. } if self.leader() != Some(host) => {}
            Action::MoveLeader { to } => match to.iter().find(|host| self.is_healthy(host, ETCD)) {
                Some(successor) => self.etcd.elected = Some(successor.clone()),
                None => return false,
            },
            Action::Defragment { compacts } => {
                if *compacts {
                    self.etcd.history = 0;
                }
                self.etcd.bloated.remove(host);
                self.etcd.defragmenting = None;
            }
            _ if !self.api_answers() => return false,
            Action::Prove { settles, .. } => drop(self.facts(host).pending.take(*settles)),
            action => return self.ask_api(host, action),
        }
        true
    }

    fn ask_api(&mut self, host: &Name, action: &Action) -> bool {
        let kubelet = self.hosts.get(host).filter(|facts| facts.is_active(KUBELET));
        let version = kubelet.and_then(|facts| facts.version(Binary::Kubelet));
        let nodes = &mut self.api.nodes;
        match action {
            Action::Apply { group, objects: changed, paths, .. } => {
                for objects::Placed { path, object, .. } in changed {
                    let mut live = object.clone();
                    live["status"] =
                        json!({"observedGeneration": 1, "updatedReplicas": 9, "availableReplicas": 9});
                    self.api.objects.insert(path.clone(), live);
                }
                self.api.objects.entry(objects::LEDGER.into()).or_default()["data"]
                    [format!("group.{group}")] = paths.join("\n").into();
            }
            Action::EditNode(edit) => {
                nodes.entry(host.to_string()).or_insert_with(|| api::typed(&edit.new_node()).unwrap());
            }
            Action::Drain { .. } => {
                edit_node(nodes, host, json!({"metadata": {"annotations": {nodes::CORDON_MARK: "true"}}}))
            }
            Action::Uncordon => {
                edit_node(nodes, host, json!({"metadata": {"annotations": {nodes::CORDON_MARK: null}}}))
            }
            Action::OweCheck(is_owed) => {
                let ledger = self.api.objects.entry(objects::LEDGER.into()).or_default();
                ledger["data"][marks::UNCHECKED] = json!(is_owed.then_some("true"));
            }
            Action::DeleteNode => drop(nodes.remove(host.as_str())),
            Action::AwaitNode { version: wanted, .. } if version == Some(*wanted) => {
                let conditions = json!([{"type": "Ready", "status": "True"}]);
                let status =
                    json!({"conditions": conditions, "nodeInfo": {"kubeletVersion": format!("v{wanted}")}});
                edit_node(nodes, host, json!({"status": status}));
            }
            Action::AwaitNode { .. } => return false,
            _ => {}
        }
        true
    }

    fn write(&mut self, host: &Name, write: &Write, keyring: &Keyring) {
        let now = self.now;
        let facts = self.facts(host);
        facts.pending.extend(write.pending.iter().cloned());
        for entry in write.files.iter().flat_map(|file| file.entries(keyring, now).unwrap()) {
            if entry.managed {
                facts.managed.insert(entry.path.clone());
            }
            let runs = match entry.mode {
                None if entry.path.ends_with("/runc") => Some(entry.text.as_str()),
                _ => entry.text.lines().find_map(|line| line.strip_prefix("ExecStart=")),
            };
            facts.versions.extend(runs.and_then(Binary::installed_at));
            match (entry.mode, facts.files.get(&entry.text).cloned()) {
                (Some(mode), _) => {
                    drop(facts.files.insert(entry.path, StoredFile { mode, text: Secret::new(entry.text) }))
                }
                (None, Some(target)) => drop(facts.files.insert(entry.path, target)),
                (None, None) => drop(facts.links.insert(entry.path, entry.text)),
            }
        }
        for unit in &write.retire {
            facts.units.remove(unit);
            facts.started.remove(unit);
        }
        facts.pending.retain(|unit| !write.settled.contains(unit));
        if facts.files.contains_key(paths::RESTORING) {
            facts.paths.insert(paths::RESTORING.into());
        }
        facts.paths.retain(|path| !write.delete.contains(path));
        facts.managed.retain(|path| !write.delete.contains(path));
        facts.files.retain(|path, _| !write.delete.contains(path));
        write.enable.iter().for_each(|unit| facts.units.entry(unit.clone()).or_default().enabled = true);
    }
}

pub fn edit_node(nodes: &mut BTreeMap<String, Node>, name: &str, patch: Value) {
    let node = nodes.get_mut(name).unwrap();
    let mut edited = json!(node);
    json_patch::merge(&mut edited, &patch);
    *node = api::typed(&edited).unwrap();
}

fn member(id: u64, peer_url: &str, is_learner: bool) -> Member {
    Member { id, name: String::new(), peer_urls: vec![peer_url.into()], has_started: false, is_learner }
}

fn deliver(facts: &mut Facts, delivery: &Delivery) {
    match delivery {
        Delivery::Binaries(binaries) => {
            facts.staged.extend(binaries.iter().map(|binary| (format!("{}/.complete-0", binary.dir()), 0)));
        }
        Delivery::Downloads(_) => {}
        Delivery::Images { images, .. } => {
            facts.images.extend(images.iter().flat_map(|image| image.names_on_host()))
        }
    }
}
