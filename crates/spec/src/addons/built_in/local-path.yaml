version: 0.0.37
from: "https://raw.githubusercontent.com/rancher/local-path-provisioner/v{version}/"
files:
  - - deploy/local-path-storage.yaml
    - 9781b39c24f3f651bd6d6e41b561e04e4904bbdb6d4f8c7a6009df3a702dcd65
settings:
  namespace: local-path-storage
  podSecurity: privileged
  images: ["docker.io/library/busybox:1.37.0"]
  patches:
    # Upstream's helper has no tag, which a bundle could not pin.
    - kind: ConfigMap
      metadata: {name: local-path-config}
      data:
        helperPod.yaml: |
          apiVersion: v1
          kind: Pod
          metadata: {name: helper-pod}
          spec:
            priorityClassName: system-node-critical
            tolerations: [{key: node.kubernetes.io/disk-pressure, operator: Exists, effect: NoSchedule}]
            containers: [{name: helper-pod, image: "docker.io/library/busybox:1.37.0", imagePullPolicy: IfNotPresent}]
