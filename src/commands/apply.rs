//! `keelson apply`

use anyhow::Result;
use keelson_plan::Goal;

use crate::input::Input;
use crate::limit::Limit;
use crate::operator::{Changing, Operator, Reach};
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
    let mut operator = Operator::connect(spec, Reach::Locked, limit, args.changing.bundle.as_deref()).await?;
    if let Some(phase) = operator.keyring.rotation {
        output::note(format!(
            "a rotation stopped in its phase to {phase}; its `keelson certs` command finishes it"
        ));
    }
    if operator.has_keys {
        authorities::note_differences(&operator.spec, &operator.keyring);
    } else {
        operator.use_keyring(authorities::supply(&operator.spec, (*operator.keyring).clone()).await?);
    }
    if !operator.reach(Goal::Converge, &args.changing).await? {
        return output::data("No changes.\n");
    }
    super::check::quickly(&operator).await?;
    operator.say_done(format!("{} is up to date", operator.spec.name));
    Ok(())
}
