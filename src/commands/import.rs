//! `keelson import`

use anyhow::{Context, Result, bail};
use keelson_plan::adopt::{Description, Overrides};
use keelson_problem::Problem;
use keelson_spec::{Draft, Ssh};
use keelson_workflows::Access;
use keelson_workflows::reconcile::{Reconciled, reconcile};

use crate::connect::{Changing, Connected};
use crate::input::Input;
use crate::output::{self, Exit};

#[derive(clap::Args)]
#[command(mut_args(|arg| {
    let is_used = ["host", "set", "user", "private_key", "ask_pass", "ask_become_pass"].contains(&arg.get_id().as_str());
    arg.hide(!is_used)
}))]
pub struct Args {
    /// A control plane's SSH address, as [USER@]HOST[:PORT]
    host: String,
    #[command(flatten)]
    input: Input,
}

pub async fn run(Args { host, mut input }: Args) -> Result<()> {
    let (user, host) = host.rsplit_once('@').map_or((None, host.as_str()), |(user, host)| (Some(user), host));
    let (host, port) = match host.rsplit_once(':') {
        Some((name, port)) if name.ends_with(']') || !name.contains(':') => (name, Some(port)),
        _ => (host, None),
    };
    let host = host.trim_matches(['[', ']']);
    input.user = user.map(Into::into).or(input.user);
    input.set.splice(0..0, port.map(|port| format!("ssh.port={port}")));

    let description = describe(&input, host).await?;
    let mut others = Vec::new();
    for address in description.other_hosts() {
        let name = describe(&input, &address.to_string()).await?.host_name();
        others.push((
            address,
            name.with_context(|| format!("the etcd member at {address} has no usable host name"))?,
        ));
    }
    let first = description.draft(host, &others)?;
    let draft_with = async |overrides: &Overrides| input.with(overrides).overridden(first.clone(), true);
    let open = async |spec| Connected::open(spec, Access::READ, &Changing::default()).await;
    let Reconciled { overrides, problems } = reconcile(draft_with, &[], open).await.inspect_err(|_| {
        output::note(
            "an import reads every host, at its cluster address; --set ssh.jump=HOST goes through another",
        );
    })?;
    super::convert::print(&input, &draft_with(&overrides).await?, true)?;
    problems.0.iter().for_each(output::error);
    if problems.is_empty() { Ok(()) } else { Err(Exit::FAILED.into()) }
}

async fn describe(input: &Input, host: &str) -> Result<Description> {
    let mut settings = input.overridden(Draft::default(), true)?.value["ssh"].clone();
    if !settings.is_object() {
        settings = serde_json::json!({});
    }
    settings["host"] = host.into();
    let ssh: Ssh = match serde_json::from_value(settings) {
        Ok(ssh) => ssh,
        Err(cause) => {
            bail!(Problem::new(format!("cannot connect to {host} with these SSH settings: {cause}")))
        }
    };
    let answers = keelson_execute::ask_hosts(vec![(host.to_owned(), ssh)], Description::question()).await?;
    let lines = answers.into_values().flatten().map(|(content, name)| format!("{content} {name}\n"));
    Ok(Description::from_answer(&lines.collect::<String>()))
}
