//! Resolves one node's references, each once and only when asked for.

use std::collections::HashMap;
use std::sync::Arc;

use keelson_problem::{Place, Problem};
use keelson_yaml::Value;

use crate::limits;
use crate::model::Model;
use crate::query::{Operand, Query};
use crate::settings::Settings;
use crate::template::Part;
use crate::tree::{Kind, Mode, Tree};

/// The reason is in [`Resolver::problems`].
#[derive(Clone, Copy, Debug)]
pub struct Failed;

pub type Outcome = Result<Arc<Tree>, Failed>;

enum Stop {
    Failed,
    /// Not yet reported, since a later value of the same key may excuse it.
    Missing(Box<Missing>),
}

impl From<Failed> for Stop {
    fn from(_: Failed) -> Self {
        Self::Failed
    }
}

struct Missing {
    path: Vec<String>,
    /// How many keys of the path were found, and what they led to.
    found: usize,
    parent: Arc<Tree>,
    place: Place,
}

/// Resolving has two stages, so that a map can refer into itself.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Stage {
    /// Down to a scalar, list or map, whose contents may still be open.
    Surface,
    Contents,
}

/// By address, which holding the tree keeps unique. No outcome means that it is under way.
type Outcomes = HashMap<(*const Tree, Stage), (Arc<Tree>, Option<Outcome>)>;

pub struct Resolver<'a> {
    model: &'a Model,
    settings: &'a Settings,
    root: Arc<Tree>,
    /// The environment that queries range over, where they are allowed.
    environment: Option<&'a str>,
    outcomes: Outcomes,
    under_way: Vec<Arc<Tree>>,
    bytes_built: usize,
    is_over_limit: bool,
    pub problems: Vec<Problem>,
    pub notes: Vec<Problem>,
}

impl<'a> Resolver<'a> {
    pub fn new(model: &'a Model, root: Arc<Tree>, environment: Option<&'a str>) -> Self {
        Self {
            model,
            settings: &model.settings,
            root,
            environment,
            outcomes: HashMap::new(),
            under_way: Vec::new(),
            bytes_built: 0,
            is_over_limit: false,
            problems: Vec::new(),
            notes: Vec::new(),
        }
    }

    /// The tree with nothing left open. It goes on after a failure, to find the others.
    pub fn resolve(&mut self, tree: &Arc<Tree>) -> Outcome {
        match &tree.kind {
            _ if tree.is_resolved => {
                self.check_size(tree.bytes, tree.height, &tree.place).map(|()| tree.clone())
            }
            Kind::Template(..) | Kind::Layers(_) => {
                let surface = self.surface(tree)?;
                if surface.is_resolved {
                    return Ok(surface);
                }
                // Only through a reference can a tree be reached twice, or from inside itself.
                self.once(tree, Stage::Contents, |this| this.contents(&surface))
            }
            _ => self.contents(tree),
        }
    }

    /// The resolved value at `path`, if there is one.
    pub fn at(&mut self, path: &[String]) -> Result<Option<Arc<Tree>>, Failed> {
        match self.lookup(path, &self.root.place.clone()) {
            Ok(tree) => self.resolve(&tree).map(Some),
            Err(Stop::Missing(_)) => Ok(None),
            Err(Stop::Failed) => Err(Failed),
        }
    }

    /// Like [`Self::at`], but an absent value is a problem.
    pub fn require(&mut self, path: &[String]) -> Outcome {
        match self.lookup(path, &self.root.place.clone()) {
            Ok(tree) => self.resolve(&tree),
            Err(Stop::Missing(missing)) => Err(self.fail(self.explain_missing(&missing).at(None))),
            Err(Stop::Failed) => Err(Failed),
        }
    }

    fn fail(&mut self, problem: Problem) -> Failed {
        self.problems.push(problem);
        Failed
    }

    fn over_limit(&mut self, limit: String, place: &Place) -> Failed {
        if !std::mem::replace(&mut self.is_over_limit, true) {
            self.fail(Problem::new(format!("references expand past the limit of {limit}")).at(place.clone()));
        }
        Failed
    }

    fn check_size(&mut self, bytes: usize, height: usize, place: &Place) -> Result<(), Failed> {
        if bytes > limits::NODE_BYTES {
            Err(self.over_limit(format!("{} MiB for one node", limits::NODE_BYTES >> 20), place))
        } else if height > limits::REFERENCE_DEPTH {
            Err(self.over_limit(format!("{} levels", limits::REFERENCE_DEPTH), place))
        } else {
            Ok(())
        }
    }

    fn spend(&mut self, bytes: usize, place: &Place) -> Result<(), Failed> {
        self.bytes_built = self.bytes_built.saturating_add(bytes);
        self.check_size(self.bytes_built, self.under_way.len(), place)
    }

