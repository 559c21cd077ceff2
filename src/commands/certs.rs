//! `keelson certs`

use anyhow::{Result, bail};
use keelson_pki::Rotation;
use keelson_plan::Goal;

use crate::input::Input;
use crate::operator::{Changing, Operator, Reach};
use crate::output::{self, count};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Reissue every certificate now. It needs only SSH, so it works when they have expired
    Renew(Args),
    /// Replace the authorities in three rollouts, with no outage
    RotateCa(Args),
    /// Replace the key that encrypts Secrets, and store every Secret again
    RotateEncryptionKey(Args),
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    changing: Changing,
    #[command(flatten)]
    input: Input,
}

pub async fn run(command: Command) -> Result<()> {
    let (args, rotation) = match command {
        Command::Renew(args) => (args, None),
        Command::RotateCa(args) => (args, Some(Rotation::TrustNewAuthorities)),
        Command::RotateEncryptionKey(args) => (args, Some(Rotation::ReadWithNewKey)),
    };
    let spec = args.input.connected_spec().await?;
    let mut operator = Operator::connect(spec, Reach::Locked, None, args.changing.bundle.as_deref()).await?;
    operator.require_cluster()?;
    match rotation {
        Some(first) => rotate(&mut operator, first, &args.changing).await,
        None => operator
            .reach(Goal::Renew, &args.changing)
            .await
            .map(|_| operator.say_done("Every certificate is new")),
    }
}

/// Each phase is an ordinary rollout of the next keyring. A rotation that was cut short goes on where it stood.
async fn rotate(operator: &mut Operator, first: Rotation, options: &Changing) -> Result<()> {
    if let Some(other) = operator.keyring.rotation.filter(|phase| phase.first() != first) {
        bail!("another rotation is in its phase to {other}\n  hint: run its command again to finish it");
    }
    loop {
        if let Some((name, cause)) = operator.observed.unreachable.first_key_value() {
            bail!(
                "cannot reach {name}: {cause}\n  hint: a host that misses a phase is locked out, so bring it back or remove it"
            );
        }
        if operator.reach(Goal::Converge, options).await? {
            operator.look_again().await?;
            operator.run.observe_cluster(&operator.spec, &mut operator.observed, &[]).await?;
        }
        if operator.keyring.rotation == Some(Rotation::WriteWithNewKey) {
            output::note(format!(
                "stored {} again",
                count(operator.run.api.rewrite_secrets().await?, "Secret")
            ));
        }
        let nodes = operator.observed.api.iter().flat_map(|api| api.nodes.keys());
        if let Some(name) = nodes
            .filter(|_| first == Rotation::TrustNewAuthorities)
            .find(|name| operator.spec.host(name).is_none())
        {
            bail!(
                "{name} is not in the inventory, and would be locked out\n  hint: list it, or `keelson remove {name}`"
            );
        }
        let mut next = operator.keyring.advance(first, keelson_execute::now())?;
        if next.rotation == Some(Rotation::TrustNewAuthorities) {
            next = crate::authorities::supply(&operator.spec, next).await?;
        }
        operator.use_keyring(next);
        let phase = operator.keyring.rotation.map_or("drop the old keys".into(), |phase| phase.to_string());
        output::note(format!("next phase: {phase}"));
        operator.reach(Goal::Converge, options).await?;
        if operator.keyring.rotation.is_none() {
            break;
        }
        operator.look_again().await?;
    }
    if first == Rotation::TrustNewAuthorities {
        output::note("earlier kubeconfigs no longer work; get a new one with `keelson kubeconfig`");
    }
    output::note("earlier backups hold the old keys; make a new one with `keelson backup`");
    operator.say_done("The rotation is complete");
    Ok(())
}
