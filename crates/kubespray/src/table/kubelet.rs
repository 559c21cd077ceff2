//! The kubelet, whose settings may differ from host to host.

use serde_json::json;

use super::{Rule, custom, host_field, no_effect, only_default, refused};
use crate::mapping::Kind::{Flags, Gates, List, Map, Number, Switch, Text};
use crate::mapping::{Kind, Mapper};

pub(super) const RULES: &[Rule] = &[
    host_field("kubelet_max_pods", "kubelet.maxPods", Number),
    host_field("kube_cpu_reserved", "kubelet.kubeReserved.cpu", Text),
    host_field("kube_memory_reserved", "kubelet.kubeReserved.memory", Text),
    host_field("kube_ephemeral_storage_reserved", "kubelet.kubeReserved.ephemeral-storage", Text),
    host_field("kube_pid_reserved", "kubelet.kubeReserved.pid", Text),
    host_field("system_cpu_reserved", "kubelet.systemReserved.cpu", Text),
    host_field("system_memory_reserved", "kubelet.systemReserved.memory", Text),
    host_field("system_ephemeral_storage_reserved", "kubelet.systemReserved.ephemeral-storage", Text),
    host_field("system_pid_reserved", "kubelet.systemReserved.pid", Text),
    custom("kube_reserved system_reserved kube_master_*_reserved system_master_*_reserved", "kubelet.kubeReserved kubelet.systemReserved", reserved)
        .says("nothing is reserved unless a switch is on or an amount is set; the `master` amounts hold for control planes"),
    host_field("eviction_hard", "kubelet.config.evictionHard", Map),
    custom("eviction_hard_control_plane", "kubelet.config.evictionHard", |mapper| {
        for_hosts(mapper, "eviction_hard_control_plane", true, "kubelet.config.evictionHard", Map);
    }),
    host_field("kube_read_only_port", "kubelet.config.readOnlyPort", Number).if_changed(),
    host_field("kubelet_bind_address", "kubelet.config.address", Text).if_changed(),
    host_field("kubelet_status_update_frequency", "kubelet.config.nodeStatusUpdateFrequency", Text).if_changed(),
    host_field("kubelet_pod_pids_limit", "kubelet.config.podPidsLimit", Number).if_changed(),
    host_field("kubelet_logfiles_max_nr", "kubelet.config.containerLogMaxFiles", Number).if_changed(),
    host_field("kubelet_logfiles_max_size", "kubelet.config.containerLogMaxSize", Text).if_changed(),
    host_field("kubelet_healthz_bind_address", "kubelet.config.healthzBindAddress", Text).if_changed(),
    host_field("kubelet_event_record_qps", "kubelet.config.eventRecordQPS", Number).if_changed(),
    host_field("kubelet_shutdown_grace_period", "kubelet.config.shutdownGracePeriod", Text),
    host_field("kubelet_shutdown_grace_period_critical_pods", "kubelet.config.shutdownGracePeriodCriticalPods", Text),
    host_field("kubelet_streaming_connection_idle_timeout", "kubelet.config.streamingConnectionIdleTimeout", Text),
    host_field("kubelet_image_gc_high_threshold", "kubelet.config.imageGCHighThresholdPercent", Number),
    host_field("kubelet_image_gc_low_threshold", "kubelet.config.imageGCLowThresholdPercent", Number),
    host_field("kubelet_max_parallel_image_pulls", "kubelet.config.maxParallelImagePulls", Number).if_changed(),
    host_field("kubelet_make_iptables_util_chains", "kubelet.config.makeIPTablesUtilChains", Switch),
    host_field("kubelet_seccomp_default", "kubelet.config.seccompDefault", Switch),
    custom("kubelet_protect_kernel_defaults", "kubelet.config.protectKernelDefaults system.sysctls", protect_kernel_defaults),
    host_field("kubelet_fail_cgroup_v1", "kubelet.config.failCgroupV1", Switch),
    host_field("kubelet_cpu_manager_policy", "kubelet.config.cpuManagerPolicy", Text),
    host_field("kubelet_cpu_manager_policy_options", "kubelet.config.cpuManagerPolicyOptions", Flags),
    host_field("kubelet_topology_manager_policy", "kubelet.config.topologyManagerPolicy", Text),
    host_field("kubelet_topology_manager_scope", "kubelet.config.topologyManagerScope", Text),
    host_field("kubelet_flexvolumes_plugins_dir", "kubelet.config.volumePluginDir", Text).if_changed(),
    host_field("kube_resolv_conf", "kubelet.config.resolvConf", Text).if_changed(),
    host_field("kubelet_feature_gates", "kubelet.config.featureGates", Gates),
    custom("kubelet_enforce_node_allocatable", "kubelet.config.enforceNodeAllocatable", enforcement)
        .says("only `pods` and `none`, since the kubelet and runtime get no slice of their own"),
    custom("kubelet_fail_swap_on disable_swap kubelet_swap_behavior", "system.swap kubelet.config.memorySwap", swap),
    host_field("kubelet_config_extra_args", "kubelet.config", Map),
    host_field("kubelet_custom_flags", "kubelet.extraArgs", Flags),
    custom("kubelet_node_config_extra_args kubelet_node_custom_flags", "kubelet.config kubelet.extraArgs", |mapper| {
        for_hosts(mapper, "kubelet_node_config_extra_args", false, "kubelet.config", Map);
        for_hosts(mapper, "kubelet_node_custom_flags", false, "kubelet.extraArgs", Flags);
    })
    .says("for workers"),
    no_effect(
        "kubelet_authentication_token_webhook kubelet_authorization_mode_webhook",
        "the kubelet always authenticates and authorises through the API",
    ),
    no_effect(
        "kubelet_rotate_certificates kubelet_rotate_server_certificates kubelet_csr_approver_*",
        "the kubelet's certificates, its serving one too, are signed by the cluster's authority and renewed with the others",
    ),
    no_effect("kubelet_deployment_type kubelet_load_modules", "the kubelet is always a systemd unit"),
    only_default("kubelet_cgroup_driver", "the driver is systemd"),
    refused("kubelet_tracing", "set `tracing` in `kubelet_config_extra_args`"),
    no_effect("kubelet_tracing_*", "they belong to a feature that is refused when on"),
];

