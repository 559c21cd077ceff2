//! Evaluates variables as Ansible does: when they are used, for one host, and keeping their types.

mod dialect;
mod filters;
mod frame;
mod lookups;
mod methods;
mod scope;
mod values;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, OnceLock, PoisonError};

use keelson_problem::{Place, Problem};
use keelson_yaml::Text;
use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, Error, ErrorKind, UndefinedBehavior, Value};
use serde_json::Value as Json;

use crate::inventory::{Definition, HostId, Inventory, vault};
pub(crate) use filters::truth;
use frame::Frame;
pub(crate) use frame::{Failure, Traits};
use scope::Scope;
use values::MAX_VALUE_BYTES;

/// Steps, as minijinja counts them, that one template may take.
const MAX_TEMPLATE_STEPS: u64 = 5_000_000;

/// Finds the definition that a name has when the inventory gives it none.
pub(crate) type Defaults = fn(&str) -> Option<Arc<Definition>>;

pub(crate) struct Engine {
    pub inventory: Inventory,
    defaults: Defaults,
    /// By host name, each a map such as Ansible's `ansible_facts`.
    facts: HashMap<String, Json>,
    /// By the address of the template's text, and whom the outcome holds for.
    outcomes: Mutex<HashMap<(usize, Audience), Outcome>>,
    hosts_lacking_facts: Mutex<BTreeSet<HostId>>,
    groups: OnceLock<Value>,
    names_that_differ_by_group: OnceLock<HashSet<Text>>,
}

/// Sharing outcomes between hosts keeps a template that loops over all of them from taking quadratic time.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Audience {
    Everyone,
    Profile(usize),
    Host(HostId),
}

#[derive(Clone)]
pub(crate) struct Outcome<T = Value> {
    pub value: Result<T, Failure>,
    pub traits: Traits,
}

impl Engine {
    pub fn new(inventory: Inventory, defaults: Defaults, facts: HashMap<String, Json>) -> Arc<Self> {
        let (outcomes, hosts_lacking_facts, groups, names_that_differ_by_group) = Default::default();
        Arc::new(Self {
            inventory,
            defaults,
            facts,
            outcomes,
            hosts_lacking_facts,
            groups,
            names_that_differ_by_group,
        })
    }

    pub fn definition(&self, host: HostId, name: &str) -> Option<Arc<Definition>> {
        self.inventory.winner(host, name).cloned().or_else(|| (self.defaults)(name))
    }

    /// The value of any name that a template could use on this host.
    pub fn evaluate(self: &Arc<Self>, host: HostId, name: &str) -> Outcome<Json> {
        let scope = Scope { engine: self.clone(), host };
        let (result, frame) = frame::within(Frame::default(), || values::to_json(&scope.lookup(name)));
        frame.conclude(result, || self.definition(host, name).map(|definition| definition.place.clone()))
    }

    /// The value of a definition on this host, whether or not it is the one that wins there.
    pub fn evaluate_definition(
        self: &Arc<Self>,
        host: HostId,
        definition: &Arc<Definition>,
    ) -> Outcome<Json> {
        let scope = Scope { engine: self.clone(), host };
        let (result, frame) =
            frame::within(Frame::default(), || values::to_json(&scope.value_of(definition.clone(), false)));
        frame.conclude(result, || Some(definition.place.clone()))
    }

    /// Adds the nearest name to a problem about an undefined one. Most of those are caught, so it is done late.
    pub fn with_suggestion(&self, host: HostId, problem: Problem) -> Problem {
        let typed = problem.message.strip_prefix('`').and_then(|rest| rest.strip_suffix("` is not defined"));
        let defined = self.inventory.winners(host).into_iter().map(|definition| &*definition.name);
        typed.map(str::to_owned).map_or(problem.clone(), |typed| problem.suggest(&typed, defined))
    }

    /// The hosts whose facts a template has asked for in vain.
    pub fn hosts_lacking_facts(&self) -> BTreeSet<HostId> {
        locked(&self.hosts_lacking_facts).clone()
    }

