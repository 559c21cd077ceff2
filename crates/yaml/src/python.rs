//! How Python prints values, which shows wherever a template or reference puts one inside text.

use std::borrow::Cow;

use crate::Value;

impl Value {
    /// Python's `str()`.
    pub fn python_str(&self) -> Cow<'_, str> {
        match self {
            Self::Str(text) | Self::Timestamp(text) => Cow::Borrowed(text),
            Self::Tagged(_, node) => node.value.python_str(),
            _ => Cow::Owned(self.python_repr()),
        }
    }

    /// Python's `repr()`, but for dates, which are given as their quoted text.
    pub fn python_repr(&self) -> String {
        match self {
            Self::Null => "None".into(),
            Self::Bool(true, _) => "True".into(),
            Self::Bool(false, _) => "False".into(),
            Self::Int(number, _) => number.to_string(),
            Self::Float(number, _) => float_repr(*number),
            Self::Str(text) | Self::Timestamp(text) => string_repr(text),
            Self::Seq(items) => {
                let items: Vec<_> = items.iter().map(|item| item.value.python_repr()).collect();
                format!("[{}]", items.join(", "))
            }
            Self::Map(map) => {
                let entries: Vec<_> = map
                    .values()
                    .map(|entry| [&entry.key, &entry.value].map(|node| node.value.python_repr()).join(": "))
                    .collect();
                format!("{{{}}}", entries.join(", "))
            }
            Self::Tagged(_, node) => node.value.python_repr(),
        }
    }
}

/// Python's `repr()` of a float: `2.0`, `1e+16`, `1e-05`, `inf`.
pub fn float_repr(number: f64) -> String {
    // Rust changes to an exponent at the same sizes, but neither signs nor pads it.
    let shortest = format!("{number:?}").to_lowercase();
    match shortest.split_once('e').and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?))) {
        Some((digits, power)) => format!("{digits}e{power:+03}"),
        None => shortest,
    }
}

/// Python's `repr()` of a string.
pub fn string_repr(text: &str) -> String {
    let quote = if text.contains('\'') && !text.contains('"') { '"' } else { '\'' };
    let mut out = String::from(quote);
    for character in text.chars() {
        match character {
            '\n' => out.push_str("\\n"),
            '\r' => out.push_str("\\r"),
            '\t' => out.push_str("\\t"),
            c if c == quote || c == '\\' => out.extend(['\\', c]),
            c if c.is_control() || c == '\u{ad}' || (c.is_whitespace() && c != ' ') => match u32::from(c) {
                code @ ..=0xff => out.push_str(&format!("\\x{code:02x}")),
                code => out.push_str(&format!("\\u{code:04x}")),
            },
            c => out.push(c),
        }
    }
    out.push(quote);
    out
}
