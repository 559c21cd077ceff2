version: 0.8.1
from: "https://raw.githubusercontent.com/kubernetes-sigs/metrics-server/v{version}/manifests/base/"
files:
  - - rbac.yaml
    - 510be174d47ae7d05ae6908ccb7ca7111008f18b5d1a920ebc6de6582c23b854
  - - service.yaml
    - 1ce19a57f4769906255c3410a38a01fb0f803e21976ce160f506a90638cbb5c7
  - - deployment.yaml
    - 18970227f17d0c6cb8e7a4a1cdde847117703afd3b0777badf8a006cfea252c2
  - - apiservice.yaml
    - 03266df7891b56dfffebb855a031b524ed20c6736846417ccd491dd91c6c0ec3
# One of its bindings must be beside the API server's own Role.
isFixed: true
settings:
  namespace: kube-system
  # Upstream adds the labels and the released image with Kustomize.
  patches:
    - kind: Deployment
      metadata: {name: metrics-server, labels: {k8s-app: metrics-server}}
      spec:
        selector: {matchLabels: {k8s-app: metrics-server}}
        template:
          metadata: {labels: {k8s-app: metrics-server}}
          spec:
            tolerations: [{key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}]
            containers:
              - name: metrics-server
                image: "registry.k8s.io/metrics-server/metrics-server:v{version}"
    - kind: Service
      metadata: {name: metrics-server}
      spec: {selector: {k8s-app: metrics-server}}
