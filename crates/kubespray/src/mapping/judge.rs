//! Makes sure that no variable is dropped: what no rule has mapped is named in a note or an error.

use std::collections::HashSet;

use keelson_problem::Problem;
use keelson_yaml::Value as Yaml;
use serde_json::Value as Json;

use super::settings::is_empty;
use super::{Mapper, Setting, text_of};
use crate::jinja::{is_template, truth};
use crate::known;
use crate::table::{self, Action, Rule, Uses};

/// Shorter names are near too many others.
const SHORTEST_NEAR_MISS: usize = 8;

impl Mapper<'_> {
    pub(super) fn judge_the_rest(&mut self) {
        let mut helpers = Vec::new();
        for name in self.defined.clone() {
            match known::is_known(&name) || table::is_named(&name) {
                true => self.judge(&name, table::rule_for(&name)),
                false => helpers.push(name),
            }
        }
        self.point_out_near_misses(&helpers);
        if !self.unused.is_empty() {
            let names = Vec::from_iter(self.unused.iter().map(|name| format!("`{name}`"))).join(", ");
            let note =
                Problem::new(format!("Keelson has no use for these, or has values of its own: {names}"));
            self.draft.remarks.push(note.hint("docs/kubespray-variables.md gives the reasons"));
        }
    }

    fn judge(&mut self, name: &str, rule: Option<&Rule>) {
        if rule.and_then(|rule| rule.condition).is_some_and(|condition| !(condition.holds)(self)) {
            return;
        }
        let remark = rule.map_or("", |rule| rule.remark);
        match rule.map_or(Action::OnlyDefault, |rule| rule.action) {
            Action::Field(..) | Action::HostField(..) | Action::Custom(..) | Action::Dormant => {}
            Action::Refused => self.switched_on(name).iter().for_each(|on| self.refuse(on, remark)),
            Action::LeftOut => {
                if let Some(on) = self.switched_on(name).first() {
                    self.note(on, format!("the cluster goes without `{name}`: {remark}"));
                }
            }
            _ if self.holds_anyway(name, rule) => {}
            Action::NoEffect => self.pass_over(name),
            _ if self.is_written_as_shipped(name) => self.pass_over(name),
            Action::Noted => self.has_no_effect(name, remark),
            Action::OnlyDefault => match known::last_release(name).filter(|_| rule.is_none()) {
                Some(release) => self.has_no_effect(name, &format!("Kubespray dropped it after {release}")),
                None if table::only_tunes(name) => {
                    let advice = if remark.is_empty() { String::new() } else { format!("; {remark}") };
                    self.has_no_effect(name, &format!("Keelson keeps its own value{advice}"));
                }
                None => {
                    let changes = self.changes(name);
                    changes.iter().for_each(|setting| self.refuse(setting, remark));
                    if changes.is_empty() {
                        self.pass_over(name);
                    }
                }
            },
        }
    }

    fn switched_on(&mut self, name: &str) -> Vec<Setting> {
        self.distinct(name).into_iter().filter(|setting| !is_off(&setting.value)).collect()
    }

    /// Goes by what is written, so that a variable with no effect cannot fail or ask for facts.
    fn holds_anyway(&self, name: &str, rule: Option<&Rule>) -> bool {
        let is_off_by_default = known::latest_default(name).is_none_or(|default| is_off(&default));
        let has_same_default = rule.is_some_and(|rule| rule.uses == Uses::SameDefault);
        self.definitions(name).iter().all(|(_, definition)| {
            let written = definition.node.to_json();
            (is_off_by_default && is_off(&written))
                || (has_same_default && known::is_latest_default(name, &written) == Some(true))
        })
    }

    fn has_no_effect(&mut self, name: &str, reason: &str) {
        let place = self.definitions(name).first().map(|(_, definition)| definition.place.clone());
        self.notes.insert(Problem::new(format!("`{name}` has no effect: {reason}")).at(place));
    }

    /// The values of a variable that are not a default of Kubespray's.
    fn changes(&mut self, name: &str) -> Vec<Setting> {
        let default = self.default_of(name).map(|default| default.value);
        let is_default = |value: &Json| match &default {
            Some(default) => {
                known::fingerprint(default) == known::fingerprint(value) || (is_off(default) && is_off(value))
            }
            None => is_off(value),
        };
        self.distinct(name)
            .into_iter()
            .filter(|setting| !setting.is_shipped && !is_default(&setting.value))
            .collect()
    }

    fn point_out_near_misses(&mut self, helpers: &[keelson_yaml::Text]) {
        let mut used = None;
        for name in helpers
            .iter()
            .filter(|name| name.len() >= SHORTEST_NEAR_MISS || table::is_named(&name.to_lowercase()))
        {
            let typed = name.to_lowercase().replace('-', "_");
            let near = known::names().chain(table::names()).filter(|known| differ_in_one_spot(&typed, known));
            let Some(meant) = keelson_problem::nearest(&typed, near) else { continue };
            if used.get_or_insert_with(|| self.words_in_templates()).contains(&**name) {
                continue;
            }
            let place = self.definitions(name).first().map(|(_, definition)| definition.place.clone());
            let note =
                Problem::new(format!("`{name}` is not one of Kubespray's variables, so it has no effect"));
            self.notes.insert(note.at(place).hint(format!("did you mean `{meant}`?")));
        }
    }

    /// A name that some template uses is the user's own helper.
    fn words_in_templates(&self) -> HashSet<String> {
        let inventory = &self.engine.inventory;
        let of_groups = inventory.profiles.iter().flat_map(|profile| profile.variables.values());
        let definitions = of_groups.chain(inventory.own.iter().flatten()).chain(inventory.extra.values());
        let mut pending: Vec<_> = definitions.map(|definition| &definition.node.value).collect();
        let mut words = HashSet::new();
        while let Some(value) = pending.pop() {
            match value {
                Yaml::Str(text) if is_template(text) => {
                    words.extend(text.split(|c: char| !c.is_alphanumeric() && c != '_').map(str::to_owned));
                }
                Yaml::Seq(items) => pending.extend(items.iter().map(|item| &item.value)),
                Yaml::Map(map) => pending.extend(map.values().map(|entry| &entry.value.value)),
                _ => {}
            }
        }
        words
    }
}

pub(crate) fn is_off(value: &Json) -> bool {
    let text = text_of(value);
    is_empty(value) || text.is_empty() || truth(&text) == Some(false)
}

/// Whether the two differ only within two neighbouring characters, as after a slip of the fingers.
fn differ_in_one_spot(a: &str, b: &str) -> bool {
    a.len().abs_diff(b.len()) <= 2 && {
        let same_start = a.bytes().zip(b.bytes()).take_while(|(a, b)| a == b).count();
        let same_end = a.bytes().rev().zip(b.bytes().rev()).take_while(|(a, b)| a == b).count();
        // A first word that differs by two letters is another word, as in `os_version` and `yq_version`.
        same_start + same_end + if same_start < 2 { 1 } else { 2 } >= a.len().max(b.len())
    }
}
