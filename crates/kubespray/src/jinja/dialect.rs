//! Rewrites the parts of Ansible's Jinja that minijinja reads otherwise.

use std::collections::HashSet;

use crate::inventory::literal::unescape;

const COLLECTIONS: [&str; 5] =
    ["ansible.builtin.", "ansible.legacy.", "ansible.utils.", "ansible.netcommon.", "community.general."];
const MUTATORS: [&str; 3] = ["append", "extend", "update"];
const KEYWORDS: [&str; 9] = ["and", "or", "not", "in", "is", "if", "elif", "else", "for"];
/// A tag longer than this is left as it is, since the rewriting is not linear.
const MAX_TOKENS: usize = 10_000;

pub(super) fn translate(source: &str) -> String {
    let mutated: HashSet<_> = MUTATORS
        .iter()
        .flat_map(|method| source.match_indices(method))
        .filter_map(|(at, _)| source[..at].strip_suffix('.')?.rsplit(|c| !is_word(c)).next())
        .collect();
    let mut out = String::with_capacity(source.len() + 16);
    let mut rest = source;
    while let Some(start) = rest.find('{') {
        let close = match rest.as_bytes().get(start + 1) {
            Some(b'{') => "}}",
            Some(b'%') => "%}",
            other => {
                let comment = rest[start..].find("#}").filter(|_| other == Some(&b'#'));
                out.push_str(take(&mut rest, start + comment.unwrap_or(1)));
                continue;
            }
        };
        out.push_str(take(&mut rest, start + 2));
        let mut tokens = tokenize(&mut rest, close);
        if tokens.len() <= MAX_TOKENS {
            chain_through_undefined(&mut tokens);
            format_with_percent(&mut tokens);
            allow_mutation(&mut tokens, &mutated);
        }
        out.extend(tokens.iter().flat_map(|token| [token.space, &token.text]));
        if close == "%}" && tokens.iter().map(|token| &token.text).filter(|text| *text != "-").eq(["raw"]) {
            let end = rest.find("endraw").unwrap_or(rest.len());
            out.push_str(take(&mut rest, end));
        }
    }
    out + rest
}

struct Token<'a> {
    space: &'a str,
    text: String,
}

fn take<'a>(rest: &mut &'a str, length: usize) -> &'a str {
    let (taken, left) = rest.split_at(length);
    *rest = left;
    taken
}

fn is_word(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

fn without_collection(name: &str) -> &str {
    COLLECTIONS.iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name)
}

/// Reads up to the tag's end, and leaves that in `rest`.
fn tokenize<'a>(rest: &mut &'a str, close: &str) -> Vec<Token<'a>> {
    let mut tokens = Vec::new();
    let mut braces = 0_usize;
    loop {
        let next = rest.trim_start();
        let Some(first) = next.chars().next().filter(|_| braces > 0 || !next.starts_with(close)) else {
            return tokens;
        };
        let space = take(rest, rest.len() - next.len());
        // Jinja takes any kind of space, such as the non-breaking ones that pasting brings in.
        let space = if space.is_ascii() { space } else { " " };
        *rest = without_collection(rest);
        let text = match first {
            '"' | '\'' => match string_length(rest, first) {
                Some(length) => string(take(rest, length), close == "}}"),
                None => take(rest, rest.len()).to_owned(),
            },
            _ if is_word(first) => take(rest, rest.find(|c| !is_word(c)).unwrap_or(rest.len())).to_owned(),
            _ => {
                braces = (braces + usize::from(first == '{')).saturating_sub(usize::from(first == '}'));
                take(rest, first.len_utf8()).to_owned()
            }
        };
        tokens.push(Token { space, text });
    }
}

fn string_length(text: &str, quote: char) -> Option<usize> {
    let mut escaped = false;
    let end = text[1..].find(|character| {
        let closes = character == quote && !escaped;
        escaped = character == '\\' && !escaped;
        closes
    });
    Some(end? + 2)
}

