//! A plan: steps, their dependencies and their reasons.

pub(crate) mod apply_objects;
pub(crate) mod builder;
pub(crate) mod changes;
mod cold_start;
mod compare_group;
pub mod delivery;
pub(crate) mod etcd_data;
pub mod fingerprint;
pub(crate) mod gates;
pub(crate) mod hooks;
pub(crate) mod maintenance;
pub mod passing_on;
pub(crate) mod proof;
pub(crate) mod proofs;
pub(crate) mod put_back;
mod releases;
pub mod removals;
pub(crate) mod rollout;
mod take_over;
pub(crate) mod turn;
pub(crate) mod whole_host;
pub(crate) mod wipe;

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use keelson_problem::Problem;
use keelson_spec::{Name, Site, Version};
use serde::Serialize;
use serde_json::Value;

pub use self::releases::{Install, ReleaseContent};
use crate::delivery::Delivery;
use crate::{File, NodeEdit, Probe, Proof, UnitName, Verb};

/// A step's place in its plan. A step depends only on earlier ones.
pub type StepId = usize;

#[derive(Debug, Default, Serialize)]
pub struct Plan {
    pub steps: Vec<Step>,
    /// The hosts of its rollout, in the order in which they go out of service together.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub batches: Vec<Vec<Name>>,
    /// What the operator should know.
    pub notes: Vec<Problem>,
    /// What its steps will run into, and what they will lose.
    pub forecasts: Vec<crate::forecast::Forecast>,
    /// Hosts that the plan has to leave as they are. They fail the run at its end.
    pub left_out: Vec<Problem>,
    /// What can be planned only after these steps have run.
    pub follow_up: Option<String>,
    /// The version that it leads to, in an upgrade over several minor versions.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kubernetes: Option<Version>,
    /// The upgrades after this one, as far as they can be foreseen. Each is planned again in its turn.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub later: Vec<Plan>,
    /// Without this, no host opens a port for the others.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub passing_on: Option<passing_on::PassingOn>,
}

impl Plan {
    pub fn add(&mut self, step: Step) -> StepId {
        self.steps.push(step);
        self.steps.len() - 1
    }

    /// One step that stands for all of `steps`, which keeps the number of dependencies in line with the hosts.
    pub(crate) fn join(&mut self, steps: impl IntoIterator<Item = StepId>) -> Option<StepId> {
        match steps.into_iter().collect::<Vec<_>>()[..] {
            [] => None,
            [only] => Some(only),
            ref several => Some(self.add(Step::new("", Action::Join).needing(several.iter().copied()))),
        }
    }

    /// For each step, the most steps that count on any one path to it.
    pub(crate) fn depths(&self, counts: impl Fn(&Step) -> bool) -> Vec<usize> {
        let mut depths = Vec::with_capacity(self.steps.len());
        for step in &self.steps {
            let paths = step.needs.iter().map(|id| depths[*id] + usize::from(counts(&self.steps[*id])));
            depths.push(paths.max().unwrap_or(0));
        }
        depths
    }

    pub fn changes(&self) -> impl Iterator<Item = &Step> {
        self.steps.iter().filter(|step| step.is_change())
    }
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Step {
    /// None for work on the cluster as a whole.
    pub host: Option<Name>,
    pub title: String,
    pub reasons: Vec<String>,
    pub edits: Vec<Edit>,
    /// All of these must succeed first.
    pub needs: Vec<StepId>,
    /// One of these must succeed first, if there are any.
    pub needs_any: Vec<StepId>,
    /// Whether it is part of taking its host out of service, which is finished even when the run is stopped.
    pub disrupts: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub impact: Option<Impact>,
    #[serde(skip)]
    pub action: Action,
    /// What puts the host back if the action fails.
    #[serde(skip)]
    pub on_failure: Vec<Action>,
}

/// What a step ends, other than by a restart.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Impact {
    Wipes,
    Stops,
    ReplacesPods,
    RunsCommand,
    Reboots,
}

impl Step {
    /// A proof counts as one where it has reasons that the operator should read. A step with no title only
    /// keeps the books.
    pub fn is_change(&self) -> bool {
        match self.action {
            Action::Prove { .. } => !self.reasons.is_empty(),
            _ => !self.action.only_waits() && !self.title.is_empty(),
        }
    }

