//! Python's literals, which give the values in an INI inventory their types.

use keelson_yaml::{Entry, MAX_DEPTH, Map, Node, Text, Value};

/// The value of `text` as `ast.literal_eval` finds it, with tuples and sets as lists.
pub(crate) fn parse(text: &str, line: u32) -> Option<Value> {
    // A set cannot hold a set, so `{{ 1 }}` is a template.
    if text.starts_with("{{") {
        return None;
    }
    let mut parser = Parser { rest: text, line, depth: 0 };
    let first = parser.value()?;
    let value = if parser.eat(",") { parser.items(first, None)? } else { first.value };
    parser.at_end().then_some(value)
}

struct Parser<'a> {
    rest: &'a str,
    line: u32,
    depth: usize,
}

impl Parser<'_> {
    fn eat(&mut self, token: &str) -> bool {
        self.rest.trim_start().strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn at_end(&self) -> bool {
        self.rest.trim_start().chars().next().is_none_or(|next| next == '#')
    }

    fn value(&mut self) -> Option<Node> {
        self.depth += 1;
        let value = if self.depth > MAX_DEPTH {
            return None;
        } else if self.eat("[") {
            self.sequence("]")?
        } else if self.eat("(") {
            self.sequence(")")?
        } else if self.eat("{") {
            self.sequence("}")?
        } else if let Some(mut text) = self.string() {
            while let Some(more) = self.string() {
                text.push_str(&more);
            }
            Value::Str(text.into())
        } else {
            self.word()?
        };
        self.depth -= 1;
        Some(Node { value, line: self.line })
    }

    fn sequence(&mut self, close: &str) -> Option<Value> {
        if self.eat(close) {
            return Some(if close == "}" { Value::Map(Map::new().into()) } else { Value::Seq([].into()) });
        }
        let first = self.value()?;
        if close == "}" && self.eat(":") {
            self.entries(first)
        } else if self.eat(",") {
            self.items(first, Some(close))
        } else {
            self.eat(close).then(|| if close == ")" { first.value } else { Value::Seq([first].into()) })
        }
    }

    /// The rest of a list, after its first item and comma.
    fn items(&mut self, first: Node, close: Option<&str>) -> Option<Value> {
        let closes = |parser: &mut Self| match close {
            Some(close) => parser.eat(close),
            None => parser.at_end(),
        };
        let mut items = vec![first];
        while !closes(self) {
            items.push(self.value()?);
            if !self.eat(",") {
                return closes(self).then(|| Value::Seq(items.into()));
            }
        }
        Some(Value::Seq(items.into()))
    }

    /// The rest of a map, after its first key and colon.
    fn entries(&mut self, mut key: Node) -> Option<Value> {
        let mut map = Map::new();
        loop {
            let name = key.value.text()?.clone();
            map.insert(name, Entry { key, value: self.value()? });
            let more = self.eat(",");
            if self.eat("}") {
                return Some(Value::Map(map.into()));
            }
            key = self.value().filter(|_| more && self.eat(":"))?;
        }
    }

    fn string(&mut self) -> Option<String> {
        let start = self.rest.trim_start();
        let raw = start.starts_with(['r', 'R']);
        let mut characters = start.strip_prefix(['r', 'R', 'u', 'U', 'b', 'B']).unwrap_or(start).chars();
        let quote = characters.next().filter(|quote| ['"', '\''].contains(quote))?;
        let mut text = String::new();
        loop {
            match characters.next()? {
                '\\' if raw => text.extend(['\\', characters.next()?]),
                '\\' => unescape(&mut characters, &mut text)?,
                end if end == quote => break,
                other => text.push(other),
            }
        }
        self.rest = characters.as_str();
        Some(text)
    }

    fn word(&mut self) -> Option<Value> {
        let start = self.rest.trim_start();
        let end = start.find(|c: char| !c.is_ascii_alphanumeric() && !"._+-".contains(c));
        let (word, rest) = start.split_at(end.unwrap_or(start.len()));
        self.rest = rest;
        match word {
            "None" => Some(Value::Null),
            "True" | "False" => Some(Value::Bool(word == "True", word.into())),
            _ => number(word),
        }
    }
}

/// Reads what follows a backslash in a Python string.
pub(crate) fn unescape(characters: &mut std::str::Chars, text: &mut String) -> Option<()> {
    let start = characters.as_str();
    let (digits, radix, from) = match characters.next()? {
        'x' => (2, 16, characters.as_str()),
        'u' => (4, 16, characters.as_str()),
        'U' => (8, 16, characters.as_str()),
        '0'..='7' => (start.chars().take(3).take_while(|digit| digit.is_digit(8)).count(), 8, start),
        other => {
            match "\\'\"nrtabfv".find(other) {
                Some(index) => text.push(b"\\'\"\n\r\t\x07\x08\x0c\x0b"[index].into()),
                None => text.extend(['\\', other]),
            }
            return Some(());
        }
    };
    let (code, rest) = from.split_at_checked(digits)?;
    text.push(char::from_u32(u32::from_str_radix(code, radix).ok()?)?);
    *characters = rest.chars();
    Some(())
}

fn number(word: &str) -> Option<Value> {
    let unsigned = word.strip_prefix(['+', '-']).unwrap_or(word);
    let separates_digits = |(at, _)| unsigned[at + 1..].starts_with(|c: char| c.is_ascii_hexdigit());
    if !unsigned.starts_with(|c: char| c.is_ascii_digit() || c == '.')
        || !unsigned.match_indices('_').all(separates_digits)
    {
        return None;
    }
    let digits = unsigned.replace('_', "").to_ascii_lowercase();
    let sign: i32 = if word.starts_with('-') { -1 } else { 1 };
    let whole = match digits.split_at_checked(2) {
        Some(("0x", digits)) => u64::from_str_radix(digits, 16),
        Some(("0o", digits)) => u64::from_str_radix(digits, 8),
        Some(("0b", digits)) => u64::from_str_radix(digits, 2),
        _ if digits.contains(['.', 'e']) => {
            let size = digits.parse::<f64>().ok()?;
            return Some(Value::Float(f64::from(sign) * size, Text::from(word)));
        }
        _ if digits.starts_with('0') && digits.contains(|digit| digit != '0') => return None,
        _ => digits.parse(),
    };
    Some(Value::Int(i64::from(sign) * i64::try_from(whole.ok()?).ok()?, word.into()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn types_values_as_python_does() {
        let parse = |text| super::parse(text, 1).map(|value| value.to_json());
        assert_eq!(
            parse("{'a': [1, (2.5,), None], 'b': True,}"),
            Some(json!({"a": [1, [2.5], null], "b": true}))
        );
        assert_eq!(parse(r#""a\tb\d" 'c' # why"#), Some(json!("a\tb\\dc")));
        assert_eq!(parse("1,0x1f,-1_000"), Some(json!([1, 31, -1000])));
        for text in ["", "true", "0644", "10.0.0.1", "1.2.3", "[a]", "1 2", "2Gi", "inf", "1-2", "1_"] {
            assert_eq!(parse(text), None, "{text}");
        }
    }
}
