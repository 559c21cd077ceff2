//! The addresses and checksums of files, for every version and architecture.

use std::collections::BTreeMap;

use serde_json::Value as Json;

use crate::mapping::{Mapper, Setting, text_of};

/// The prefix of Kubespray's variables for a file, its name in the catalogue, and the variable for its version.
pub(super) const FILES: [(&str, &str, &str); 9] = [
    ("kubelet", "kubelet", "kube_version"),
    ("kubectl", "kubectl", "kube_version"),
    ("etcd", "etcd", "etcd_version"),
    ("containerd", "containerd", "containerd_version"),
    ("runc", "runc", "runc_version"),
    ("cni", "cni-plugins", "cni_version"),
    ("crictl", "crictl", "crictl_version"),
    ("calicoctl", "calicoctl", "calico_version"),
    ("helm", "helm", "helm_version"),
];

/// Parts of upstream's addresses with the `v` left out, as only those written for Kubespray 2.27 or earlier have them.
const LACKING_V: [&str; 6] = [
    "release/{version}/bin/",
    "releases/download/{version}/",
    "etcd-{version}-linux",
    "crictl-{version}-",
    "helm-{version}-linux",
    "-{version}.tgz",
];

pub(super) fn files(mapper: &mut Mapper) {
    let addresses = Vec::from_iter(FILES.iter().map(|(prefix, _, version)| address(mapper, prefix, version)));
    let shows_age = |url: &str| LACKING_V.iter().any(|part| url.contains(part));
    let is_old = addresses.iter().flatten().any(|url| shows_age(&url.text()))
        || has_v(mapper, "kube_version") == Some(true);
    for ((prefix, file, version), url) in FILES.into_iter().zip(addresses) {
        if let Some(url) = url {
            let mut text = url.text().replace("vv{version}", "v{version}");
            // containerd's version never had a `v`, and one that the inventory writes bare has none either.
            let had_v = is_old && (version == "kube_version" || has_v(mapper, version) != Some(false));
            if file != "containerd" && !text.contains("v{version}") && (had_v || shows_age(&text)) {
                text = text.replace("{version}", "v{version}");
            }
            mapper.set(&format!("artifacts.files.{file}.url"), &url.with(text));
        }
        checksums(mapper, prefix, &format!("artifacts.files.{file}.sha256"), version);
    }
    checksums(mapper, "containerd_static", "artifacts.files.containerd-static.sha256", "containerd_version");
}

/// Whether the variable is written with a `v`, also where `-e` overrides that.
fn has_v(mapper: &Mapper, name: &str) -> Option<bool> {
    let history = mapper.engine.inventory.history(mapper.members[0].id, name);
    history
        .iter()
        .map(|definition| text_of(&definition.node.to_json()).starts_with('v'))
        .reduce(|a, b| a || b)
}

fn bare_version(mapper: &mut Mapper, name: &str) -> String {
    let version = mapper.get_or_default(name).map(|version| version.text()).unwrap_or_default();
    version.trim_start_matches('v').to_owned()
}

fn address(mapper: &mut Mapper, prefix: &str, version: &str) -> Option<Setting> {
    let name = format!("{prefix}_download_url");
    if mapper.is_formula(&name) {
        return None;
    }
    let each = mapper.each(&name);
    let url = for_any_architecture(&by_architecture(mapper, &each)).or_else(|| mapper.get(&name))?;
    // A version that a template put there follows the spec's, which --set or Keelson's default may change.
    let version = bare_version(mapper, version);
    let is_spelt_out =
        mapper.definitions(&name).iter().any(|(_, url)| text_of(&url.node.to_json()).contains(&version));
    Some(if is_spelt_out { url } else { url.with(url.text().replace(&version, "{version}")) })
}

/// The value that the hosts of each stated architecture have. It is empty unless there are several, and they agree.
pub(super) fn by_architecture(mapper: &Mapper, each: &[(usize, Setting)]) -> BTreeMap<String, Setting> {
    let mut found = BTreeMap::new();
    for (index, setting) in each {
        let arch = mapper.draft.value["hosts"][index]["arch"].as_str().unwrap_or("{arch}");
        if found.entry(arch.to_owned()).or_insert_with(|| setting.clone()).value != setting.value {
            return BTreeMap::new();
        }
    }
    if found.len() > 1 { found } else { BTreeMap::new() }
}

/// The one address with `{arch}` that gives each of these.
pub(super) fn for_any_architecture(urls: &BTreeMap<String, Setting>) -> Option<Setting> {
    let mut candidates = urls.iter().map(|(arch, url)| url.with(url.text().replace(arch, "{arch}")));
    candidates.find(|open| urls.iter().all(|(arch, url)| open.text().replace("{arch}", arch) == url.text()))
}

/// Those that Kubespray ships are for its own releases, which the catalogue knows or Keelson does not install.
fn checksums(mapper: &mut Mapper, prefix: &str, path: &str, version_name: &str) {
    for table in ["checksums", "binary_checksums", "archive_checksums"].map(|end| format!("{prefix}_{end}")) {
        let Some(table) = mapper.customised(&table) else { continue };
        if !mapper.is_defined(version_name) {
            mapper.pass_over(&table.name);
            continue;
        }
        let version = bare_version(mapper, version_name);
        let sum = |arch: &str| {
            [format!("v{version}"), version.clone()]
                .iter()
                .find_map(|key| table.value[arch].get(key))
                .cloned()
        };
        let sums: Json = ["amd64", "arm64"].into_iter().filter_map(|arch| Some((arch, sum(arch)?))).collect();
        mapper.set(path, &table.with(sums));
    }
    for name in ["binary", "archive"].map(|kind| format!("{prefix}_{kind}_checksum")) {
        let each = if mapper.is_written_as_shipped(&name) { Vec::new() } else { mapper.each(&name) };
        let sums = by_architecture(mapper, &each);
        if !sums.is_empty() && !sums.contains_key("{arch}") {
            sums.iter().for_each(|(arch, sum)| mapper.set(&format!("{path}.{arch}"), sum));
        } else if let Some(sum) = mapper.customised(&name) {
            mapper.set(path, &sum);
        }
    }
}
