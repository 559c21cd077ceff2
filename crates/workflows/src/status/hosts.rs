//! Each host as the cluster has it, and its faults.

use std::collections::HashSet;

use keelson_execute::Vitals;
use keelson_pki::{Certificate, date, embedded_pair};
use keelson_plan::marks;
use keelson_plan::{
    API_SERVER, ETCD, Facts, KUBELET, Member, Node, Record, UnitName, nodes, ownership, paths,
};
use keelson_problem::Problem;
use keelson_spec::Role;

use super::cluster::RAISE_QUOTA;
use super::{HostStatus, MemberStatus};
use crate::{Session, size};

pub const APPLY: &str = "run `keelson apply`";
const GO_ON: &str = "run the command that stopped again, or `keelson apply`";
/// Renewal is due long before a certificate has this share of its life left.
const LAST_PERCENT: i64 = 5;
const FORWARDING: [&str; 2] = ["net.ipv4.ip_forward", "net.ipv6.conf.all.forwarding"];

pub struct LiveHost<'a> {
    session: &'a Session,
    pub name: &'a str,
    is_listed: bool,
    facts: Option<&'a Facts>,
    node: Option<&'a Node>,
    member: Option<&'a Member>,
    /// The one that expires first.
    certificate: Option<Certificate>,
}

/// The inventory's hosts, and then the Nodes and members that it lacks.
pub fn all(session: &Session) -> Vec<LiveHost<'_>> {
    let Session { spec, observed, .. } = session;
    let members = || observed.members.iter().flatten();
    let listed = spec.hosts.iter().map(|host| (host.name.as_str(), host.member_name(), true));
    let nodes = observed.api.iter().flat_map(|api| api.nodes.keys());
    let is_unclaimed = |member: &&Member| spec.hosts.iter().all(|host| host.member_name() != member.name);
    let others = nodes.chain(members().filter(is_unclaimed).map(|member| &member.name));
    let mut seen = HashSet::from([""]);
    let names = listed
        .chain(others.map(|name| (name.as_str(), name.as_str(), false)))
        .filter(|(name, ..)| seen.insert(*name));
    let host = |(name, member_name, is_listed): (_, &str, _)| {
        let facts = observed.hosts.get(name);
        LiveHost {
            session,
            name,
            is_listed,
            facts,
            node: observed.api.as_ref().and_then(|api| api.nodes.get(name)),
            member: members().find(|member| member.name == member_name),
            certificate: facts.and_then(first_to_expire),
        }
    };
    names.map(host).collect()
}

