//! `keelson apply`

use anyhow::Result;
use keelson_workflows::Access;
use keelson_workflows::apply::apply;

use crate::connect::{Changing, Connected};
use crate::input::Input;
use crate::limit::Limit;
use crate::{authorities, output};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    changing: Changing,
    #[command(flatten)]
    limit: Limit,
    #[command(flatten)]
    input: Input,
}

pub async fn run(args: Args) -> Result<()> {
    let spec = args.input.connected_spec().await?;
    let limit = args.limit.hosts(&args.input, &spec)?;
    let mut session = Connected::open(spec, Access::CHANGE.within(limit), &args.changing).await?;
    if session.has_keys {
        authorities::note_differences(&session.spec, &session.keyring);
    }
    if !apply(&mut session).await? {
        return output::data("No changes.\n");
    }
    super::check::quickly(&session).await?;
    session.say_done(format!("{} is up to date", session.spec.name));
    Ok(())
}
