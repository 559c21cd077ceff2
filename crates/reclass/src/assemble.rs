//! Merges a node's classes in order: depth first, parents before the class, each once, the node last.

use std::collections::HashSet;
use std::sync::Arc;

use indexmap::IndexSet;
use keelson_problem::{Place, Problem};
use keelson_yaml::Text;

use crate::entity::{Entity, Include};
use crate::limits;
use crate::model::Model;
use crate::resolve::Resolver;
use crate::shared::{Outline, Preresolved};
use crate::tree::{Kind, Tree};

/// A node with its classes merged and its references still open.
pub struct Assembly {
    pub node: Arc<Entity>,
    pub environment: Text,
    /// What reclass sets before any class.
    pub preset: Arc<Tree>,
    pub classes: Arc<Classes>,
    preresolved: Option<Arc<Preresolved>>,
    pub parameters: Arc<Tree>,
    pub exports: Arc<Tree>,
}

/// The outcome of a list of classes, which is the same for every node that starts with that list.
#[derive(Clone)]
pub struct Classes {
    pub merged: Vec<Arc<Entity>>,
    pub missing: Vec<Include>,
    pub problems: Vec<Problem>,
    pub notes: Vec<Problem>,
    seen: HashSet<Text>,
    /// In the order that reclass reports, which is not the order of merging.
    listed: IndexSet<Text>,
    applications: IndexSet<Text>,
    parameters: Arc<Tree>,
    exports: Arc<Tree>,
    /// A class name drew on the node's own name or parameters.
    is_node_specific: bool,
}

/// Class names, and how many of them come from `class_mappings`, which are listed at another point.
pub type ClassList = (Vec<Text>, usize);

/// Each prefix of a shared list is kept, which would cost too much for a very long one.
const LONGEST_SHARED_LIST: usize = 64;

impl Assembly {
    pub fn entities(&self) -> impl Iterator<Item = &Arc<Entity>> {
        self.classes.merged.iter().chain([&self.node])
    }

    /// Whether every file was found and read, so that an unresolved reference is a mistake of its own.
    pub fn is_whole(&self) -> bool {
        self.classes.missing.is_empty()
            && self.classes.problems.is_empty()
            && !self.entities().any(|entity| entity.is_partial)
    }

    /// What is worth telling about the node's files, short of resolving them.
    pub fn notes(&self) -> impl Iterator<Item = &Problem> {
        let of_references = self.preresolved.iter().flat_map(|shared| &shared.notes);
        self.entities().flat_map(|entity| &entity.notes).chain(&self.classes.notes).chain(of_references)
    }

    pub fn class_names(&self) -> IndexSet<Text> {
        let mut names = self.classes.listed.clone();
        names.extend(self.node.classes.iter().map(|class| class.name.clone()));
        names
    }

    pub fn applications(&self) -> IndexSet<Text> {
        with_own_applications(self.classes.applications.clone(), &self.node)
    }
}

/// `~name` reaches only what the entity itself brought in.
fn with_own_applications(mut inherited: IndexSet<Text>, entity: &Entity) -> IndexSet<Text> {
    for application in &entity.applications {
        match application.strip_prefix('~') {
            Some(removed) => inherited.shift_remove(removed),
            None => inherited.insert(application.clone()),
        };
    }
    inherited
}

impl Model {
    pub(crate) fn assemble(&self, node: &Arc<Entity>) -> Assembly {
        let environment = node.environment.as_ref().unwrap_or(&self.settings.default_environment).clone();
        let preset = self.preset(node, &environment);
        let mapped = self.mapped_classes(node);
        let includes: Vec<_> = mapped.iter().chain(&node.classes).collect();
        let names: Vec<_> = includes.iter().map(|include| include.name.clone()).collect();
        let prefix = |length: usize| (names[..length].to_vec(), mapped.len());
        let (done, mut classes) = (1..=names.len().min(LONGEST_SHARED_LIST))
            .rev()
            .find_map(|length| Some((length, self.class_lists.get(&prefix(length))?)))
            .unwrap_or_else(|| (0, Arc::new(Classes::new(&preset.place))));
        for (index, include) in includes.iter().enumerate().skip(done) {
            let state = Arc::make_mut(&mut classes);
            let mut walk = Walk { model: self, classes: state, preset: &preset, path: Vec::new() };
            let applications = walk.include(include);
            state.applications.extend(applications);
            if index + 1 == mapped.len() {
                state.listed.extend(names[..=index].iter().cloned());
            }
            if index < LONGEST_SHARED_LIST && classes.can_be_shared() {
                self.class_lists.offer(&prefix(index + 1), &node.name, || classes.clone());
            }
        }
        let key = (prefix(names.len()), [Outline::of(&preset), Outline::of(&node.parameters)]);
        let preresolve = || Arc::new(self.preresolve(&classes.parameters, &key.1));
        let preresolved =
            classes.can_be_shared().then(|| self.preresolved.offer(&key, &node.name, preresolve)).flatten();
        let inherited = preresolved.as_ref().map_or(&classes.parameters, |shared| &shared.parameters);
        let parameters = Tree::merged([&preset, inherited, &node.parameters]);
        let exports = Tree::merged([&classes.exports, &node.exports]);
        Assembly { node: node.clone(), environment, preset, classes, preresolved, parameters, exports }
    }

