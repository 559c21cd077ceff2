# Distribution publishes an image and no manifest.
version: 2.8.3
settings:
  namespace: kube-system
  objects:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata: {name: registry-pvc}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 10Gi}}}
    - apiVersion: v1
      kind: Service
      metadata: {name: registry}
      spec:
        selector: {k8s-app: registry}
        ports: [{name: registry, port: 5000, targetPort: registry, protocol: TCP}]
    - apiVersion: apps/v1
      kind: Deployment
      metadata: {name: registry}
      spec:
        replicas: 1
        # Two pods cannot share the volume.
        strategy: {type: Recreate}
        selector: {matchLabels: {k8s-app: registry}}
        template:
          metadata: {labels: {k8s-app: registry}}
          spec:
            automountServiceAccountToken: false
            securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000, seccompProfile: {type: RuntimeDefault}}
            containers:
              - name: registry
                image: "docker.io/library/registry:{version}"
                ports: [{name: registry, containerPort: 5000, protocol: TCP}]
                readinessProbe: {tcpSocket: {port: registry}}
                securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
                volumeMounts: [{name: images, mountPath: /var/lib/registry}]
            volumes: [{name: images, persistentVolumeClaim: {claimName: registry-pvc}}]
