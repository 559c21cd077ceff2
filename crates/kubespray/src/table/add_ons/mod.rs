//! Add-ons. While one is off its settings are harmless, and while it is on those with no rule are judged.

/// Holds while the variable is true.
macro_rules! on {
    ($name:literal) => {
        crate::table::Condition { text: concat!("`", $name, "`"), holds: |mapper| mapper.is_on($name) }
    };
}
pub(super) use on;

pub(super) mod ingress;
pub(super) mod metallb;
pub(super) mod patching;
pub(super) mod plugins;
pub(super) mod services;
pub(super) mod storage;

use serde_json::json;

use super::{Rule, custom, dormant, left_out, no_effect, refused};
use crate::mapping::Kind::Switch;

/// The prefix of Kubespray's variables for an image, and upstream's repository.
const IMAGES: [(&str, &str); 14] = [
    ("cert_manager_controller", "quay.io/jetstack/cert-manager-controller"),
    ("cert_manager_cainjector", "quay.io/jetstack/cert-manager-cainjector"),
    ("cert_manager_webhook", "quay.io/jetstack/cert-manager-webhook"),
    ("ingress_nginx_controller", "registry.k8s.io/ingress-nginx/controller"),
    ("ingress_nginx_kube_webhook_certgen", "registry.k8s.io/ingress-nginx/kube-webhook-certgen"),
    ("local_path_provisioner", "docker.io/rancher/local-path-provisioner"),
    ("local_path_provisioner_helper", "docker.io/library/busybox"),
    ("local_volume_provisioner", "registry.k8s.io/sig-storage/local-volume-provisioner"),
    ("metallb_controller", "quay.io/metallb/controller"),
    ("metallb_speaker", "quay.io/metallb/speaker"),
    ("metrics_server", "registry.k8s.io/metrics-server/metrics-server"),
    ("registry", "docker.io/library/registry"),
    ("snapshot_controller", "registry.k8s.io/sig-storage/snapshot-controller"),
    ("cilium", "quay.io/cilium/cilium"),
];

pub(super) const RULES: &[Rule] = &[
    custom(
        "cert_manager_controller_image_* cert_manager_cainjector_image_* cert_manager_webhook_image_* \
         ingress_nginx_controller_image_* ingress_nginx_kube_webhook_certgen_image_* local_path_provisioner_image_* \
         local_path_provisioner_helper_image_* local_volume_provisioner_image_* metallb_controller_image_repo \
         metallb_speaker_image_repo metrics_server_image_* registry_image_repo registry_image_tag \
         snapshot_controller_image_* cilium_image_repo cilium_image_tag",
        "artifacts.imageOverrides",
        |mapper| super::downloads::images(mapper, &IMAGES),
    )
    .says("a shipped default leaves Keelson's, with a note"),
    custom("helm_enabled", "artifacts.tools", |mapper| {
        if let Some(on) = mapper.get_as("helm_enabled", Switch).filter(|on| on.value == true) {
            mapper.set("artifacts.tools", &on.with(json!(["crictl", "helm"])));
        }
    })
    .says("Helm 3 on the control planes, also in Tiller's place"),
    custom("helm_version", "artifacts.files.helm.version", |mapper| {
        if let Some(version) = mapper.stated("helm_version") {
            match version.text().trim_start_matches('v').starts_with("2.") {
                true => mapper.note(&version, "Helm 2 and Tiller are retired, so `helm_version` gives Helm 3"),
                false => mapper.set("artifacts.files.helm.version", &version),
            }
        }
    })
    .when(on!("helm_enabled")),
    no_effect("helm_* tiller_*", "Helm 3 needs no server, and keeps its settings for each user").when(on!("helm_enabled")),
    left_out("krew_enabled", "Krew installs kubectl's plugins for one user, so install it where you work"),
    left_out(
        "dashboard_enabled",
        "upstream has retired the dashboard; declare Headlamp's chart under `addons`",
    ),
    left_out("deploy_netchecker", "it is retired; `keelson check` tests the network"),
    left_out("istio_enabled", "Kubespray has retired it; declare the project's own chart under `addons`"),
    left_out(
        "efk_enabled",
        "it is retired, and Elasticsearch and Kibana are not built in; \
         to collect logs for a store of your own, add `--set addons.fluent-bit.enabled=true`",
    ),
    left_out(
        "prometheus_operator_enabled k8s_metrics_enabled",
        "it is retired, and its ServiceMonitors and rules do not carry over; \
         for Prometheus without the operator, add `--set addons.prometheus.enabled=true`",
    ),
    left_out(
        "cephfs_provisioner_enabled",
        "it is retired, and its volumes do not carry over; \
         for its successor, add `--set addons.ceph-csi-cephfs.enabled=true`",
    ),
    left_out("rbd_provisioner_enabled", "it is retired; declare Ceph CSI's RBD chart under `addons`"),
    left_out("ingress_ambassador_enabled", "it is retired; declare Emissary's chart under `addons`"),
    refused("ingress_alb_enabled", "declare the AWS Load Balancer Controller's chart under `addons`"),
    left_out(
        "node_feature_discovery_enabled nvidia_accelerator_enabled \
         scheduler_plugins_enabled prometheus_operator_crds_enabled persistent_volumes_enabled aws_ebs_csi_enabled \
         azure_csi_enabled cinder_csi_enabled gcp_pd_csi_enabled upcloud_csi_enabled vsphere_csi_enabled",
        "declare its chart or manifest under `addons`",
    ),
    dormant(
        "dashboard_* netcheck* agent_report_interval elasticsearch_* fluentd_* kibana_* istio* cephfs_* rbd_* krew_* \
         ingress_* alb_* snapshot_* csi_* storage_classes expand_persistent_volumes node_feature_discovery_* nvidia_* \
         scheduler_plugins_* prometheus_operator_* aws_* azure_* cinder_* gcp_* upcloud_* vsphere_* openstack_* oci_* external_* \
         volume_cross_zone_attachment node_volume_attach_limit",
        "they belong to add-ons that are left out",
    ),
    dormant(
        "kube_ovn_* kube_router_* contiv_* macvlan_* ovn* nfn_* enable_nat_default_gateway",
        "they belong to network plugins that are refused when chosen",
    ),
];
