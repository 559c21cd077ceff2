//! Text, numbers and paths.

use minijinja::Value;
use minijinja::formatting::{FormatStyle, format};

use super::{Args, Filter, Result, invalid, truth, type_name};
use crate::jinja::values::{items, settle};

pub(super) const FILTERS: &[(&str, Filter)] = &[
    ("bool", |value, _| Ok((truth(&value.to_string()).unwrap_or(*value == Value::from(1))).into())),
    ("int", int),
    ("float", |value, args| {
        Ok(number(value).map(Value::from).or(args.get(0, "default")).unwrap_or(0.0.into()))
    }),
    ("round", round),
    ("pow", |value, args| Ok(required_number(value)?.powf(required_number(&args.required(0, "y")?)?).into())),
    ("log", |value, args| {
        let base = args.get(0, "base").map_or(Ok(std::f64::consts::E), |base| required_number(&base))?;
        Ok(required_number(value)?.log(base).into())
    }),
    ("human_to_bytes", human_to_bytes),
    ("type_debug", |value, _| Ok(type_name(value).into())),
    ("quote", |value, _| Ok(quote(&if value.is_none() { String::new() } else { value.to_string() }).into())),
    ("basename", |value, _| Ok(value.to_string().rsplit('/').next().into())),
    ("dirname", |value, _| Ok(dirname(&value.to_string()).into())),
    ("splitext", splitext),
    ("path_join", path_join),
    ("expanduser", |value, _| Ok(crate::expand_home(&value.to_string()).into())),
    ("realpath", |value, _| {
        let path = value.to_string();
        let real = std::fs::canonicalize(&path).or_else(|_| std::path::absolute(&path));
        Ok(real.map_or(path, |real| real.display().to_string()).into())
    }),
    ("urlsplit", urlsplit),
    ("_percent", |value, args| {
        let operand = args.required(0, "values")?;
        let operands = if operand.is_tuple() { items(&settle(&operand)?)? } else { vec![settle(&operand)?] };
        format(FormatStyle::Printf, &value.to_string(), &operands).map(Value::from)
    }),
];

fn number(value: &Value) -> Option<f64> {
    match value.to_string().trim() {
        "True" | "False" if value.as_str().is_none() => Some(f64::from(value.is_true())),
        text => text.parse().ok(),
    }
}

fn required_number(value: &Value) -> Result<f64> {
    number(value).ok_or_else(|| invalid(format!("expected a number, and found a {}", value.kind())))
}

fn int(value: &Value, args: &Args) -> Result {
    let base = args.integer(1, "base")?.filter(|base| (2..=36).contains(base) && value.as_str().is_some());
    let (base, text) = (base.unwrap_or(10) as u32, value.to_string());
    let prefix = [(16, "0x"), (8, "0o"), (2, "0b")].into_iter().find(|(radix, _)| *radix == base);
    let digits = prefix.and_then(|(_, prefix)| text.strip_prefix(prefix)).unwrap_or(&text).trim();
    let whole = i128::from_str_radix(digits, base)
        .ok()
        .or(number(value).filter(|n| n.is_finite()).map(|n| n as i128));
    let narrowest = |whole: i128| i64::try_from(whole).map_or(Value::from(whole), Value::from);
    Ok(whole.map(narrowest).or(args.get(0, "default")).unwrap_or(0.into()))
}

fn round(value: &Value, args: &Args) -> Result {
    let scale = 10_f64.powi(args.integer(0, "precision")?.unwrap_or(0).clamp(-300, 300) as i32);
    let scaled = required_number(value)? * scale;
    Ok(match args.text(1, "method", "common").as_str() {
        "ceil" => (scaled.ceil() / scale).into(),
        "floor" => (scaled.floor() / scale).into(),
        _ if value.is_integer() && scale >= 1.0 => value.clone(),
        _ => (scaled.round_ties_even() / scale).into(),
    })
}

fn human_to_bytes(value: &Value, _: &Args) -> Result {
    let text = value.to_string();
    let (amount, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let power = unit.chars().next().map_or(Some(0), |letter| "BKMGTPE".find(letter.to_ascii_uppercase()));
    let (amount, power) =
        amount.trim().parse::<f64>().ok().zip(power).ok_or_else(|| invalid("expected a size such as 2G"))?;
    Ok(((amount * 1024_f64.powi(power as i32)).round() as i64).into())
}

/// Python's `shlex.quote`, whose exact spelling ends up in values.
fn quote(text: &str) -> String {
    if !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "_@%+=:,./-".contains(c)) {
        return text.to_owned();
    }
    format!("'{}'", text.replace('\'', "'\"'\"'"))
}

fn dirname(path: &str) -> &str {
    let head = &path[..path.rfind('/').map_or(0, |slash| slash + 1)];
    Some(head.trim_end_matches('/')).filter(|trimmed| !trimmed.is_empty()).unwrap_or(head)
}

fn splitext(value: &Value, _: &Args) -> Result {
    let path = value.to_string();
    let name = path.rsplit('/').next().unwrap_or_default().trim_start_matches('.');
    let (stem, extension) = path.split_at(path.len() - name.rfind('.').map_or(0, |dot| name.len() - dot));
    Ok(Value::from_iter([stem, extension]))
}

fn path_join(value: &Value, _: &Args) -> Result {
    if value.as_str().is_some() {
        return Ok(value.clone());
    }
    let path: std::path::PathBuf = items(&settle(value)?)?.iter().map(Value::to_string).collect();
    Ok(path.display().to_string().into())
}

/// Splits without normalising, as Python does: a default port stays, and no path is added.
fn urlsplit(value: &Value, args: &Args) -> Result {
    let url = value.to_string();
    let (rest, fragment) = url.split_once('#').unwrap_or((&url, ""));
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (scheme, (netloc, path)) = match rest.split_once("://") {
        Some((scheme, rest)) => (scheme, rest.split_at(rest.find('/').unwrap_or(rest.len()))),
        None => ("", ("", rest)),
    };
    let (login, address) =
        netloc.rsplit_once('@').map_or((None, netloc), |(login, address)| (Some(login), address));
    let with_port =
        address.rsplit_once(':').and_then(|(host, port)| Some((host, Some(port.parse::<u16>().ok()?))));
    let (host, port) = with_port.unwrap_or((address, None));
    let parts = Value::from_pairs::<_, _, Value>([
        ("fragment", fragment.into()),
        ("hostname", (!host.is_empty()).then(|| host.trim_matches(['[', ']']).to_lowercase()).into()),
        ("netloc", netloc.into()),
        ("password", login.and_then(|login| login.split_once(':')).map(|(_, password)| password).into()),
        ("path", path.into()),
        ("port", port.into()),
        ("query", query.into()),
        ("scheme", scheme.into()),
        ("username", login.and_then(|login| login.split(':').next()).into()),
    ]);
    args.get(0, "query").map_or(Ok(parts.clone()), |part| parts.get_item(&part))
}
