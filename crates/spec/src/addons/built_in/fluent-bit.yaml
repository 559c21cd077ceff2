version: 0.58.1
from: "https://github.com/fluent/helm-charts/releases/download/fluent-bit-{version}/"
files:
  - - "fluent-bit-{version}.tgz"
    - fc2235278cdb4e76befb8520464a66ff459c6d7711bbbc8755dedcc32799877b
isChart: true
settings:
  namespace: fluent-bit
  podSecurity: privileged
  values:
    tolerations: [{operator: Exists}]
    config:
      # Its own log would feed back into it. The control plane logs to the journal, since it runs in no pods.
      inputs: |
        [INPUT]
            Name tail
            Path /var/log/containers/*.log
            Exclude_Path /var/log/containers/*_{{ .Release.Namespace }}_{{ .Chart.Name }}-*.log
            multiline.parser cri
            Tag kube.*
            Mem_Buf_Limit 5MB
            Skip_Long_Lines On

        [INPUT]
            Name systemd
            Tag host.*
            Read_From_Tail On
            Systemd_Filter _SYSTEMD_UNIT=containerd.service
            Systemd_Filter _SYSTEMD_UNIT=etcd.service
            Systemd_Filter _SYSTEMD_UNIT=kube-apiserver.service
            Systemd_Filter _SYSTEMD_UNIT=kube-controller-manager.service
            Systemd_Filter _SYSTEMD_UNIT=kube-proxy.service
            Systemd_Filter _SYSTEMD_UNIT=kube-scheduler.service
            Systemd_Filter _SYSTEMD_UNIT=kubelet.service
      # The chart's default retries an Elasticsearch that is not there, for ever.
      outputs: |
        [OUTPUT]
            Name stdout
            Match *
            Format json_lines
