//! The local-path and local-volume provisioners, and the snapshot controller.

use serde_json::{Value as Json, json};

use super::patching::{POD, Target, add, entries, object, or_default, renamed, stated, switched};
use crate::mapping::Kind::{List, Map, Number, Switch, Text};
use crate::mapping::Mapper;
use crate::table::versions::version;
use crate::table::{Condition, Rule, custom, field, no_effect, only_default};

const PATH: Condition = on!("local_path_provisioner_enabled");
const VOLUME: Condition = Condition {
    text: "`local_volume_provisioner_enabled`",
    holds: |mapper| mapper.is_on("local_volume_provisioner_enabled") || mapper.is_on("local_volumes_enabled"),
};
const SNAPSHOTS: Condition = on!("csi_snapshot_controller_enabled");

pub(in crate::table) const RULES: &[Rule] = &[
    field("local_path_provisioner_enabled", "addons.local-path.enabled", Switch).when(PATH),
    field("local_path_provisioner_version", "addons.local-path.version", Text).when(PATH),
    field("local_path_provisioner_namespace", "addons.local-path.namespace", Text).when(PATH),
    custom(
        "local_path_provisioner_storage_class local_path_provisioner_reclaim_policy local_path_provisioner_is_default_storageclass \
         local_path_provisioner_claim_root local_path_provisioner_resources",
        "addons.local-path.objects addons.local-path.patches",
        local_path,
    )
    .when(PATH),
    no_effect("local_path_*", "upstream's manifest always logs in detail").when(PATH),
    custom(
        "local_volume_provisioner_enabled local_volumes_enabled local_volume_provisioner_storage_classes local_volume_base_dir \
         local_volume_provisioner_base_dir local_volume_provisioner_mount_dir local_volume_provisioner_storage_class \
         local_volume_provisioner_tolerations local_volume_provisioner_nodelabels local_volume_provisioner_use_node_name_only",
        "addons.local-volume",
        local_volume,
    )
    .when(VOLUME),
    version!("local_volume_provisioner_version", "addons.local-volume.version", 2, 6).when(VOLUME),
    field("local_volume_provisioner_namespace", "addons.local-volume.namespace", Text).when(VOLUME),
    only_default("local_volume_*", "change it with `addons.local-volume.patches`").when(VOLUME),
    field("csi_snapshot_controller_enabled", "addons.snapshot-controller.enabled", Switch).when(SNAPSHOTS),
    field("snapshot_controller_namespace", "addons.snapshot-controller.namespace", Text).when(SNAPSHOTS),
    custom("snapshot_controller_replicas", "addons.snapshot-controller.patches", |mapper| {
        if let Some(replicas) = or_default(mapper, "snapshot_controller_replicas", Number) {
            let name = "snapshot-controller";
            Target { add_on: name, kind: "Deployment", name }.patch(mapper, "spec/replicas", &replicas);
        }
    })
    .when(SNAPSHOTS),
];

fn storage_class(name: &str, provisioner: &str, reclaim: Option<&Json>) -> Json {
    let mut class = object("storage.k8s.io/v1", "StorageClass", name, "provisioner", provisioner.into());
    class["volumeBindingMode"] = "WaitForFirstConsumer".into();
    class["reclaimPolicy"] = reclaim.cloned().unwrap_or("Delete".into());
    class
}

fn local_path(mapper: &mut Mapper) {
    let config = Target { add_on: "local-path", kind: "ConfigMap", name: "local-path-config" };
    if let Some(name) = or_default(mapper, "local_path_provisioner_storage_class", Text) {
        let reclaim = mapper.get_as("local_path_provisioner_reclaim_policy", Text).map(|policy| policy.value);
        let mut class = storage_class(&name.text(), "rancher.io/local-path", reclaim.as_ref());
        if mapper.is_on("local_path_provisioner_is_default_storageclass") {
            class["metadata"]["annotations"] = json!({"storageclass.kubernetes.io/is-default-class": "true"});
        }
        add(mapper, config.add_on, "objects", &name.with(class));
        if name.value != "local-path" {
            Target { kind: "StorageClass", name: "local-path", ..config }.omit(mapper, &name);
        }
    }
    if let Some(root) = stated(mapper, "local_path_provisioner_claim_root", Text) {
        let paths =
            json!({"nodePathMap": [{"node": "DEFAULT_PATH_FOR_NON_LISTED_NODES", "paths": [root.value]}]});
        config.patch(mapper, "data/config.json", &root.with(paths.to_string()));
    }
    if let Some(resources) = stated(mapper, "local_path_provisioner_resources", Map) {
        let name = "local-path-provisioner";
        Target { kind: "Deployment", name, ..config }.patch_container(mapper, name, "resources", &resources);
    }
}

