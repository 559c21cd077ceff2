//! Kubeconfig files, as data.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::KeyPair;

pub struct Kubeconfig<'a> {
    pub cluster: &'a str,
    pub server: &'a str,
    pub user: &'a str,
}

impl Kubeconfig<'_> {
    /// One that can be copied elsewhere.
    pub fn embedding(&self, trusted: &str, pair: &KeyPair) -> Value {
        let data = |pem: &str| BASE64_STANDARD.encode(pem);
        self.with(
            json!({"server": self.server, "certificate-authority-data": data(trusted)}),
            json!({"client-certificate-data": data(&pair.certificate), "client-key-data": data(&pair.key)}),
        )
    }

    /// One that names its files, which clients read again when they are renewed.
    pub fn naming(&self, trusted: &str, certificate: &str, key: &str) -> Value {
        self.with(
            json!({"server": self.server, "certificate-authority": trusted}),
            json!({"client-certificate": certificate, "client-key": key}),
        )
    }

    fn with(&self, cluster: Value, user: Value) -> Value {
        let context = format!("{}@{}", self.user, self.cluster);
        json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": self.cluster, "cluster": cluster}],
            "users": [{"name": context, "user": user}],
            "contexts": [{"name": context, "context": {"cluster": self.cluster, "user": context}}],
            "current-context": context,
        })
    }
}

/// The first user's certificate and key, if the kubeconfig embeds them.
pub fn embedded_pair(kubeconfig: &Value) -> Option<KeyPair> {
    let field = |name: &str| {
        String::from_utf8(BASE64_STANDARD.decode(kubeconfig["users"][0]["user"][name].as_str()?).ok()?).ok()
    };
    Some(KeyPair { certificate: field("client-certificate-data")?, key: field("client-key-data")? })
}
