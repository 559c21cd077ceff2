#!/bin/bash
# Installs three control planes with Calico, against the kubeadm script with Calico's manifest. Needs root.
# CALICO_IMAGES names a directory with the archives of its node, cni and kube-controllers images.
# shellcheck source=bench/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=bench/parts/kubeadm.sh
source "$REPO/bench/parts/kubeadm.sh"

needs_root
[[ -n ${CALICO_IMAGES:-} ]] || { left_out 'Calico, since CALICO_IMAGES is not set' && exit; }
has_kubeadm || exit 0
CALICO=v3.31.7 INSTALL='Install three control planes with Calico'
manifest=$SHARED/upstream/calico/$CALICO/calico.yaml peer=$WORK/$CURRENT

prepare_kubeadm $CURRENT
images=$(realpath "$peer/images")
rm "$peer/images" && mkdir "$peer/images"
ln -s "$images"/*.tar "$CALICO_IMAGES"/*.tar "$peer/images"
# Over VXLAN, as Keelson's is by default. Calico takes the place of the script's bridge and routes.
sed -e 's/calico_backend: "bird"/calico_backend: "vxlan"/; /- -bird-/d' \
  -e '/name: CALICO_IPV4POOL_IPIP/ { n; s/Always/Never/ }' \
  -e '/name: CALICO_IPV4POOL_VXLAN/ { n; s/Never/Always/ }' "$manifest" >"$peer/calico.yaml"
# shellcheck disable=SC2016 # these are the script's own variables
sed -i -e '/10\.conflist$/d; /^\$routes$/d; s|^networking: {|&podSubnet: 10.244.0.0/16, |' \
  -e 's|^kubectl apply -f "$PROBE"|kubectl apply --server-side -f "$LAB_DIR/calico.yaml" -f "$PROBE"|' "$peer/kubeadm.sh"

lab_up --bare
copy_artifacts "$WORK/artifacts"
ln -s "$CALICO_IMAGES"/*.tar "$WORK/artifacts/images"
add_artifact "$WORK/artifacts" "raw.githubusercontent.com/projectcalico/calico/$CALICO/manifests/calico.yaml" <"$manifest"

for ((run = 0; run < RUNS; run++)); do
  lab_up --bare --set network.plugin=calico --set "network.calico.version=$CALICO" --set "artifacts.folder=$WORK/artifacts"
  row "$INSTALL" keelson
  measure_in_lab keelson apply --yes
  then_a_daemonset "$INSTALL"

  lab_up --bare
  row "$INSTALL" 'kubeadm script'
  LAB_DIR=$peer measure_in_lab "$peer/kubeadm.sh" "$LAB"
  # The script ends once its pods have addresses, where `apply` waits until Calico carries their traffic.
  measure_on_top "$INSTALL" 'kubeadm script, until Calico is ready' "$peer/bin/kubectl" --kubeconfig "$peer/run/$LAB/admin.conf" \
    --namespace kube-system rollout status --timeout=180s daemonset/calico-node deployment/calico-kube-controllers
done
report
