# Lets every node pull from the add-on `registry`, in the same namespace, as localhost:5000.
version: 3.2.13
settings:
  namespace: kube-system
  podSecurity: privileged
  after: [registry]
  objects:
    - apiVersion: v1
      kind: ConfigMap
      metadata: {name: registry-proxy}
      data:
        haproxy.cfg: |
          global
            maxconn 1000
          listen registry
            bind 127.0.0.1:5000
            timeout connect 5s
            timeout client 10m
            timeout server 10m
            server registry "${REGISTRY_SERVICE_HOST}:${REGISTRY_SERVICE_PORT}"
    - apiVersion: apps/v1
      kind: DaemonSet
      metadata: {name: registry-proxy}
      spec:
        selector: {matchLabels: {k8s-app: registry-proxy}}
        template:
          metadata: {labels: {k8s-app: registry-proxy}}
          spec:
            hostNetwork: true
            automountServiceAccountToken: false
            tolerations: [{operator: Exists}]
            containers:
              - name: haproxy
                image: "docker.io/library/haproxy:{version}-alpine"
                readinessProbe: {tcpSocket: {host: 127.0.0.1, port: 5000}}
                volumeMounts: [{name: config, mountPath: /usr/local/etc/haproxy, readOnly: true}]
            volumes: [{name: config, configMap: {name: registry-proxy}}]