    pub fn new(title: impl Into<String>, action: Action) -> Self {
        Self {
            host: None,
            title: title.into(),
            reasons: Vec::new(),
            edits: Vec::new(),
            needs: Vec::new(),
            needs_any: Vec::new(),
            disrupts: false,
            impact: None,
            action,
            on_failure: Vec::new(),
        }
    }

    pub fn on(host: &Name, title: impl Into<String>, action: Action) -> Self {
        Self { host: Some(host.clone()), ..Self::new(title, action) }
    }

    #[must_use]
    pub fn because(mut self, reasons: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.reasons.extend(reasons.into_iter().map(Into::into));
        self
    }

    #[must_use]
    pub fn needing(mut self, steps: impl IntoIterator<Item = StepId>) -> Self {
        self.needs.extend(steps);
        self
    }

    #[must_use]
    pub fn needing_any(self, steps: &[StepId]) -> Self {
        Self { needs_any: steps.to_vec(), ..self }
    }
}

/// A change to one file or object, for the operator to read. It holds no secret.
#[derive(Clone, Debug, Serialize)]
pub struct Edit {
    pub subject: String,
    pub kind: EditKind,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The text before and after.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub texts: Option<(String, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum EditKind {
    Create,
    Change,
    Delete,
}

impl Edit {
    pub fn new(kind: EditKind, subject: impl Into<String>) -> Self {
        Self { subject: subject.into(), kind, reason: None, texts: None }
    }

    pub fn changed(subject: impl Into<String>, reason: impl Into<String>) -> Self {
        Self { reason: Some(reason.into()), ..Self::new(EditKind::Change, subject) }
    }
}

/// What the executor does, on the step's host or its Node where it has one.
#[derive(Clone, Debug)]
pub enum Action {
    Join,
    Run(Script),
    Deliver(Delivery),
    Write(Write),
    /// Also waits until the unit is healthy.
    Start {
        unit: UnitName,
        verb: Verb,
        probe: Option<Probe>,
    },
    AwaitUnit {
        unit: UnitName,
        probe: Probe,
    },
    /// Waits until `needed` of `hosts` pass the probe.
    AwaitHosts {
        hosts: Vec<Name>,
        needed: usize,
        probe: Probe,
    },
    /// Waits for the command or hook that an earlier run left going.
    AwaitCommand,
    /// Waits until `address` passes the probe from the host. It never fails, since the step that starts the service can
    /// say why.
    GiveHeadStart {
        address: IpAddr,
        probe: Probe,
        limit: Duration,
    },
    /// Sends a file of the operator's to the script's standard input.
    Upload {
        source: PathBuf,
        script: Script,
    },
    Command(Command),
    /// Runs `reboot.sh` and, if that reboots the host, waits until it answers from its next boot.
    Reboot(Script),
    Pause(Duration),
    /// Says this, and stops the run unless the operator wants to go on.
    Ask(String),

    AddLearner {
        peer_url: String,
        through: Vec<Name>,
    },
    PromoteLearner {
        peer_url: String,
        through: Vec<Name>,
    },
    RemoveMember {
        id: u64,
        through: Vec<Name>,
    },

    /// Lets etcd take writes again.
    ClearSpaceAlarm {
        through: Vec<Name>,
    },
    /// If the host's member leads when the step runs, it hands over to the first healthy one of `to`.
    MoveLeader {
        to: Vec<Name>,
    },
    /// Rewrites the file of the host's member, which answers nobody meanwhile.
    Defragment {
        /// Whether every revision but the current one is dropped first.
        compacts: bool,
    },

    /// Applies the objects, deletes the paths in `prune`, and records `paths` as the group's.
    Apply {
        group: String,
        objects: Vec<crate::objects::Placed>,
        prune: Vec<String>,
        paths: Vec<String>,
    },
    /// Makes an object that `apply` then leaves alone.
    Create {
        collection: String,
        object: Value,
    },
    Delete {
        path: String,
    },
    /// Has Helm make a revision of a release.
    Install(Box<Install>),
    /// Has Helm remove a release, and records `paths` as the group's.
    Uninstall {
        release: crate::charts::ReleaseName,
        group: String,
        paths: Vec<String>,
    },
    /// Waits until the API serves each `GROUP/VERSION` or `GROUP/VERSION/KIND`.
    AwaitKinds {
        kinds: std::collections::BTreeSet<String>,
        limit: std::time::Duration,
    },
    /// Sends a merge patch to an object that exists.
    Patch {
        path: String,
        patch: Value,
    },
    /// Waits for a Deployment or DaemonSet, of whose pods `excused` may be missing.
    AwaitWorkload {
        path: String,
        excused: usize,
    },
    /// Frees a leader's lease that a process held before its restart, so that nobody waits for it to expire.
    ReleaseLease {
        lease: &'static str,
        unit: UnitName,
        hostname: String,
    },

    /// Frees the leaders' leases while no controller manager or scheduler runs.
    FreeLeases,

    EditNode(NodeEdit),
    /// Cordons the node, unless someone else has, and evicts its pods. Pods with no controller stay, unless `all`.
    Drain {
        all: bool,
        /// Whether its kubelet can end pods and say so. If not, an eviction that is granted counts as done.
        ends_pods: bool,
    },
    /// Lifts the cordon if it is Keelson's.
    Uncordon,
    /// With the pods still bound to it. Those of a dead host would pass for ready until Kubernetes collects them,
    /// which it never does if a Node of that name is back first.
    DeleteNode,
    /// Changes the message of the Node's Ready condition, unless the kubelet has reported since its last start.
    PromptReport,
    /// Waits until the kubelet has reported since its last start, and is ready if `ready`.
    AwaitNode {
        version: Version,
        ready: bool,
    },
    /// Waits until the kubelet has reported since its host's last boot, and is ready if `ready`.
    AwaitNodeSinceBoot {
        ready: bool,
    },
    /// Waits for the pods that a kubelet's restart made unready.
    AwaitPods,
    /// Waits until the host can resolve `name` through the DNS Service.
    AwaitDns {
        server: IpAddr,
        name: String,
    },

    /// Notes which of these do not hold before a change, which is then not blamed for them.
    Baseline(Vec<Proof>),
    /// Takes the mark `settles` off the host once all of these hold.
    Prove {
        proofs: Vec<Proof>,
        settles: &'static str,
    },
    /// Sets or clears the mark that the closing check is still owed.
    OweCheck(bool),
    /// The closing check: the controllers, the network, and whatever a baseline excused.
    Check,
}

impl Action {
    /// Whether it may be done again when it is not known how far it came. Nothing says that of just any script.
    pub fn is_repeatable(&self) -> bool {
        self.only_waits()
            || matches!(self, Self::Deliver(_) | Self::Write(_) | Self::Start { .. } | Self::Upload { .. })
    }

    pub fn only_waits(&self) -> bool {
        use Action::*;
        matches!(
            self,
            Join | AwaitUnit { .. }
                | AwaitHosts { .. }
                | AwaitCommand
                | GiveHeadStart { .. }
                | AwaitWorkload { .. }
                | AwaitKinds { .. }
                | AwaitNode { .. }
                | AwaitNodeSinceBoot { .. }
                | AwaitPods
                | AwaitDns { .. }
                | Baseline(_)
                | Prove { .. }
                | OweCheck(_)
                | Check
        )
    }
}

/// Shell that runs as root, with its values as arguments.
#[derive(Clone, Debug)]
pub struct Script {
    pub name: &'static str,
    pub text: &'static str,
    pub arguments: Vec<String>,
}

/// Shell of the user's, or some that takes long. Its output is shown as it comes.
#[derive(Clone, Debug)]
pub struct Command {
    pub site: Site,
    pub script: Script,
    /// For its environment.
    pub variables: Vec<(&'static str, String)>,
    pub limit: Duration,
}

/// The calling crate's `src/scripts/NAME.sh` with these arguments.
#[macro_export]
macro_rules! script {
    ($name:literal, $arguments:expr) => {
        $crate::Script {
            name: $name,
            text: include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/scripts/", $name, ".sh")),
            arguments: $arguments.into_iter().map(|argument| argument.to_string()).collect(),
        }
    };
}

/// Changes to a host's files, each made atomically.
#[derive(Clone, Debug, Default)]
pub struct Write {
    /// Units to mark as pending before any file changes, so that a run that dies still restarts them later.
    pub pending: Vec<String>,
    /// Units to stop and disable.
    pub retire: Vec<String>,
    pub files: Vec<File>,
    pub delete: Vec<String>,
    pub enable: Vec<String>,
    /// Units whose files are again those that they run with.
    pub settled: Vec<String>,
}
