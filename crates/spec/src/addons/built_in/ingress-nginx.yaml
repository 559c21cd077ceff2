version: 1.15.1
from: "https://raw.githubusercontent.com/kubernetes/ingress-nginx/controller-v{version}/"
files:
  - - deploy/static/provider/cloud/deploy.yaml
    - 502fddca66b09c20dd48b6d0a792a9671cd663a3a0d2a8bda5ae990d13b6c5b2
note: upstream has retired it, and makes no more security fixes; its successors implement the Gateway API
daemonSets: [ingress-nginx-controller]
settings:
  namespace: ingress-nginx
  podSecurity: privileged
  patches:
    # Ports 80 and 443 of every worker, which needs no load balancer.
    - kind: DaemonSet
      metadata: {name: ingress-nginx-controller}
      spec:
        template:
          spec:
            containers:
              - name: controller
                ports:
                  - {name: http, containerPort: 80, hostPort: 80, protocol: TCP}
                  - {name: https, containerPort: 443, hostPort: 443, protocol: TCP}
                  - {name: webhook, containerPort: 8443, protocol: TCP}
    - kind: Service
      metadata: {name: ingress-nginx-controller}
      spec: {ipFamilies: null, ipFamilyPolicy: PreferDualStack}
