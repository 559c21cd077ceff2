//! A variable's value on a host, and every place that set it.

use std::collections::HashMap;

use keelson_problem::{Place, Problem, Problems};
use keelson_spec::HIDDEN;
use keelson_yaml::Value as Yaml;
use serde::Serialize;
use serde_json::Value as Json;

use crate::inventory::{Definition, Owner, Sources};
use crate::known;
use crate::secrets::{has_secret_name, hide_secrets};

#[derive(Serialize)]
pub struct Explanation {
    /// Null if it cannot be evaluated.
    pub value: Json,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<Problem>,
    /// From the lowest precedence to the winner.
    pub sources: Vec<Source>,
}

#[derive(Serialize)]
pub struct Source {
    pub place: Place,
    /// Such as `group kube_node`.
    pub scope: String,
    /// As written.
    pub value: Json,
}

impl Sources {
    pub fn explain(&self, host: &str, name: &str) -> Result<Explanation, Problems> {
        let engine = self.at_run_time(known::role_default, HashMap::new())?;
        let id = engine.inventory.host_named(host)?;
        let default = known::role_default(name);
        let sources: Vec<_> =
            default.iter().chain(engine.inventory.history(id, name)).map(|each| source(each)).collect();
        let outcome = engine.evaluate(id, name);
        match outcome.value {
            Err(failure) if failure.undefined && sources.is_empty() => {
                let defined = engine.inventory.winners(id).into_iter().map(|definition| &*definition.name);
                let problem = Problem::new(format!("host {host} has no variable `{name}`"));
                Err(problem
                    .suggest(name, defined.chain(known::names()).filter(|known| *known != name))
                    .into())
            }
            Err(failure) => Ok(Explanation {
                value: Json::Null,
                problem: Some(engine.with_suggestion(id, failure.problem)),
                sources,
            }),
            Ok(_) if outcome.traits.secret => {
                Ok(Explanation { value: HIDDEN.into(), problem: None, sources })
            }
            Ok(value) => Ok(Explanation { value: hide_secrets(value), problem: None, sources }),
        }
    }
}

fn source(definition: &Definition) -> Source {
    let scope = match &definition.owner {
        Owner::RoleDefault => "role default".to_owned(),
        Owner::Group(group) => format!("group {group}"),
        Owner::Host => "host".to_owned(),
        Owner::CommandLine => "extra variable".to_owned(),
    };
    let value = match &definition.node.value {
        _ if definition.from_vault || has_secret_name(&definition.name) => HIDDEN.into(),
        Yaml::Float(number, text) if number.to_string() != **text => (**text).into(),
        value => hide_secrets(value.to_json()),
    };
    Source { place: definition.place.clone(), scope, value }
}