    fn mapped_classes(&self, node: &Entity) -> Vec<Include> {
        let subject = match self.nodes.get(&node.name) {
            Some(file) if self.settings.class_mappings_match_path => &file.stem_path,
            _ => &*node.name,
        };
        self.settings.class_mappings.iter().flat_map(|mapping| mapping.classes_for(subject)).collect()
    }

    fn preset(&self, node: &Entity, environment: &Text) -> Arc<Tree> {
        let place = &Place::whole("(set by reclass)");
        let mut entries = Vec::new();
        if self.settings.automatic_parameters {
            let short = node.name.split('.').next().unwrap_or_default();
            let name = [("full", Tree::text(node.name.clone(), place)), ("short", Tree::text(short, place))];
            let facts =
                [("name", Tree::map(name, place)), ("environment", Tree::text(environment.clone(), place))];
            entries.push(("_reclass_", Tree::map(facts, place)));
        }
        if let Some(key) = &self.settings.scalar_parameters {
            entries.push((key, node.parameters.get(key).cloned().unwrap_or_else(|| Tree::map([], place))));
        }
        Tree::map(entries, place)
    }
}

impl Classes {
    /// A problem may point into the node's own file.
    fn can_be_shared(&self) -> bool {
        self.missing.is_empty() && self.problems.is_empty() && !self.is_node_specific
    }

    fn new(place: &Place) -> Self {
        Self {
            merged: Vec::new(),
            missing: Vec::new(),
            problems: Vec::new(),
            notes: Vec::new(),
            seen: HashSet::new(),
            listed: IndexSet::new(),
            applications: IndexSet::new(),
            parameters: Tree::map([], place),
            exports: Tree::map([], place),
            is_node_specific: false,
        }
    }
}

struct Walk<'a> {
    model: &'a Model,
    classes: &'a mut Classes,
    preset: &'a Arc<Tree>,
    /// The classes being included, outermost first.
    path: Vec<Text>,
}

impl Walk<'_> {
    /// Merges a class after its parents, and returns the applications that they bring.
    fn include(&mut self, include: &Include) -> IndexSet<Text> {
        let Some(class) = self.find(include) else { return IndexSet::new() };
        self.path.push(class.name.clone());
        let inherited = class.classes.iter().flat_map(|parent| self.include(parent)).collect();
        self.path.pop();
        self.classes.seen.insert(class.name.clone());
        self.classes.listed.extend(class.classes.iter().map(|parent| parent.name.clone()));
        Tree::merge(&mut self.classes.parameters, &class.parameters);
        Tree::merge(&mut self.classes.exports, &class.exports);
        self.classes.merged.push(class.clone());
        with_own_applications(inherited, &class)
    }

    /// The class, unless it is merged already or cannot be.
    fn find(&mut self, include: &Include) -> Option<Arc<Entity>> {
        let (settings, place) = (&self.model.settings, include.place.clone());
        let name = self.name(include).filter(|name| !self.classes.seen.contains(name))?;
        if let Some(start) = self.path.iter().position(|open| *open == name) {
            let message = format!("classes include each other: {} → {name}", self.path[start..].join(" → "));
            self.classes.problems.push(Problem::new(message).at(place));
        } else if self.path.len() >= limits::CLASS_DEPTH {
            let message = format!("classes nest past the limit of {} levels", limits::CLASS_DEPTH);
            self.classes.problems.push(Problem::new(message).at(place));
        } else if let Some(file) = self.model.classes.get(&name) {
            return Some(file.entity(&settings.syntax).clone());
        } else if settings.class_is_optional(&name) {
            let note = format!("class `{name}` does not exist, and is skipped under `ignore_class_notfound`");
            self.classes.notes.push(Problem::new(note));
        } else {
            self.classes.missing.push(Include { name, place });
        }
        None
    }

    /// A reference in a class name sees what has been merged so far.
    fn name(&mut self, include: &Include) -> Option<Text> {
        let syntax = &self.model.settings.syntax;
        if !syntax.is_template(&include.name) {
            return Some(include.name.clone());
        }
        let parts = syntax.parse(&include.name);
        let parts =
            parts.map_err(|problem| self.classes.problems.push(problem.at(include.place.clone()))).ok()?;
        let template = Tree::new(Kind::Template(include.name.clone(), parts), &include.place);
        let resolve = |parameters: Arc<Tree>| {
            let mut resolver = Resolver::new(self.model, parameters, None);
            let name = resolver.resolve(&template).ok().map(|name| Text::from(name.to_yaml().python_str()));
            name.ok_or(resolver.problems)
        };
        let name = resolve(self.classes.parameters.clone()).or_else(|_| {
            self.classes.is_node_specific = true;
            resolve(Tree::merged([self.preset, &self.classes.parameters]))
        });
        let explain = |problem: Problem| match problem.hint {
            Some(_) => problem,
            None => problem.hint("a class name can refer only to parameters of the classes before it"),
        };
        name.map_err(|problems| self.classes.problems.extend(problems.into_iter().map(explain))).ok()
    }
}
