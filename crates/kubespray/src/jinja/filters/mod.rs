//! Ansible's filters and tests. Their errors quote no value, which could be a secret.

mod addresses;
mod collections;
mod encodings;
mod patterns;
mod predicates;
mod text;

use std::sync::LazyLock;

use keelson_problem::Problem;
use minijinja::value::{Rest, ValueKind, ValueOrKwargs};
use minijinja::{Environment, Error, ErrorKind, State, Value, filters as stock};

use super::values::{is_list, settle};
use super::{frame, invalid, methods, strict_environment};

type Result<T = Value> = std::result::Result<T, Error>;
type Filter = fn(&Value, &Args) -> Result;

/// minijinja's own filters that do what Jinja's do.
const STOCK: [&str; 29] = [
    "abs",
    "attr",
    "batch",
    "capitalize",
    "count",
    "dictsort",
    "first",
    "format",
    "groupby",
    "indent",
    "items",
    "join",
    "last",
    "length",
    "list",
    "lower",
    "max",
    "min",
    "replace",
    "reverse",
    "slice",
    "sort",
    "split",
    "string",
    "sum",
    "title",
    "trim",
    "upper",
    "urlencode",
];
/// Those of them that would pass over an undefined item in silence.
const NEED_EVERY_ITEM: [&str; 3] = ["join", "string", "urlencode"];

fn own_filters() -> impl Iterator<Item = &'static (&'static str, Filter)> {
    [addresses::FILTERS, collections::FILTERS, encodings::FILTERS, patterns::FILTERS, text::FILTERS]
        .into_iter()
        .flatten()
}

pub(super) fn names<'a>() -> impl Iterator<Item = &'a str> {
    let others = ["default", "mandatory", "ternary", "map", "select", "reject", "selectattr", "rejectattr"];
    STOCK.into_iter().chain(others).chain(own_filters().map(|(name, _)| *name))
}

pub(super) fn add_to(environment: &mut Environment<'static>) {
    static UNCHANGED: LazyLock<Environment> = LazyLock::new(strict_environment);
    for name in STOCK {
        add_strict(environment, name, move |_, mut args| {
            if NEED_EVERY_ITEM.contains(&name) && !args.last().is_some_and(Value::is_kwargs) {
                args[0] = settle(&args[0])?;
            }
            let result = UNCHANGED.empty_state().apply_filter(name, &args)?;
            // Jinja's `indent` keeps the last newline.
            let lost_newline = name == "indent" && args[0].as_str().is_some_and(|text| text.ends_with('\n'));
            Ok(if lost_newline { format!("{result}\n").into() } else { result })
        });
    }
    for (name, filter) in [
        ("map", Value::from_function(stock::map)),
        ("select", Value::from_function(stock::select)),
        ("reject", Value::from_function(stock::reject)),
        ("selectattr", Value::from_function(stock::selectattr)),
        ("rejectattr", Value::from_function(stock::rejectattr)),
    ] {
        add_strict(environment, name, move |state, args| filter.call(state, &args));
    }
    for &(name, filter) in own_filters() {
        add_strict(environment, name, move |_, mut args| filter(&args.remove(0), &Args::new(args)?));
    }
    let lenient: [(&str, Filter); 6] = [
        ("default", default),
        ("d", default),
        ("mandatory", mandatory),
        ("ternary", ternary),
        ("_at", |value, args| Ok(value.get_item(&args.required(0, "key")?).unwrap_or_default())),
        ("_mutable", |value, _| methods::mutable(value)),
    ];
    for (name, filter) in lenient {
        environment.add_filter(name, move |value: Value, args: Rest<ValueOrKwargs>| {
            filter(&value, &Args::new(args.into_values())?)
        });
    }
    environment.add_function("dict", |args: Rest<ValueOrKwargs>| collections::dict(&args.into_values()));
    predicates::add_to(environment);
}

