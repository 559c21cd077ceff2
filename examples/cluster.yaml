apiVersion: keelson/v1
name: prod
kubernetes:
  version: 1.34.3
network:
  plugin: routed
  podCidrs: [10.233.64.0/18]
  serviceCidrs: [10.233.0.0/18]
ssh:
  user: ubuntu
hosts:
  - {name: cp1, address: 192.0.2.11, roles: [control-plane, etcd]}
  - {name: cp2, address: 192.0.2.12, roles: [control-plane, etcd]}
  - {name: cp3, address: 192.0.2.13, roles: [control-plane, etcd]}
  - {name: w1, address: 192.0.2.21, roles: [worker]}
  - name: w2
    address: 192.0.2.22
    ssh: {host: 198.51.100.22}
    roles: [worker]
    labels: {example.com/disk: ssd}
    taints: ["dedicated=database:NoSchedule"]
