# The planner adds the values that follow from the cluster's ranges and addresses.
version: 1.19.6
from: "https://helm.cilium.io/"
files:
  - - "cilium-{version}.tgz"
    - 21c43cf53841f9ab0375047d95aa4c64051ea52bbd2c679416e6408f5f1c9179
isChart: true
settings:
  namespace: kube-system
  podSecurity: privileged
