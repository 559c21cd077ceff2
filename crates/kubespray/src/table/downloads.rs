//! Versions, download modes, mirrors, images and the user's own `downloads`.

use std::sync::Arc;

use keelson_spec::Version;
use serde_json::{Value as Json, json};

use super::calico::CALICO_OR_CANAL;
use super::network::plugin;
use super::{Rule, containerd, custom, field, no_effect, only_default};
use crate::inventory::Definition;
use crate::known;
use crate::mapping::Kind::{List, Number, Switch, Text};
use crate::mapping::{Mapper, Setting, text_of};

/// The prefix of Kubespray's variables for a file, its name in the catalogue, and the variable for its version.
const FILES: [(&str, &str, &str); 9] = [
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

/// The prefix of Kubespray's variables for an image, and its name in the catalogue or upstream.
const IMAGES: [(&str, &str); 10] = [
    ("pod_infra", "pause"),
    ("coredns", "coredns"),
    ("calico_node", "calico-node"),
    ("calico_cni", "calico-cni"),
    ("calico_policy", "calico-kube-controllers"),
    ("calico_typha", "calico-typha"),
    ("flannel", "flannel"),
    ("flannel_init", "flannel-cni-plugin"),
    ("kube_vip", "ghcr.io/kube-vip/kube-vip"),
    ("multus", "ghcr.io/k8snetworkplumbingwg/multus-cni"),
];

macro_rules! version {
    ($name:literal, $path:literal, $major:literal, $minor:literal) => {
        custom($name, $path, |mapper| version(mapper, $name, $path, Version::new($major, $minor, 0)))
            .says(concat!("a shipped default before ", $major, ".", $minor, " leaves Keelson's, with a note"))
    };
}

pub(super) const RULES: &[Rule] = &[
    version!("etcd_version", "etcd.version", 3, 5),
    custom("containerd_version", "containerd.version", |mapper| {
        version(mapper, "containerd_version", "containerd.version", Version::new(1, 7, 0));
        containerd::adapt_to_version_one(mapper);
    })
    .says("a shipped default before 1.7 leaves Keelson's, with a note"),
    version!("runc_version", "containerd.runcVersion", 1, 1),
    version!("cni_version", "network.cniPluginsVersion", 1, 0),
    version!("crictl_version", "artifacts.files.crictl.version", 1, 26),
    version!("coredns_version", "dns.version", 1, 10),
    version!("calico_version", "network.calico.version", 3, 30).when(CALICO_OR_CANAL),
    version!("flannel_version", "network.flannel.version", 0, 22).when(super::network::FLANNEL),
    field("pod_infra_version", "artifacts.imageOverrides.pause.tag", Text).if_changed(),
    custom("download_run_once download_localhost download_delegate", "artifacts.mode artifacts.delegate", mode)
        .says("with none of them set, the operator's machine downloads, where Kubespray has each host do it"),
    field("download_compress", "artifacts.compress", Number).if_changed(),
    field("download_always_pull", "artifacts.alwaysPull", Switch),
    field("download_container", "artifacts.preloadImages", Switch),
    field("download_validate_certs", "artifacts.verifyTls", Switch).says("checksums hold either way"),
    field("download_retries", "artifacts.retries", Number),
    field("download_cache_dir", "artifacts.cache", Text).if_changed(),
    field("skip_downloads", "artifacts.skip", Switch),
    field("local_release_dir", "artifacts.releaseDir", Text).if_changed(),
    field("dl_k8s_io_url", "artifacts.sites.\"dl.k8s.io\"", Text).if_changed(),
    field("github_url", "artifacts.sites.\"github.com\"", Text).if_changed(),
    field("get_helm_url", "artifacts.sites.\"get.helm.sh\"", Text).if_changed(),
    custom(
        "kubelet_download_url kubectl_download_url etcd_download_url containerd_download_url runc_download_url cni_download_url \
         crictl_download_url calicoctl_download_url helm_download_url kubelet_binary_checksum kubectl_binary_checksum \
         etcd_binary_checksum containerd_archive_checksum runc_binary_checksum cni_binary_checksum crictl_binary_checksum \
         calicoctl_binary_checksum helm_archive_checksum kubelet_checksums kubectl_checksums etcd_binary_checksums \
         containerd_archive_checksums runc_checksums cni_binary_checksums crictl_checksums calicoctl_binary_checksums",
        "artifacts.files",
        files,
    )
    .says("the other Kubernetes programs are fetched from beside the kubelet"),
    custom("kube_image_repo docker_image_repo quay_image_repo github_image_repo", "artifacts.imageRepos", image_repos),
    custom(
        "pod_infra_image_* coredns_image_repo coredns_image_tag calico_node_image_* calico_cni_image_* calico_policy_image_* \
         calico_typha_image_* flannel_image_* flannel_init_image_* kube_vip_image_* multus_image_* *_digest_checksum",
        "artifacts.imageOverrides",
        images,
    ),
    custom("downloads", "artifacts.downloads", own_downloads).says("entries that Kubespray ships are left to Keelson's catalogue"),
    custom("image_arch host_architecture", "hosts.arch", |mapper| {
        for name in ["host_architecture", "image_arch"] {
            for (index, arch) in mapper.each(name).into_iter().filter(|(_, arch)| !arch.is_shipped) {
                mapper.set_on_host(index, "arch", arch);
            }
        }
    }),
    no_effect(
        "download_force_cache download_keep_remote_cache download_defaults skip_kubeadm_images container_manager_on_localhost \
         image_*_command image_*_on_localhost image_command_tool",
        "downloads always go through the verified cache",
    ),
    no_effect(
        "files_repo registry_host gcr_image_repo storage_googleapis_url *_image_repo *_image_tag *_download_url *_checksum *_checksums \
         yq_version",
        "they are for programs that Keelson does not fetch, or only feed other variables",
    ),
    only_default("k8s_image_pull_policy", "images are loaded before they are needed"),
];

fn version(mapper: &mut Mapper, name: &str, path: &str, oldest: Version) {
    let is_computed = |(_, definition): &(usize, Arc<Definition>)| {
        let written = definition.node.to_json();
        text_of(&written).contains('{') && known::is_shipped(name, &written)
    };
    if mapper.is_overridden(path) || mapper.definitions(name).iter().all(is_computed) {
        return;
    }
    match mapper.get(name) {
        Some(given)
            if given.is_shipped && !given.text().parse().is_ok_and(|version: Version| version >= oldest) =>
        {
            mapper.note(&given, format!("`{name}` is the default of an old Kubespray, so Keelson's is used"));
        }
        Some(given) => mapper.set(path, &given),
        None => {}
    }
}

fn mode(mapper: &mut Mapper) {
    let Some(once) = mapper.get_as("download_run_once", Switch) else { return };
    let delegate = mapper.changed("download_delegate");
    let is_local =
        mapper.is_on("download_localhost") || delegate.as_ref().is_some_and(|host| host.value == "localhost");
    let mode = match (once.value == true, is_local) {
        (false, _) => "hosts",
        (true, true) => "operator",
        (true, false) => "delegate",
    };
    mapper.set("artifacts.mode", &once.with(mode));
    if let Some(delegate) = delegate.filter(|_| mode == "delegate") {
        let index = mapper.members.iter().position(|member| **mapper.host_name(member.id) == delegate.text());
        let name =
            index.map_or(delegate.value.clone(), |index| mapper.draft.value["hosts"][index]["name"].clone());
        mapper.set("artifacts.delegate", &delegate.with(name));
    }
}

fn files(mapper: &mut Mapper) {
    for (prefix, file, version_name) in FILES {
        let suffixes = [
            "download_url",
            "checksums",
            "binary_checksums",
            "archive_checksums",
            "binary_checksum",
            "archive_checksum",
        ];
        if !suffixes.iter().any(|suffix| mapper.is_defined(&format!("{prefix}_{suffix}"))) {
            continue;
        }
        let version = mapper.get_or_default(version_name).map(|version| version.text()).unwrap_or_default();
        let bare_version = version.trim_start_matches('v');
        let url_name = format!("{prefix}_download_url");
        if let Some(url) = mapper.changed(&url_name) {
            // A version that a template put there follows the spec's, which --set or Keelson's default may change.
            let is_spelt_out = mapper
                .definitions(&url_name)
                .iter()
                .any(|(_, url)| text_of(&url.node.to_json()).contains(bare_version));
            let address =
                if is_spelt_out { url.text() } else { url.text().replace(bare_version, "{version}") };
            mapper.set(&format!("artifacts.files.{file}.url"), &url.with(address));
        }
        let path = format!("artifacts.files.{file}.sha256");
        for table in ["checksums", "binary_checksums", "archive_checksums"] {
            let Some(table) =
                mapper.changed(&format!("{prefix}_{table}")).filter(|_| mapper.is_defined(version_name))
            else {
                continue;
            };
            let sum = |arch: &str| {
                [version.as_str(), bare_version]
                    .iter()
                    .find_map(|version| table.value[arch].get(version))
                    .cloned()
            };
            let sums: Json =
                ["amd64", "arm64"].into_iter().filter_map(|arch| Some((arch, sum(arch)?))).collect();
            mapper.set(&path, &table.with(sums));
        }
        for kind in ["binary", "archive"] {
            if let Some(sum) = mapper.changed(&format!("{prefix}_{kind}_checksum")) {
                mapper.set(&path, &sum);
            }
        }
    }
}

fn image_repos(mapper: &mut Mapper) {
    for (name, upstream) in
        [("kube", "registry.k8s.io"), ("docker", "docker.io"), ("quay", "quay.io"), ("github", "ghcr.io")]
    {
        // Judged by its value, since the shipped `kube_image_repo` follows a changed `gcr_image_repo`.
        let name = format!("{name}_image_repo");
        let Some(repo) = mapper.get(&name).filter(|repo| !known::is_shipped(&name, &repo.value)) else {
            continue;
        };
        mapper.set(&format!("artifacts.imageRepos.\"{upstream}\""), &repo);
        // A mirror filled for Kubespray has Flannel under its Docker Hub name.
        if upstream == "docker.io" && ["flannel", "canal"].contains(&plugin(mapper).as_str()) {
            for image in ["flannel", "flannel-cni-plugin"] {
                mapper.set(
                    &format!("artifacts.imageOverrides.{image}.repo"),
                    &repo.with(format!("{}/flannel/{image}", repo.text())),
                );
            }
        }
    }
}

fn images(mapper: &mut Mapper) {
    for (prefix, image) in IMAGES {
        for (suffix, field) in [("image_repo", "repo"), ("image_tag", "tag"), ("digest_checksum", "digest")] {
            if let Some(setting) = mapper.changed(&format!("{prefix}_{suffix}")) {
                mapper.set(
                    &format!("artifacts.imageOverrides.\"{image}\".{field}"),
                    &setting.with(setting.text()),
                );
            }
        }
    }
}

/// Each entry is evaluated by itself, since those that Kubespray ships refer to much that Keelson lacks.
fn own_downloads(mapper: &mut Mapper) {
    for (host, whole) in mapper.definitions("downloads") {
        let Some(entries) = whole.node.value.as_map() else {
            let Some(all) = mapper.evaluate(host, &whole).0 else { continue };
            for (name, entry) in all.value.as_object().into_iter().flatten() {
                own_download(mapper, name, &all.with(entry.clone()));
            }
            continue;
        };
        for (name, entry) in entries {
            if !known::is_shipped(&format!("downloads.{name}"), &entry.value.to_json()) {
                let place = keelson_problem::Place { line: entry.key.line, ..whole.place.clone() };
                let part = Definition {
                    name: whole.name.clone(),
                    node: entry.value.clone(),
                    place,
                    owner: whole.owner.clone(),
                    ..*whole
                };
                if let (Some(entry), _) = mapper.evaluate(host, &Arc::new(part)) {
                    own_download(mapper, name, &entry);
                }
            }
        }
    }
}

fn own_download(mapper: &mut Mapper, name: &str, setting: &Setting) {
    let entry = &setting.value;
    let is_on = |key: &str| Switch.convert(&entry[key]) == Some(true.into());
    let text = |key: &str| Some(text_of(&entry[key])).filter(|text| !text.is_empty() && text != "None");
    if !is_on("enabled") {
        return;
    }
    if FILES.iter().chain(&[("kubeadm", "", "")]).any(|(prefix, ..)| *prefix == name)
        || IMAGES.iter().any(|(prefix, _)| *prefix == name)
    {
        return mapper.refuse(
            setting,
            &format!(
                "change `{name}` with its own variables, such as `{name}_download_url` or `{name}_image_repo`"
            ),
        );
    }
    let mut download = match is_on("container") {
        true => {
            json!({"image": text("repo").map(|repo| format!("{repo}:{}", text("tag").unwrap_or("latest".into())))})
        }
        false => {
            // YAML has already read an unquoted 0755 as octal.
            let mode = entry["mode"].as_u64().map(|bits| format!("{bits:04o}")).or(text("mode"));
            json!({"url": text("url"), "dest": text("dest"), "unarchive": is_on("unarchive"), "owner": text("owner"), "mode": mode})
        }
    };
    download["name"] = name.into();
    download["sha256"] = text("checksum").or(text("sha256")).into();
    if let Some(Json::Array(groups)) = List.convert(&entry["groups"]).filter(|groups| !groups[0].is_null()) {
        let graph = &mapper.engine.inventory.graph;
        let groups = groups.iter().map(text_of).map(|name| match name.as_str() {
            "k8s-cluster" | "kube-node" | "calico-rr" => name.replace('-', "_"),
            "kube-master" => "kube_control_plane".to_owned(),
            _ => name,
        });
        let wanted: indexmap::IndexSet<_> = groups.flat_map(|name| graph.members_of(&name)).collect();
        let members = mapper.members.iter().enumerate().filter(|(_, member)| wanted.contains(&member.id));
        let names: Vec<_> =
            members.map(|(index, _)| mapper.draft.value["hosts"][index]["name"].clone()).collect();
        if names.is_empty() {
            return;
        }
        if names.len() < mapper.members.len() {
            download["hosts"] = names.into();
        }
    }
    mapper.extend("artifacts.downloads", &setting.with([download]));
}
