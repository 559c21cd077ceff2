//! Text with `${references}` and `$[ queries ]` in it.

use std::borrow::Cow;

use keelson_problem::Problem;
use keelson_yaml::Text;

use crate::limits;
use crate::query::Query;

/// The marks of the language, all of which a model may configure.
pub struct Syntax {
    pub reference: [Text; 2],
    pub query: [Text; 2],
    pub escape: Text,
    pub delimiter: Text,
    pub replace_prefix: Text,
    pub constant_prefix: Text,
}

impl Default for Syntax {
    fn default() -> Self {
        Self {
            reference: ["${".into(), "}".into()],
            query: ["$[".into(), "]".into()],
            escape: "\\".into(),
            delimiter: ":".into(),
            replace_prefix: "~".into(),
            constant_prefix: "=".into(),
        }
    }
}

#[derive(Clone, Debug)]
pub enum Part {
    Text(String),
    /// A reference whose path is known as written.
    Reference(Box<[String]>),
    /// A reference with references in its path.
    Computed(Vec<Part>),
    Query(Box<Query>),
    /// Stands for a value that differs from node to node. It never resolves.
    Unknown,
}

impl Syntax {
    pub fn is_template(&self, text: &str) -> bool {
        text.contains(&*self.reference[0]) || text.contains(&*self.query[0])
    }

    /// The keys of `a:b:c`. A delimiter after a backslash does not split.
    pub fn split(&self, path: &str) -> Box<[String]> {
        let mut keys: Vec<String> = Vec::new();
        for key in path.split(&*self.delimiter) {
            match keys.last_mut() {
                Some(last) if last.ends_with('\\') => last.extend([&self.delimiter, key]),
                _ => keys.push(key.to_owned()),
            }
        }
        keys.into()
    }

    pub fn parse(&self, text: &str) -> Result<Vec<Part>, Problem> {
        Parser { syntax: self, rest: &expand_tabs(text) }.parts(Within::Text, 0)
    }
}

/// reclass's parser does this to every string that it is given.
fn expand_tabs(text: &str) -> Cow<'_, str> {
    if !text.contains('\t') {
        return text.into();
    }
    let (mut out, mut column) = (String::new(), 0);
    for character in text.chars() {
        let (shown, width) = if character == '\t' { (' ', 8 - column % 8) } else { (character, 1) };
        out.extend(std::iter::repeat_n(shown, width));
        column = if matches!(character, '\n' | '\r') { 0 } else { column + width };
    }
    out.into()
}

#[derive(Clone, Copy, PartialEq)]
enum Within {
    Text,
    Reference,
    Query,
}

struct Parser<'a> {
    syntax: &'a Syntax,
    rest: &'a str,
}

impl Parser<'_> {
    fn take(&mut self, mark: &str) -> bool {
        self.rest.strip_prefix(mark).map(|rest| self.rest = rest).is_some()
    }

    fn parts(&mut self, within: Within, nesting: usize) -> Result<Vec<Part>, Problem> {
        let Syntax { reference: [open, close], query: [open_query, close_query], escape, .. } = self.syntax;
        let (escapable, ends): (&[&str], _) = match within {
            Within::Text => (&[open, open_query], None),
            Within::Reference => (&[open, close], Some((open, close))),
            Within::Query => (&[close_query], Some((open_query, close_query))),
        };
        if nesting > limits::REFERENCE_NESTING {
            let limit = limits::REFERENCE_NESTING;
            return Err(Problem::new(format!("references nest past the limit of {limit} levels")));
        }
        let mut parts = Vec::new();
        while !ends.is_some_and(|(_, end)| self.take(end)) {
            if within != Within::Query && self.take(open) {
                let path = self.parts(Within::Reference, nesting + 1)?;
                parts.push(match path.as_slice() {
                    [] => return Err(Problem::new("this reference is empty")),
                    [Part::Text(path)] => Part::Reference(self.syntax.split(path)),
                    _ => Part::Computed(path),
                });
            } else if within == Within::Text && self.take(open_query) {
                let text = match self.parts(Within::Query, nesting + 1)?.pop() {
                    Some(Part::Text(text)) => text,
                    _ => String::new(),
                };
                parts.push(Part::Query(Box::new(Query::parse(&text, self.syntax)?)));
            } else if let Some(literal) = self.literal(escapable) {
                match parts.last_mut() {
                    Some(Part::Text(text)) => text.push_str(literal),
                    _ => parts.push(Part::Text(literal.to_owned())),
                }
            } else if let Some((start, end)) = ends {
                return Err(Problem::new(format!("`{start}` is never closed by `{end}`"))
                    .hint(format!("write `{escape}{start}` to mean those characters themselves")));
            } else {
                break;
            }
        }
        Ok(parts)
    }
}

impl<'a> Parser<'a> {
    /// The next character, or what the next escape stands for.
    fn literal(&mut self, escapable: &[&'a str]) -> Option<&'a str> {
        let escape = &*self.syntax.escape;
        let mark_at = |text: &str| escapable.iter().copied().find(|mark| text.starts_with(mark));
        if let Some(after) = self.rest.strip_prefix(escape) {
            if let Some(mark) = mark_at(after) {
                self.rest = &after[mark.len()..];
                return Some(mark);
            }
            if let Some(after) = after.strip_prefix(escape).filter(|after| mark_at(after).is_some()) {
                self.rest = after;
                return Some(escape);
            }
        }
        let (character, rest) = self.rest.split_at(self.rest.chars().next()?.len_utf8());
        self.rest = rest;
        Some(character)
    }
}
