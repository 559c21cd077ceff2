//! `keelson adopt`

use std::path::PathBuf;

use anyhow::Result;
use keelson_execute::backup::Recipient;
use keelson_problem::Problem;
use keelson_workflows::adopt::{Ending, Options, adopt};
use keelson_workflows::{Access, Session};

use crate::connect::{Changing, Connected};
use crate::input::Input;
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// Show what was found and what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Let a running setting go, by the name that the refusal gave it. May be repeated
    #[arg(long, value_name = "NAME")]
    discard: Vec<String>,
    /// Where to save the backup that is taken first [default: CLUSTER-before-adoption-TIME.tar]
    #[arg(long, value_name = "FILE", value_parser = output::real_path)]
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
    let access = if args.dry_run { Access::READ } else { Access::CHANGE };
    let mut session = Connected::open(spec, access, &args.changing).await?;
    let Args { dry_run, discard, backup, recipient: recipients, .. } = args;
    let options = Options { dry_run, discard, backup, recipients };
    match adopt(&mut session, &options, |session, changes| output::data(report(session, changes))).await? {
        Ending::NothingToAdopt => output::data("Nothing to adopt: every host is Keelson's.\n")?,
        Ending::OnlyShown => {}
        Ending::Adopted => session
            .say_done(format!("{} is adopted; run no kubeadm or Kubespray on it again", session.spec.name)),
    }
    Ok(())
}

/// The planner has seen that the running cluster agrees with the inventory in all of this.
fn report(session: &Session, changes: &[String]) -> String {
    let Session { spec, observed, keyring, supplies, .. } = session;
    let list = |items: Vec<String>| items.join(", ");
    let ranges = |ranges: &[keelson_spec::Cidr]| list(ranges.iter().map(ToString::to_string).collect());
    let versions =
        ["etcd", "containerd"].map(|name| format!("{name} {}", supplies.catalogue().version(name)));
    let authorities = keyring.authorities.iter().filter_map(|keys| {
        let certificate = keelson_pki::Certificate::parse(&keys.signer.certificate).ok()?;
        Some(format!("{} until {}", certificate.common_name, keelson_pki::date(certificate.not_after)))
    });
    let encryption = keyring.encryption_keys[0].provider.replace(keelson_plan::adopt::PLAIN, "none");
    let rows = [
        ("versions", format!("Kubernetes {}, {}", spec.kubernetes.version, list(versions.into()))),
        ("nodes", output::count(spec.nodes().count(), "node")),
        ("etcd members", list(observed.members.iter().flatten().map(|member| member.name.clone()).collect())),
        ("authorities", list(authorities.collect())),
        ("encryption", encryption),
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
