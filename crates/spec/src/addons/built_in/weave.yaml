# The maintained fork. The planner adds the pod range and the MTU.
version: 2.9.0
from: "https://raw.githubusercontent.com/rajch/weave/v{version}/"
files:
  - - prog/weave-kube/weave-daemonset-k8s-1.11.yaml
    - 259a149a91143a9450280e733aa0e16455a2b268eaa62b5aab1eb7af9bf016ce
isFixed: true
settings:
  namespace: kube-system
  patches:
    - kind: DaemonSet
      metadata: {name: weave-net}
      spec:
        template:
          spec:
            initContainers: [{name: weave-init, image: "docker.io/rajchaudhuri/weave-kube:{version}"}]
            containers:
              - {name: weave, image: "docker.io/rajchaudhuri/weave-kube:{version}"}
              - {name: weave-npc, image: "docker.io/rajchaudhuri/weave-npc:{version}"}
