//! Queries over what other nodes export: `$[ exports:ip if exports:role == self:wanted ]`.

use std::sync::Arc;

use indexmap::IndexMap;
use keelson_problem::{Place, Problem};
use keelson_yaml::{Text, Value};

use crate::template::Syntax;
use crate::tree::{Kind, Tree};

#[derive(Clone, Debug)]
pub struct Query {
    /// What to take from each node. Without it, the answer is a list of node names.
    export: Option<Box<[String]>>,
    pub tests: Vec<Test>,
    all_environments: bool,
    /// Set by any option: reclass then disregards the configured default.
    ignore_errors: Option<bool>,
}

#[derive(Clone, Debug)]
pub struct Test {
    /// Joined to the tests before it by `or` rather than `and`. There is no precedence.
    or: bool,
    export: Box<[String]>,
    equal: bool,
    pub operand: Operand,
}

#[derive(Clone, Debug)]
pub enum Operand {
    Literal(Value),
    Parameter(Box<[String]>),
}

/// What one node exports. Each key fails by itself, and only for the queries that ask for it.
pub struct Exporter {
    pub name: Text,
    pub environment: Text,
    pub exports: Option<IndexMap<Text, Option<Arc<Tree>>>>,
}

impl Query {
    pub fn parse(text: &str, syntax: &Syntax) -> Result<Self, Problem> {
        Self::from_words(&text.split_whitespace().collect::<Vec<_>>(), syntax).ok_or_else(|| {
            Problem::new("this is not a valid query").hint(
                "write `$[ exports:KEY ]`, `$[ if exports:KEY == VALUE ]` or \
                 `$[ exports:KEY if exports:KEY != self:KEY ]`",
            )
        })
    }

    fn from_words(words: &[&str], syntax: &Syntax) -> Option<Self> {
        let is = |word: &str, keyword: &str| word.eq_ignore_ascii_case(keyword);
        let (options, mut words) = words
            .split_at(words.iter().position(|word| !is(word, "+AllEnvs") && !is(word, "+IgnoreErrors"))?);
        let has_option = |option: &str| options.iter().any(|word| is(word, option));
        let path_under = |word: &str, root: &str| {
            let keys = syntax.split(word);
            (keys.len() > 1 && is(&keys[0], root)).then(|| Box::<[String]>::from(&keys[1..]))
        };
        let mut export = None;
        if !is(words[0], "if") {
            export = Some(path_under(words[0], "exports")?);
            words = &words[1..];
        }
        let mut tests = Vec::new();
        for test in words.chunks(4) {
            let &[joiner, left, operator @ ("==" | "!="), right] = test else { return None };
            let or = is(joiner, "or");
            if !if tests.is_empty() { is(joiner, "if") } else { or || is(joiner, "and") } {
                return None;
            }
            let (export, other) = match path_under(left, "exports") {
                Some(export) => (export, right),
                None => (path_under(right, "exports")?, left),
            };
            let operand = path_under(other, "self").map_or_else(|| literal(other), Operand::Parameter);
            tests.push(Test { or, export, equal: operator == "==", operand });
        }
        Some(Self {
            export,
            tests,
            all_environments: has_option("+AllEnvs"),
            ignore_errors: (!options.is_empty()).then(|| has_option("+IgnoreErrors")),
        })
    }

    /// `operands` holds the value that each test compares with.
    pub fn answer(
        &self,
        operands: &[Arc<Tree>],
        nodes: &[Exporter],
        (environment, ignore_errors): (&str, bool),
        place: &Place,
    ) -> Result<Kind, Problem> {
        let mut found = IndexMap::new();
        for node in nodes.iter().filter(|node| self.all_environments || *node.environment == *environment) {
            let export = |path: &[String]| match node.exports.as_ref().map(|all| all.get(path[0].as_str())) {
                Some(None) => Ok(None),
                Some(Some(Some(tree))) => Ok(tree.descend(path[1..].iter().map(String::as_str))),
                Some(Some(None)) if self.ignore_errors.unwrap_or(ignore_errors) => Ok(None),
                _ => Err(Problem::new(format!("this query needs exports that {} fails to give", node.name))
                    .at(place.clone())
                    .hint(format!("`keelson inventory --host {}` shows why", node.name))),
            };
            let mut matches = true;
            for (test, operand) in self.tests.iter().zip(operands) {
                let holds = export(&test.export)?.is_some_and(|value| value.equals(operand) == test.equal);
                matches = if test.or { matches || holds } else { matches && holds };
            }
            let value = match &self.export {
                _ if !matches => None,
                Some(path) => export(path)?.cloned(),
                None => Some(Tree::text(node.name.clone(), place)),
            };
            found.extend(value.map(|value| (node.name.clone(), value)));
        }
        Ok(if self.export.is_some() { Kind::Map(found) } else { Kind::List(found.into_values().collect()) })
    }
}

fn literal(word: &str) -> Operand {
    let is_number = word.trim_start_matches('-').chars().all(|c| c.is_ascii_digit() || c == '.');
    Operand::Literal(match (word.to_lowercase().parse(), word.parse(), word.parse()) {
        (Ok(truth), ..) => Value::Bool(truth, word.into()),
        (_, Ok(number), _) if is_number => Value::Int(number, word.into()),
        (.., Ok(number)) if is_number => Value::Float(number, word.into()),
        _ => Value::Str(word.into()),
    })
}
