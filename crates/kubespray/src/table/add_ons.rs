//! What Keelson does not install. The switch carries the error, so the settings under it need none.

use super::{Rule, no_effect, refused};

pub(super) const RULES: &[Rule] = &[
    refused("dashboard_enabled", "upstream has retired the dashboard in favour of Headlamp"),
    refused("deploy_netchecker", "`keelson check` tests the network"),
    refused(
        "efk_enabled istio_enabled prometheus_operator_enabled k8s_metrics_enabled",
        "Kubespray has retired it; use the project's own chart",
    ),
    refused("cephfs_provisioner_enabled rbd_provisioner_enabled", "it is retired in favour of Ceph CSI"),
    refused(
        "cloud_provider external_cloud_provider",
        "pass `cloud-provider: external` in `kubelet_custom_flags`, and install the provider's controller",
    ),
    refused("helm_enabled krew_enabled", "install it on your own machine"),
    refused(
        "argocd_enabled cert_manager_enabled gateway_api_enabled ingress_nginx_enabled ingress_alb_enabled ingress_ambassador_enabled \
         metallb_enabled metrics_server_enabled registry_enabled local_path_provisioner_enabled local_volume_provisioner_enabled \
         local_volumes_enabled csi_snapshot_controller_enabled node_feature_discovery_enabled nvidia_accelerator_enabled \
         scheduler_plugins_enabled prometheus_operator_crds_enabled persistent_volumes_enabled aws_ebs_csi_enabled \
         azure_csi_enabled cinder_csi_enabled gcp_pd_csi_enabled upcloud_csi_enabled vsphere_csi_enabled",
        "install the add-on from its own chart or manifest",
    ),
    no_effect(
        "dashboard_* netcheck* agent_report_interval elasticsearch_* fluentd_* kibana_* istio* cephfs_* rbd_* helm_* tiller_* krew_* \
         argocd_* cert_manager_* gateway_api_* ingress_* alb_* metallb_* matallb_* metrics_server_* addon_resizer_* registry_* \
         local_path_* local_volume_* snapshot_* csi_* storage_classes expand_persistent_volumes node_feature_discovery_* nvidia_* \
         scheduler_plugins_* prometheus_operator_* aws_* azure_* cinder_* gcp_* upcloud_* vsphere_* openstack_* oci_* external_* \
         volume_cross_zone_attachment node_volume_attach_limit",
        "they belong to add-ons that are refused when on",
    ),
    no_effect(
        "cilium* weave_* kube_ovn_* kube_router_* contiv_* macvlan_* custom_cni_* ovn* nfn_* enable_nat_default_gateway",
        "they belong to network plugins that are refused when chosen",
    ),
];
