//! `keelson explain`

use anyhow::{Result, bail};
use keelson_kubespray::{has_secret_name, hide_secrets};
use keelson_problem::{Place, Problem};
use keelson_spec::HIDDEN;
use serde_json::Value;

use crate::input::{Format, Input};
use crate::output::{self, Output};

#[derive(clap::Args)]
pub struct Args {
    /// The host, by its name in the inventory
    host: String,
    /// An Ansible variable, or a reclass path such as kubernetes:pool:address
    variable: String,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    input: Input,
}

pub fn run(args: Args) -> Result<()> {
    match args.input.open()? {
        Format::Kubespray(sources) => {
            let explanation = sources.explain(&args.host, &args.variable)?;
            let rows = explanation.sources.iter().enumerate().map(|(index, source)| {
                let effect = if index + 1 == explanation.sources.len() { "sets" } else { "overridden" };
                (effect.to_owned(), &source.place, source.scope.as_str(), &source.value)
            });
            match args.output.is_json() {
                true => output::json(&explanation)?,
                false => print(
                    &args.variable,
                    explanation.problem.is_none().then_some(&explanation.value),
                    rows.collect(),
                )?,
            }
            explanation.problem.map_or(Ok(()), |problem| Err(problem.into()))
        }
        Format::Reclass(model) => {
            let mut explanation = model.explain(&args.host, &args.variable)?;
            let is_secret = |path: &str| path.rsplit(':').next().is_some_and(has_secret_name);
            let hide = |value: &mut Value, whole| {
                *value = if whole { HIDDEN.into() } else { hide_secrets(value.take()) }
            };
            // What a secret refers to is secret too, and so is what refers to one.
            let has_secret =
                is_secret(&args.variable) || explanation.sources.iter().any(|source| is_secret(&source.path));
            hide(&mut explanation.value, has_secret);
            for source in &mut explanation.sources {
                hide(&mut source.value, is_secret(&args.variable) || is_secret(&source.path));
            }
            if args.output.is_json() {
                return output::json(&explanation);
            }
            let rows = explanation.sources.iter().map(|source| {
                (source.effect.to_string(), &source.place, source.path.as_str(), &source.value)
            });
            print(&args.variable, Some(&explanation.value), rows.collect())
        }
        Format::Spec(_) => bail!(
            Problem::new("a cluster.yaml has no variables to explain").hint("`keelson convert` prints it")
        ),
    }
}

/// Each row has an effect, a place, whose setting it is, and the value as written.
fn print(name: &str, value: Option<&Value>, rows: Vec<(String, &Place, &str, &Value)>) -> Result<()> {
    let mut text = match value {
        Some(value) => format!("{name} = {value:#}\n"),
        None => format!("{name} cannot be evaluated\n"),
    };
    let place_width =
        rows.iter().map(|(_, place, ..)| place.to_string().chars().count()).max().unwrap_or(0).min(200);
    let owner_width = rows.iter().map(|(_, _, owner, _)| owner.chars().count()).max().unwrap_or(0).min(200);
    for (effect, place, owner, written) in rows {
        text += &format!(
            "  {effect:<10}  {:<place_width$}  {owner:<owner_width$}  {written}\n",
            place.to_string()
        );
    }
    output::data(text)
}
