//! Vaulted values, in every output that an inventory reaches offline.

use crate::harness::{Run, command};
use crate::settings::{Rendering, run};

const INVENTORY: &str = "tests/fixtures/secrets/hosts.ini";
const PASSWORD: [&str; 2] = ["--vault-password-file", "tests/fixtures/kubespray/vault-password"];
/// A part of each vaulted value that could be nothing else.
const VAULTED: [&str; 5] = ["xq-", "xq ", "quixotry", "z9", "7612345"];
const API_UNIT: &str = "hosts/n/etc/systemd/system/kube-apiserver.service";

fn keelson(words: &[&str]) -> Run {
    run(&[words, &PASSWORD].concat(), INVENTORY, &[])
}

#[track_caller]
fn assert_hides(run: &Run) {
    let text = format!("{}{}", run.stdout, run.stderr);
    assert!(VAULTED.iter().all(|value| !text.contains(value)), "{text}");
}

#[test]
fn a_rendering_hides_each_vaulted_value_and_nothing_else() {
    let (rendering, run) = Rendering::attempt(&PASSWORD, INVENTORY, &[]);
    assert_hides(&run);
    run.ok();
    for value in VAULTED {
        assert!(!rendering.mentions(value), "{value}");
    }
    rendering.holds(
        API_UNIT,
        &["--event-ttl=2h", "--oidc-username-prefix=(secret)", "=/etc/kubernetes/pki/ca.crt"],
    );
    rendering.holds("hosts/w/var/lib/kubelet/config.yaml", &["maxPods: 60", "clusterDomain: cluster.local"]);
    rendering.holds("hosts/w/etc/kubernetes/kube-proxy.yaml", &["mode: iptables"]);
    for path in
        ["hosts/w/etc/containerd/config.toml", "hosts/n/etc/systemd/system/kube-controller-manager.service"]
    {
        assert!(!rendering.text(path).contains("(secret)"), "{}", rendering.text(path));
    }
}

#[test]
fn messages_keep_their_words_and_lose_the_values() {
    let expected =
        "cluster.local is valid: Kubernetes 1.34.3 on 2 hosts (1 control plane, 1 etcd member, 1 worker)\n";
    assert_eq!(keelson(&["validate"]).ok(), expected);
    for misuse in [
        "kube_pods_subnet={{ vault_client }}",
        "kube_proxy_mode={{ kube_kubeadm_apiserver_extra_args['oidc-username-prefix'] }}",
        "kube_version={{ kube_kubeadm_apiserver_extra_args['oidc-username-prefix'] }}",
        "kube_feature_gates={{ vault_client }}=true",
        "etcd_data_dir={{ kube_kubeadm_apiserver_extra_args['oidc-groups-prefix'] }}",
    ] {
        for format in ["-otext", "-ojson"] {
            let run = keelson(&["validate", format, "-e", misuse]);
            assert_hides(&run);
            run.refused();
        }
    }
    assert_hides(&keelson(&["explain", "n", "kube_kubeadm_apiserver_extra_args"]));
}

#[test]
fn convert_prints_vaulted_values_only_when_asked_and_reads_back_from_the_environment() {
    let (withheld, shown) = (keelson(&["convert"]), keelson(&["convert", "--show-vaulted"]).ok());
    assert_hides(&withheld);
    assert!(VAULTED.iter().all(|value| shown.contains(value)), "{shown}");
    let withheld = withheld.ok();
    assert!(withheld.contains("service-account-max-token-expiration: 24h"), "{withheld}");

    let file = tempfile::NamedTempFile::with_suffix(".yaml").unwrap();
    std::fs::write(&file, &withheld).unwrap();
    let mut again = command(&["convert", "--show-vaulted", "-i", file.path().to_str().unwrap()]);
    assert!(Run::of(&mut again).refused().contains("KEELSON_KUBELET_CONFIG_PODPIDSLIMIT is not set"));
    fn fill(command: &mut std::process::Command, withheld: &serde_json::Value, shown: &serde_json::Value) {
        if let Some(name) = withheld["$env"].as_str().or(withheld["env"].as_str()) {
            command.env(name, shown.as_str().map_or(shown.to_string(), Into::into));
        }
        withheld.as_object().into_iter().flatten().for_each(|(key, inner)| fill(command, inner, &shown[key]));
        withheld
            .as_array()
            .into_iter()
            .flatten()
            .enumerate()
            .for_each(|(at, item)| fill(command, item, &shown[at]));
    }
    let load = |text: &str| keelson_yaml::load(text, "output").unwrap().to_json();
    fill(&mut again, &load(&withheld), &load(&shown));
    assert_eq!(Run::of(&mut again).ok(), shown);
}
