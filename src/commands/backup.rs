//! `keelson backup` and `restore`

use std::path::PathBuf;

use anyhow::{Context, Result};
use keelson_execute::backup::{self, Recipient};
use keelson_pki::Keyring;
use keelson_plan::{Goal, Record};
use keelson_problem::{Place, Problem};

use crate::input::Input;
use crate::operator::{Changing, Operator, Reach};
use crate::output;

#[derive(clap::Args)]
pub struct BackupArgs {
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// Encrypt the file for this age public key (age1…). May be repeated
    #[arg(long, value_name = "KEY")]
    recipient: Vec<Recipient>,
    #[command(flatten)]
    input: Input,
}

#[derive(clap::Args)]
pub struct RestoreArgs {
    /// A backup, or one of the snapshots that the etcd hosts keep
    file: PathBuf,
    /// The age key file that opens an encrypted backup
    #[arg(long, value_name = "FILE")]
    identity: Option<PathBuf>,
    #[command(flatten)]
    changing: Changing,
    #[command(flatten)]
    input: Input,
}

pub async fn backup(args: BackupArgs) -> Result<()> {
    // The lock keeps a rotation from changing the keys between reading them and taking the snapshot.
    let spec = args.input.connected_spec().await?;
    let mut operator = Operator::connect(spec, Reach::Locked, Some(Default::default()), None).await?;
    operator.require_cluster()?;
    operator.run.observe_cluster(&operator.spec, &mut operator.observed, &[]).await?;
    let (member, snapshot) = operator.run.snapshot(&operator.spec, &operator.observed).await?;
    let record = operator.observed.hosts.values().find_map(|facts| Record::of(facts).ok().flatten());
    let settings = record.map(|record| record.settings).unwrap_or_default();
    backup::write(&args.out, &snapshot, &operator.keyring, settings, &args.recipient)
        .with_context(|| format!("cannot write {}", args.out.display()))?;
    if args.recipient.is_empty() {
        output::note("the file opens the whole cluster to whoever reads it; --recipient encrypts it");
    }
    operator.say_done(format!(
        "Saved the keys and {member}'s snapshot in {}, and checked the file",
        args.out.display()
    ));
    Ok(())
}

pub async fn restore(args: RestoreArgs) -> Result<()> {
    let place = Place::whole(args.file.display().to_string());
    let unusable =
        |cause: String| Problem::new(format!("cannot restore from this file: {cause}")).at(place.clone());
    let backup =
        backup::read(&args.file, args.identity.as_deref()).map_err(|cause| unusable(format!("{cause:#}")))?;
    let spec = args.input.connected_spec().await?;
    let mut operator = Operator::connect(spec, Reach::Locked, None, args.changing.bundle.as_deref()).await?;
    let settings = match backup.keys {
        Some((manifest, saved)) => {
            output::note(format!(
                "the backup is of {}; all that has changed since is undone",
                keelson_pki::date(manifest.created)
            ));
            let live = Some(&*operator.keyring).filter(|live| live.cluster_id == saved.cluster_id);
            operator.use_keyring(live.map_or(saved.clone(), |live| with_keys_of(live, &saved)));
            Some(manifest.settings)
        }
        None if operator.has_keys => None,
        None => {
            return Err(
                unusable("it is a bare snapshot, and the hosts no longer have its keys".into()).into()
            );
        }
    };
    operator
        .reach(Goal::Restore { snapshot: backup.snapshot.path().into(), settings }, &args.changing)
        .await?;
    operator.say_done(format!("{} is restored", operator.spec.name));
    Ok(())
}

/// The hosts keep the authorities that they have now, and learn any older key that the backup's Secrets need.
fn with_keys_of(live: &Keyring, saved: &Keyring) -> Keyring {
    let mut keyring = live.clone();
    let older = saved.encryption_keys.iter().filter(|key| !live.encryption_keys.contains(key));
    keyring.encryption_keys.splice(1..1, older.cloned());
    keyring.generation += u64::from(keyring != *live);
    keyring
}
