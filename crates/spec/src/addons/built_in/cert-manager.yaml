version: 1.20.3
from: "https://github.com/cert-manager/cert-manager/releases/download/v{version}/"
files:
  - - cert-manager.yaml
    - null
settings:
  namespace: cert-manager
  images: ["quay.io/jetstack/cert-manager-acmesolver:v{version}"]
