//! `-e` in its three forms: `@file`, a YAML or JSON map, and `name=value` pairs.

use std::path::Path;
use std::sync::Arc;

use keelson_problem::{Place, Problem};
use keelson_yaml::{Node, Value};

use super::vault::Password;
use super::{Definition, Definitions, Owner, definitions_in, literal, var_files};

const FLAG: &str = "-e";

pub(super) fn read(argument: &str, passwords: &[Password]) -> Result<Definitions, Problem> {
    if let Some(path) = argument.strip_prefix('@') {
        return var_files::read(Path::new(path), &Owner::CommandLine, passwords);
    }
    if argument.starts_with(['{', '[']) {
        return definitions_in(
            &keelson_yaml::load(argument, FLAG)?,
            &FLAG.into(),
            &Owner::CommandLine,
            false,
        );
    }
    let invalid = |message: &str| {
        Problem::new(message)
            .at(Place::whole(FLAG))
            .hint("write -e name=value, -e '{\"name\": [1, 2]}' or -e @file.yml")
    };
    let words = words(argument).ok_or_else(|| invalid("a quotation mark or a template is never closed"))?;
    let define = |word: &str| {
        let (name, value) = word.split_once('=').filter(|(name, _)| !name.is_empty())?;
        let value = unescape(value);
        let unquoted = ['"', '\''].iter().find_map(|&quote| value.strip_prefix(quote)?.strip_suffix(quote));
        Some(Arc::new(Definition {
            name: name.into(),
            node: Node { value: Value::Str(unquoted.unwrap_or(&value).into()), line: 0 },
            place: Place::whole(FLAG),
            owner: Owner::CommandLine,
            from_vault: false,
        }))
    };
    words.into_iter().map(|word| define(word).ok_or_else(|| invalid("a word has no `=` in it"))).collect()
}

/// Splits at spaces that are outside quotation marks and templates.
fn words(text: &str) -> Option<Vec<&str>> {
    let (mut quote, mut templates, mut previous) = (None, 0_usize, ' ');
    let words = text.split(|character: char| {
        match (previous, character) {
            ('\\', _) => {}
            (_, '"' | '\'') if quote.is_none() => quote = Some(character),
            _ if quote == Some(character) => quote = None,
            ('{', '{' | '%' | '#') => templates += 1,
            ('}' | '%' | '#', '}') => templates = templates.saturating_sub(1),
            _ => {}
        }
        previous = character;
        character.is_whitespace() && quote.is_none() && templates == 0
    });
    let words = words.filter(|word| !word.is_empty()).collect();
    (quote.is_none() && templates == 0).then_some(words)
}

fn unescape(value: &str) -> String {
    let mut text = String::new();
    let mut characters = value.chars();
    while let Some(character) = characters.next() {
        let mut escape = characters.clone();
        if character == '\\' && literal::unescape(&mut escape, &mut text).is_some() {
            characters = escape;
        } else {
            text.push(character);
        }
    }
    text
}
