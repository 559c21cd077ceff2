version: 3.4.7
from: "https://raw.githubusercontent.com/argoproj/argo-cd/v{version}/"
files:
  - - manifests/install.yaml
    - 11016889371e4b1e3754b7ba2494b36ab1111338bd2362d499abe3ff2f63c906
settings:
  namespace: argocd
