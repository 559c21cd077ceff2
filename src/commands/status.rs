//! `keelson status` and `support-bundle`

use std::path::PathBuf;

use anyhow::Result;
use console::style;
use keelson_spec::Role;
use keelson_workflows::Access;
use keelson_workflows::status::Status;

use crate::connect::Connected;
use crate::input::Input;
use crate::output::{self, Exit, Output};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    input: Input,
}

#[derive(clap::Args)]
pub struct SupportArgs {
    #[arg(long, value_name = "FILE", default_value = "keelson-support.tar")]
    out: PathBuf,
    #[command(flatten)]
    input: Input,
}

/// Fails only if the cluster as a whole does not answer.
pub async fn run(args: Args) -> Result<()> {
    let mut session = Connected::to_read(&args.input, Access::READ).await?;
    session.visit().await?;
    let status = Status::of(&session);
    if args.output.is_json() { output::json(&status) } else { output::data(render(&status)) }?;
    if status.api_answers { Ok(()) } else { Err(Exit::FAILED.into()) }
}

pub async fn support_bundle(args: SupportArgs) -> Result<()> {
    // A first install that failed has no cluster to show, but it has logs.
    let mut session = Connected::to_read(&args.input, Access::READ).await?;
    session.observe_cluster(&[]).await?;
    let own = vec![
        ("status.json".into(), serde_json::to_string_pretty(&Status::of(&session))?),
        ("spec.yaml".into(), keelson_yaml::to_string(&session.spec)?),
        ("version.txt".into(), env!("CARGO_PKG_VERSION").into()),
    ];
    let mut archive = Vec::new();
    session.run().support_bundle(&session.observed, own, crate::secrets::hide, &mut archive).await?;
    output::private_file(&args.out, archive)?;
    session.say_done(format!("Wrote {}", args.out.display()));
    Ok(())
}

fn render(status: &Status) -> String {
    let dash = |cell: &Option<String>| cell.clone().unwrap_or("-".into());
    let rows = status.hosts.iter().map(|host| {
        let roles: Vec<_> = host.roles.iter().map(Role::to_string).collect();
        let state = if host.faults.is_empty() {
            style("ok".into()).green()
        } else {
            style(host.faults.join("; ")).red()
        };
        vec![
            host.name.clone(),
            host.address.clone(),
            roles.join(","),
            dash(&host.version),
            dash(&host.certificates_expire),
            state.to_string(),
        ]
    });
    let header =
        ["HOST", "ADDRESS", "ROLES", "VERSION", "CERTIFICATES END", "STATE"].map(String::from).into();
    let state = match (status.healthy, status.api_answers) {
        (true, _) => "healthy",
        (_, true) => "serving, with faults",
        _ => "down: no API server is ready",
    };
    let etcd = status.etcd_members.map_or("no quorum".into(), |members| output::count(members, "member"));
    let rotation =
        status.rotation.map_or(String::new(), |phase| format!(" A rotation is in its phase to {phase}."));
    let table = output::table(std::iter::once(header).chain(rows).collect());
    format!(
        "{table}\n{} is {state}. etcd has {etcd}. The authorities end on {}.{rotation}\n",
        status.name,
        dash(&status.authorities_expire)
    )
}
