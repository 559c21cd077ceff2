//! Turns one host's changes into steps, each waiting for no more than it needs.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use keelson_spec::{Host, Name, Role};

use super::cold_start::ColdStart;
use super::put_back::{put_back, release_lease};
use super::turn::Turn;
use crate::components::{CONTAINERD, CONTROLLER_MANAGER, SCHEDULER, etcd, system};
use crate::delivery::{self, Staged};
use crate::observed::membership::{self, Standing};
use crate::script;
use crate::steps::changes::Changes;
use crate::{
    API_SERVER, Action, Binary, Cluster, ETCD, Edit, EditKind, KUBELET, NodeEdit, Plan, Probe, Proof, Step,
    StepId, Tier, UnitName, Verb, Write, marks, network, nodes,
};

/// One host's changes, and the steps made for them so far.
pub struct Work<'a> {
    pub changes: Changes<'a>,
    pub staged: Staged,
    standing: Option<Standing>,
    /// What its next steps wait for.
    pub prerequisites: Vec<StepId>,
    pub steps: Vec<StepId>,
    /// Whether its steps run one after another, as part of a rollout.
    pub is_rolling: bool,
    /// What ends its turn in the rollout.
    pub proofs: Vec<Proof>,
    pub turn: Turn,
    is_cordoned: bool,
    up: BTreeMap<UnitName, StepId>,
    images: Option<StepId>,
}

impl<'a> Work<'a> {
    pub fn new(
        cluster: &Cluster,
        changes: Changes<'a>,
        staged: Staged,
        standing: Option<Standing>,
        keys: Option<StepId>,
        plan: &mut Plan,
    ) -> Self {
        let install = || Some(plan.add(system::install_packages(cluster.spec, changes.host, changes.facts)?));
        let packages = staged.get(delivery::PACKAGES).copied().or_else(install);
        let purge = network::purge(cluster.spec, changes.host, changes.facts).map(|step| plan.add(step));
        // Only when new ones arrive, and not half-way through a change, when the old ones may still run.
        let unused = if staged.is_empty() || !changes.facts.pending.is_empty() {
            Vec::new()
        } else {
            changes.unused_binaries()
        };
        if !unused.is_empty() {
            let edits = unused.iter().map(|dir| Edit::new(EditKind::Delete, dir)).collect();
            let step =
                Step::on(&changes.host.name, "delete old binaries", Action::Run(script!("delete", unused)));
            plan.add(Step { edits, ..step });
        }
        let prerequisites = keys.into_iter().chain(packages).chain(purge).collect();
        Self { staged, standing, prerequisites, ..Self::plain(cluster, changes) }
    }

    /// With nothing to deliver or prepare.
    pub fn plain(cluster: &Cluster, changes: Changes<'a>) -> Self {
        Self {
            is_cordoned: cluster.node(&changes.host.name).is_some_and(nodes::is_cordoned_by_keelson),
            changes,
            staged: Staged::default(),
            standing: None,
            prerequisites: Vec::new(),
            steps: Vec::new(),
            is_rolling: false,
            proofs: Vec::new(),
            turn: Turn::default(),
            up: BTreeMap::new(),
            images: None,
        }
    }

    pub fn is_control_host(&self) -> bool {
        self.changes.host.is_control_host()
    }

    /// Whether a run has taken it out of service and not brought it back.
    pub fn is_mid_turn(&self) -> bool {
        let has = |mark| self.changes.facts.pending.contains(mark);
        self.is_cordoned || has(marks::UNPROVEN) || has(marks::HOOKS)
    }

    /// What follows a failure in its turn, when `begun` of its starts have been made or tried.
    fn way_back(&self, begun: usize) -> Vec<Action> {
        let mut actions = if self.is_rolling { put_back(&self.changes, begun) } else { Vec::new() };
        if !actions.is_empty() {
            actions.extend(self.reopen());
        }
        actions
    }

    /// What follows a failure before its turn has changed anything. One that is unproven stays out of service.
    pub fn way_back_unchanged(&self) -> Vec<Action> {
        if self.changes.facts.pending.contains(marks::UNPROVEN) { Vec::new() } else { self.reopen() }
    }

    fn reopen(&self) -> Vec<Action> {
        let mut actions = if self.is_cordoned { vec![Action::Uncordon] } else { Vec::new() };
        actions.extend(self.turn.undo_hooks.iter().cloned());
        actions
    }
}

/// etcd's voting members, once the steps so far have run.
pub struct Voters {
    /// Those that answered.
    pub hosts: Vec<Name>,
    pub total: usize,
}

