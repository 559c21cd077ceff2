//! The INI form of an inventory. Messages quote no line, since lines hold passwords.

use std::sync::Arc;

use indexmap::IndexMap;
use keelson_problem::{Place, Problem, Problems};
use keelson_yaml::{Node, Text, Value};

use super::{Definition, Graph, GroupId, Owner, literal};

#[derive(Clone, Copy, PartialEq)]
enum Section {
    Hosts,
    Children,
    Vars,
    /// After a bad header, whose lines would only add false mistakes.
    Skipped,
}

/// A group that is used before any section declares it.
struct Undeclared {
    place: Place,
    parents: Vec<(GroupId, Place)>,
}

struct Reader<'a> {
    graph: &'a mut Graph,
    group: GroupId,
    section: Section,
    undeclared: IndexMap<String, Undeclared>,
    from_vault: bool,
    problems: Problems,
    notes: &'a mut Vec<Problem>,
}

pub(super) fn read(
    graph: &mut Graph,
    text: &str,
    file: &Text,
    from_vault: bool,
    notes: &mut Vec<Problem>,
) -> Problems {
    let group = graph.group("ungrouped");
    let (undeclared, problems) = Default::default();
    let mut reader =
        Reader { graph, group, section: Section::Hosts, undeclared, from_vault, problems, notes };
    for (line, number) in text.lines().flat_map(|line| line.split('\r')).zip(1..) {
        let line = line.trim();
        if line.is_empty() || line.starts_with(['#', ';']) {
            continue;
        }
        let place = Place::new(file.clone(), number);
        if let Err(problem) = reader.line(line, &place) {
            reader.problems.push(problem.at(place));
        }
    }
    for (name, Undeclared { place, .. }) in &reader.undeclared {
        let declared = reader.graph.groups.keys().map(|name| &**name).filter(|known| known != name);
        reader.problems.push(
            Problem::new(format!("no section declares the group `{name}`"))
                .at(place.clone())
                .hint(format!("add a line [{name}], even with no hosts under it"))
                .suggest(name, declared.take(1000)),
        );
    }
    reader.problems
}

