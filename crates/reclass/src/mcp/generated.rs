//! The nodes that Salt's reclass formula would write from `reclass:storage:node`.

use std::net::Ipv4Addr;
use std::sync::Arc;

use indexmap::IndexMap;
use ipnet::{Ipv4AddrRange, Ipv4Net, Ipv4Subnets};
use keelson_problem::Problem;
use keelson_yaml::{Text, Value};

use crate::entity::{Entity, Include};
use crate::limits;
use crate::template::Syntax;
use crate::tree::{Kind, Tree};

/// `definitions` is the resolved map. Entries with one name make one node.
pub fn nodes(definitions: &Tree, syntax: &Syntax, problems: &mut Vec<Problem>) -> Vec<Entity> {
    let mut by_name: IndexMap<String, Arc<Tree>> = IndexMap::new();
    // An entry with neither name nor domain only adds to one that this cluster does not define.
    let is_node = |definition: &Tree| ["name", "domain"].iter().any(|key| definition.at(key).is_some());
    for (_, definition) in definitions.entries().filter(|(_, definition)| is_node(definition)) {
        match expand(definition, limits::GENERATED_NODES.saturating_sub(by_name.len()), syntax) {
            Ok(each) => each.into_iter().for_each(|(name, node)| {
                by_name.entry(name).and_modify(|earlier| Tree::merge(earlier, &node)).or_insert(node);
            }),
            Err(problem) => problems.push(problem),
        }
    }
    let entities = by_name.iter().map(|(name, definition)| entity(name, definition, syntax));
    entities.filter_map(|entity| entity.map_err(|problem| problems.push(problem)).ok()).collect()
}

fn expand(definition: &Arc<Tree>, room: usize, syntax: &Syntax) -> Result<Vec<(String, Arc<Tree>)>, Problem> {
    let Some(name) = definition.at("name").map(Tree::as_text) else {
        return Err(Problem::new("this node has no `name`").at(definition.place.clone()));
    };
    let Some(repeat) = definition.at("repeat") else { return Ok(vec![(name, definition.clone())]) };
    let count = number(repeat, "count", 0)?;
    if count > room {
        let message = format!("this makes more than the limit of {} nodes", limits::GENERATED_NODES);
        return Err(Problem::new(message).at(repeat.at("count").map(|count| count.place.clone())));
    }
    let mut ranges = Vec::new();
    for (key, by_network) in [("ip_ranges", false), ("network_ranges", true)] {
        for (name, range) in repeat.enabled_entries(key) {
            ranges.push((format!("<<{name}>>"), addresses(range, by_network, count)?));
        }
    }
    let node = |index: usize| {
        let mut params = Vec::new();
        for (key, param) in repeat.enabled_entries("params") {
            let mut value =
                numbered(&param.at("value").map(Tree::as_text).unwrap_or_default(), param, index)?;
            for (mark, addresses) in &ranges {
                value = value.replace(mark, &addresses[index].to_string());
            }
            if param.is_on("interpolate") {
                let [open, close] = &syntax.reference;
                value = format!("{open}_param{}{value}{close}", syntax.delimiter);
            }
            params.push((&**key, Tree::text(value, &param.at("value").unwrap_or(param).place)));
        }
        let mut node = definition.clone();
        Tree::merge(&mut node, &Tree::map([("params", Tree::map(params, &repeat.place))], &definition.place));
        Ok((numbered(&name, repeat, index)?, node))
    };
    (0..count).map(node).collect()
}

fn number(parent: &Tree, key: &str, default: usize) -> Result<usize, Problem> {
    let Some(tree) = parent.at(key) else { return Ok(default) };
    let number = tree.as_text().parse::<u32>();
    number.map(|number| number as usize).map_err(|_| {
        Problem::new(format!("`{key}` must be a whole number, and not a huge one")).at(tree.place.clone())
    })
}