    fn render(self: &Arc<Self>, host: HostId, definition: &Definition, source: &Text, line: u32) -> Outcome {
        let key = |audience| (source.as_ptr().addr(), audience);
        let shared = Audience::Profile(self.inventory.profile_of[host]);
        let known = |audience| locked(&self.outcomes).get(&key(audience)).cloned();
        if let Some(outcome) = [Audience::Everyone, shared, Audience::Host(host)].into_iter().find_map(known)
        {
            return outcome;
        }
        let place = || Some(Place::new(definition.place.file.clone(), line));
        let frame = match Frame::open(definition, (source.as_ptr().addr(), host)) {
            Ok(frame) => frame,
            Err(problem) => return Outcome::failed(problem.at(place())),
        };
        let scope = Value::from_object(Scope { engine: self.clone(), host });
        let (result, frame) = frame::within(frame, || render(source, scope));
        let outcome = frame.conclude(result, place);
        let audience = match outcome.traits {
            Traits { per_host: true, .. } => Audience::Host(host),
            Traits { per_profile: true, .. } => shared,
            _ => Audience::Everyone,
        };
        locked(&self.outcomes).insert(key(audience), outcome.clone());
        outcome
    }

    fn decrypt(&self, definition: &Definition, envelope: &Text) -> Outcome {
        let decrypt = || match vault::decrypt(envelope, &self.inventory.sources.passwords) {
            Ok(text) => {
                Outcome { value: Ok(text.into()), traits: Traits { secret: true, ..Traits::default() } }
            }
            Err(problem) => Outcome::failed(problem.at(definition.place.clone())),
        };
        locked(&self.outcomes)
            .entry((envelope.as_ptr().addr(), Audience::Everyone))
            .or_insert_with(decrypt)
            .clone()
    }
}

impl Outcome {
    fn failed(problem: Problem) -> Self {
        Self { value: Err(Failure { problem, undefined: false }), traits: Traits::default() }
    }
}

pub(crate) fn is_template(text: &str) -> bool {
    ["{{", "{%", "{#"].iter().any(|opening| text.contains(opening))
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidOperation, message.into())
}

fn strict_environment() -> Environment<'static> {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_debug(false);
    environment.set_fuel(Some(MAX_TEMPLATE_STEPS));
    environment.set_recursion_limit(60);
    environment
}

static ENVIRONMENT: LazyLock<Environment> = LazyLock::new(|| {
    let mut environment = strict_environment();
    environment.set_syntax(
        SyntaxConfig::builder().trim_blocks(true).build().expect("the default delimiters are valid"),
    );
    environment.remove_global("debug");
    environment.set_unknown_method_callback(methods::call);
    environment.set_formatter(|out, _, value| {
        if value.is_none() {
            return Ok(());
        }
        // Only an `if` expression without `else` gets here undefined.
        let value = if value.is_undefined() { Value::from("") } else { values::settle(value)? };
        let text = value.to_string();
        frame::with(|frame| frame.printed(value, text.len()));
        Ok(out.write_str(&text)?)
    });
    filters::add_to(&mut environment);
    environment
});

/// A template that prints one value and nothing else gives that value. One that prints nothing gives null.
fn render(source: &str, scope: Value) -> Result<Value, Error> {
    let text = ENVIRONMENT.render_str(&dialect::translate(source), scope)?;
    let value = match frame::with(|frame| frame.take_printed()) {
        (0, _) if text.is_empty() => return Ok(Value::from(())),
        (1, Some((value, length))) if length == text.len() => value,
        _ => values::settle(&Value::from(text))?,
    };
    let newlines = |text: &str| text.len() - text.trim_end_matches('\n').len();
    Ok(match value.as_str() {
        Some(text) if newlines(text) < newlines(source) => {
            Value::from(format!("{text}{}", "\n".repeat(newlines(source) - newlines(text))))
        }
        _ => value,
    })
}