pub struct Builder<'a, 'b> {
    pub cluster: &'b Cluster<'a>,
    pub plan: Plan,
    /// Steps that bring back part of the control plane or lift a cordon. A rollout starts after them.
    pub repaired: Vec<StepId>,
    /// The step after which nodes have their rights in the API.
    pub core: Option<StepId>,
    pub api_starts: Vec<StepId>,
    pub node_edits: Vec<StepId>,
    /// The steps so far that load images, by host.
    pub image_loads: BTreeMap<Name, StepId>,
    pub(super) etcd_starts: Vec<StepId>,
    pub voters: Voters,
    newcomers: Vec<&'a Host>,
    last_join: Option<StepId>,
    pub(super) cold_start: ColdStart<'a>,
}

impl<'a, 'b> Builder<'a, 'b> {
    pub fn new(cluster: &'b Cluster<'a>, plan: Plan) -> Self {
        let voting = membership::voting_hosts(cluster).map(|(host, _)| host.name.clone()).collect();
        Self {
            cluster,
            plan,
            repaired: Vec::new(),
            core: None,
            api_starts: Vec::new(),
            node_edits: Vec::new(),
            image_loads: BTreeMap::new(),
            etcd_starts: Vec::new(),
            voters: Voters { hosts: voting, total: membership::voters(cluster).count() },
            newcomers: Vec::new(),
            last_join: None,
            cold_start: ColdStart::default(),
        }
    }

    pub fn add(
        &mut self,
        work: &mut Work,
        title: impl Into<String>,
        action: Action,
        build: impl FnOnce(Step) -> Step,
    ) -> StepId {
        let step = build(Step::on(&work.changes.host.name, title, action));
        self.add_step(work, step)
    }

    pub fn add_step(&mut self, work: &mut Work, step: Step) -> StepId {
        let mut step = step.needing(work.prerequisites.iter().copied());
        step.disrupts = work.is_rolling;
        let id = self.plan.add(step);
        work.steps.push(id);
        if work.is_rolling {
            work.prerequisites = vec![id];
        }
        id
    }

    pub fn drain(&mut self, work: &mut Work, reason: String, ends_pods: bool) {
        work.is_cordoned = true;
        let on_failure = work.way_back_unchanged();
        self.add(work, "cordon and drain", Action::Drain { all: false, ends_pods }, |step| Step {
            on_failure,
            ..step.because([reason])
        });
    }

    pub fn write(&mut self, work: &mut Work) {
        let mut write = work.changes.write.clone();
        if work.standing == Some(Standing::Founder) {
            let members = membership::initial_cluster(self.cluster, &self.cluster.etcd_hosts);
            write.files.push(etcd::first_start(self.cluster, &members, true));
        }
        if !work.proofs.is_empty() {
            write.pending.push(marks::UNPROVEN.into());
        }
        let edits = std::mem::take(&mut work.changes.edits);
        if !edits.is_empty() || !write.files.is_empty() {
            let step = self.add(work, "write files", Action::Write(write), |step| Step { edits, ..step });
            work.prerequisites = vec![step];
        }
    }

    /// Starts, restarts or reloads the host's services of these tiers.
    pub fn start(&mut self, work: &mut Work<'a>, tiers: RangeInclusive<Tier>) {
        self.start_after(work, tiers, &[]);
    }

    fn start_after(&mut self, work: &mut Work<'a>, tiers: RangeInclusive<Tier>, first: &[StepId]) {
        let mut order: Vec<_> = (0..work.changes.wanted.services.len()).collect();
        order.retain(|index| tiers.contains(&work.changes.wanted.services[*index].tier));
        for index in order {
            let service = &work.changes.wanted.services[index];
            let (unit, tier) = (service.unit, service.tier);
            let mut needs: Vec<_> =
                service.after.iter().filter_map(|unit| work.up.get(unit)).chain(first).copied().collect();
            needs.extend(service.binaries.iter().filter_map(|binary| work.staged.get(&binary.dir())));
            needs.extend(work.images.filter(|_| unit == KUBELET));
            if unit == ETCD {
                needs.extend(self.let_last_member_lead(work, &needs));
            }
            if unit == API_SERVER && !self.cluster.is_founded {
                needs.extend(self.let_first_api_server_lead(work, &needs));
            }
            if [CONTROLLER_MANAGER, SCHEDULER].contains(&unit) {
                needs.extend(self.free_leases(&needs));
            }
            let step = match unit {
                ETCD => self.start_member(work, index, needs),
                _ => self.start_service(work, index, needs),
            };
            if let Some(step) = step {
                work.up.insert(unit, step);
                if unit == ETCD {
                    self.etcd_starts.push(step);
                }
                if unit == API_SERVER {
                    self.api_starts.push(step);
                }
                if matches!(tier, Tier::Etcd | Tier::ControlPlane) && !work.is_rolling {
                    self.repaired.push(step);
                }
            }
            if unit == CONTAINERD {
                self.load_images(work);
            }
        }
    }