/// Fills in `<<count>>` by the `start` and `digits` of `settings`.
fn numbered(text: &str, settings: &Tree, index: usize) -> Result<String, Problem> {
    // No label of a host name is longer.
    let digits = number(settings, "digits", 1)?.min(63);
    Ok(text.replace("<<count>>", &format!("{:0digits$}", number(settings, "start", 1)? + index)))
}

/// The first `count` addresses of `A-B,C-D`, or the first host of each network from A to B.
fn addresses(ranges: &Tree, by_network: bool, count: usize) -> Result<Vec<Ipv4Addr>, Problem> {
    let fail = |message: String| Problem::new(message).at(ranges.place.clone());
    let mut all = Vec::new();
    for range in ranges.as_text().split(',') {
        let malformed = || fail(format!("{range:?} is not a range of the form FIRST-LAST"));
        let (first, last) = range.split_once('-').map(|(a, b)| (a.trim(), b.trim())).ok_or_else(malformed)?;
        let wanted = count - all.len();
        if by_network {
            let (first, last): (Ipv4Net, Ipv4Net) =
                first.parse().ok().zip(last.parse().ok()).ok_or_else(malformed)?;
            let networks = Ipv4Subnets::new(first.network(), last.broadcast(), first.prefix_len());
            all.extend(networks.filter_map(|network| network.hosts().next()).take(wanted));
        } else {
            let (first, last) = first.parse().ok().zip(last.parse().ok()).ok_or_else(malformed)?;
            all.extend(Ipv4AddrRange::new(first, last).take(wanted));
        }
    }
    if all.len() < count {
        return Err(fail(format!("this range has {} addresses for {count} nodes", all.len())));
    }
    Ok(all)
}

fn entity(name: &str, definition: &Tree, syntax: &Syntax) -> Result<Entity, Problem> {
    let place = &definition.place;
    let Some(domain) = definition.at("domain") else {
        return Err(Problem::new(format!("node {name} has no `domain`")).at(place.clone()));
    };
    let text = |key, default: &str| definition.at(key).map_or_else(|| default.into(), Tree::as_text);
    let system = [
        ("name", name.to_owned()),
        ("domain", domain.as_text()),
        ("cluster", text("cluster", "default")),
        ("environment", text("environment", "prd")),
    ];
    let system = Tree::map(system.map(|(key, value)| (key, Tree::text(value, place))), place);
    let params = definition.at("params").into_iter().flat_map(Tree::entries);
    let params = params.map(|(key, value)| Ok((&**key, reread(value, syntax)?)));
    let params = Tree::map(params.collect::<Result<Vec<_>, Problem>>()?, place);

    let mut entity = Entity::empty(&Text::from(format!("{name}.{}", domain.as_text())), place);
    let kernel = text("kernel", "linux");
    entity.parameters =
        Tree::map([("_param", params), (&*kernel, Tree::map([("system", system)], place))], place);
    if let Some(more) = definition.get("parameters").filter(|more| matches!(more.kind, Kind::Map(_))) {
        Tree::merge(&mut entity.parameters, more);
    }
    let include = |class: &Tree| Include { name: class.as_text().into(), place: class.place.clone() };
    entity.classes = definition.items("classes").into_iter().map(include).collect();
    Ok(entity)
}

/// The formula prints a parameter unquoted, so its text is read as YAML and as a template again.
fn reread(value: &Arc<Tree>, syntax: &Syntax) -> Result<Arc<Tree>, Problem> {
    let kind = match value.scalar() {
        Some(Value::Str(text)) if syntax.is_template(text) => Kind::Template(
            text.clone(),
            syntax.parse(text).map_err(|problem| problem.at(value.place.clone()))?,
        ),
        Some(Value::Str(text)) => Kind::Scalar(keelson_yaml::resolve_plain(text)),
        _ => return Ok(value.clone()),
    };
    Ok(Tree::new(kind, &value.place))
}
