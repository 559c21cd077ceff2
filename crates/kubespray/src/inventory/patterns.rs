//! Host patterns, as in `--limit 'kube_node:&rack1:!node7'`.

use std::path::Path;

use fancy_regex::Regex;
use indexmap::IndexSet;
use keelson_problem::{Place, Problem};

use super::{ALL, Graph, HostId};

/// Applies a limit to hosts that no Ansible inventory lists, each given with the names of its groups.
pub fn select<'a>(
    limit: &str,
    hosts: impl IntoIterator<Item = (&'a str, Vec<String>)>,
) -> Result<Vec<String>, Problem> {
    let mut graph = Graph::new();
    for (host, groups) in hosts {
        for group in groups {
            let group = graph.group(&group);
            graph.add_hosts(group, host, &[], &Place::whole("--limit"))?;
        }
    }
    graph.reconcile();
    Ok(graph.select(limit)?.into_iter().map(|host| graph.host_name(host).to_string()).collect())
}

impl Graph {
    pub fn select(&self, limit: &str) -> Result<IndexSet<HostId>, Problem> {
        let mut terms = Vec::new();
        for term in self.terms(limit) {
            match term.strip_prefix('@') {
                Some(file) => {
                    terms.extend(
                        keelson_yaml::read_text(Path::new(file))?.split_whitespace().map(String::from),
                    );
                }
                None => terms.push(term.to_owned()),
            }
        }
        let (narrowing, adding): (Vec<_>, Vec<_>) =
            terms.iter().partition(|term| term.starts_with(['!', '&']));
        let mut hosts =
            if adding.is_empty() && !narrowing.is_empty() { self.members(ALL) } else { IndexSet::new() };
        for term in adding {
            hosts.extend(self.matching(term)?);
        }
        for term in narrowing {
            let matching = self.matching(&term[1..])?;
            hosts.retain(|host| matching.contains(host) == term.starts_with('&'));
        }
        if hosts.is_empty() { Err(invalid(format!("`{limit}` leaves no host"))) } else { Ok(hosts) }
    }

    fn terms<'a>(&self, limit: &'a str) -> Vec<&'a str> {
        let by_colon = !limit.contains(',') && !self.hosts.contains_key(limit);
        let mut in_brackets = false;
        let terms = limit.split(|character: char| {
            in_brackets = character == '[' || (in_brackets && character != ']');
            character == ',' || (by_colon && !in_brackets && (character == ':' || character == ' '))
        });
        terms.map(str::trim).filter(|term| !term.is_empty()).collect()
    }

    /// A name that matches nothing is an error, where Ansible warns: a mistyped `!host` must not include it.
    fn matching(&self, term: &str) -> Result<IndexSet<HostId>, Problem> {
        if let Some(host) = self.hosts.get_index_of(term) {
            return Ok([host].into());
        }
        let (name, subscript) = split_subscript(term).map_or((term, None), |(name, ends)| (name, Some(ends)));
        let expression =
            name.strip_prefix('~').map_or_else(|| glob(name), |expression| format!("^(?:{expression})"));
        let expression =
            Regex::new(&expression).map_err(|error| invalid(format!("`{term}` is not valid: {error}")))?;
        let fits =
            |(index, name): (usize, &keelson_yaml::Text)| expression.is_match(&**name).ok()?.then_some(index);
        let groups: Vec<_> = self.groups.keys().enumerate().filter_map(fits).collect();
        let mut hosts: IndexSet<_> = groups.iter().flat_map(|&group| self.members(group)).collect();
        if groups.is_empty() || name.contains(['~', '.', '?', '*', '[']) {
            hosts.extend(self.hosts.keys().enumerate().filter_map(fits));
        }
        if hosts.is_empty() && groups.is_empty() {
            let known = self.groups.keys().chain(self.hosts.keys()).map(|name| &**name);
            return Err(invalid(format!("no host or group matches `{name}`")).suggest(name, known));
        }
        let Some((first, last)) = subscript else { return Ok(hosts) };
        let position = |index: isize| if index < 0 { index + hosts.len().cast_signed() } else { index };
        let wanted = position(first)..=position(last);
        Ok(hosts.iter().zip(0..).filter(|(_, index)| wanted.contains(index)).map(|(&host, _)| host).collect())
    }
}

fn invalid(message: String) -> Problem {
    Problem::new(message).at(Place::whole("--limit"))
}

/// `group[2]`, `group[-1]`, `group[1:3]` or `group[1:]`, with both ends included.
fn split_subscript(term: &str) -> Option<(&str, (isize, isize))> {
    let (name, subscript) = term.strip_suffix(']').filter(|term| !term.starts_with('~'))?.rsplit_once('[')?;
    let (first, last) = subscript.split_once(':').unwrap_or((subscript, subscript));
    Some((name, (first.parse().ok()?, if last.is_empty() { -1 } else { last.parse().ok()? })))
}

fn glob(pattern: &str) -> String {
    let escaped = fancy_regex::escape(pattern);
    let wildcards = [(r"\*", ".*"), (r"\?", "."), (r"\[!", "[^"), (r"\[", "["), (r"\]", "]")];
    format!("^{}$", wildcards.iter().fold(escaped.into_owned(), |text, (from, to)| text.replace(from, to)))
}