    fn start_service(&mut self, work: &mut Work, index: usize, needs: Vec<StepId>) -> Option<StepId> {
        let changes = &work.changes;
        let (service, facts) = (&changes.wanted.services[index], changes.facts);
        let (unit, name) = (service.unit, service.unit.short());
        let needs_etcd = unit == API_SERVER
            && !changes.host.has(Role::Etcd)
            && membership::healthy_voters(self.cluster).is_empty();
        let members = if needs_etcd { self.etcd_starts.clone() } else { Vec::new() };
        let Some(position) = changes.starts.iter().position(|start| start.service == index) else {
            let is_unhealthy =
                (unit == ETCD && !facts.etcd_is_healthy) || (unit == API_SERVER && !facts.api_is_healthy);
            let probe = service.probe.filter(|_| is_unhealthy)?;
            let title = format!("wait for {name}");
            return Some(self.add(work, title, Action::AwaitUnit { unit, probe }, |step| {
                step.because(["it runs, but is not healthy"]).needing(needs).needing_any(&members)
            }));
        };
        let start = &changes.starts[position];
        let (verb, reasons) = (start.verb, start.reasons.clone());
        // etcd changes its files for good once every member runs the next minor version.
        let is_one_way = unit == ETCD
            && changes.version_change(Binary::Etcd).is_some_and(|(from, to)| from.minor != to.minor);
        let on_failure = if is_one_way { Vec::new() } else { work.way_back(position + 1) };
        // A learner answers no health check before it is promoted.
        let probe = service.probe.filter(|_| unit != ETCD || !self.is_learner(work));
        let title = format!("{} {name}", format!("{verb:?}").to_lowercase());
        let step = self.add(work, title, Action::Start { unit, verb, probe }, |step| Step {
            on_failure,
            ..step.because(reasons).needing(needs).needing_any(&members)
        });
        if unit == CONTROLLER_MANAGER && verb == Verb::Restart {
            let action = release_lease(&work.changes);
            return Some(
                self.add(work, "hand over the controllers", action, |release| release.needing([step])),
            );
        }
        Some(step)
    }

    fn is_learner(&self, work: &Work) -> bool {
        let member = membership::member_of(self.cluster, work.changes.host);
        work.standing == Some(Standing::Newcomer) || member.is_some_and(|member| member.is_learner)
    }

    /// Members join one at a time.
    fn start_member(&mut self, work: &mut Work<'a>, index: usize, mut needs: Vec<StepId>) -> Option<StepId> {
        let (cluster, host) = (self.cluster, work.changes.host);
        let (peer_url, through) = (etcd::peer_url(cluster.spec, host), self.voters.hosts.clone());
        if work.standing == Some(Standing::Newcomer) {
            self.newcomers.push(host);
            let action = Action::AddLearner { peer_url: peer_url.clone(), through: through.clone() };
            let last_join = self.last_join;
            needs =
                vec![self.add(work, "join etcd as a learner", action, |step| {
                    step.needing(needs).needing(last_join)
                })];
        }
        if matches!(work.standing, Some(Standing::Newcomer | Standing::Expected)) {
            let members = membership::initial_cluster(cluster, &self.newcomers);
            let write =
                Write { files: vec![etcd::first_start(cluster, &members, false)], ..Write::default() };
            needs =
                vec![self.add(work, "tell etcd its peers", Action::Write(write), |step| step.needing(needs))];
        }
        if !self.is_learner(work) {
            return self.start_service(work, index, needs);
        }
        let started = work.changes.verb(ETCD).and_then(|_| self.start_service(work, index, needs));
        let promote = Action::PromoteLearner { peer_url, through };
        let promoted = self.add(work, "give it a vote in etcd", promote, |step| step.needing(started));
        self.voters.hosts.push(host.name.clone());
        self.voters.total += 1;
        let action = Action::AwaitUnit { unit: ETCD, probe: Probe::etcd(cluster.spec) };
        self.last_join = Some(self.add(work, "wait for etcd", action, |step| step.needing([promoted])));
        self.last_join
    }

    fn load_images(&mut self, work: &mut Work) {
        let Some(step) = delivery::load_images(self.cluster, &work.changes) else { return };
        let containerd = work.changes.wanted.all_binaries().filter(|binary| binary.is(Binary::Containerd));
        let needs =
            containerd.filter_map(|binary| work.staged.get(&binary.dir())).chain(work.up.get(&CONTAINERD));
        let needs: Vec<_> = needs.copied().collect();
        let loaded = self.add(work, step.title, step.action, |step| step.needing(needs));
        work.images = Some(loaded);
        self.image_loads.insert(work.changes.host.name.clone(), loaded);
    }

