//! Where a node's value comes from.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use keelson_problem::{Place, Problems};
use serde::Serialize;
use serde_json::Value as Json;

use crate::assemble::Assembly;
use crate::model::Model;
use crate::report::Report;
use crate::template::Part;
use crate::tree::{Kind, Mode, Tree};

#[derive(Debug, Serialize)]
pub struct Explanation {
    pub value: Json,
    /// In the order of merging, followed by the sources of the parameters that those refer to.
    pub sources: Vec<Source>,
}

#[derive(Debug, Serialize)]
pub struct Source {
    /// The parameter that this line sets.
    pub path: String,
    pub place: Place,
    /// As written, references included.
    pub value: Json,
    pub effect: Effect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Effect {
    /// Gives the value, or its first part.
    Sets,
    /// Adds to a map or list.
    Merges,
    Overridden,
}

impl fmt::Display for Effect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Sets => "sets",
            Self::Merges => "merges",
            Self::Overridden => "overridden",
        })
    }
}

/// One file's part in a parameter.
struct Setting<'a> {
    /// The value, or a reference or scalar that stands where one of its parents would.
    tree: &'a Arc<Tree>,
    depth: usize,
    effect: Effect,
}

impl Model {
    /// Explains a path such as `kubernetes:pool:address`. Mistakes elsewhere in the node do not stop it.
    pub fn explain(&self, node: &str, path: &str) -> Result<Explanation, Problems> {
        let assembly = self.assemble(&self.find_node(node)?);
        let mut report = Report::of(&assembly);
        let mut resolver = self.resolver(&assembly);
        let path = self.settings.syntax.split(path);
        let Some(Ok(value)) = report.is_empty().then(|| resolver.require(&path)) else {
            report.add(&assembly.node.name, resolver.problems);
            return Err(report.into_problems(self));
        };
        let mut sources = Vec::new();
        let mut seen = HashSet::from([path.clone()]);
        let mut pending = vec![path];
        while let Some(path) = pending.pop() {
            let Ok(Some(value)) = resolver.at(&path) else { continue };
            for Setting { tree, depth, effect } in
                self.settings_of(&assembly, &path, value.scalar().is_some())
            {
                if let (Kind::Template(_, parts), true) = (&tree.kind, effect != Effect::Overridden) {
                    let rest = if parts.len() == 1 { &path[depth..] } else { &[] };
                    let targets = references(parts)
                        .into_iter()
                        .rev()
                        .map(|target| [target, rest].concat().into_boxed_slice());
                    pending.extend(targets.filter(|target| seen.insert(target.clone())));
                }
                let path = path[..depth].join(&self.settings.syntax.delimiter);
                sources.push(Source { path, place: tree.place.clone(), value: tree.to_json(), effect });
            }
        }
        Ok(Explanation { value: value.to_json(), sources })
    }

    fn settings_of<'a>(&self, assembly: &'a Assembly, path: &[String], is_scalar: bool) -> Vec<Setting<'a>> {
        let mut resolver = self.resolver(assembly);
        let mut settings: Vec<Setting> = Vec::new();
        let mut is_constant = false;
        for root in [&assembly.preset].into_iter().chain(assembly.entities().map(|entity| &entity.parameters))
        {
            let mut found = Vec::new();
            walk(root, path, 0, &mut found);
            for (tree, depth) in found {
                let gives_value = depth == path.len()
                    || (matches!(tree.kind, Kind::Template(..))
                        && resolver.resolve(tree).is_ok_and(|parent| {
                            parent.descend(path[depth..].iter().map(String::as_str)).is_some()
                        }));
                let replaces =
                    tree.mode == Mode::Replace || tree.scalar().is_some() || (gives_value && is_scalar);
                if replaces && !is_constant {
                    settings.iter_mut().for_each(|earlier| earlier.effect = Effect::Overridden);
                }
                if gives_value {
                    let effect = match settings.iter().any(|earlier| earlier.effect == Effect::Sets) {
                        _ if is_constant => Effect::Overridden,
                        true => Effect::Merges,
                        false => Effect::Sets,
                    };
                    settings.push(Setting { tree, depth, effect });
                    is_constant |= tree.mode == Mode::Constant;
                }
            }
        }
        settings
    }
}

/// Every value that one file has on the way down `path`, outermost first.
fn walk<'a>(tree: &'a Arc<Tree>, path: &[String], depth: usize, found: &mut Vec<(&'a Arc<Tree>, usize)>) {
    for layer in tree.layers() {
        found.push((layer, depth));
        if let Some(child) = path.get(depth).and_then(|key| layer.get(key)) {
            walk(child, path, depth + 1, found);
        }
    }
}

fn references(parts: &[Part]) -> Vec<&[String]> {
    let mut paths = Vec::new();
    for part in parts {
        match part {
            Part::Reference(path) => paths.push(&**path),
            Part::Computed(parts) => paths.extend(references(parts)),
            Part::Text(_) | Part::Query(_) | Part::Unknown => {}
        }
    }
    paths
}
