//! Download modes, mirrors, images and the user's own `downloads`.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value as Json, json};

use super::mirrors::{self, FILES};
use super::network::plugin;
use super::{Rule, custom, field, no_effect, noted};
use crate::inventory::{Definition, HostId};
use crate::known;
use crate::mapping::Kind::{List, Number, Switch, Text};
use crate::mapping::{Mapper, Setting, text_of};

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

pub(super) const RULES: &[Rule] = &[
    custom("image_arch host_architecture", "hosts.arch", |mapper| {
        for name in ["host_architecture", "image_arch"] {
            for (index, arch) in mapper.each(name).into_iter().filter(|(_, arch)| !arch.is_shipped) {
                mapper.set_on_host(index, "arch", arch);
            }
        }
    }),
    custom("download_run_once download_localhost download_delegate", "artifacts.mode artifacts.delegate", mode)
        .says("with none of them set, the operator's machine downloads, where Kubespray has each host do it"),
    field("download_compress", "artifacts.compress", Number),
    field("download_always_pull", "artifacts.alwaysPull", Switch),
    field("download_container", "artifacts.preloadImages", Switch),
    field("download_validate_certs", "artifacts.verifyTls", Switch).says("checksums hold either way"),
    field("download_retries", "artifacts.retries", Number),
    field("download_cache_dir", "artifacts.cache", Text),
    field("skip_downloads", "artifacts.skip", Switch),
    field("local_release_dir", "artifacts.releaseDir", Text),
    field("dl_k8s_io_url", "artifacts.sites.\"dl.k8s.io\"", Text).unless("https://dl.k8s.io"),
    field("github_url", "artifacts.sites.\"github.com\"", Text).unless("https://github.com"),
    field("get_helm_url", "artifacts.sites.\"get.helm.sh\"", Text).unless("https://get.helm.sh"),
    custom(
        "kubelet_download_url kubectl_download_url etcd_download_url containerd_download_url runc_download_url cni_download_url \
         crictl_download_url calicoctl_download_url helm_download_url kubelet_binary_checksum kubectl_binary_checksum \
         etcd_binary_checksum containerd_archive_checksum runc_binary_checksum cni_binary_checksum crictl_binary_checksum \
         calicoctl_binary_checksum helm_archive_checksum kubelet_checksums kubectl_checksums etcd_binary_checksums \
         containerd_archive_checksums runc_checksums cni_binary_checksums crictl_checksums calicoctl_binary_checksums \
         containerd_static_archive_checksum containerd_static_archive_checksums",
        "artifacts.files",
        mirrors::files,
    )
    .says("the other Kubernetes programs are fetched from beside the kubelet; an address written for Kubespray 2.27 or earlier gets a `v` before each version"),
    custom("kube_image_repo docker_image_repo quay_image_repo github_image_repo", "artifacts.imageRepos", image_repos),
    custom(
        "pod_infra_image_* coredns_image_repo coredns_image_tag calico_node_image_* calico_cni_image_* calico_policy_image_* \
         calico_typha_image_* flannel_image_* flannel_init_image_* kube_vip_image_* multus_image_* *_digest_checksum",
        "artifacts.imageOverrides",
        |mapper| images(mapper, &IMAGES),
    )
    .says("a shipped default leaves Keelson's, with a note"),
    custom("downloads", "artifacts.downloads", own_downloads).says("entries that Kubespray ships are left to Keelson's catalogue"),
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
    noted("k8s_image_pull_policy", "images are loaded before they are needed").same_default(),
];

fn mode(mapper: &mut Mapper) {
    let Some(once) = mapper.get_as("download_run_once", Switch) else { return };
    let delegate = mapper.stated("download_delegate");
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

fn image_repos(mapper: &mut Mapper) {
    for (name, upstream) in
        [("kube", "registry.k8s.io"), ("docker", "docker.io"), ("quay", "quay.io"), ("github", "ghcr.io")]
    {
        // Judged by its value, since the shipped `kube_image_repo` follows a changed `gcr_image_repo`.
        let name = format!("{name}_image_repo");
        let Some(repo) = mapper.get(&name).filter(|repo| repo.value != upstream) else { continue };
        // Kubernetes' earlier registries get no new images.
        if known::is_shipped(&name, &repo.value) {
            mapper.pass_over(&name);
            continue;
        }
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

pub(super) fn images(mapper: &mut Mapper, images: &[(&str, &str)]) {
    for (prefix, image) in images {
        for (suffix, field) in [("image_repo", "repo"), ("image_tag", "tag"), ("digest_checksum", "digest")] {
            if let Some(setting) = mapper.customised(&format!("{prefix}_{suffix}")) {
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
                if let Some(entry) = for_all_hosts(mapper, host, &Arc::new(part)) {
                    own_download(mapper, name, &entry);
                }
            } else {
                mapper.pass_over("downloads");
            }
        }
    }
}

/// An entry, with its address and checksum for each architecture where the hosts have several.
fn for_all_hosts(mapper: &mut Mapper, host: HostId, part: &Arc<Definition>) -> Option<Setting> {
    let mut entry = mapper.evaluate(host, part).0?;
    let arch_of = |index: usize| (mapper.draft.value["hosts"][index]["arch"].to_string(), index);
    let one_of_each: BTreeMap<_, _> = (0..mapper.members.len()).map(arch_of).collect();
    let evaluate = |index: usize| Some((index, mapper.evaluate(mapper.members[index].id, part).0?));
    let each = Vec::from_iter(one_of_each.into_values().filter_map(evaluate));
    for key in ["url", "dest", "checksum", "sha256"]
        .into_iter()
        .filter(|key| each.iter().any(|(_, own)| own.value[key] != each[0].1.value[key]))
    {
        let values =
            Vec::from_iter(each.iter().map(|(index, own)| (*index, own.with(own.value[key].clone()))));
        let values = mirrors::by_architecture(mapper, &values);
        let for_all = match key {
            "url" | "dest" => mirrors::for_any_architecture(&values).map(|url| url.value),
            _ => Some(values.into_iter().map(|(arch, sum)| (arch, sum.value)).collect()),
        };
        match for_all.zip(entry.value.get_mut(key)) {
            Some((value, field)) => *field = value,
            None => {
                mapper.invalid(&entry, "made of addresses that differ between hosts only in `image_arch`")
            }
        }
    }
    Some(entry)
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
        let own = format!("its own variables, such as `{name}_download_url` or `{name}_image_repo`");
        return mapper.note(setting, format!("`downloads.{name}` has no effect: change it with {own}"));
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
    let sum = |key: &str| Some(entry[key].clone()).filter(Json::is_object).or(text(key).map(Json::from));
    download["sha256"] = sum("checksum").or(sum("sha256")).into();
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
