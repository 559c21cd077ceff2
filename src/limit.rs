//! `--limit`, with Ansible's patterns.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use keelson_problem::Problem;
use keelson_spec::{Host, Name, Role, Spec};

#[derive(clap::Args)]
pub struct Limit {
    /// Change only these hosts: names, roles or wildcards, with `,` between, `!` to exclude, `&` to intersect, or @FILE
    #[arg(short, long, value_name = "PATTERN")]
    limit: Option<String>,
}

impl Limit {
    pub fn hosts(&self, spec: &Spec) -> Result<Option<BTreeSet<Name>>> {
        let Some(pattern) = &self.limit else { return Ok(None) };
        let pattern = match pattern.strip_prefix('@') {
            Some(path) => std::fs::read_to_string(path).with_context(|| format!("cannot read {path}"))?,
            None => pattern.clone(),
        };
        let mut terms = Vec::new();
        for term in pattern.split([',', ':', '\n']).map(str::trim).filter(|term| !term.is_empty()) {
            let name = term.trim_start_matches(['!', '&']);
            let hosts: BTreeSet<_> =
                spec.hosts.iter().filter(|host| matches(name, host)).map(|host| host.name.clone()).collect();
            if hosts.is_empty() {
                let problem = Problem::new(format!("--limit: `{name}` matches no host or role"));
                return Err(problem.suggest(name, spec.hosts.iter().map(|host| host.name.as_str())).into());
            }
            terms.push((&term[..term.len() - name.len()], hosts));
        }
        let with =
            |sign: &'static str| terms.iter().filter(move |(own, _)| *own == sign).map(|(_, hosts)| hosts);
        let is_chosen = |name: &&Name| {
            (with("").next().is_none() || with("").any(|hosts| hosts.contains(*name)))
                && with("&").all(|hosts| hosts.contains(*name))
                && !with("!").any(|hosts| hosts.contains(*name))
        };
        let chosen: BTreeSet<_> =
            spec.hosts.iter().map(|host| &host.name).filter(is_chosen).cloned().collect();
        if terms.is_empty() || chosen.is_empty() {
            return Err(Problem::new("--limit leaves no host").into());
        }
        Ok(Some(chosen))
    }
}

/// Kubespray's group names stand for the roles too.
fn matches(term: &str, host: &Host) -> bool {
    match term.replace('_', "-").as_str() {
        _ if is_wildcard_match(&term.to_lowercase(), &host.name) => true,
        "all" => true,
        "k8s-cluster" => host.is_node(),
        "control-plane" | "kube-control-plane" | "kube-master" => host.has(Role::ControlPlane),
        "worker" | "kube-node" => host.has(Role::Worker),
        "etcd" => host.has(Role::Etcd),
        _ => false,
    }
}

fn is_wildcard_match(pattern: &str, name: &str) -> bool {
    match pattern.split_once('*') {
        None => pattern == name,
        Some((start, rest)) => name
            .strip_prefix(start)
            .is_some_and(|name| (0..=name.len()).any(|skip| is_wildcard_match(rest, &name[skip..]))),
    }
}
