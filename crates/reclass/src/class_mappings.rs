//! The `class_mappings` option, which gives classes to nodes by their names.

use fancy_regex::{Expander, Regex};
use keelson_problem::Place;

use crate::entity::Include;

pub struct ClassMapping {
    pattern: Regex,
    classes: Vec<String>,
    place: Place,
}

impl ClassMapping {
    /// Reads `GLOB CLASS...` or `/REGEX/ CLASS...`.
    pub fn parse(line: &str, place: Place) -> Result<Self, String> {
        let unclosed = || "this class mapping lacks a closing quote or slash".to_owned();
        let (pattern, classes) = match line.strip_prefix('/') {
            Some(rest) => {
                let (pattern, classes) = split_regex(rest).ok_or_else(unclosed)?;
                (pattern, shlex::split(classes).ok_or_else(unclosed)?)
            }
            None => {
                let mut words = shlex::split(line).ok_or_else(unclosed)?.into_iter();
                (glob_to_regex(&words.next().unwrap_or_default()), words.collect())
            }
        };
        let pattern =
            Regex::new(&pattern).map_err(|error| format!("this is not a regular expression: {error}"))?;
        Ok(Self { pattern, classes, place })
    }

    pub fn classes_for(&self, node: &str) -> Vec<Include> {
        let Ok(Some(groups)) = self.pattern.captures(node) else { return Vec::new() };
        let include = |class: &String| Include {
            name: Expander::python().expansion(class, &groups).into(),
            place: self.place.clone(),
        };
        self.classes.iter().map(include).collect()
    }
}

/// Splits at the closing slash.
fn split_regex(text: &str) -> Option<(String, &str)> {
    let mut pattern = String::new();
    let mut rest = text.chars();
    loop {
        match rest.next()? {
            '/' => return Some((pattern, rest.as_str())),
            '\\' => match rest.next()? {
                escaped @ ('/' | '\\') => pattern.push(escaped),
                other => pattern.extend(['\\', other]),
            },
            other => pattern.push(other),
        }
    }
}

fn glob_to_regex(glob: &str) -> String {
    let mut pattern = String::from("^");
    let mut rest = glob.chars();
    while let Some(character) = rest.next() {
        match (character, rest.as_str().split_once(']')) {
            ('*', _) => pattern.push_str(".*"),
            ('?', _) => pattern.push('.'),
            ('[', Some((set, after))) => {
                let (open, set) = set.strip_prefix('!').map_or(("[", set), |set| ("[^", set));
                pattern.extend([open, &fancy_regex::escape(set), "]"]);
                rest = after.chars();
            }
            _ => pattern.push_str(&fancy_regex::escape(&character.to_string())),
        }
    }
    pattern + "$"
}