impl LiveHost<'_> {
    fn has(&self, unit: UnitName) -> bool {
        self.facts.is_some_and(|facts| facts.has_started(unit))
    }

    fn is_in_maintenance(&self) -> bool {
        self.session.spec.host(self.name).is_some_and(|host| host.maintenance)
    }

    pub fn status(&self, vitals: &Vitals, faults: Vec<String>) -> HostStatus {
        let address = (self.facts.and_then(|facts| Some(Record::of(facts).ok()??.address)))
            .or_else(|| nodes::addresses(self.node?).first().copied())
            .or_else(|| self.member?.addresses().first().copied());
        let taints = || self.node.into_iter().flat_map(nodes::taints);
        let is_kept_free = taints().any(|taint| taint.key == nodes::CONTROL_PLANE);
        let roles = [
            (
                Role::ControlPlane,
                self.facts.map_or(self.node.is_some_and(nodes::is_control_plane), |_| self.has(API_SERVER)),
            ),
            (Role::Etcd, self.member.is_some() || self.has(ETCD)),
            (Role::Worker, self.node.map_or(self.has(KUBELET) && !self.has(API_SERVER), |_| !is_kept_free)),
        ];
        let plain = |version: &str| {
            Some(version.trim_start_matches('v').to_owned()).filter(|version| !version.is_empty())
        };
        let etcd = |facts: &Facts| {
            let etcd = facts.etcd.clone()?;
            let alarms = etcd.alarms.into_iter().collect();
            Some(MemberStatus {
                version: etcd.version,
                bytes: etcd.bytes,
                quota_bytes: facts.etcd_quota(),
                alarms,
            })
        };
        HostStatus {
            name: self.name.into(),
            is_listed: self.is_listed,
            in_maintenance: self.is_in_maintenance(),
            address: address.map(|address| address.to_string()),
            roles: roles.into_iter().filter(|(_, has)| *has).map(|(role, _)| role).collect(),
            version: self.node.and_then(|node| plain(&nodes::info(node)?.kubelet_version)),
            api_server_version: vitals.versions.get(self.name).and_then(|version| plain(version)),
            etcd: self.facts.and_then(etcd),
            certificates_expire: self.certificate.as_ref().map(|certificate| date(certificate.not_after)),
            faults,
        }
    }

    pub fn faults(&self, vitals: &Vitals) -> Vec<Problem> {
        let (name, observed) = (self.name, &self.session.observed);
        let mut faults = Vec::new();
        if self.is_in_maintenance() {
            return faults;
        }
        let mut fault = |message: &str, hint: &str| faults.push(Problem::new(message).hint(hint));
        if let Some(cause) = observed.unreachable.get(name) {
            let hint = observed.or_remove(&format!("bring {name} back, or check its address"), name);
            fault(&format!("unreachable: {cause}"), &hint);
        }
        if marks::maintenance(observed, name).is_some() {
            fault("it has not been brought back from maintenance", APPLY);
        }
        if let Some(facts) = self.facts {
            self.check_services(facts, &mut fault);
            self.check_state(facts, &mut fault);
        }
        if let Some(cause) = vitals.refused_writes.get(name).filter(|_| observed.takes_writes()) {
            fault(&format!("its API server takes no write: {cause}"), &journal(name, API_SERVER));
        }
        if self.member.is_some_and(|member| member.is_learner) {
            fault("its etcd member has no vote yet", APPLY);
        }
        match self.node {
            Some(node) => self.check_node(node, &mut fault),
            None if self.has(KUBELET) && observed.api.is_some() => fault("it has no Node", APPLY),
            None => {}
        }
        faults
    }

    fn check_services(&self, facts: &Facts, fault: &mut impl FnMut(&str, &str)) {
        if facts.started.is_empty() {
            fault("not installed", APPLY);
        }
        let units = facts.units.iter().map(|(name, state)| (UnitName::observed(name), state));
        for (unit, state) in units.filter(|(unit, _)| facts.manages(*unit)) {
            let short = unit.short();
            let is_unhealthy =
                (unit == ETCD && !facts.etcd_is_healthy) || (unit == API_SERVER && !facts.api_is_healthy);
            if state.keeps_restarting() {
                fault(
                    &format!("{short} keeps restarting ({} times)", state.restarts),
                    &journal(self.name, unit),
                );
            } else if facts.has_started(unit) && !state.active {
                fault(&format!("{short} is not running"), APPLY);
            } else if state.has_failed {
                fault(&format!("{short} failed at its last run"), &journal(self.name, unit));
            } else if state.active && is_unhealthy {
                let message =
                    if unit == ETCD { "etcd is not healthy" } else { "the API server is not ready" };
                fault(message, &journal(self.name, unit));
            }
        }
        if let Some(etcd) = facts.etcd.as_ref().filter(|etcd| etcd.bytes > facts.etcd_quota() / 10 * 9) {
            fault(
                &format!("etcd holds {} of its {}", size(etcd.bytes), size(facts.etcd_quota())),
                RAISE_QUOTA,
            );
        }
    }

    fn check_state(&self, facts: &Facts, fault: &mut impl FnMut(&str, &str)) {
        if facts.paths.contains(paths::RESTORING) {
            fault("a restore stopped half-way", "run `keelson restore` again");
        } else if facts.pending.contains(keelson_plan::adopt::UNFINISHED) {
            fault("its adoption is not finished", "run `keelson adopt` again");
        } else if facts.pending.iter().eq([marks::HOOKS]) {
            fault("its afterHost hooks have not run", GO_ON);
        } else if facts.pending.contains(marks::UNPROVEN) {
            fault("its turn in a rollout did not finish", GO_ON);
        } else if !facts.pending.is_empty() {
            fault("an apply did not finish", APPLY);
        }
        for path in ownership::damaged_files(facts, &self.session.keyring) {
            fault(&format!("{path} is damaged"), APPLY);
        }
        for name in FORWARDING
            .iter()
            .filter(|name| self.has(KUBELET) && facts.sysctls.get(**name).is_some_and(|on| on == "0"))
        {
            fault(
                &format!("{name} is off"),
                "take it out of `system.sysctls`, if it is there, and `keelson apply`",
            );
        }
        let Some(Certificate { not_before, not_after, .. }) = self.certificate else { return };
        match not_after - self.session.observed.now {
            ..=0 => fault("a certificate has expired", "run `keelson certs renew`"),
            left if left * 100 < (not_after - not_before) * LAST_PERCENT => fault(
                "a certificate expires soon",
                "run `keelson certs renew`, or `certs rotate-ca` if the CAs expire too",
            ),
            _ => {}
        }
    }

    fn check_node(&self, node: &Node, fault: &mut impl FnMut(&str, &str)) {
        let describe = format!("see `kubectl describe node {}`", self.name);
        if !nodes::is_ready(node) {
            let cause = nodes::ready_condition(node)
                .and_then(|ready| ready.reason.as_ref())
                .map_or(String::new(), |reason| format!(" ({reason})"));
            fault(&format!("the node is not ready{cause}"), &describe);
        }
        for condition in nodes::conditions(node) {
            let kind = &condition.type_;
            if condition.status == "True" && (kind.ends_with("Pressure") || kind == "NetworkUnavailable") {
                fault(&format!("the node reports {kind}"), &describe);
            }
        }
        if nodes::is_cordoned(node) {
            let is_own = nodes::is_cordoned_by_keelson(node);
            let lift = format!("once the work on it is done, `kubectl uncordon {}`", self.name);
            fault("cordoned", if is_own { APPLY } else { &lift });
        }
    }
}

fn journal(host: &str, unit: UnitName) -> String {
    format!("see `journalctl -u {}` on {host}", unit.short())
}

fn first_to_expire(facts: &Facts) -> Option<Certificate> {
    let admin = facts
        .text(paths::ADMIN_KUBECONFIG)
        .and_then(|text| embedded_pair(&keelson_yaml::load(text, "").ok()?.to_json()));
    let files = facts.files.iter().filter(|(path, _)| path.ends_with(".crt") || path.ends_with(".pem"));
    let texts =
        files.map(|(_, file)| file.text.expose()).chain(admin.iter().map(|pair| pair.certificate.as_str()));
    texts.flat_map(Certificate::parse).min_by_key(|certificate| certificate.not_after)
}
