//! Namespaces, roles and bindings.

use indexmap::IndexMap;
use serde_json::{Value as Json, json};

use super::mapper::Mapper;
use crate::tree::Tree;

/// Objects by name and namespace. Each control plane repeats them.
type Objects<'a> = IndexMap<(String, Option<String>), (Json, &'a Tree)>;

pub fn map(mapper: &mut Mapper) {
    let (mut namespaces, mut roles, mut bindings) = (Objects::new(), Objects::new(), Objects::new());
    for member in mapper.members {
        for (name, namespace) in member.parameters.enabled_entries("kubernetes:master:namespace") {
            namespaces.insert((name.to_string(), None), (json!(name), namespace));
        }
        let control = member.at("kubernetes:control").filter(|control| !control.is_disabled());
        for (key, role) in control.into_iter().flat_map(|control| control.enabled_entries("role")) {
            let (name, namespace) = identity(mapper, key, role, "Role");
            // Without rules it names a role that exists already.
            if !role.items("rules").is_empty() {
                let rules: Vec<_> = role.items("rules").into_iter().map(Tree::to_json).collect();
                let object = json!({"name": name, "namespace": namespace, "rules": rules});
                add(mapper, &mut roles, (name.clone(), namespace.clone()), object, role);
            }
            for (key, binding) in role.enabled_entries("binding") {
                let id = identity(mapper, key, binding, "RoleBinding");
                if namespace.is_some() && id.1 != namespace {
                    let message = format!("the binding {} is not in the namespace of its role {name}", id.0);
                    mapper.fail(binding, message, "give both the same `namespace`");
                }
                let subjects: Vec<_> =
                    binding.enabled_entries("subject").map(|(key, each)| subject(key, each)).collect();
                let object = json!({"name": id.0, "namespace": id.1, "role": name, "subjects": subjects});
                add(mapper, &mut bindings, id, object, binding);
            }
        }
    }
    for (list, objects) in [("namespaces", namespaces), ("roles", roles), ("bindings", bindings)] {
        for (index, (object, origin)) in objects.into_values().enumerate() {
            mapper.set(&format!("access.{list}.{index}"), object, origin);
        }
    }
    check_mode(mapper);
}

fn add<'a>(
    mapper: &mut Mapper,
    objects: &mut Objects<'a>,
    id: (String, Option<String>),
    object: Json,
    origin: &'a Tree,
) {
    let name = id.0.clone();
    let (first, first_origin) = objects.entry(id).or_insert((object.clone(), origin));
    if *first != object {
        let message = format!("{name} is defined differently here and at {}", first_origin.place);
        mapper.fail(origin, message, "rename one of them, or make them equal");
    }
}

fn name_of(key: &str, object: &Tree) -> String {
    object.at("name").map_or_else(|| key.to_owned(), Tree::as_text)
}

/// The formula leaves a namespaced object that names no namespace to kubectl's default.
fn identity(
    mapper: &mut Mapper,
    key: &str,
    object: &Tree,
    namespaced_kind: &str,
) -> (String, Option<String>) {
    let kind = object.at("kind").map(Tree::as_text);
    if kind.as_ref().is_some_and(|kind| kind.strip_prefix("Cluster").unwrap_or(kind) != namespaced_kind) {
        let hint = format!("write {namespaced_kind} or Cluster{namespaced_kind}");
        mapper.fail(object.at("kind").unwrap_or(object), format!("{key} has an unknown `kind`"), hint);
    }
    let default = (kind.as_deref() == Some(namespaced_kind)).then(|| "default".to_owned());
    (name_of(key, object), object.at("namespace").map(Tree::as_text).or(default))
}

fn subject(key: &str, subject: &Tree) -> Json {
    let text = |key| subject.at(key).map(Tree::as_text);
    json!({"kind": text("kind").unwrap_or_default(), "name": name_of(key, subject), "namespace": text("namespace")})
}

fn check_mode(mapper: &mut Mapper) {
    const PATH: &str = "kubernetes:master:auth:mode";
    for member in mapper.control_planes() {
        match member.at(PATH) {
            Some(mode) if mode.as_text().split(',').all(|mode| matches!(mode.trim(), "Node" | "RBAC")) => {}
            Some(mode) => {
                let message =
                    format!("`{PATH}` is {}, and Keelson authorises by Node and RBAC", mode.as_text());
                mapper.fail(mode, message, format!("remove it, or go on with --ignore {PATH}"));
            }
            None => mapper.draft.notes.push(keelson_problem::Problem::new(
                "RBAC is on, where the model allows every request: workloads that use the API need roles",
            )),
        }
    }
}