    fn once(&mut self, tree: &Arc<Tree>, stage: Stage, work: impl FnOnce(&mut Self) -> Outcome) -> Outcome {
        let key = (Arc::as_ptr(tree), stage);
        match self.outcomes.insert(key, (tree.clone(), None)) {
            Some((_, None)) => Err(self.fail(self.explain_loop(tree))),
            known => {
                let outcome =
                    known.and_then(|(_, outcome)| outcome).unwrap_or_else(|| self.nested(tree, work));
                self.outcomes.insert(key, (tree.clone(), Some(outcome.clone())));
                outcome
            }
        }
    }

    fn nested(&mut self, tree: &Arc<Tree>, work: impl FnOnce(&mut Self) -> Outcome) -> Outcome {
        self.spend(limits::VALUE_BYTES, &tree.place)?;
        self.under_way.push(tree.clone());
        let outcome = work(self);
        self.under_way.pop();
        outcome
    }

    fn contents(&mut self, tree: &Arc<Tree>) -> Outcome {
        self.nested(tree, |this| {
            this.spend(tree.entries().size_hint().0 * size_of::<usize>(), &tree.place)?;
            let mut kind = tree.kind.clone();
            let mut outcome = Ok(());
            let mut resolve = |child: &mut Arc<Tree>| {
                if !child.is_resolved {
                    outcome = this.resolve(child).map(|resolved| *child = resolved).and(outcome);
                }
            };
            match &mut kind {
                Kind::List(items) => items.iter_mut().for_each(&mut resolve),
                Kind::Map(map) => map.values_mut().for_each(&mut resolve),
                _ => {}
            }
            outcome?;
            let resolved = Tree::new(kind, &tree.place);
            this.check_size(resolved.bytes, resolved.height, &tree.place)?;
            Ok(resolved)
        })
    }

    fn surface(&mut self, tree: &Arc<Tree>) -> Outcome {
        match &tree.kind {
            Kind::Template(_, parts) => self.once(tree, Stage::Surface, |this| {
                this.render(parts, &tree.place).map_err(|stop| this.report(stop))
            }),
            Kind::Layers(layers) => self.once(tree, Stage::Surface, |this| this.flatten(layers)),
            _ => Ok(tree.clone()),
        }
    }

    fn report(&mut self, stop: Stop) -> Failed {
        match stop {
            Stop::Missing(missing) => self.fail(self.explain_missing(&missing)),
            Stop::Failed => Failed,
        }
    }

    /// A reference that stands alone keeps its type.
    fn render(&mut self, parts: &[Part], place: &Place) -> Result<Arc<Tree>, Stop> {
        match parts {
            [Part::Reference(path)] => self.lookup(path, place),
            [Part::Computed(path)] => {
                let path = self.join(path, place)?;
                self.lookup(&self.settings.syntax.split(&path), place)
            }
            [Part::Unknown] => Err(Stop::Failed),
            [Part::Query(query)] => self.query(query, place),
            _ => Ok(Tree::text(self.join(parts, place)?, place)),
        }
    }

    fn join(&mut self, parts: &[Part], place: &Place) -> Result<String, Stop> {
        let mut joined = String::new();
        for part in parts {
            let before = joined.len();
            if let Part::Text(text) = part {
                joined.push_str(text);
            } else {
                let value = self.render(std::slice::from_ref(part), place)?;
                joined.push_str(&self.resolve(&value)?.to_yaml().python_str());
            }
            self.spend(joined.len() - before, place)?;
        }
        Ok(joined)
    }

    fn lookup(&mut self, path: &[String], place: &Place) -> Result<Arc<Tree>, Stop> {
        let mut parent = self.root.clone();
        for (found, key) in path.iter().enumerate() {
            let child = match &parent.kind {
                // reclass takes an index on the way to a key, but not at the end of the path.
                Kind::List(items) if found + 1 < path.len() => key.parse::<isize>().ok().and_then(|index| {
                    items.get(if index < 0 { items.len().checked_add_signed(index)? } else { index as usize })
                }),
                _ => parent.get(key),
            };
            let Some(child) = child else {
                return Err(Stop::Missing(Box::new(Missing {
                    path: path.into(),
                    found,
                    parent,
                    place: place.clone(),
                })));
            };
            parent = self.surface(child)?;
        }
        Ok(parent)
    }

    fn query(&mut self, query: &Query, place: &Place) -> Result<Arc<Tree>, Stop> {
        let Some(environment) = self.environment else {
            let problem = Problem::new("neither an export nor a class name can depend on a query");
            return Err(self.fail(problem.at(place.clone())).into());
        };
        let mut operands = Vec::new();
        for test in &query.tests {
            operands.push(match &test.operand {
                Operand::Literal(value) => Tree::new(Kind::Scalar(value.clone()), place),
                Operand::Parameter(path) => {
                    self.lookup(path, place).and_then(|tree| Ok(self.resolve(&tree)?))?
                }
            });
        }
        let scope = (environment, self.settings.inventory_ignore_failed_render);
        let answer = query.answer(&operands, self.model.exporters(), scope, place);
        let answer = Tree::new(answer.map_err(|problem| self.fail(problem))?, place);
        self.spend(answer.bytes, place)?;
        Ok(answer)
    }

