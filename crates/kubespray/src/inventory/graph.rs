//! Hosts, groups, and who belongs to whom.

use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use keelson_problem::{Place, Problem};
use keelson_yaml::{Node, Text, Value};

use super::{Definition, Definitions, Owner, host_names};

pub const MAX_HOSTS: usize = 100_000;
const MAX_GROUP_DEPTH: usize = 100;
/// Ranges repeated over many lines name few hosts and still cost time.
const MAX_HOST_MENTIONS: usize = 20 * MAX_HOSTS;

pub(crate) type GroupId = usize;
pub(crate) type HostId = usize;
pub(crate) const ALL: GroupId = 0;
const UNGROUPED: GroupId = 1;

#[derive(Clone, Default)]
pub(crate) struct Group {
    pub hosts: IndexSet<HostId>,
    pub children: IndexSet<GroupId>,
    pub variables: Definitions,
    parents: Vec<GroupId>,
    /// The longest way down from `all`.
    depth: usize,
    priority: i64,
}

#[derive(Clone)]
pub(crate) struct Host {
    /// Where it is first named.
    pub place: Place,
    /// The groups that list it themselves.
    pub groups: Vec<GroupId>,
    pub variables: Definitions,
}

#[derive(Clone)]
pub(crate) struct Graph {
    pub groups: IndexMap<Text, Group>,
    pub hosts: IndexMap<Text, Host>,
    mentions: usize,
}

impl Graph {
    pub fn new() -> Self {
        let mut graph = Self { groups: IndexMap::new(), hosts: IndexMap::new(), mentions: 0 };
        graph.group("all");
        graph.groups[ALL].depth = 0;
        graph.group("ungrouped");
        graph.link(ALL, UNGROUPED);
        graph
    }

    /// Finds the group, or makes it.
    pub fn group(&mut self, name: &str) -> GroupId {
        self.groups.get_index_of(name).unwrap_or_else(|| {
            self.groups.insert_full(name.into(), Group { depth: 1, priority: 1, ..Group::default() }).0
        })
    }

    pub fn group_name(&self, group: GroupId) -> &Text {
        self.groups.get_index(group).expect("an ID is an index").0
    }

    pub fn host_name(&self, host: HostId) -> &Text {
        self.hosts.get_index(host).expect("an ID is an index").0
    }

    pub fn add_child(&mut self, parent: GroupId, child: GroupId) -> Result<(), Problem> {
        if child == ALL || self.lineage(&[parent]).contains(&child) {
            let (parent, child) = (self.group_name(parent), self.group_name(child));
            return Err(Problem::new(format!(
                "making `{child}` a child of `{parent}` makes a loop of groups"
            )));
        }
        self.link(parent, child);
        let mut deepened = vec![(child, self.groups[parent].depth + 1)];
        while let Some((group, depth)) = deepened.pop() {
            if depth > MAX_GROUP_DEPTH {
                return Err(Problem::new(format!("groups nest deeper than the limit of {MAX_GROUP_DEPTH}")));
            }
            let group = &mut self.groups[group];
            if depth > group.depth {
                group.depth = depth;
                deepened.extend(group.children.iter().map(|&child| (child, depth + 1)));
            }
        }
        Ok(())
    }

    fn link(&mut self, parent: GroupId, child: GroupId) {
        if self.groups[parent].children.insert(child) {
            self.groups[child].parents.push(parent);
        }
    }

