//! The flow that connected commands share: observe, plan, ask, execute.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, anyhow, bail};
use keelson_execute::{Observer, Run, Stop};
use keelson_pki::Keyring;
use keelson_plan::{Cluster, Goal, Inputs, Observed, Plan, delivery, find_keyring, objects};
use keelson_problem::Problem;
use keelson_spec::{Host, Name, Role, Spec};

use crate::output::{self, Exit};
use crate::sources::Sources;
use crate::{plan_view, progress};

/// More passes than any sequel takes, in case a cluster falls over again between two.
const MOST_PASSES: usize = 5;

/// Options of the commands that change hosts.
#[derive(Clone, clap::Args)]
pub struct Changing {
    /// Do not ask before changing anything
    #[arg(short, long)]
    pub yes: bool,
    /// List every host, file and object in the plan
    #[arg(short, long)]
    pub verbose: bool,
    /// Print the run's critical path
    #[arg(long)]
    pub timings: bool,
    /// Take programs and images from this file, and use no network
    #[arg(long, value_name = "FILE")]
    pub bundle: Option<std::path::PathBuf>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    /// Look at the control planes and etcd members.
    ControlHosts,
    /// Look at every host.
    Everything,
    /// Lock the cluster, in order to change it.
    Locked,
}

pub struct Operator {
    pub spec: Spec,
    pub observed: Observed,
    /// The cluster's keys, or new ones where it has none.
    pub keyring: Arc<Keyring>,
    pub has_keys: bool,
    pub sources: Sources,
    pub run: Run,
    limit: Option<BTreeSet<Name>>,
    observer: Observer,
    stop: Stop,
    began: Instant,
}

impl Operator {
    /// Reads the hosts. A limit narrows the workers that are read, but never the control plane.
    pub async fn connect(
        mut spec: Spec,
        reach: Reach,
        limit: Option<BTreeSet<Name>>,
        bundle: Option<&std::path::Path>,
    ) -> Result<Self> {
        let (began, stop) = (Instant::now(), Stop::default());
        if bundle.is_some() {
            spec.artifacts.mode = keelson_spec::DownloadMode::Operator;
        }
        let sources = Sources::open(&spec, bundle)?;
        let is_asked = |host: &&Host| {
            is_control_host(host)
                || (reach != Reach::ControlHosts
                    && limit.as_ref().is_none_or(|limit| limit.contains(&host.name)))
        };
        let hosts: Vec<_> = spec.hosts.iter().filter(is_asked).collect();
        let (observer, observed) =
            Observer::connect(&spec, &hosts, (reach == Reach::Locked).then_some(&stop)).await?;
        keelson_execute::choose_delegate(&sources.store, &spec, &observed, &observer.connections);
        let found = find_keyring(&spec, &observed)?;
        let has_keys = found.is_some();
        let keyring = Arc::new(found.map_or_else(|| Keyring::generate(observed.now), Ok)?);
        let run =
            Run::new(&spec, &observed, observer.connections.clone(), keyring.clone(), sources.store.clone());
        Ok(Self { spec, observed, keyring, has_keys, sources, run, limit, observer, stop, began })
    }

    /// Connects to a cluster that must exist, and reads its health too.
    pub async fn visit(spec: Spec, reach: Reach) -> Result<Self> {
        let mut operator = Self::connect(spec, reach, None, None).await?;
        operator.require_cluster()?;
        operator.run.observe_cluster(&operator.spec, &mut operator.observed, &[]).await?;
        Ok(operator)
    }

    pub fn require_cluster(&self) -> Result<()> {
        anyhow::ensure!(
            self.has_keys,
            "these hosts hold no cluster of Keelson's\n  hint: `keelson apply` makes one"
        );
        Ok(())
    }

    /// Plans with this keyring from now on.
    pub fn use_keyring(&mut self, keyring: Keyring) {
        self.keyring = Arc::new(keyring);
        self.reconnect();
    }

    fn reconnect(&mut self) {
        let (connections, store) = (self.observer.connections.clone(), self.sources.store.clone());
        self.run = Run::new(&self.spec, &self.observed, connections, self.keyring.clone(), store);
    }

    pub async fn look_again(&mut self) -> Result<()> {
        self.observed = self.observer.look_again(&self.spec).await?;
        self.reconnect();
        Ok(())
    }

    pub fn inputs<'a>(&'a self, goal: &'a Goal) -> Inputs<'a> {
        let Self { spec, observed, keyring, sources, limit, .. } = self;
        Inputs {
            spec,
            observed,
            keyring,
            catalogue: &sources.catalogue,
            manifests: &sources.manifests,
            limit: limit.as_ref(),
            goal,
        }
    }

    pub async fn plan(&mut self, goal: &Goal) -> Result<Plan> {
        self.observe(goal, &[]).await?;
        let mut plan = keelson_plan::plan(self.inputs(goal))?;
        crate::secrets::hide_replaced(&mut plan);
        Ok(plan)
    }

