//! One file of a node or class.

use std::path::Path;
use std::sync::Arc;

use indexmap::IndexMap;
use keelson_problem::{Place, Problem, nearest};
use keelson_yaml::{Node, Text, Value};

use crate::files::whole;
use crate::template::{Part, Syntax};
use crate::tree::{Kind, Mode, Tree};

const SECTIONS: [&str; 5] = ["classes", "applications", "parameters", "exports", "environment"];

#[derive(Clone, Debug)]
pub struct Include {
    pub name: Text,
    pub place: Place,
}

pub struct Entity {
    pub name: Text,
    pub classes: Vec<Include>,
    pub applications: Vec<Text>,
    pub parameters: Arc<Tree>,
    pub exports: Arc<Tree>,
    pub environment: Option<Text>,
    pub problems: Vec<Problem>,
    pub notes: Vec<Problem>,
    /// Part of the file could not be read, so references into it would fail for no fault of their own.
    pub is_partial: bool,
}

impl Entity {
    pub fn empty(name: &Text, place: &Place) -> Self {
        Self {
            name: name.clone(),
            classes: Vec::new(),
            applications: Vec::new(),
            parameters: Tree::map([], place),
            exports: Tree::map([], place),
            environment: None,
            problems: Vec::new(),
            notes: Vec::new(),
            is_partial: false,
        }
    }

    pub fn read(name: &Text, path: &Path, syntax: &Syntax) -> Self {
        let place = whole(path);
        let mut reader = Reader { entity: Self::empty(name, &place), file: place.file.clone(), syntax };
        // Opening a pipe would wait for ever.
        let document = if path.is_file() {
            keelson_yaml::load_file(path)
        } else {
            Err(Problem::new("this is neither a file nor a link to one").at(place))
        };
        match document {
            Ok(document) => reader.document(&document),
            Err(problem) => reader.skip(problem),
        }
        reader.entity
    }
}

struct Reader<'a> {
    entity: Entity,
    file: Text,
    syntax: &'a Syntax,
}

impl Reader<'_> {
    fn place(&self, line: u32) -> Place {
        Place::new(self.file.clone(), line)
    }

    fn skip(&mut self, problem: Problem) {
        self.entity.problems.push(problem);
        self.entity.is_partial = true;
    }

    fn expected(&mut self, subject: &str, wanted: &str, node: &Node) {
        let message = format!("{subject} must be {wanted}, and is {}", node.value.kind());
        self.skip(Problem::new(message).at(self.place(node.line)));
    }

    fn document(&mut self, document: &Node) {
        let sections = match &document.value {
            Value::Map(sections) => sections,
            Value::Null => return,
            _ => return self.expected("the file", "a map with `classes` and `parameters`", document),
        };
        for (section, entry) in sections.iter().filter(|(_, entry)| !entry.value.value.is_null()) {
            let (node, line) = (&entry.value, entry.key.line);
            match (&**section, &node.value) {
                ("classes", Value::Seq(items)) => {
                    for (name, line) in self.names("a class name", items) {
                        let name = absolute_name(&self.entity.name, name);
                        self.entity.classes.push(Include { name, place: self.place(line) });
                    }
                }
                ("applications", Value::Seq(items)) => {
                    let names = self.names("an application", items);
                    self.entity.applications = names.into_iter().map(|(name, _)| name).collect();
                }
                ("parameters", Value::Map(_)) => self.entity.parameters = self.tree(node, line, false),
                ("exports", Value::Map(_)) => self.entity.exports = self.tree(node, line, false),
                ("environment", value) if value.text().is_some() => {
                    self.entity.environment = value.text().cloned()
                }
                ("classes" | "applications", _) => self.expected(&format!("`{section}`"), "a list", node),
                ("parameters" | "exports", _) => self.expected(&format!("`{section}`"), "a map", node),
                ("environment", _) => self.expected("`environment`", "text", node),
                _ if nearest(section, SECTIONS).is_some() => {
                    let note = Problem::new(format!("`{section}` has no effect, in reclass or here"));
                    self.entity.notes.push(note.at(self.place(line)).suggest(section, SECTIONS));
                }
                _ => {}
            }
        }
    }

    fn names(&mut self, subject: &str, items: &[Node]) -> Vec<(Text, u32)> {
        let mut names = Vec::new();
        for item in items {
            match item.value.text() {
                Some(name) => names.push((name.clone(), item.line)),
                None => self.expected(subject, "text", item),
            }
        }
        names
    }

    /// Inside a list nothing merges, so `~` and `=` are ordinary characters there.
    fn tree(&mut self, node: &Node, line: u32, in_list: bool) -> Arc<Tree> {
        let place = self.place(line);
        let kind = match &node.value {
            Value::Seq(items) => {
                Kind::List(items.iter().map(|item| self.tree(item, item.line, true)).collect())
            }
            Value::Map(entries) => {
                let mut map = IndexMap::with_capacity(entries.len());
                for (key, entry) in entries.iter() {
                    let (key, mode) = match entry.key.value {
                        Value::Null | Value::Bool(..) if in_list => {
                            (entry.key.to_json().to_string().into(), Mode::Merge)
                        }
                        _ if in_list => (key.clone(), Mode::Merge),
                        _ => self.unmark(key),
                    };
                    let value = self.tree(&entry.value, entry.key.line, in_list).with_mode(mode);
                    Tree::merge_key(&mut map, &key, &value);
                }
                Kind::Map(map)
            }
            Value::Str(text) if self.syntax.is_template(text) => match self.syntax.parse(text) {
                Ok(parts) => match parts.as_slice() {
                    [Part::Text(text)] => Kind::Scalar(Value::Str(text.as_str().into())),
                    _ => Kind::Template(text.clone(), parts),
                },
                Err(problem) => {
                    self.entity.problems.push(problem.at(place.clone()));
                    Kind::Scalar(Value::Null)
                }
            },
            Value::Tagged(tag, _) => {
                self.entity
                    .problems
                    .push(Problem::new(format!("reclass has no tag `!{tag}`")).at(place.clone()));
                Kind::Scalar(Value::Null)
            }
            scalar => Kind::Scalar(scalar.clone()),
        };
        Tree::new(kind, &place)
    }

    fn unmark(&self, key: &Text) -> (Text, Mode) {
        [(&self.syntax.replace_prefix, Mode::Replace), (&self.syntax.constant_prefix, Mode::Constant)]
            .into_iter()
            .find_map(|(prefix, mode)| Some((key.strip_prefix(&**prefix)?.into(), mode)))
            .unwrap_or_else(|| (key.clone(), Mode::Merge))
    }
}

/// Each leading dot of `name` drops one part from the end of `owner`.
fn absolute_name(owner: &str, name: Text) -> Text {
    let relative = name.trim_start_matches('.');
    match name.len() - relative.len() {
        0 => name,
        dots => match owner.rsplitn(dots + 1, '.').nth(dots) {
            Some(parent) => format!("{parent}.{relative}").into(),
            None => relative.into(),
        },
    }
}
