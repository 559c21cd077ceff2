//! `keelson validate`

use anyhow::Result;
use keelson_problem::{Problem, Problems};
use keelson_spec::{Role, Spec};
use serde_json::json;

use crate::input::Input;
use crate::output::{self, Exit, Output, count};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    input: Input,
}

pub fn run(args: Args) -> Result<()> {
    let mut notes = Vec::new();
    let result = validate(&args.input, &mut notes);
    if args.output.is_json() {
        let problems = match result {
            Ok(_) => Problems::default(),
            Err(error) => error.downcast::<Problem>().map(Problems::from).or_else(anyhow::Error::downcast)?,
        };
        output::json(&crate::secrets::hide_in(
            &json!({"valid": problems.is_empty(), "problems": problems, "notes": notes}),
        )?)?;
        return if problems.is_empty() { Ok(()) } else { Err(Exit::BAD_INPUT.into()) };
    }
    notes.iter().for_each(output::note);
    let spec = result?;
    let with = |role, noun| count(spec.hosts_with(role).count(), noun);
    output::data(format!(
        "{} is valid: Kubernetes {} on {} ({}, {}, {})\n",
        spec.name,
        spec.kubernetes.version,
        count(spec.hosts.len(), "host"),
        with(Role::ControlPlane, "control plane"),
        with(Role::Etcd, "etcd member"),
        with(Role::Worker, "worker"),
    ))
}

fn validate(input: &Input, notes: &mut Vec<Problem>) -> Result<Spec> {
    let mut draft = input.draft()?;
    notes.append(&mut draft.notes);
    Ok(draft.build()?)
}
