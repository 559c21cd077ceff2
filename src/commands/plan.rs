//! `keelson plan`

use anyhow::Result;
use keelson_plan::Goal;
use keelson_workflows::Access;

use crate::connect::{Changing, Connected};
use crate::input::Input;
use crate::limit::Limit;
use crate::output::{self, Exit, Output};
use crate::plan_view;

#[derive(clap::Args)]
pub struct Args {
    /// Exit with status 3 if anything would change
    #[arg(long)]
    check: bool,
    /// List every host, file and object
    #[arg(short, long)]
    verbose: bool,
    /// Take programs and images from this file, and use no network
    #[arg(long, value_name = "FILE")]
    bundle: Option<std::path::PathBuf>,
    #[command(flatten)]
    limit: Limit,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    input: Input,
}

pub async fn run(args: Args) -> Result<()> {
    let spec = args.input.connected_spec().await?;
    let limit = args.limit.hosts(&args.input, &spec)?;
    let options = Changing { bundle: args.bundle, ..Changing::default() };
    let mut session = Connected::open(spec, Access::READ.within(limit), &options).await?;
    let mut plan = session.plan(&Goal::Converge).await?;
    crate::secrets::hide_replaced(&mut plan);
    let has_changes = plan.changes().next().is_some();
    if args.output.is_json() {
        output::json(&crate::secrets::hide_in(&plan)?)?;
    } else {
        plan.notes.iter().for_each(output::note);
        plan.sequel.iter().filter(|_| !has_changes).for_each(output::note);
        output::data(if has_changes {
            plan_view::render(&plan, args.verbose)
        } else {
            "No changes.\n".into()
        })?;
    }
    plan.left_out.iter().for_each(output::error);
    match () {
        () if !plan.left_out.is_empty() => Err(Exit::FAILED.into()),
        () if args.check && (has_changes || plan.sequel.is_some()) => Err(Exit::CHANGES_PENDING.into()),
        () => Ok(()),
    }
}
