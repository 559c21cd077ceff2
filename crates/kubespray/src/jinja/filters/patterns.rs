//! Regular expressions, in Python's spelling.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use fancy_regex::{Captures, Regex};
use minijinja::Value;

use super::{Args, Filter, Result, invalid};
use crate::inventory::literal::unescape;
use crate::jinja::MAX_VALUE_BYTES;

pub(super) const FILTERS: &[(&str, Filter)] = &[
    ("regex_replace", replace),
    ("regex_search", search),
    ("regex_findall", find_all),
    ("regex_escape", |value, _| {
        let escape = |c| "()[]{}?*+-|^$\\.&~# \t\n\r".contains(c).then_some('\\').into_iter().chain([c]);
        Ok(value.to_string().chars().flat_map(escape).collect::<String>().into())
    }),
];

thread_local! {
    /// Compiling costs far more than matching, and one template runs for every host.
    static COMPILED: RefCell<HashMap<String, Rc<Regex>>> = RefCell::default();
}

pub(super) fn compile(pattern: &str, ignore_case: bool, multiline: bool) -> Result<Rc<Regex>> {
    let flags =
        [(ignore_case, "(?i)"), (multiline, "(?m)")].into_iter().filter(|(on, _)| *on).map(|(_, flag)| flag);
    let pattern = flags.collect::<String>() + &pattern.replace("\\Z", "\\z");
    COMPILED.with_borrow_mut(|compiled| {
        if let Some(regex) = compiled.get(&pattern) {
            return Ok(regex.clone());
        }
        let regex = Rc::new(Regex::new(&pattern).map_err(failed)?);
        if compiled.len() < 256 {
            compiled.insert(pattern, regex.clone());
        }
        Ok(regex)
    })
}

pub(super) fn failed(error: fancy_regex::Error) -> minijinja::Error {
    invalid(format!("the regular expression fails: {error}"))
}

/// Unlike Rust, Python also finds an empty match directly after another match.
fn each_match<'t>(regex: &Regex, text: &'t str) -> Result<Vec<Captures<'t, str>>> {
    let (mut found, mut position) = (Vec::new(), 0);
    while position <= text.len()
        && let Some(captures) = regex.captures_from_pos(text, position).map_err(failed)?
    {
        let whole = span(&captures);
        position = whole.end
            + if whole.is_empty() { text[whole.end..].chars().next().map_or(1, char::len_utf8) } else { 0 };
        found.push(captures);
    }
    Ok(found)
}

fn span(captures: &Captures<str>) -> std::ops::Range<usize> {
    captures.get(0).map_or(0..0, |whole| whole.range())
}

fn group<'t>(captures: &Captures<'t, str>, name: &str) -> Option<&'t str> {
    name.parse().map_or_else(|_| captures.name(name), |index| captures.get(index)).map(|group| group.as_str())
}

/// Splits `1…` or `g<name>…`, which followed a backslash, into the group and the rest.
fn reference(text: &str) -> Option<(&str, &str)> {
    let digits = text.chars().take(2).take_while(char::is_ascii_digit).count();
    if digits > 0 { Some(text.split_at(digits)) } else { text.strip_prefix("g<")?.split_once('>') }
}

fn replace(value: &Value, args: &Args) -> Result {
    let regex = compile(&args.text(0, "pattern", ""), args.flag(2, "ignorecase"), args.flag(3, "multiline"))?;
    let (text, replacement) = (value.to_string(), args.text(1, "replacement", ""));
    let most =
        args.integer(4, "count")?.filter(|&count| count > 0).map_or(usize::MAX, |count| count as usize);
    let (mut out, mut copied) = (String::new(), 0);
    for captures in each_match(&regex, &text)?.iter().take(most) {
        out.push_str(&text[copied.min(span(captures).start)..span(captures).start]);
        copied = span(captures).end;
        let mut characters = replacement.chars();
        while let Some(character) = characters.next() {
            if character != '\\' {
                out.push(character);
            } else if let Some((name, rest)) = reference(characters.as_str()) {
                if name.parse().is_ok_and(|index: usize| index >= captures.len()) {
                    return Err(invalid("the replacement refers to a group that the pattern lacks"));
                }
                out.push_str(group(captures, name).unwrap_or_default());
                characters = rest.chars();
            } else {
                unescape(&mut characters, &mut out)
                    .ok_or_else(|| invalid("the replacement has a bad escape"))?;
            }
            if out.len() > MAX_VALUE_BYTES {
                return Err(invalid(format!("it is larger than the limit of {} MiB", MAX_VALUE_BYTES >> 20)));
            }
        }
    }
    Ok((out + &text[copied..]).into())
}

fn search(value: &Value, args: &Args) -> Result {
    let flag = |name| args.named(name).is_some_and(|flag| flag.is_true());
    let regex = compile(&args.text(0, "regex", ""), flag("ignorecase"), flag("multiline"))?;
    let text = value.to_string();
    let Some(captures) = regex.captures(text.as_str()).map_err(failed)? else { return Ok(().into()) };
    let wanted = args.positional.get(1..).unwrap_or_default();
    if wanted.is_empty() {
        return Ok(group(&captures, "0").into());
    }
    let one = |wanted: &Value| {
        let name = wanted.as_str().and_then(|text| reference(text.strip_prefix('\\')?));
        Ok(Value::from(group(&captures, name.ok_or_else(|| invalid("name a group as \\1 or \\g<name>"))?.0)))
    };
    wanted.iter().map(one).collect()
}

fn find_all(value: &Value, args: &Args) -> Result {
    let regex = compile(&args.text(0, "regex", ""), args.flag(2, "ignorecase"), args.flag(1, "multiline"))?;
    let text = value.to_string();
    let one = |captures: &Captures<str>| {
        let group = |index| Value::from(captures.get(index).map_or("", |group| group.as_str()));
        if captures.len() <= 2 { group(captures.len() - 1) } else { (1..captures.len()).map(group).collect() }
    };
    Ok(each_match(&regex, &text)?.iter().map(one).collect())
}
