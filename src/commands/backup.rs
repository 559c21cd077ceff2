//! `keelson backup` and `restore`

use std::path::PathBuf;

use anyhow::Result;
use keelson_execute::backup::{self, Recipient};
use keelson_problem::{Place, Problem};
use keelson_workflows::Access;

use crate::connect::{Changing, Connected};
use crate::input::Input;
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
    let mut session = Connected::to_read(&args.input, Access::CHANGE.without_workers()).await?;
    let member = keelson_workflows::backup::back_up(&mut session, &args.out, &args.recipient).await?;
    if args.recipient.is_empty() {
        output::note("the file opens the whole cluster to whoever reads it; --recipient encrypts it");
    }
    session.say_done(format!(
        "Saved the keys and {member}'s snapshot in {}, and checked the file",
        args.out.display()
    ));
    Ok(())
}

pub async fn restore(args: RestoreArgs) -> Result<()> {
    let backup = backup::read(&args.file, args.identity.as_deref()).map_err(|cause| {
        Problem::new(format!("cannot restore from this file: {cause:#}"))
            .at(Place::whole(args.file.display().to_string()))
    })?;
    let mut session = Connected::to_change(&args.input, &args.changing).await?;
    keelson_workflows::restore::restore(&mut session, &backup).await?;
    session.say_done(format!("{} is restored", session.spec.name));
    Ok(())
}