impl Reader<'_> {
    fn line(&mut self, line: &str, place: &Place) -> Result<(), Problem> {
        if let Some(header) = header(line) {
            self.section = Section::Skipped;
            return self.open(header, place);
        }
        if line.starts_with('[') && (line.ends_with(']') || !line.contains(']')) {
            self.section = Section::Skipped;
            return Err(Problem::new("this is not a valid section header")
                .hint("write [group], [group:children] or [group:vars], without spaces"));
        }
        match self.section {
            Section::Hosts => self.host_line(line, place),
            Section::Children => self.child_line(line, place),
            Section::Vars => {
                let (name, value) = line
                    .split_once('=')
                    .ok_or_else(|| Problem::new("expected name=value in a :vars section"))?;
                let owner = Owner::Group(self.graph.group_name(self.group).clone());
                let definition = self.definition(name.trim(), value.trim(), owner, place);
                if value.contains(" #") && definition.node.value.as_str() == Some(value.trim()) {
                    let message =
                        format!("what follows `#` is part of the value of `{}`, as in Ansible", name.trim());
                    self.notes.push(
                        Problem::new(message).at(place.clone()).hint("put a comment on a line of its own"),
                    );
                }
                self.graph.define(self.group, definition)
            }
            Section::Skipped => Ok(()),
        }
    }

    fn open(&mut self, (name, kind): (&str, Option<&str>), place: &Place) -> Result<(), Problem> {
        self.section = match kind {
            None | Some("hosts") => Section::Hosts,
            Some("children") => Section::Children,
            Some("vars") => Section::Vars,
            Some(kind) => {
                return Err(Problem::new(format!("`:{kind}` is not a kind of section"))
                    .hint("the kinds are :children and :vars")
                    .suggest(kind, ["children", "vars", "hosts"]));
            }
        };
        if self.section == Section::Vars && !self.graph.groups.contains_key(name) {
            self.await_declaration(name, place);
        }
        self.group = self.graph.group(name);
        if self.section != Section::Vars
            && let Some(Undeclared { parents, .. }) = self.undeclared.swap_remove(name)
        {
            for (parent, place) in parents {
                if let Err(problem) = self.graph.add_child(parent, self.group) {
                    self.problems.push(problem.at(place));
                }
            }
        }
        Ok(())
    }

    fn await_declaration(&mut self, name: &str, place: &Place) -> &mut Undeclared {
        self.undeclared
            .entry(name.to_owned())
            .or_insert(Undeclared { place: place.clone(), parents: Vec::new() })
    }

    fn child_line(&mut self, line: &str, place: &Place) -> Result<(), Problem> {
        let (name, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        if name.contains([':', ']']) || !is_blank(rest) {
            return Err(Problem::new("expected one group's name in a :children section"));
        }
        let parent = self.group;
        match self.graph.groups.get_index_of(name) {
            Some(child) => self.graph.add_child(parent, child)?,
            None => self.await_declaration(name, place).parents.push((parent, place.clone())),
        }
        Ok(())
    }

    fn host_line(&mut self, line: &str, place: &Place) -> Result<(), Problem> {
        let words =
            words(line).ok_or_else(|| Problem::new("a quotation mark on this line is never closed"))?;
        let Some((pattern, assignments)) = words.split_first() else { return Ok(()) };
        if words.iter().any(|word| word.split_once('\u{a0}').is_some_and(|(_, rest)| rest.contains('='))) {
            return Err(Problem::new("this line has a non-breaking space, which separates nothing")
                .hint("type an ordinary space there"));
        }
        if pattern == "---" || (pattern.ends_with(':') && !pattern.ends_with("::")) {
            self.section = Section::Skipped;
            return Err(Problem::new("this looks like YAML, in a file that is read as INI")
                .hint("give a YAML inventory a name that ends in .yml"));
        }
        if pattern.contains('=') {
            let group = self.graph.group_name(self.group);
            return Err(Problem::new("expected a host's name, and found a variable")
                .hint(format!("a group's variables go under [{group}:vars]")));
        }
        let mut variables = Vec::with_capacity(assignments.len());
        for (word, position) in assignments.iter().zip(2..) {
            let (name, value) = word.split_once('=').ok_or_else(|| {
                Problem::new(format!("word {position} on the line of host `{pattern}` is not name=value"))
                    .hint("put no spaces around `=`, and quote a value that has spaces")
            })?;
            variables.push(self.definition(name, value, Owner::Host, place));
        }
        self.graph.add_hosts(self.group, pattern, &variables, place)
    }

    fn definition(&self, name: &str, text: &str, owner: Owner, place: &Place) -> Arc<Definition> {
        let value = literal::parse(text, place.line).unwrap_or_else(|| Value::Str(text.into()));
        let node = Node { value, line: place.line };
        Arc::new(Definition {
            name: name.into(),
            node,
            place: place.clone(),
            owner,
            from_vault: self.from_vault,
        })
    }
}

fn is_blank(rest: &str) -> bool {
    rest.trim_start().chars().next().is_none_or(|first| first == '#')
}

fn header(line: &str) -> Option<(&str, Option<&str>)> {
    let (inside, rest) = line.strip_prefix('[')?.split_once(']')?;
    let (name, kind) = inside.split_once(':').map_or((inside, None), |(name, kind)| (name, Some(kind)));
    (is_blank(rest) && !name.is_empty() && !inside.contains(char::is_whitespace)).then_some((name, kind))
}

/// Splits as Python's `shlex` does, which unlike a shell starts a comment in the middle of a word.
fn words(line: &str) -> Option<Vec<String>> {
    let mut words = Vec::new();
    let mut word: Option<String> = None;
    let mut characters = line.chars();
    while let Some(character) = characters.next() {
        match character {
            '#' => break,
            ' ' | '\t' => words.extend(word.take()),
            '\\' => word.get_or_insert_default().push(characters.next()?),
            quote @ ('"' | '\'') => {
                let word = word.get_or_insert_default();
                loop {
                    match characters.next()? {
                        '\\' if quote == '"' => match characters.next()? {
                            escaped @ ('"' | '\\') => word.push(escaped),
                            other => word.extend(['\\', other]),
                        },
                        end if end == quote => break,
                        other => word.push(other),
                    }
                }
            }
            other => word.get_or_insert_default().push(other),
        }
    }
    words.extend(word);
    Some(words)
}
