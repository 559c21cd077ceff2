//! Makes sure that no variable is dropped: what no rule has mapped is harmless, or is reported.

use std::collections::HashSet;

use keelson_problem::Problem;
use keelson_yaml::Value as Yaml;
use serde_json::Value as Json;

use super::{Mapper, Setting, text_of};
use crate::jinja::{is_template, truth};
use crate::known;
use crate::table::{self, Action};

/// Shorter names are near too many others.
const SHORTEST_NEAR_MISS: usize = 8;

impl Mapper<'_> {
    pub(super) fn judge_the_rest(&mut self) {
        let mut helpers = Vec::new();
        for name in self.defined.clone() {
            let is_known = known::is_known(&name) || table::is_named(&name);
            let rule = table::rule_for(&name);
            match rule.map(|rule| rule.action) {
                _ if !is_known => helpers.push(name),
                _ if rule
                    .and_then(|rule| rule.condition)
                    .is_some_and(|condition| !(condition.holds)(self)) => {}
                Some(Action::Refused) => {
                    for setting in self.distinct(&name).iter().filter(|setting| !is_off(&setting.value)) {
                        self.refuse(setting, rule.map_or("", |rule| rule.remark));
                    }
                }
                Some(Action::Noted) => {
                    if let Some(setting) = self.changes(&name).first() {
                        self.note(
                            setting,
                            format!("`{name}` has no effect: {}", rule.map_or("", |rule| rule.remark)),
                        );
                    }
                }
                None | Some(Action::OnlyDefault) => {
                    let dropped = known::last_release(&name)
                        .map(|release| format!("Kubespray dropped it after {release}"));
                    let advice = rule.map(|rule| rule.remark.to_owned()).or(dropped).unwrap_or_default();
                    self.changes(&name).iter().for_each(|setting| self.refuse(setting, &advice));
                }
                Some(_) => {}
            }
        }
        self.point_out_near_misses(&helpers);
    }

    /// The values of a variable that are not a default of Kubespray's.
    fn changes(&mut self, name: &str) -> Vec<Setting> {
        if self
            .definitions(name)
            .iter()
            .all(|(_, definition)| known::is_shipped(name, &definition.node.to_json()))
        {
            return Vec::new();
        }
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

fn is_off(value: &Json) -> bool {
    match value {
        Json::Array(items) => items.is_empty(),
        Json::Object(map) => map.is_empty(),
        scalar => truth(&text_of(scalar)) == Some(false),
    }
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
