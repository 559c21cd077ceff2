//! The YAML and JSON form of an inventory.

use keelson_problem::{Place, Problem, Problems};
use keelson_yaml::{Entry, Map, Node, Text, Value};

use super::{Graph, GroupId, Owner, definitions_in};

const SECTIONS: [&str; 3] = ["hosts", "children", "vars"];

pub(super) struct Reader<'a> {
    pub graph: &'a mut Graph,
    pub file: &'a Text,
    pub from_vault: bool,
    pub problems: &'a mut Problems,
    pub notes: &'a mut Vec<Problem>,
}

impl Reader<'_> {
    pub fn read(&mut self, groups: &Map) {
        if let Some(plugin) = groups.get("plugin").filter(|entry| entry.value.value.as_str().is_some()) {
            self.problems.push(
                Problem::new("this file configures an inventory plugin, and Keelson runs none")
                    .at(self.place(&plugin.key))
                    .hint("save the hosts with `ansible-inventory --list --yaml`, and pass that file"),
            );
            return;
        }
        for (name, entry) in groups {
            self.group(name, entry);
        }
    }

    fn place(&self, node: &Node) -> Place {
        Place::new(self.file.clone(), node.line)
    }

    fn check(&mut self, result: Result<(), Problem>, node: &Node) {
        if let Err(problem) = result {
            let place = problem.place.clone().unwrap_or_else(|| self.place(node));
            self.problems.push(problem.at(place));
        }
    }

    fn group(&mut self, name: &Text, Entry { key, value }: &Entry) -> Option<GroupId> {
        let sections = match &value.value {
            Value::Null => None,
            Value::Map(sections) => Some(sections),
            other => {
                let message = format!("`{name}` is skipped: a group is a map, and this is {}", other.kind());
                self.notes.push(Problem::new(message).at(self.place(key)));
                return None;
            }
        };
        let group = self.graph.group(name);
        for (section, Entry { key, value }) in sections.into_iter().flat_map(|sections| sections.iter()) {
            if !SECTIONS.contains(&&**section) {
                self.notes.push(
                    Problem::new(format!("`{section}` in group `{name}` is skipped"))
                        .at(self.place(key))
                        .hint("a group has only `hosts`, `children` and `vars`")
                        .suggest(section, SECTIONS),
                );
                continue;
            }
            let result = self.section(group, section, value);
            self.check(result, key);
        }
        Some(group)
    }

    fn section(&mut self, group: GroupId, section: &str, node: &Node) -> Result<(), Problem> {
        let name = self.graph.group_name(group).clone();
        let entries = match &node.value {
            Value::Null => return Ok(()),
            Value::Map(entries) => entries.clone(),
            Value::Str(only) if section != "vars" => {
                let value = Node { value: Value::Null, line: node.line };
                Map::from([(only.clone(), Entry { key: node.clone(), value })]).into()
            }
            other => {
                let message = format!("`{section}` of group `{name}` must be a map, and is {}", other.kind());
                return Err(Problem::new(message).hint("write each entry as `name:`, without a dash"));
            }
        };
        if section == "vars" {
            let definitions = definitions_in(node, self.file, &Owner::Group(name), self.from_vault)?;
            return definitions.into_iter().try_for_each(|definition| self.graph.define(group, definition));
        }
        for (name, entry) in entries.iter() {
            let result = if section == "hosts" {
                self.hosts(group, name, entry)
            } else {
                self.child(group, name, entry)
            };
            self.check(result, &entry.key);
        }
        Ok(())
    }

    fn child(&mut self, parent: GroupId, name: &Text, entry: &Entry) -> Result<(), Problem> {
        let child =
            self.group(name, entry).ok_or_else(|| Problem::new(format!("`{name}` is not a group")))?;
        self.graph.add_child(parent, child)
    }

    fn hosts(&mut self, group: GroupId, pattern: &str, entry: &Entry) -> Result<(), Problem> {
        if entry.key.value.as_str().is_none() {
            let message = format!("the host name `{pattern}` is read as {}", entry.key.value.kind());
            return Err(Problem::new(message).hint("put it in quotation marks"));
        }
        if pattern.contains(char::is_whitespace) {
            return Err(Problem::new("a host's name has a space in it")
                .hint("end each host with a colon, and write its variables under it as `name: value`"));
        }
        let variables = match &entry.value.value {
            Value::Str(text) if text.is_empty() => Vec::new(),
            _ => definitions_in(&entry.value, self.file, &Owner::Host, self.from_vault)?,
        };
        let place = self.place(&entry.key);
        self.graph.add_hosts(group, pattern, &variables, &place)
    }
}