    /// Reads what planning needs beyond the hosts' facts, and the objects at `more_paths`.
    pub async fn observe(&mut self, goal: &Goal, more_paths: &[&str]) -> Result<()> {
        let mut paths = Vec::new();
        if matches!(goal, Goal::Converge | Goal::Renew | Goal::Restore { .. }) {
            self.sources.fetch_manifests(&self.spec).await?;
            let cluster = Cluster::new(self.inputs(goal))?;
            for group in cluster.groups()? {
                paths.extend(group.objects.iter().map(objects::path));
                paths.extend(group.replaces.iter().map(ToString::to_string));
            }
            paths.extend(keelson_plan::watched_paths(&cluster));
            let needs =
                delivery::kinds(&cluster).iter().map(|hosts| delivery::needs(&cluster, hosts[0])).collect();
            self.sources.store.pin_all(&mut self.sources.catalogue, needs).await?;
        }
        if !matches!(goal, Goal::Reset) {
            paths.extend(more_paths.iter().map(ToString::to_string));
            self.run.observe_cluster(&self.spec, &mut self.observed, &paths).await?;
        }
        Ok(())
    }

    /// Plans, asks and runs, and again for as long as a plan has a sequel. Returns whether anything changed.
    pub async fn reach(&mut self, mut goal: Goal, options: &Changing) -> Result<bool> {
        let mut has_changed = false;
        for _ in 0..MOST_PASSES {
            let plan = self.plan(&goal).await?;
            plan_view::print_notes(&plan);
            if plan.changes().next().is_some() {
                output::data(plan_view::render(&plan, options.verbose))?;
                self.confirm(&goal, options).await?;
                has_changed = true;
            }
            self.execute(&plan, options).await?;
            if plan.sequel.is_none() {
                plan.left_out.iter().for_each(output::error);
                return if plan.left_out.is_empty() { Ok(has_changed) } else { Err(Exit::FAILED.into()) };
            }
            self.look_again().await?;
            goal = if matches!(goal, Goal::Renew) { Goal::Renew } else { Goal::Converge };
        }
        bail!("the API does not stay up\n  hint: `keelson status` shows which hosts are unwell")
    }

    pub async fn confirm(&self, goal: &Goal, options: &Changing) -> Result<()> {
        if options.yes {
            return Ok(());
        }
        let destroys_data = matches!(goal, Goal::Reset | Goal::Restore { .. });
        let expected = if destroys_data { self.spec.name.as_str() } else { "yes" };
        eprint!("Type `{expected}` to go ahead: ");
        let read = tokio::task::spawn_blocking(|| std::io::stdin().lines().next().and_then(Result::ok));
        let answer = tokio::select! { answer = read => answer?, _ = tokio::signal::ctrl_c() => None };
        if answer
            .as_deref()
            .map(str::trim)
            .is_some_and(|answer| answer == expected || (answer == "y" && !destroys_data))
        {
            return Ok(());
        }
        eprintln!();
        Err(Problem::new("the plan was not confirmed, and was not run")
            .hint("--yes goes ahead without asking")
            .into())
    }

    pub async fn execute(&self, plan: &Plan, options: &Changing) -> Result<()> {
        if plan.steps.is_empty() {
            return Ok(());
        }
        self.run.resolve(plan).await?;
        let vital: HashSet<_> =
            self.spec.hosts.iter().filter(is_control_host).map(|host| &host.name).collect();
        let mut display = progress::Display::new(plan);
        let signals = tokio::spawn(stop_on_signal(self.stop.clone()));
        let outcome = self.run.execute(plan, &vital, &self.stop, |event| display.show(&event)).await;
        signals.abort();
        display.finish(&outcome, options.timings);
        for (step, error) in outcome.failures.iter().map(|(id, error)| (&plan.steps[*id], error)) {
            output::error(format_args!("{}: {error:#}", progress::label(step)));
        }
        let undone = outcome.spans.iter().filter(|span| span.is_none()).count();
        match self.stop.reason() {
            _ if undone == 0 => Ok(()),
            Some(reason) => Err(anyhow!("stopped because {reason}\n  hint: run it again to go on from here")),
            None => Err(anyhow!(
                "{} not done\n  hint: once the cause is mended, run it again to go on from here",
                output::count(undone, "step")
            )),
        }
    }

    /// The closing line.
    pub fn say_done(&self, what: impl std::fmt::Display) {
        eprintln!(
            "{} ({:.1} s)",
            console::style(what).for_stderr().bold(),
            self.began.elapsed().as_secs_f64()
        );
    }
}

fn is_control_host(host: &&Host) -> bool {
    host.has(Role::ControlPlane) || host.has(Role::Etcd)
}

async fn stop_on_signal(stop: Stop) -> std::io::Result<()> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
    stop.request("it was interrupted");
    output::note("stopping once no host is out of service; Ctrl-C again stops at once");
    interrupt.recv().await;
    #[allow(clippy::exit, reason = "the operator insists, and the next run makes up for any step")]
    std::process::exit(Exit::FAILED.0.into())
}
