version: 0.15.3
from: "https://raw.githubusercontent.com/metallb/metallb/v{version}/"
files:
  - - config/manifests/metallb-native.yaml
    - 84b4e102f2b65f5d69085f5816c29362b74641873d8ac3de996e5f86a8219176
settings:
  namespace: metallb-system
  podSecurity: privileged