    fn flatten(&mut self, layers: &[Arc<Tree>]) -> Outcome {
        let mut merged = Tree::new(Kind::Scalar(Value::Null), &layers[0].place);
        let mut constant: Option<&Place> = None;
        let mut excused = None;
        for (index, layer) in layers.iter().enumerate() {
            let value = match &layer.kind {
                Kind::Template(_, parts) => self.render(parts, &layer.place),
                _ => self.surface(layer).map_err(Stop::from),
            };
            let value = match value {
                Ok(value)
                    if layers.len() > 1 && matches!(layer.kind, Kind::Template(..) | Kind::Layers(_)) =>
                {
                    if value.scalar().is_none() {
                        self.spend(value.bytes, &layer.place)?;
                    }
                    value.sealed()
                }
                Ok(value) => value,
                Err(Stop::Missing(missing))
                    if self.settings.ignore_overwritten_missing_references
                        && merged.scalar().is_some()
                        && index + 1 < layers.len() =>
                {
                    excused = Some(missing);
                    Tree::new(Kind::Scalar(Value::Null), &layer.place)
                }
                Err(stop) => return Err(self.report(stop)),
            };
            match constant {
                Some(_) if !self.settings.strict_constant_parameters => continue,
                Some(first) => {
                    let problem = Problem::new(format!("this changes a value that {first} made constant"));
                    return Err(self.fail(problem.at(layer.place.clone())));
                }
                None if layer.mode == Mode::Constant => constant = Some(&layer.place),
                None => {}
            }
            merged = if merged.is_null() || layer.mode == Mode::Replace {
                value
            } else {
                self.combine(merged, value, [&layers[index - 1].place, &layer.place])?
            };
        }
        match excused {
            Some(missing) if merged.scalar().is_none() => return Err(self.report(Stop::Missing(missing))),
            Some(missing) => {
                let path = missing.path.join(&self.settings.syntax.delimiter);
                let note = Problem::new(format!("`{path}` is not set, but a later value replaces this one"));
                self.notes.push(note.at(missing.place));
            }
            None => {}
        }
        Ok(merged)
    }

    fn combine(&mut self, mut earlier: Arc<Tree>, later: Arc<Tree>, [first, second]: [&Place; 2]) -> Outcome {
        let settings = self.settings;
        let null_replaces = settings.allow_none_override && later.is_null();
        match (&earlier.kind, &later.kind) {
            (Kind::Map(_), Kind::Map(_)) | (Kind::List(_), Kind::List(_)) => {
                Arc::make_mut(&mut earlier).extend(&later);
                Ok(earlier)
            }
            (Kind::Scalar(_), Kind::Scalar(_)) => Ok(later),
            (Kind::Map(_), Kind::Scalar(_)) if settings.allow_scalar_over_dict || null_replaces => Ok(later),
            (Kind::List(_), Kind::Scalar(_)) if settings.allow_scalar_over_list || null_replaces => Ok(later),
            (Kind::Scalar(_), Kind::Map(_)) if settings.allow_dict_over_scalar => Ok(later),
            (Kind::Scalar(_), Kind::List(items)) if settings.allow_list_over_scalar => {
                Ok(Tree::new(Kind::List([&[earlier], items.as_slice()].concat()), second))
            }
            _ => {
                let (new, old, mark) =
                    (later.describe(), earlier.describe(), &settings.syntax.replace_prefix);
                let problem = Problem::new(format!("{new} cannot be merged over {old}, which {first} sets"));
                Err(self.fail(
                    problem.at(second.clone()).hint(format!("put `{mark}` before the key to replace it")),
                ))
            }
        }
    }

    fn explain_missing(&self, Missing { path, found, parent, place }: &Missing) -> Problem {
        let spell = |keys: &[String]| keys.join(&self.settings.syntax.delimiter);
        let problem = Problem::new(format!("`{}` is not set", spell(path))).at(place.clone());
        if !matches!(parent.kind, Kind::Map(_)) {
            return problem.hint(format!("`{}` is {}, not a map", spell(&path[..*found]), parent.describe()));
        }
        let known = parent.entries().map(|(key, _)| &**key);
        let Some(key) = self.model.suggestions.nearest(&path[*found], known) else { return problem };
        let mut meant = path.clone();
        meant[*found] = key;
        problem.hint(format!("did you mean `{}`?", spell(&meant)))
    }

    fn explain_loop(&self, tree: &Arc<Tree>) -> Problem {
        let start = self.under_way.iter().rposition(|open| Arc::ptr_eq(open, tree)).unwrap_or(0);
        // The text around a reference may be a secret, so only the paths are shown.
        let mut paths = Vec::new();
        for layer in self.under_way[start..].iter().flat_map(|open| open.layers()) {
            let Kind::Template(_, parts) = &layer.kind else { continue };
            for part in parts {
                if let Part::Reference(path) = part {
                    paths.push(format!("`{}` ({})", path.join(&self.settings.syntax.delimiter), layer.place));
                }
            }
        }
        let problem = Problem::new("references form a loop").at(tree.place.clone());
        if paths.is_empty() { problem } else { problem.hint(format!("it runs through {}", paths.join(", "))) }
    }
}