/// Between `{{` and `}}` a backslash stands for itself. In statements Python's escapes apply.
fn string(quoted: &str, backslashes_are_literal: bool) -> String {
    let mut characters = without_collection(&quoted[1..quoted.len() - 1]).chars();
    let mut text = String::new();
    while let Some(character) = characters.next() {
        if character != '\\' || backslashes_are_literal || unescape(&mut characters, &mut text).is_none() {
            text.push(character);
        }
    }
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
}

fn text_at<'a>(tokens: &'a [Token], index: usize) -> &'a str {
    tokens.get(index).map_or("", |token| &token.text)
}

fn ends_operand(text: &str) -> bool {
    text.ends_with(|c| is_word(c) || [')', ']', '}', '"'].contains(&c)) && !KEYWORDS.contains(&text)
}

/// The bracket that pairs with the first of `indices`, and whether a colon lies directly between them.
fn partner(tokens: &[Token], indices: impl Iterator<Item = usize>) -> Option<(usize, bool)> {
    let (mut depth, mut colon) = (0_i32, false);
    for index in indices {
        match text_at(tokens, index) {
            "(" | "[" | "{" => depth += 1,
            ")" | "]" | "}" => depth -= 1,
            ":" => colon |= depth.abs() == 1,
            _ => {}
        }
        if depth == 0 {
            return Some((index, colon));
        }
    }
    None
}

/// `a.b[c] | default(d)` holds even if `a` is undefined, so each step becomes a filter that allows that.
fn chain_through_undefined(tokens: &mut [Token]) {
    for guard in 0..tokens.len() {
        let guards = matches!(
            [0, 1, 2].map(|offset| text_at(tokens, guard + offset)),
            ["|", "default" | "d" | "mandatory", _]
                | ["is", "defined" | "undefined", _]
                | ["is", "not", "defined"]
        );
        let mut end = guard;
        while guards && end >= 3 {
            let last = end - 1;
            if text_at(tokens, last) == "]" {
                match partner(tokens, (1..=last).rev()) {
                    Some((open, false)) if ends_operand(text_at(tokens, open - 1)) => {
                        tokens[open].text = "|_at(".into();
                        tokens[last].text = ")".into();
                        end = open;
                    }
                    _ => break,
                }
            } else if text_at(tokens, last - 1) == "."
                && tokens[last].text.starts_with(|c: char| is_word(c) && !c.is_numeric())
            {
                tokens[last - 1].text = "|_at(".into();
                tokens[last].text = format!("\"{}\")", tokens[last].text);
                end = last - 1;
            } else {
                break;
            }
        }
    }
}

/// `'%s:%d' % (host, port)`.
fn format_with_percent(tokens: &mut [Token]) {
    for at in 1..tokens.len().saturating_sub(1) {
        if tokens[at].text != "%" || !tokens[at - 1].text.starts_with('"') {
            continue;
        }
        let mut next = at + 1;
        loop {
            let text = text_at(tokens, next);
            next = match text {
                "(" | "[" | "{" => {
                    partner(tokens, next..tokens.len()).map_or(tokens.len(), |(close, _)| close + 1)
                }
                "." | "|" => next + 2,
                _ if next == at + 1 => next + 1,
                _ => break,
            };
        }
        tokens[at].text = "|_percent(".into();
        tokens[next.min(tokens.len()) - 1].text.push(')');
    }
}

/// minijinja's lists and maps cannot change, so one that is appended to is set to a copy that can.
fn allow_mutation(tokens: &mut [Token], mutated: &HashSet<&str>) {
    let start = usize::from(text_at(tokens, 0) == "-");
    if let ["set", name, "="] = [0, 1, 2].map(|offset| text_at(tokens, start + offset))
        && mutated.contains(name)
    {
        let last = tokens.len() - 1 - usize::from(text_at(tokens, tokens.len() - 1) == "-");
        tokens[start + 2].text.push('(');
        tokens[last].text.push_str(")|_mutable");
    }
}
