# Role defaults that Kubespray works out at run time, restated from what Keelson knows.
host_architecture: "{{ {'x86_64': 'amd64', 'aarch64': 'arm64'}.get(ansible_architecture, ansible_architecture) }}"
host_os: linux
ansible_system: Linux
kube_service_subnets: >-
  {{ (([kube_service_addresses] if ipv4_stack | bool else [])
  + ([kube_service_addresses_ipv6] if ipv6_stack | bool else [])) | join(',') }}
kube_pods_subnets: >-
  {{ (([kube_pods_subnet] if ipv4_stack | bool else [])
  + ([kube_pods_subnet_ipv6] if ipv6_stack | bool else [])) | join(',') }}
kube_apiserver_ip: "{{ kube_service_subnets.split(',')[0] | nthhost(1) }}"
skydns_server: "{{ kube_service_subnets.split(',')[0] | nthhost(3) }}"
skydns_server_secondary: "{{ kube_service_subnets.split(',')[0] | nthhost(4) }}"
kube_service_cgroups: "{{ kube_reserved_cgroups_for_service_slice if kube_reserved | bool else 'system.slice' }}"
main_ip: "{{ ip | default(ansible_default_ipv4.address) }}"
main_access_ip: "{{ access_ip | default(main_ip) }}"
first_kube_control_plane_address: >-
  {%- set first = hostvars[groups.kube_control_plane[0]] -%}
  {{ first.access_ip if first.access_ip is defined
  else first.ip if first.ip is defined else first.ansible_default_ipv4.address }}