    /// Adds the hosts that `pattern` stands for, such as `node[1:3]:2222`.
    pub fn add_hosts(
        &mut self,
        group: GroupId,
        pattern: &str,
        variables: &[Arc<Definition>],
        place: &Place,
    ) -> Result<(), Problem> {
        let too_many =
            || Problem::new(format!("the inventory names more hosts than the limit of {MAX_HOSTS}"));
        if self.mentions > MAX_HOST_MENTIONS || self.hosts.len() > MAX_HOSTS {
            return Err(too_many());
        }
        let (names, port) = host_names::expand(pattern)?;
        self.mentions += names.len();
        let port = port.map(|port| {
            Arc::new(Definition {
                name: "ansible_port".into(),
                node: Node { value: Value::Int(port, port.to_string().into()), line: place.line },
                place: place.clone(),
                owner: Owner::Host,
                from_vault: false,
            })
        });
        for name in names {
            let host = self.hosts.get_index_of(&*name).unwrap_or_else(|| {
                let variables = port.iter().cloned().collect();
                let host = Host { place: place.clone(), groups: Vec::new(), variables };
                self.hosts.insert_full((*name).into(), host).0
            });
            self.join(group, host);
            // Ansible gives the variables to a group of the same name, as with `bastion` in `[bastion]`.
            match self.groups.get_mut(&*name) {
                Some(namesake) => namesake.variables.extend_from_slice(variables),
                None => self.hosts[host].variables.extend_from_slice(variables),
            }
        }
        if self.hosts.len() > MAX_HOSTS { Err(too_many()) } else { Ok(()) }
    }

    pub fn join(&mut self, group: GroupId, host: HostId) {
        if self.groups[group].hosts.insert(host) {
            self.hosts[host].groups.push(group);
        }
    }

    pub fn define(&mut self, group: GroupId, definition: Arc<Definition>) -> Result<(), Problem> {
        if &*definition.name != "ansible_group_priority" {
            self.groups[group].variables.push(definition);
            return Ok(());
        }
        let priority = definition.node.value.text().and_then(|text| text.trim().parse().ok());
        self.groups[group].priority = priority.ok_or_else(|| {
            Problem::new("`ansible_group_priority` must be a whole number").at(definition.place.clone())
        })?;
        Ok(())
    }

    /// Puts groups without a parent under `all`, and exactly the hosts without a group in `ungrouped`.
    pub fn reconcile(&mut self) {
        for group in UNGROUPED..self.groups.len() {
            if self.groups[group].parents.is_empty() {
                self.link(ALL, group);
            }
        }
        for host in 0..self.hosts.len() {
            let groups = &mut self.hosts[host].groups;
            if groups.iter().any(|&group| group > UNGROUPED) {
                groups.retain(|&group| group != UNGROUPED);
            } else {
                self.join(UNGROUPED, host);
            }
        }
        self.groups[UNGROUPED].hosts.retain(|&host| self.hosts[host].groups.contains(&UNGROUPED));
    }

    /// These groups and their ancestors but `all`, from the lowest precedence to the highest.
    pub fn lineage(&self, groups: &[GroupId]) -> Vec<GroupId> {
        let found = self.reach(groups, |group| group.parents.iter());
        let mut found: Vec<_> = found.into_iter().filter(|&group| group != ALL).collect();
        found.sort_by_key(|&id| (self.groups[id].depth, self.groups[id].priority, self.group_name(id)));
        found
    }

    /// The hosts of a group and of its descendants, in Ansible's order: breadth first.
    pub fn members(&self, group: GroupId) -> IndexSet<HostId> {
        let groups = self.reach(&[group], |group| group.children.iter());
        groups.into_iter().flat_map(|group| self.groups[group].hosts.iter().copied()).collect()
    }

    pub fn members_of(&self, name: &str) -> IndexSet<HostId> {
        self.groups.get_index_of(name).map(|group| self.members(group)).unwrap_or_default()
    }

    fn reach<'a, Next: Iterator<Item = &'a GroupId>>(
        &'a self,
        start: &[GroupId],
        next: impl Fn(&'a Group) -> Next,
    ) -> IndexSet<GroupId> {
        let mut found: IndexSet<_> = start.iter().copied().collect();
        let mut visited = 0;
        while let Some(&group) = found.get_index(visited) {
            found.extend(next(&self.groups[group]));
            visited += 1;
        }
        found
    }
}
