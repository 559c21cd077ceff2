//! Kubespray's defaults that Keelson does not follow. Following them unasked would change clusters that run.

use keelson_problem::Problem;

use super::network::plugin;
use super::page::code;
use crate::mapping::Mapper;

/// What Kubespray does unasked, the variables of which any one settles the matter, and what Keelson does.
const DIFFERENCES: [(&str, &str, &str); 14] = [
    ("NodeLocal DNS", "enable_nodelocaldns", "Pods ask the DNS Service"),
    ("reservations for the kubelet", "kube_memory_reserved kube_reserved", "Nothing is reserved"),
    ("reservations for the system", "system_memory_reserved system_reserved", "Nothing is reserved"),
    ("graceful node shutdown", "kubelet_shutdown_grace_period", "Pods get no warning"),
    ("the scheduler's metrics on the host's address", "kube_scheduler_bind_address", "127.0.0.1"),
    (
        "the controller manager's metrics on the host's address",
        "kube_controller_manager_bind_address",
        "127.0.0.1",
    ),
    ("a kubelet that listens on one address", "kubelet_bind_address", "All of the host's"),
    (
        "a kubelet that changes no kernel setting",
        "kubelet_protect_kernel_defaults",
        "It sets those that it needs",
    ),
    ("log level 2", "kube_log_level", "Level 0"),
    ("etcd's longer timeouts", "etcd_election_timeout", "etcd's own 100 and 1000 ms"),
    (
        "low ports in pods for root alone",
        "containerd_enable_unprivileged_ports",
        "containerd 2 lets any user have them",
    ),
    ("cluster names in the hosts' resolvers", "resolvconf_mode", "Never"),
    ("renaming the hosts", "override_system_hostname", "Never"),
    (
        "the host's firewall rules for its pods",
        "calico_endpoint_to_host_action",
        "Calico's manifest accepts what pods send their host",
    ),
];

pub(crate) fn name_those_not_followed(mapper: &mut Mapper) {
    let has_calico = plugin(mapper) == "calico";
    let mut is_settled = |name: &str| match name {
        // Off, these two leave Kubespray's amounts in force.
        "kube_reserved" | "system_reserved" => mapper.distinct(name).iter().any(super::kubelet::is_true),
        _ => mapper.is_defined(name) || (name.starts_with("calico_") && !has_calico),
    };
    let open = DIFFERENCES.iter().filter(|(_, names, _)| !names.split(' ').any(&mut is_settled));
    let open =
        open.map(|(what, names, _)| format!("{what} (`{}`)", names.split(' ').next().unwrap_or_default()));
    let open = Vec::from_iter(open).join(", ");
    if !open.is_empty() {
        let note = Problem::new(format!("these defaults of Kubespray's are not followed: {open}"));
        mapper.draft.remarks.push(note.hint("state a variable in the inventory to settle it"));
    }
}

pub(super) fn section() -> String {
    let row = |(what, names, here): &(&str, &str, &str)| format!("| {what} | {} | {here} |\n", code(names));
    format!(
        "\n## Defaults that are not followed\n\nOne note names those whose variables the inventory does not state.\n\n\
         | Kubespray's default | Variables | In Keelson |\n|---|---|---|\n{}",
        DIFFERENCES.iter().map(row).collect::<String>()
    )
}
