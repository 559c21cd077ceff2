version: 2.9.0
from: "https://raw.githubusercontent.com/kubernetes-sigs/sig-storage-local-static-provisioner/v{version}/"
files:
  - - helm/generated_examples/baremetal.yaml
    - 3754c9384ad49c50c834cbd94f6570269e30ab6db4e2396d015ac72e069b268a
writtenFor: default
settings:
  namespace: kube-system
  podSecurity: privileged
  patches:
    # Upstream's example offers block devices, and shreds them after use.
    - kind: ConfigMap
      metadata: {name: local-static-provisioner-config}
      data:
        storageClassMap: |
          local-storage: {hostDir: /mnt/disks, mountDir: /mnt/disks, volumeMode: Filesystem}
