//! `keelson inventory`

use std::io::{BufWriter, Write};

use anyhow::{Result, bail};
use keelson_problem::Problem;

use crate::input::{Format, Input};
use crate::output::{self, Output};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("what").required(true))]
pub struct Args {
    /// Print all groups and hosts, with their variables
    #[arg(long, group = "what")]
    list: bool,
    /// Print one host's variables
    #[arg(long, group = "what", value_name = "NAME")]
    host: Option<String>,
    /// Evaluate Ansible's templates and decrypt its vault values; those that cannot be are left as written
    #[arg(long)]
    rendered: bool,
    /// List only the hosts that match this Ansible pattern
    #[arg(short, long, value_name = "PATTERN", conflicts_with = "host")]
    limit: Option<String>,
    // Taken like every report's, though this one is always JSON.
    #[command(flatten)]
    _output: Output,
    #[command(flatten)]
    input: Input,
}

pub fn run(args: Args) -> Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, std::io::stdout().lock());
    match (args.input.open()?, &args.host) {
        (Format::Kubespray(sources), host) => {
            let listing = sources.listing(args.rendered, args.limit.as_deref())?;
            listing.notes().iter().for_each(output::note);
            match host {
                Some(host) => output::json(&listing.host(host)?)?,
                None => listing.write(&mut out)?,
            }
        }
        (Format::Reclass(_), _) if args.limit.is_some() => {
            bail!(Problem::new("a reclass model is listed whole").hint("use --host NAME for one node"));
        }
        (Format::Reclass(model), Some(host)) => output::json(&model.node_info(host)?)?,
        (Format::Reclass(model), None) => model.write_inventory(&mut out).map_err(|error| match error {
            keelson_reclass::Error::Input(problems) => anyhow::Error::from(problems),
            keelson_reclass::Error::Io(error) => error.into(),
        })?,
        (Format::Spec(_), _) => {
            bail!(
                Problem::new("this is a cluster.yaml, not an Ansible or reclass inventory")
                    .hint("`keelson convert` prints it")
            );
        }
    }
    Ok(out.flush()?)
}
