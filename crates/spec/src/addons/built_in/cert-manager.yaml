version: 1.20.3
from: "https://github.com/cert-manager/cert-manager/releases/download/v{version}/"
files:
  - - cert-manager.yaml
    - 7ee74ba06845213e96d8ceaff3d20dd51e682765c1418eddda4e8780ba082261
settings:
  namespace: cert-manager
  images: ["quay.io/jetstack/cert-manager-acmesolver:v{version}"]
