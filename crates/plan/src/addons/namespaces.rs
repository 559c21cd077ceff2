//! Which objects belong in a namespace, and in which.

use std::collections::HashMap;

use keelson_spec::Recipe;
use serde_json::{Value, json};

use crate::objects::{Group, object};
use crate::wanted::merge;

/// Kubernetes' own kinds with no namespace, beside those whose names start with `Cluster`.
const CLUSTER_SCOPED: &str = "APIService CSIDriver CSINode CertificateSigningRequest CustomResourceDefinition \
    DeviceClass FlowSchema IPAddress IngressClass MutatingAdmissionPolicy MutatingAdmissionPolicyBinding \
    MutatingWebhookConfiguration Namespace Node PersistentVolume PriorityClass PriorityLevelConfiguration \
    ResourceSlice RuntimeClass ServiceCIDR StorageClass ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding \
    ValidatingWebhookConfiguration VolumeAttachment VolumeAttributesClass";

/// By API group and kind, whether a kind that an add-on defines has a namespace.
pub struct Scopes(HashMap<(String, String), bool>);

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

impl Scopes {
    pub fn new<'a>(objects: impl Iterator<Item = &'a Value>) -> Self {
        let definitions = objects.filter(|object| object["kind"] == "CustomResourceDefinition");
        let scope = |spec: &Value| {
            (
                (text(&spec["group"]).into(), text(&spec["names"]["kind"]).into()),
                spec["scope"] == "Namespaced",
            )
        };
        Self(definitions.map(|definition| scope(&definition["spec"])).collect())
    }

    fn is_namespaced(&self, object: &Value, recipe: &Recipe) -> bool {
        let (kind, group) = (text(&object["kind"]), text(&object["apiVersion"]).split_once('/'));
        let group = group.map_or("", |(group, _)| group);
        let is_kubernetes_own = !group.contains('.') || group.ends_with(".k8s.io");
        match self.0.get(&(group.to_owned(), kind.to_owned())) {
            Some(is_namespaced) => *is_namespaced,
            None if recipe.settings.cluster_scoped.iter().any(|listed| **listed == *kind) => false,
            None if is_kubernetes_own && CLUSTER_SCOPED.split(' ').any(|known| known == kind) => false,
            None => kind == "Cluster" || !kind.starts_with("Cluster"),
        }
    }
}

/// Gives every object the namespace that it should have, and adds that namespace.
pub fn place(objects: &mut Vec<Value>, recipe: &Recipe, scopes: &Scopes) {
    let own = recipe.settings.namespace.as_deref().unwrap_or("default");
    let left = recipe.home.as_deref().filter(|home| *home != own && !recipe.is_chart);
    if let Some(left) = left {
        objects.retain(|object| object["kind"] != "Namespace" || object["metadata"]["name"] != left);
        objects.iter_mut().for_each(|object| relocate(object, left, own));
    }
    for object in objects.iter_mut() {
        if !scopes.is_namespaced(object, recipe) {
            object["metadata"].as_object_mut().and_then(|metadata| metadata.shift_remove("namespace"));
        } else if text(&object["metadata"]["namespace"]).is_empty() {
            object["metadata"]["namespace"] = own.into();
        }
    }
    // Pod Security exempts kube-system, and the API makes both by itself.
    if own == "kube-system" || (own == "default" && recipe.settings.pod_security.is_none()) {
        return;
    }
    let is_own = |object: &Value| object["kind"] == "Namespace" && object["metadata"]["name"] == own;
    if !objects.iter().any(is_own) {
        objects.insert(0, object("v1", "Namespace", own, None, json!({})));
    }
    if let (Some(level), Some(namespace)) =
        (recipe.settings.pod_security, objects.iter_mut().find(|each| is_own(each)))
    {
        namespace["metadata"]["labels"]["pod-security.kubernetes.io/enforce"] = json!(level);
    }
}

/// Bindings and webhooks name the namespace too.
fn relocate(value: &mut Value, from: &str, to: &str) {
    match value {
        Value::Object(map) => {
            for (key, value) in map {
                let inside = value.as_str().and_then(|text| text.strip_prefix(from)).map(str::to_owned);
                match inside {
                    Some(rest) if key == "namespace" && rest.is_empty() => *value = to.into(),
                    Some(rest)
                        if key.starts_with("cert-manager.io/inject-ca-from") && rest.starts_with('/') =>
                    {
                        *value = format!("{to}{rest}").into();
                    }
                    _ => relocate(value, from, to),
                }
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|item| relocate(item, from, to)),
        _ => {}
    }
}

/// Groups that share a namespace state it alike, or each would undo the other's labels.
pub fn share(groups: &mut [Group]) {
    let objects = groups.iter_mut().flat_map(|group| &mut group.objects);
    let mut namespaces: Vec<_> = objects.filter(|object| object["kind"] == "Namespace").collect();
    let mut merged: HashMap<String, Value> = HashMap::new();
    for namespace in &namespaces {
        let whole = merged.entry(text(&namespace["metadata"]["name"]).into()).or_insert(json!({}));
        merge(whole, namespace.as_object().expect("it has a kind"));
    }
    for namespace in &mut namespaces {
        **namespace = merged[text(&namespace["metadata"]["name"])].clone();
    }
}