/// Maps a variable for the control planes alone, or for the workers alone.
fn for_hosts(mapper: &mut Mapper, name: &str, control_planes: bool, path: &str, kind: Kind) {
    for (index, setting) in mapper.each(name) {
        let member = &mapper.members[index];
        if if control_planes { member.is_control_plane } else { member.is_worker }
            && let Some(setting) = mapper.convert(setting, kind)
        {
            mapper.set_on_host(index, path, setting);
        }
    }
}

fn reserved(mapper: &mut Mapper) {
    for (scope, field) in [("kube", "kubeReserved"), ("system", "systemReserved")] {
        let switches = mapper.each(&format!("{scope}_reserved"));
        let switches: Vec<_> = switches
            .into_iter()
            .filter(|(_, switch)| Switch.convert(&switch.value) == Some(true.into()))
            .collect();
        for resource in ["cpu", "memory", "ephemeral_storage", "pid"] {
            let (name, path) = (
                format!("{scope}_{resource}_reserved"),
                format!("kubelet.{field}.{}", resource.replace('_', "-")),
            );
            if let Some(default) = mapper.default_of(&name).filter(|_| !switches.is_empty()) {
                let given = mapper.by_member(&[&name]);
                for (index, switch) in switches.iter().filter(|(index, _)| given[*index].is_none()) {
                    if mapper.members[*index].is_node {
                        mapper.set_on_host(*index, &path, switch.with(default.text()));
                    }
                }
            }
            for_hosts(mapper, &format!("{scope}_master_{resource}_reserved"), true, &path, Text);
        }
    }
}

fn enforcement(mapper: &mut Mapper) {
    for (index, setting) in mapper.each("kubelet_enforce_node_allocatable") {
        match mapper.convert(setting, List) {
            Some(list) if list.value == json!(["pods"]) || list.value == json!([]) => {}
            Some(list) if list.value == json!(["none"]) => {
                mapper.set_on_host(index, "kubelet.config.enforceNodeAllocatable", list)
            }
            Some(list) => mapper.refuse(&list, "only `pods` is enforced"),
            None => {}
        }
    }
}

/// A kubelet that may not change these refuses to start unless they are set for it.
fn protect_kernel_defaults(mapper: &mut Mapper) {
    if let Some(on) = mapper.get_as("kubelet_protect_kernel_defaults", Switch).filter(|on| on.value == true) {
        mapper.set("kubelet.config.protectKernelDefaults", &on);
        let expected = json!({
            "kernel.keys.root_maxbytes": 25_000_000,
            "kernel.keys.root_maxkeys": 1_000_000,
            "kernel.panic": 10,
            "kernel.panic_on_oops": 1,
            "vm.overcommit_memory": 1,
            "vm.panic_on_oom": 0,
        });
        mapper.set("system.sysctls", &on.with(expected));
    }
}

fn swap(mapper: &mut Mapper) {
    for name in ["disable_swap", "kubelet_fail_swap_on"] {
        if let Some(setting) = mapper.get_as(name, Switch).filter(|setting| setting.value == false) {
            mapper.set("system.swap", &setting.with("keep"));
            if let Some(behaviour) = mapper.get_or_default("kubelet_swap_behavior") {
                mapper.set("kubelet.config.memorySwap.swapBehavior", &behaviour);
            }
        }
    }
}
