//! Turns variables into an add-on's patches, flags and objects.

use serde_json::{Value as Json, json};

use crate::mapping::{Kind, Mapper, Setting};

/// An object of an add-on.
#[derive(Clone, Copy)]
pub struct Target {
    pub add_on: &'static str,
    pub kind: &'static str,
    pub name: &'static str,
}

pub const POD: &str = "spec/template/spec";

/// `value` inside maps with the keys of `path`.
fn nested(path: &str, value: Json) -> Json {
    path.rsplit('/').fold(value, |inner, key| json!({key: inner}))
}

impl Target {
    /// Sets the field at `path`, whose keys are separated by `/`.
    pub fn patch(self, mapper: &mut Mapper, path: &str, setting: &Setting) {
        let mut patch = nested(path, setting.value.clone());
        patch["kind"] = self.kind.into();
        patch["metadata"]["name"] = self.name.into();
        add(mapper, self.add_on, "patches", &setting.with(patch));
    }

    pub fn patch_container(self, mapper: &mut Mapper, container: &str, path: &str, setting: &Setting) {
        let mut patch = nested(path, setting.value.clone());
        patch["name"] = container.into();
        self.patch(mapper, &format!("{POD}/containers"), &setting.with([patch].as_slice()));
    }

    /// For each variable that is stated, sets its field under `outer`.
    pub fn copy(self, mapper: &mut Mapper, outer: &str, fields: &[(&str, Kind, &str)]) {
        for (name, kind, field) in fields {
            if let Some(setting) = stated(mapper, name, *kind) {
                self.patch(mapper, &format!("{outer}/{field}"), &setting);
            }
        }
    }

    /// Empty text removes the flag.
    pub fn flag(self, mapper: &mut Mapper, flag: &str, setting: &Setting) {
        let path = format!("addons.{}.extraArgs.{}.{flag}", self.add_on, self.name);
        mapper.set(&path, &setting.with(setting.text()));
    }

    pub fn omit(self, mapper: &mut Mapper, cause: &Setting) {
        add(mapper, self.add_on, "omit", &cause.with(format!("{}/{}", self.kind, self.name)));
    }
}

/// Adds the setting's value to one of the add-on's lists.
pub fn add(mapper: &mut Mapper, add_on: &str, list: &str, item: &Setting) {
    mapper.extend(&format!("addons.{add_on}.{list}"), &item.with(vec![item.value.clone()]));
}

pub fn object(api_version: &str, kind: &str, name: &str, field: &str, body: Json) -> Json {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, field: body})
}

pub fn stated(mapper: &mut Mapper, name: &str, kind: Kind) -> Option<Setting> {
    mapper.stated(name).and_then(|setting| mapper.convert(setting, kind))
}

pub fn or_default(mapper: &mut Mapper, name: &str, kind: Kind) -> Option<Setting> {
    mapper.get_or_default(name).and_then(|setting| mapper.convert(setting, kind))
}

/// The switch, if it is as given.
pub fn switched(mapper: &mut Mapper, name: &str, on: bool) -> Option<Setting> {
    or_default(mapper, name, Kind::Switch).filter(|switch| switch.value == on)
}

/// The entries of a map in a setting. Anything else has none.
pub fn entries(map: &Json) -> impl Iterator<Item = (&String, &Json)> {
    map.as_object().into_iter().flatten()
}

/// The fields of `map` under their new names. `names` has all that Kubespray reads, so any other gets a note.
pub fn renamed(mapper: &mut Mapper, setting: &Setting, map: &Json, names: &[(&str, &str)]) -> Json {
    if !map.is_object() {
        mapper.invalid(setting, "made of maps, as in Kubespray's sample");
    }
    let mut fields = json!({});
    for (key, value) in entries(map) {
        match names.iter().find(|(old, _)| old == key) {
            Some((_, "")) => {}
            Some((_, new)) => fields[new] = value.clone(),
            None => mapper.note(
                setting,
                format!("the key `{key}` in `{}` has no effect, in Kubespray either", setting.name),
            ),
        }
    }
    fields
}
