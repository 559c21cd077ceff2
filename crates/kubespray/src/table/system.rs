//! The hosts' operating system, proxies, and how changes roll out.

use serde_json::Value as Json;

use super::{Rule, custom, field, no_effect, noted, only_default, refused};
use crate::mapping::Kind::{List, Seconds, Switch, Text};
use crate::mapping::text_of;

pub(super) const RULES: &[Rule] = &[
    field("http_proxy", "proxy.http", Text),
    field("https_proxy", "proxy.https", Text),
    custom("no_proxy additional_no_proxy additional_no_proxy_list", "proxy.noProxy", |mapper| {
        for name in ["no_proxy", "additional_no_proxy", "additional_no_proxy_list"] {
            if let Some(list) = mapper.changed(name).and_then(|list| mapper.convert(list, List)) {
                mapper.extend("proxy.noProxy", &list);
            }
        }
    })
    .says("the cluster's own hosts and ranges always bypass the proxy"),
    no_effect("no_proxy_exclude_workers", "adding a worker restarts nothing either way"),
    custom("additional_sysctl", "system.sysctls", |mapper| {
        let Some(list) = mapper.get_as("additional_sysctl", List) else { return };
        let entry = |item: &Json| Some((item["name"].as_str()?.to_owned(), text_of(item.get("value")?)));
        match list.value.as_array().into_iter().flatten().map(entry).collect::<Option<Json>>() {
            Some(sysctls) => mapper.set("system.sysctls", &list.with(sysctls)),
            None => mapper.invalid(&list, "a list of maps with `name` and `value`"),
        }
    }),
    field("kube_proxy_ipvs_modules", "system.modules", List).if_changed(),
    custom("preinstall_selinux_state", "system.selinux", |mapper| {
        let Some(state) = mapper.get_or_default("preinstall_selinux_state") else { return };
        match state.value.as_str() {
            Some("enforcing") => mapper.set("system.selinux", &state.with("keep")),
            Some("permissive" | "disabled") => mapper.set("system.selinux", &state.with("permissive")),
            _ => mapper.invalid(&state, "enforcing, permissive or disabled"),
        }
    })
    .says("`enforcing` leaves each host's mode as it is, and `disabled` counts as `permissive`"),
    field("drain_nodes", "rollout.drain", Switch),
    field("drain_timeout", "rollout.drainTimeoutSeconds", Seconds),
    noted("override_system_hostname", "Keelson names the node, and leaves the host's own name alone"),
    noted("bin_dir", "programs live in versioned folders of Keelson's own"),
    noted("kube_owner cni_bin_owner kube_cert_group", "Keelson's files belong to root"),
    no_effect(
        "bootstrap_os allow_unsupported_distribution_setup supported_os_distributions ignore_assert_errors unsafe_show_logs \
         retry_stagger ping_access_ip minimal_*_memory_mb credentials_dir leave_etc_backup_files pkg_install_* sysctl_file_path \
         sysctl_ignore_unknown_keys skip_http_proxy_on_os_packages ssh_bastion_conf* run_gitinfos pip_* pypy_version \
         yum_repo ubuntu_repo debian_repo drain_retries drain_retry_delay_seconds delete_node_* upgrade_cluster_setup \
         flush_iptables reset_restart_network control_plane_*tries populate_inventory_to_hosts_file \
         populate_localhost_entries_to_hosts_file",
        "they steer Kubespray's own tasks",
    ),
    only_default(
        "kube_config_dir kube_cert_dir kube_manifest_dir",
        "Keelson keeps kubeadm's paths under /etc/kubernetes",
    ),
    only_default("searchdomains nameservers", "Keelson leaves the hosts' resolvers alone"),
    refused("ntp_enabled system_upgrade", "Keelson leaves time and package upgrades to the operating system"),
    no_effect("ntp_* system_upgrade_*", "they belong to features that are refused when on"),
];
