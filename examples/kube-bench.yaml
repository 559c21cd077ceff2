# Tells kube-bench where Keelson's units and files are, in the place of kubeadm's static pods:
#   kube-bench run --config kube-bench.yaml --benchmark cis-1.12
master:
  components: [apiserver, scheduler, controllermanager, etcd, kubelet]
  apiserver:
    bins: [kube-apiserver]
    defaultconf: /etc/systemd/system/kube-apiserver.service
  scheduler:
    bins: [kube-scheduler]
    defaultconf: /etc/systemd/system/kube-scheduler.service
    defaultkubeconfig: /etc/kubernetes/scheduler.conf
  controllermanager:
    bins: [kube-controller-manager]
    defaultconf: /etc/systemd/system/kube-controller-manager.service
    defaultkubeconfig: /etc/kubernetes/controller-manager.conf
  etcd: &etcd
    optional: true
    bins: [etcd]
    defaultconf: /etc/systemd/system/etcd.service
    defaultdatadir: /var/lib/etcd
  kubelet:
    bins: [kubelet]
etcd:
  components: [etcd]
  etcd: {<<: *etcd, optional: false}
controlplane:
  components: [apiserver]
  apiserver:
    bins: [kube-apiserver]
node:
  components: [kubelet, proxy]
  kubelet:
    bins: [kubelet]
    defaultconf: /var/lib/kubelet/config.yaml
    defaultsvc: /etc/systemd/system/kubelet.service
    defaultkubeconfig: /etc/kubernetes/kubelet.conf
    defaultcafile: /etc/kubernetes/pki/ca.crt
  proxy:
    optional: true
    bins: [kube-proxy]
    defaultconf: /etc/kubernetes/kube-proxy.yaml
    defaultkubeconfig: /etc/kubernetes/kube-proxy.conf
policies:
  components: []
target_mapping:
  cis-1.12: [master, node, controlplane, etcd, policies]
