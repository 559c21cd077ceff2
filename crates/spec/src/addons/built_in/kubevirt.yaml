version: 1.8.4
from: "https://github.com/kubevirt/kubevirt/releases/download/v{version}/"
files:
  - - kubevirt-operator.yaml
    - d1d8264eec5b802c122bec6c54d8c3b11e119ee2a5c75602aaa8b53ea3857eda
# A move would uninstall it, and every machine with it.
isFixed: true
settings:
  namespace: kubevirt
  podSecurity: privileged
  images:
    - "quay.io/kubevirt/virt-operator:v{version}"
    - "quay.io/kubevirt/virt-api:v{version}"
    - "quay.io/kubevirt/virt-controller:v{version}"
    - "quay.io/kubevirt/virt-handler:v{version}"
    - "quay.io/kubevirt/virt-launcher:v{version}"
  objects:
    - apiVersion: kubevirt.io/v1
      kind: KubeVirt
      metadata: {name: kubevirt}
      spec: {imagePullPolicy: IfNotPresent}
  patches:
    # As a patch, it also holds for a resource that the user puts in this one's place.
    - kind: KubeVirt
      metadata: {name: kubevirt}
      spec: {uninstallStrategy: BlockUninstallIfWorkloadsExist}
    # The operator would derive these names from its own, and miss their overrides and digests.
    - kind: Deployment
      metadata: {name: virt-operator}
      spec:
        template:
          spec:
            containers:
              - name: virt-operator
                env:
                  - {name: VIRT_API_IMAGE, value: "quay.io/kubevirt/virt-api:v{version}"}
                  - {name: VIRT_CONTROLLER_IMAGE, value: "quay.io/kubevirt/virt-controller:v{version}"}
                  - {name: VIRT_HANDLER_IMAGE, value: "quay.io/kubevirt/virt-handler:v{version}"}
                  - {name: VIRT_LAUNCHER_IMAGE, value: "quay.io/kubevirt/virt-launcher:v{version}"}
