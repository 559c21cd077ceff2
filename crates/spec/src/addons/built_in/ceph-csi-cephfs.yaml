version: 3.17.1
from: "https://ceph.github.io/csi-charts/cephfs/"
files:
  - - "ceph-csi-cephfs-{version}.tgz"
    - 100c00932b1969df63400e5bb477b5ef2701371fb350e5b8cb8c4fb2873aa117
isChart: true
settings:
  namespace: ceph-csi-cephfs
  podSecurity: privileged
