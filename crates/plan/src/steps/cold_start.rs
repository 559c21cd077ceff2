//! Keeping a control plane that starts all at once, new or restored, from waiting on itself.

use std::net::Ipv4Addr;
use std::time::Duration;

use keelson_pki::Ca;
use keelson_spec::{Host, Role};

use super::builder::{Builder, Work};
use crate::components::{CONTROLLER_MANAGER, SCHEDULER};
use crate::{Action, ETCD, Probe, Step, StepId, Tls, marks};

/// Enough for a member to check a few hundred megabytes. One that takes longer, or fails, holds up no other.
const MEMBER_HEAD_START: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct ColdStart<'a> {
    members: Vec<&'a Host>,
    first_api_server: Option<StepId>,
    freed_leases: Option<StepId>,
}

impl<'a> Builder<'a, '_> {
    /// A member with data asks the others for their hashes before it answers any itself, so started together each would
    /// wait 7 s for every other. Returns what this host's must wait for.
    pub(super) fn let_last_member_lead(&mut self, work: &Work<'a>, needs: &[StepId]) -> Option<StepId> {
        if !self.is_restored() || work.changes.facts.is_active(ETCD) {
            return None;
        }
        let (host, members) = (work.changes.host, &mut self.cold_start.members);
        let (last, limit) = (members.last().copied(), MEMBER_HEAD_START * members.len() as u32);
        members.push(host);
        let probe =
            Probe { port: self.cluster.spec.etcd.peer_port.0, path: "/version", tls: Tls::Mutual(Ca::Etcd) };
        let step = Step::on(&host.name, "", Action::GiveHeadStart { address: last?.address, probe, limit });
        Some(self.plan.add(step.needing(work.prerequisites.iter().chain(needs).copied())))
    }

    /// Started together, all would race to create the same few hundred built-in objects. Each begins with those a second
    /// after it first answers, so that is when the next may start. Returns what this host's must wait for.
    pub(super) fn let_first_api_server_lead(&mut self, work: &Work, needs: &[StepId]) -> Option<StepId> {
        if self.cold_start.first_api_server.is_some() || self.cluster.control_planes.len() == 1 {
            return self.cold_start.first_api_server;
        }
        let (spec, host) = (self.cluster.spec, work.changes.host);
        let action = Action::GiveHeadStart {
            address: Ipv4Addr::LOCALHOST.into(),
            probe: Probe { path: "/livez/ping", ..Probe::api(spec) },
            limit: Duration::from_secs(spec.rollout.health_timeout_seconds.into()),
        };
        let step = Step::on(&host.name, "", action).needing(work.prerequisites.iter().chain(needs).copied());
        let members = if host.has(Role::Etcd) { &[][..] } else { &self.etcd_starts };
        self.cold_start.first_api_server = Some(self.plan.add(step.needing_any(members)));
        None
    }

    /// Restored leases name leaders that are gone, and their successors would wait for those to expire.
    pub(super) fn free_leases(&mut self, api_is_up: &[StepId]) -> Option<StepId> {
        if self.cold_start.freed_leases.is_none() && self.is_restored() {
            let step = Step::new("free the leaders' leases", Action::FreeLeases);
            self.cold_start.freed_leases = Some(self.plan.add(step.needing(api_is_up.iter().copied())));
        }
        self.cold_start.freed_leases
    }

    /// Whether no controller has run since a restore.
    fn is_restored(&self) -> bool {
        self.cluster.control_planes.iter().all(|host| {
            self.cluster.facts(host).is_some_and(|facts| {
                facts.pending.contains(marks::RESTORED)
                    && !facts.is_active(CONTROLLER_MANAGER)
                    && !facts.is_active(SCHEDULER)
            })
        })
    }
}