    /// Copies kubectl and the other tools last, and starts the standby controllers only once `leaders` are up, since
    /// both would compete with the first pods for the network and the CPU.
    pub fn finish_host(&mut self, work: &mut Work<'a>, leaders: Option<StepId>) {
        let wanted = &work.changes.wanted;
        if let Some(step) = delivery::stage_late(self.cluster, &work.changes, &wanted.tools) {
            self.plan.add(step.needing(work.staged.values().copied().chain(work.images)));
        }
        work.prerequisites.extend(work.steps.iter().copied().chain(leaders));
        let spare = wanted.services.iter().filter(|service| service.tier == Tier::Standby);
        let binaries = spare.flat_map(|service| &service.binaries);
        if let Some(step) = delivery::stage_late(self.cluster, &work.changes, binaries) {
            work.prerequisites = vec![self.plan.add(step.needing(work.prerequisites.iter().copied()))];
        }
        self.start(work, Tier::Standby..=Tier::Standby);
    }

    /// The Node object and the services that need the API, the host's proof, and its return to service.
    pub fn finish_node(&mut self, work: &mut Work<'a>) {
        self.start_node(work);
        self.return_to_service(work);
    }

    /// The host's proof, and then the end of its cordon.
    pub fn return_to_service(&mut self, work: &mut Work) {
        self.prove(work);
        if self.cluster.api().is_none() {
            return;
        }
        // A drain leaves DaemonSets' pods, which only a reboot restarts.
        let restarts_pods = work.turn.has_rebooted || (work.changes.restarts(KUBELET) && !work.is_cordoned);
        if restarts_pods && work.is_rolling && work.changes.host.is_node() {
            self.add(work, "wait for its pods", Action::AwaitPods, |step| step);
        }
        if work.is_cordoned {
            let steps = work.steps.clone();
            let step = self.add(work, "uncordon", Action::Uncordon, |step| step.needing(steps));
            if !work.is_rolling {
                self.repaired.push(step);
            }
        }
    }

    fn prove(&mut self, work: &mut Work) {
        let (proofs, mut reasons) = (work.proofs.clone(), Vec::new());
        let is_owed = work.changes.facts.pending.contains(marks::UNPROVEN);
        if proofs.is_empty() && !(is_owed && self.cluster.observed.takes_writes()) {
            return;
        }
        if is_owed {
            reasons.push("an earlier run changed it and did not see it work; --limit can leave it out");
        }
        if proofs.iter().any(|proof| matches!(proof, Proof::Leads(leader) if !leader.rivals.is_empty())) {
            reasons.push("the other control planes' controllers stop until this one's have led");
        }
        let on_failure = work.way_back(work.changes.starts.len());
        let action = Action::Prove { proofs, settles: marks::UNPROVEN };
        let earlier = if work.is_rolling { Vec::new() } else { work.steps.clone() };
        self.add(work, "prove that it works", action, |step| Step {
            on_failure,
            ..step.because(reasons).needing(earlier)
        });
    }

    fn start_node(&mut self, work: &mut Work<'a>) {
        let (cluster, host) = (self.cluster, work.changes.host);
        if !host.is_node() || cluster.api().is_none() {
            return;
        }
        let (edit, node) = (NodeEdit::new(cluster, host), cluster.node(&host.name));
        let reasons = node.map(|node| edit.patch(node).1);
        let mut first: Vec<_> = self.core.into_iter().collect();
        if reasons.as_ref().is_none_or(|reasons| !reasons.is_empty()) {
            let title = if node.is_some() { "edit the Node" } else { "create the Node" };
            let needs: Vec<_> = first.iter().chain(work.up.get(&CONTAINERD)).copied().collect();
            first = vec![self.add(work, title, Action::EditNode(edit), |step| {
                step.because(reasons.unwrap_or_default()).needing(needs)
            })];
            self.node_edits.extend(&first);
        }
        self.start_after(work, Tier::Node..=Tier::Node, &first);

        // After a restart, a kubelet of 1.33 reports only once the Node's status differs from its own.
        let was_known = node.is_some_and(|node| nodes::last_report(node).is_some());
        if let Some(&kubelet) = work.up.get(&KUBELET)
            && was_known
            && cluster.spec.kubernetes.version.minor == 33
        {
            self.add(work, "ask the kubelet to report", Action::PromptReport, |step| step.needing([kubelet]));
        }

        let was_ready = node.is_some_and(nodes::is_ready);
        let is_awaited_last =
            network::is_installed(cluster.spec) && !was_ready && !work.is_rolling && !work.is_cordoned;
        if (work.up.contains_key(&KUBELET) || work.is_cordoned) && !is_awaited_last {
            let action = Action::AwaitNode { version: cluster.spec.kubernetes.version, ready: was_ready };
            let (steps, on_failure) = (work.steps.clone(), work.way_back(work.changes.starts.len()));
            self.add(work, "wait for the node", action, |step| Step { on_failure, ..step.needing(steps) });
        }
    }
}
