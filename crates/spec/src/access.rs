//! Namespaces and RBAC objects that the cluster starts with.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::checks::Checks;
use crate::{Name, Overrides, Spec, Text, section};

section! {
    pub struct Access {
        /// Created if missing, and never deleted.
        pub namespaces: Vec<Name>,
        pub roles: Vec<AccessRole>,
        pub bindings: Vec<Binding>,
    }
}

/// A ClusterRole, or a Role if it has a namespace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AccessRole {
    pub name: Text,
    #[serde(default)]
    pub namespace: Option<Name>,
    /// Kubernetes' own policy rules: `apiGroups`, `resources`, `verbs` and so on.
    pub rules: Vec<Overrides>,
}

/// A ClusterRoleBinding, or a RoleBinding if it has a namespace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Binding {
    pub name: Text,
    #[serde(default)]
    pub namespace: Option<Name>,
    /// A role of this spec in the same namespace, or else a ClusterRole.
    pub role: Text,
    pub subjects: Vec<Subject>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Subject {
    pub kind: SubjectKind,
    pub name: Text,
    #[serde(default)]
    pub namespace: Option<Name>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum SubjectKind {
    User,
    Group,
    ServiceAccount,
}

pub(crate) fn check(spec: &Spec, checks: &mut Checks) {
    let roles = spec.access.roles.iter().map(|role| &role.name).enumerate().map(|each| ("roles", each));
    let bindings = spec.access.bindings.iter().map(|b| &b.name).enumerate().map(|each| ("bindings", each));
    for (list, (index, name)) in roles.chain(bindings) {
        if matches!(name.as_str(), "" | "." | "..") || name.contains(['/', '%', '?', '#']) {
            let message = format!("{:?} cannot name an RBAC object", name.as_str());
            checks.fail(&format!("access.{list}.{index}.name"), message, "leave out `/`, `%`, `?` and `#`");
        }
    }
    for (index, binding) in spec.access.bindings.iter().enumerate() {
        let accounts = binding.subjects.iter().filter(|subject| subject.kind == SubjectKind::ServiceAccount);
        for account in accounts.filter(|account| account.namespace.is_none() && binding.namespace.is_none()) {
            let message = format!("the service account {} has no namespace", account.name);
            checks.fail(
                &format!("access.bindings.{index}.subjects"),
                message,
                "add `namespace` to the subject",
            );
        }
    }
}
