//! What may follow `is`.

use std::path::Path;

use minijinja::value::{Rest, ValueKind, ValueOrKwargs};
use minijinja::{Environment, ErrorKind, Value};

use super::{Args, Result, addresses, invalid, patterns, truth};
use crate::jinja::frame;
use crate::jinja::values::{items, settle};

type Test = fn(&Value, &Args) -> Result<bool>;

const TESTS: &[(&str, Test)] = &[
    ("version", version),
    ("version_compare", version),
    ("match", |value, args| matches(value, args, "match")),
    ("search", |value, args| matches(value, args, "search")),
    ("regex", |value, args| matches(value, args, &args.text(3, "match_type", "search"))),
    ("contains", |value, args| contains(value, &args.required(0, "value")?)),
    ("subset", |value, args| is_subset(value, &args.required(0, "b")?)),
    ("superset", |value, args| is_subset(&args.required(0, "b")?, value)),
    ("any", |value, _| Ok(items(&settle(value)?)?.iter().any(Value::is_true))),
    ("all", |value, _| Ok(items(&settle(value)?)?.iter().all(Value::is_true))),
    ("truthy", |value, args| Ok(is_truthy(value, args))),
    ("falsy", |value, args| Ok(!is_truthy(value, args))),
    ("sequence", |value, _| {
        Ok(matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable | ValueKind::Map | ValueKind::String))
    }),
    ("abs", |value, _| Ok(value.to_string().starts_with('/'))),
    ("exists", |value, _| Ok(Path::new(&value.to_string()).exists())),
    ("file", |value, _| Ok(Path::new(&value.to_string()).is_file())),
    ("directory", |value, _| Ok(Path::new(&value.to_string()).is_dir())),
    ("ip", |value, _| Ok(addresses::parse(value).is_some())),
    ("ipv4", |value, _| Ok(addresses::parse(value).is_some_and(|net| net.addr().is_ipv4()))),
    ("ipv6", |value, _| Ok(addresses::parse(value).is_some_and(|net| net.addr().is_ipv6()))),
];

pub(super) fn add_to(environment: &mut Environment<'static>) {
    for &(name, test) in TESTS {
        environment.add_test(name, move |value: Value, args: Rest<ValueOrKwargs>| -> Result<bool> {
            let args = Args::new(args.into_values())?;
            if value.is_undefined() || args.positional.iter().any(Value::is_undefined) {
                return Err(ErrorKind::UndefinedError.into());
            }
            test(&value, &args)
        });
    }
    for (name, when_undefined) in [("defined", false), ("undefined", true)] {
        environment.add_test(name, move |value: Value| {
            frame::with(|frame| frame.missing = None);
            value.is_undefined() == when_undefined
        });
    }
}

fn is_truthy(value: &Value, args: &Args) -> bool {
    value.as_str().filter(|_| args.flag(0, "convert_bool")).and_then(truth).unwrap_or(value.is_true())
}

fn contains(container: &Value, item: &Value) -> Result<bool> {
    match container.as_str() {
        Some(text) => Ok(text.contains(&item.to_string())),
        None => Ok(items(container)?.contains(item)),
    }
}

fn is_subset(small: &Value, large: &Value) -> Result<bool> {
    let large: indexmap::IndexSet<_> = settle(large)?.try_iter()?.collect();
    Ok(settle(small)?.try_iter()?.all(|item| large.contains(&item)))
}

fn matches(value: &Value, args: &Args, how: &str) -> Result<bool> {
    let pattern = args.text(0, "pattern", "");
    let regex = patterns::compile(&pattern, args.flag(1, "ignorecase"), args.flag(2, "multiline"))?;
    let text = value.to_string();
    Ok(regex.find(text.as_str()).map_err(patterns::failed)?.is_some_and(|found| match how {
        "match" => found.start() == 0,
        "fullmatch" => found.range() == (0..text.len()),
        _ => true,
    }))
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    Number(u128),
    Text(String),
    /// Ends a semantic version that is no pre-release, which puts it after those that are.
    Release,
}

/// Runs of digits, runs of letters and runs of anything else, without the dots.
fn parts(version: &str) -> Vec<Part> {
    let class = |byte: &u8| (byte.is_ascii_digit(), byte.is_ascii_lowercase());
    let runs = version.split('.').flat_map(|piece| piece.as_bytes().chunk_by(|a, b| class(a) == class(b)));
    runs.map(String::from_utf8_lossy)
        .map(|run| run.parse().map_or_else(|_| Part::Text(run.to_string()), Part::Number))
        .collect()
}

fn version(value: &Value, args: &Args) -> Result<bool> {
    let loose = !args.flag(2, "strict") && args.text(3, "version_type", "loose") == "loose";
    let parse = |version: &Value| {
        let text = version.to_string();
        if loose {
            return parts(&text);
        }
        let text = text.split('+').next().unwrap_or_default().trim_start_matches('v');
        let (numbers, pre_release) =
            text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
        let mut all = parts(numbers);
        all.resize_with(all.len().max(4), || Part::Number(0));
        all.extend(if pre_release.is_empty() { vec![Part::Release] } else { parts(pre_release) });
        all
    };
    let (left, right) = (parse(value), parse(&args.required(0, "version")?));
    let differing = left.iter().zip(&right).find(|(a, b)| a != b);
    let mixes_kinds = differing.is_some_and(|(a, b)| std::mem::discriminant(a) != std::mem::discriminant(b));
    if left.is_empty() || right.is_empty() || (loose && mixes_kinds) {
        return Err(invalid(
            "the versions cannot be compared: one is empty, or has letters where the other has digits",
        ));
    }
    Ok(match args.text(1, "operator", "eq").as_str() {
        "==" | "=" | "eq" => left == right,
        "!=" | "<>" | "ne" => left != right,
        "<" | "lt" => left < right,
        "<=" | "le" => left <= right,
        ">" | "gt" => left > right,
        ">=" | "ge" => left >= right,
        _ => return Err(invalid("the operator of `version` must be one of ==, !=, <, <=, > and >=")),
    })
}
