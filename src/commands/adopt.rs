//! `keelson adopt`

use std::path::PathBuf;

use anyhow::{Context, Result};
use keelson_execute::backup::{self, Recipient};
use keelson_plan::adopt::{self, Adoption};
use keelson_plan::{Cluster, Goal, Plan};
use keelson_problem::Problem;

use crate::input::Input;
use crate::operator::{Changing, Operator, Reach};
use crate::{output, plan_view};

const GOAL: &Goal = &Goal::Converge;

#[derive(clap::Args)]
pub struct Args {
    /// Show what was found and what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Let a running setting go, by the name that the refusal gave it. May be repeated
    #[arg(long, value_name = "NAME")]
    discard: Vec<String>,
    /// Where to save the backup that is taken first [default: CLUSTER-before-adoption-TIME.tar]
    #[arg(long, value_name = "FILE")]
    backup: Option<PathBuf>,
    /// Encrypt that backup for this age public key (age1…). May be repeated
    #[arg(long, value_name = "KEY")]
    recipient: Vec<Recipient>,
    #[command(flatten)]
    changing: Changing,
    #[command(flatten)]
    input: Input,
}

pub async fn run(args: Args) -> Result<()> {
    if let Some(path) = args.backup.as_ref().filter(|path| !args.dry_run && path.exists()) {
        let problem = Problem::new(format!("{} exists, and may be an earlier run's backup", path.display()));
        return Err(problem.hint("name a new file").into());
    }
    let spec = args.input.connected_spec().await?;
    let reach = if args.dry_run { Reach::Everything } else { Reach::Locked };
    let mut operator = Operator::connect(spec, reach, None, args.changing.bundle.as_deref()).await?;
    if !adopt::is_due(&operator.observed)? {
        return output::data("Nothing to adopt: every host is Keelson's.\n");
    }
    let mut settle = Plan::default();
    if let Some([restore, wait]) = adopt::recovery(&operator.spec, &operator.observed) {
        if !propose(&operator, &restore, &args).await? {
            return Ok(());
        }
        operator.execute(&restore, &args.changing).await?;
        operator.look_again().await?;
        settle = wait;
    }
    operator.run.inspect(&mut operator.observed).await?;
    operator.use_keyring(adopt::keyring(&operator.spec, &operator.observed)?);
    operator.execute(&settle, &args.changing).await?;
    operator.observe(GOAL, &adopt::WATCHED).await?;

    let Adoption { plan, changes } = adopt::plan(operator.inputs(GOAL), &args.discard)?;
    output::data(report(&operator, &changes))?;
    if !propose(&operator, &plan, &args).await? {
        return Ok(());
    }
    back_up(&operator, &args).await?;
    operator.execute(&plan, &args.changing).await?;
    if is_plain(&operator) {
        output::note(
            "Secrets are still stored unencrypted; `keelson certs rotate-encryption-key` encrypts them",
        );
    }
    operator.say_done(format!("{} is adopted; run no kubeadm or Kubespray on it again", operator.spec.name));
    Ok(())
}

/// Shows the plan, and returns whether to run it.
async fn propose(operator: &Operator, plan: &Plan, args: &Args) -> Result<bool> {
    plan_view::print_notes(plan);
    output::data(plan_view::render(plan, args.changing.verbose))?;
    if !args.dry_run {
        operator.confirm(GOAL, &args.changing).await?;
    }
    Ok(!args.dry_run)
}

fn is_plain(operator: &Operator) -> bool {
    operator.keyring.encryption_keys[0].provider == adopt::PLAIN
}

/// The planner has seen that the running cluster agrees with the inventory in all of this.
fn report(operator: &Operator, changes: &[String]) -> String {
    let Operator { spec, observed, keyring, sources, .. } = operator;
    let list = |items: Vec<String>| items.join(", ");
    let ranges = |ranges: &[keelson_spec::Cidr]| list(ranges.iter().map(ToString::to_string).collect());
    let versions = ["etcd", "containerd"].map(|name| format!("{name} {}", sources.catalogue.version(name)));
    let authorities = keyring.authorities.iter().filter_map(|keys| {
        let certificate = keelson_pki::Certificate::parse(&keys.signer.certificate).ok()?;
        Some(format!("{} until {}", certificate.common_name, keelson_pki::date(certificate.not_after)))
    });
    let encryption = if is_plain(operator) { "none" } else { &keyring.encryption_keys[0].provider };
    let rows = [
        ("versions", format!("Kubernetes {}, {}", spec.kubernetes.version, list(versions.into()))),
        ("nodes", output::count(spec.nodes().count(), "node")),
        ("etcd members", list(observed.members.iter().flatten().map(|member| member.name.clone()).collect())),
        ("authorities", list(authorities.collect())),
        ("encryption", encryption.into()),
        (
            "ranges",
            format!(
                "pods {}; Services {}",
                ranges(&spec.network.pod_cidrs),
                ranges(&spec.network.service_cidrs)
            ),
        ),
        ("network", spec.network.plugin.to_string().replace("none", "left as it is")),
    ];
    let rows = rows.into_iter().map(|(name, value)| vec![format!("  {name}"), value]).collect();
    let changes: String = changes.iter().map(|change| format!("  {change}\n")).collect();
    let heading = if changes.is_empty() { "" } else { "\nSettings that change\n" };
    format!("Found, and kept\n{}{heading}{changes}\n", output::table(rows))
}

async fn back_up(operator: &Operator, args: &Args) -> Result<()> {
    let named = format!("{}-before-adoption-{}.tar", operator.spec.name, operator.observed.now);
    let path = args.backup.clone().unwrap_or(named.into());
    let save = async {
        let snapshot = operator.run.stream_snapshot(&operator.observed).await?;
        let settings = Cluster::new(operator.inputs(GOAL))?.settings;
        backup::write(&path, &snapshot, &operator.keyring, settings, &args.recipient)
    };
    save.await
        .with_context(|| format!("cannot save a backup in {}, so nothing was changed", path.display()))?;
    let warning =
        if args.recipient.is_empty() { "; it opens the whole cluster to whoever reads it" } else { "" };
    output::note(format!("saved etcd's data and the keys in {}{warning}", path.display()));
    Ok(())
}
