#!/bin/bash
# `import` of the three control planes that the kubeadm script builds. Needs root.
# shellcheck source=bench/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=bench/parts/kubeadm.sh
source "$REPO/bench/parts/kubeadm.sh"

needs_root
has_kubeadm || exit 0
prepare_kubeadm $CURRENT
lab_up --bare
LAB_DIR=$WORK/$CURRENT quietly lab exec -- "$RECIPE/kubeadm.sh" "$LAB"
lab ssh cp1 -- 'cat >/usr/local/bin/kubectl && chmod +x /usr/local/bin/kubectl' <"$WORK/$CURRENT/bin/kubectl"

import() {
  measure_in_lab env -u KEELSON_SET -u KEELSON_INVENTORY keelson import 10.77.0.11 \
    --set "ssh.args=[-F, /var/lib/keelson-lab/$LAB/ssh_config]" --set network.cniPluginsVersion=1.3.0
}
compare '3 hosts' import=import