/// Given anything undefined, the filter's result is undefined, which a later `default` can catch.
fn add_strict(
    environment: &mut Environment<'static>,
    name: &'static str,
    filter: impl Fn(&mut State, Vec<Value>) -> Result + Send + Sync + 'static,
) {
    environment.add_filter(name, move |state: &mut State, args: Rest<ValueOrKwargs>| -> Result {
        let args = args.into_values();
        if args.is_empty() || args.iter().any(Value::is_undefined) {
            return Ok(Value::UNDEFINED);
        }
        filter(state, args).or_else(|error| match error.kind() {
            ErrorKind::UndefinedError => Ok(Value::UNDEFINED),
            _ => Err(error),
        })
    });
}

/// Arguments as Python passes them: each by its position or by its name.
pub(super) struct Args {
    pub positional: Vec<Value>,
    named: Vec<(Value, Value)>,
}

impl Args {
    pub fn new(mut positional: Vec<Value>) -> Result<Self> {
        let named = positional.pop_if(|last| last.is_kwargs()).map(|named| super::values::pairs(&named));
        Ok(Self { positional, named: named.transpose()?.unwrap_or_default() })
    }

    pub fn named(&self, name: &str) -> Option<Value> {
        self.named.iter().find(|(key, _)| key.as_str() == Some(name)).map(|(_, value)| value.clone())
    }

    fn get(&self, position: usize, name: &str) -> Option<Value> {
        self.positional.get(position).cloned().or_else(|| self.named(name))
    }

    fn required(&self, position: usize, name: &str) -> Result {
        self.get(position, name).ok_or_else(|| invalid(format!("the argument `{name}` is missing")))
    }

    fn text(&self, position: usize, name: &str, default: &str) -> String {
        self.get(position, name).map_or_else(|| default.to_owned(), |value| value.to_string())
    }

    fn flag(&self, position: usize, name: &str) -> bool {
        self.get(position, name).is_some_and(|value| value.is_true())
    }

    fn integer(&self, position: usize, name: &str) -> Result<Option<i64>> {
        let parse = |value: Value| {
            value.to_string().parse().map_err(|_| invalid(format!("`{name}` must be a whole number")))
        };
        self.get(position, name).filter(|value| !value.is_none()).map(parse).transpose()
    }
}

/// The words that Ansible takes for true and for false.
pub(crate) fn truth(word: &str) -> Option<bool> {
    match word.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Some(true),
        "false" | "no" | "off" | "0" => Some(false),
        _ => None,
    }
}

fn default(value: &Value, args: &Args) -> Result {
    if !value.is_undefined() && (value.is_true() || !args.flag(1, "boolean")) {
        return Ok(value.clone());
    }
    let other = args.get(0, "default_value").unwrap_or_else(|| "".into());
    if !other.is_undefined() {
        frame::with(|frame| frame.missing = None);
    }
    Ok(other)
}

fn mandatory(value: &Value, _: &Args) -> Result {
    if !value.is_undefined() {
        return Ok(value.clone());
    }
    let missing = frame::with(|frame| frame.missing.take());
    Err(frame::fail(missing.unwrap_or_else(|| Problem::new("a mandatory value is not defined"))))
}

fn ternary(value: &Value, args: &Args) -> Result {
    match args.get(2, "none_val") {
        _ if value.is_undefined() => Ok(Value::UNDEFINED),
        Some(other) if value.is_none() && !other.is_none() => Ok(other),
        _ if value.is_true() => args.required(0, "true_val"),
        _ => args.required(1, "false_val"),
    }
}

fn type_name(value: &Value) -> &'static str {
    match value.kind() {
        ValueKind::None => "NoneType",
        ValueKind::Bool => "bool",
        ValueKind::Number if value.is_integer() => "int",
        ValueKind::Number => "float",
        ValueKind::Map => "dict",
        _ if is_list(value) => "list",
        _ => "str",
    }
}