fn local_volume(mapper: &mut Mapper) {
    let agent = Target { add_on: "local-volume", kind: "DaemonSet", name: "local-static-provisioner" };
    let config = Target { kind: "ConfigMap", name: "local-static-provisioner-config", ..agent };
    let switches = ["local_volume_provisioner_enabled", "local_volumes_enabled"];
    let Some(on) = switches.iter().find_map(|name| switched(mapper, name, true)) else { return };
    mapper.set("addons.local-volume.enabled", &on);
    agent.copy(mapper, POD, &[("local_volume_provisioner_tolerations", List, "tolerations")]);
    // JSON is YAML, which the provisioner reads in each key.
    for (name, kind, key) in [
        ("local_volume_provisioner_nodelabels", List, "nodeLabelsForPV"),
        ("local_volume_provisioner_use_node_name_only", Switch, "useNodeNameOnly"),
    ] {
        if let Some(setting) = stated(mapper, name, kind) {
            config.patch(mapper, &format!("data/{key}"), &setting.with(setting.value.to_string()));
        }
    }

    let classes = mapper.get_as("local_volume_provisioner_storage_classes", Map).unwrap_or_else(|| {
        let mut first = |names: &[&str], default: &str| {
            names
                .iter()
                .find_map(|name| mapper.get(name))
                .map_or(default.to_owned(), |setting| setting.text())
        };
        let host = first(&["local_volume_provisioner_base_dir", "local_volume_base_dir"], "/mnt/disks");
        let mount = first(&["local_volume_provisioner_mount_dir"], "/mnt/disks");
        let name = first(&["local_volume_provisioner_storage_class"], "local-storage");
        on.with(json!({name: {"host_dir": host, "mount_dir": mount}}))
    });
    let names = [
        ("host_dir", "hostDir"),
        ("mount_dir", "mountDir"),
        ("volume_mode", "volumeMode"),
        ("fs_type", "fsType"),
        ("name_pattern", "namePattern"),
        ("block_cleaner_command", "blockCleanerCommand"),
        ("reclaim_policy", ""),
    ];
    let (mut map, mut volumes) = (json!({}), Vec::new());
    let mut mounts = vec![
        json!({"name": "provisioner-config", "mountPath": "/etc/provisioner/config", "readOnly": true}),
        json!({"name": "provisioner-dev", "mountPath": "/dev"}),
    ];
    for (name, class) in entries(&classes.value) {
        map[name] = renamed(mapper, &classes, class, &names);
        volumes.push(
            json!({"name": name, "hostPath": {"path": class["host_dir"], "type": "DirectoryOrCreate"}}),
        );
        mounts.push(
            json!({"name": name, "mountPath": class["mount_dir"], "mountPropagation": "HostToContainer"}),
        );
        let class = storage_class(name, "kubernetes.io/no-provisioner", class.get("reclaim_policy"));
        add(mapper, agent.add_on, "objects", &classes.with(class));
    }
    if map["local-storage"].is_null() {
        Target { kind: "StorageClass", name: "local-storage", ..agent }.omit(mapper, &classes);
    }
    config.patch(mapper, "data/storageClassMap", &classes.with(map.to_string()));
    let pod = json!({"volumes": volumes, "containers": [{"name": "provisioner", "volumeMounts": mounts}]});
    agent.patch(mapper, POD, &classes.with(pod));
}
