//! What commands, reboots and maintenance do to the simulated hosts.

use std::collections::{BTreeMap, BTreeSet};

use keelson_plan::{Action, Script, objects};
use keelson_spec::Name;

use crate::world::World;

#[derive(Clone, Default)]
pub struct Turns {
    /// Each hook, command and reboot so far, as `host: what`.
    pub log: Vec<String>,
    pub boots: BTreeMap<Name, u32>,
    pub needs_reboot: BTreeSet<Name>,
    /// Hosts that a reboot leaves off.
    pub stay_off: BTreeSet<Name>,
    rebooting: BTreeSet<Name>,
    /// The rest of the line that each host has for a job.
    journals: BTreeMap<(Name, String), String>,
}

impl Turns {
    /// The hosts on which this was done, in order.
    pub fn hosts_that(&self, what: &str) -> Vec<&str> {
        self.log.iter().filter_map(|line| line.strip_suffix(what)?.strip_suffix(": ")).collect()
    }

    fn boot(&self, host: &Name) -> u32 {
        self.boots.get(host).copied().unwrap_or(0)
    }

    fn note(&mut self, host: &Name, script: &Script, stage: &str) {
        let line = format!("{} {stage} {}", script.arguments[2], self.boot(host));
        self.journals.insert((host.clone(), script.arguments[1].clone()), line);
    }

    pub fn answer(&self, host: &Name, question: &Script) -> String {
        let entry = self.journals.get(&(host.clone(), question.arguments[1].clone()));
        let entry = entry.map_or(String::new(), |entry| format!("entry {entry}\n"));
        let reason = if self.needs_reboot.contains(host) { "a new kernel" } else { "" };
        format!("boot {}\n{entry}reason {reason}\n", self.boot(host))
    }
}

impl World {
    pub fn begin_reboot(&mut self, host: &Name, script: &Script) {
        if script.arguments[0] == "always" || self.turns.needs_reboot.contains(host) {
            assert!(
                self.leader() != Some(host) || self.voters().len() == 1,
                "{host} goes down as the leader"
            );
            self.turns.log.push(format!("{host}: reboot"));
            *self.turns.boots.entry(host.clone()).or_default() += 1;
            self.turns.needs_reboot.remove(host);
            self.turns.rebooting.insert(host.clone());
            self.down.insert(host.clone());
        }
    }

    /// Hosts come back whether or not a run waits for them.
    pub fn end_reboots(&mut self) {
        for host in std::mem::take(&mut self.turns.rebooting).difference(&self.turns.stay_off) {
            self.down.remove(host);
        }
    }

    /// Whether the action has ended. None for one that has nothing to do with turns.
    pub fn end_turn_action(&mut self, host: &Name, action: &Action) -> Option<bool> {
        match action {
            Action::Reboot(_) => {
                self.end_reboots();
                return Some(!self.down.contains(host));
            }
            Action::Command(command) => {
                let script = &command.script;
                let reason = command.variables.iter().find(|(name, _)| *name == "KEELSON_REASON");
                let what = match script.name {
                    "hook" => format!("{} {}", script.arguments[0], reason.unwrap().1),
                    "roll" => {
                        self.turns.note(host, script, "ran");
                        script.arguments[3].clone()
                    }
                    name => name.into(),
                };
                self.turns.log.push(format!("{host}: {what}"));
            }
            Action::AwaitCommand => self.facts(host).runs_command = false,
            Action::Run(script) if script.name == "roll" => {
                self.turns.note(host, script, &script.arguments[3])
            }
            Action::Patch { path, patch } if path == objects::LEDGER => {
                json_patch::merge(self.api.objects.get_mut(path)?, patch)
            }
            _ => return None,
        }
        Some(true)
    }
}
