//! One host with a past: what is in force on it counts, and what would fail half-way is found by `plan`.

use serde_json::json;

use crate::harness::{Lab, Run, eventually};
use crate::workload::stage;

const PACKAGED_DROP_IN: &str = "/usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf";
/// A router advertisement with a lifetime of half an hour, sent with the hop limit that it needs.
const ADVERTISE: &str = r"printf '\206\0\0\0\100\0\7\10\0\0\0\0\0\0\0\0' |
    socat -u - 'IP6-SENDTO:[ff02::1]:58,so-bindtodevice=eth0,setsockopt-int=41:18:255'";

/// `cp1` is the cluster, in both IP families and with its address on `lo`. `w1` is only its router.
struct Site {
    lab: Lab,
    inventory: String,
}

#[test]
fn a_host_with_a_past_is_refused_early_or_made_to_work() {
    let Some(lab) = Lab::up("past", &["--bare", "--control-planes", "1", "--workers", "1"]) else { return };
    let inventory = lab.inventory_with("past.yaml", |spec| {
        spec["hosts"] = json!([{
            "name": "cp1", "roles": ["control-plane", "etcd", "worker"],
            "address": "10.77.0.111", "address6": "fd77::11", "ssh": {"host": "10.77.0.11"},
        }]);
        spec["network"]["podCidrs"] = json!(["10.233.64.0/18", "fd85:1::/112"]);
        spec["network"]["serviceCidrs"] = json!(["10.233.0.0/18", "fd85:2::/112"]);
        spec["system"] = json!({
            "hostsEntries": [{"address": "10.77.0.21", "names": ["router.example"]}],
            "packages": ["greeting"],
            // The kernel reads this back as 4000-4001.
            "sysctls": {"net.ipv4.ip_local_reserved_ports": "4000,4001"},
        });
        spec["rollout"]["healthTimeoutSeconds"] = json!(60);
    });
    let site = Site { lab, inventory };
    site.on("ip address add 10.77.0.111/32 dev lo");
    site.refusals();
    site.install();
    site.drift();
    site.a_hung_server();
    site.a_reboot();
}

impl Site {
    #[track_caller]
    fn on(&self, line: &str) -> String {
        self.lab.ssh("cp1", &format!("set -e\n{line}")).ok()
    }

    fn plan(&self, more: &[&str]) -> Run {
        self.lab.keelson(&[&["plan", "-i", &self.inventory], more].concat())
    }

    #[track_caller]
    fn apply(&self) -> Run {
        let run = self.lab.change(&["apply", "-i", &self.inventory]).exits(0);
        self.lab.assert_settled(&["-i", &self.inventory]);
        run
    }

    fn refusals(&self) {
        stage("refusals");
        self.on(r"mkdir -p /etc/cni/net.d /etc/systemd/system/etcd.service.d
            echo '{}' >/etc/cni/net.d/10-calico.conflist
            printf '[Service]\nExecStart=\nExecStart=/usr/bin/etcd\n' >/etc/systemd/system/etcd.service.d/old.conf
            mount --bind -o ro /etc/hosts /etc/hosts
            mount -t tmpfs -o noexec tmpfs /opt
            echo MaxSessions 3 >/etc/ssh/sshd_config.d/0.conf; systemctl restart ssh");
        self.plan(&["--set", "system.sysctls={net.ipv4.ip_froward: 1, kernel.threads-max: 99}"])
            .exits(1)
            .says("/etc/cni/net.d/10-calico.conflist")
            .says("/etc/systemd/system/etcd.service.d/old.conf replaces the command of etcd.service")
            .says("root cannot write /etc/hosts")
            .says("/opt/keelson is mounted noexec")
            .says("MaxSessions 3")
            .says("no sysctl net.ipv4.ip_froward")
            .says("read-only, so it cannot become 99");
        self.on("rm -r /etc/cni /etc/systemd/system/etcd.service.d; umount /etc/hosts /opt");
    }

    fn install(&self) {
        stage("an install that has to make do");
        self.on(&format!(
            r"echo MaxSessions 4 >/etc/ssh/sshd_config.d/0.conf; systemctl restart ssh
            install -D /dev/null {PACKAGED_DROP_IN}; printf '[Service]\nExecStart=\nExecStart=/bin/false\n' >{PACKAGED_DROP_IN}
            echo net.ipv4.ip_forward=0 >>/etc/sysctl.conf
            mv /etc/hosts /etc/hosts.site; ln -s hosts.site /etc/hosts
            ip route del default; ip -6 route del default; sysctl -qw net.ipv6.conf.eth0.accept_ra=1"
        ));
        eventually("an advertised route", 20, || {
            self.lab.ssh("w1", ADVERTISE);
            self.lab.ssh("cp1", "ip -6 route show default | grep 'proto ra'")
        });
        // A package that apt learns of only by an update, while another holds the lock on its lists.
        self.on(r#"cd /srv; mkdir -p greeting/DEBIAN
            printf 'Package: greeting\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: none\n' >greeting/DEBIAN/control
            dpkg-deb --build greeting
            { cat greeting/DEBIAN/control; echo Filename: ./greeting.deb; stat -c 'Size: %s' greeting.deb
              echo "SHA256: $(sha256sum <greeting.deb | head -c 64)"; } >Packages
            echo 'deb [trusted=yes] file:/srv ./' >/etc/apt/sources.list
            systemd-run apt-get update -o Dir::Etc::sourcelist=/dev/null -o 'APT::Update::Pre-Invoke::=sleep 5'"#);

        self.apply().says("/etc/sysctl.conf sets net.ipv4.ip_forward to 0");
        self.on("test -L /etc/hosts; grep router.example /etc/hosts.site; dpkg -s greeting");
        self.on("ip -6 route show default | grep 'proto ra'; grep -x 1500 /sys/class/net/cni0/mtu");
        assert_eq!(self.on("systemctl restart systemd-sysctl; sysctl -n net.ipv4.ip_forward"), "1");
        self.plan(&[
            "--set",
            "kubelet.config.cpuManagerPolicy=static",
            "--set",
            "kubelet.kubeReserved.cpu=500m",
        ])
        .exits(1)
        .says("cpuManagerPolicy changes from none to static");
    }

    fn drift(&self) {
        stage("what the host has lost");
        self.on("sysctl -qw net.ipv4.ip_forward=0; nft flush ruleset; ip route flush proto 76
            ctr -n k8s.io images tag docker.io/library/busybox:lab docker.io/library/busybox:old registry.example/theirs:1
            for name in docker.io/library/busybox:old registry.example/theirs:1; do
              ctr -n k8s.io images label $name io.cri-containerd.pinned=pinned
            done");
        self.apply()
            .says("net.ipv4.ip_forward is 0, not 1")
            .says("the nftables table ip keelson is gone")
            .says("the nftables table ip kube-proxy is gone")
            .says("it has no route to 10.233.0.0/18");
        self.on("curl -ksm 5 https://10.233.0.1/livez");
        let pinned = self.on(r#"ctr -n k8s.io images list -q 'labels."io.cri-containerd.pinned"==pinned'"#);
        assert!(
            pinned.contains("busybox:lab") && pinned.contains("theirs") && !pinned.contains(":old"),
            "{pinned}"
        );

        self.on("echo '{}' >/etc/cni/net.d/05-old.conf");
        self.plan(&[]).says("new pods get the network in /etc/cni/net.d/05-old.conf");
        self.on("rm /etc/cni/net.d/05-old.conf");
    }

    /// With the unit's own command, at ten times its pace.
    fn a_hung_server(&self) {
        stage("a server that hangs");
        self.on(r"sed -i 's/liveness.sh 10 /liveness.sh 1 /' /etc/systemd/system/keelson-liveness.service
            systemctl daemon-reload; systemctl restart keelson-liveness; sleep 3; kill -STOP $(pidof etcd)");
        let restarts = "systemctl show -p NRestarts --value etcd kube-apiserver | xargs";
        eventually("etcd to be restarted", 25, || self.lab.ssh("cp1", &format!("{restarts} | grep ^1")));
        assert_eq!(self.on(restarts), "1 0", "the API server is not to blame");
    }

    fn a_reboot(&self) {
        stage("a reboot");
        self.lab.stop("cp1");
        self.lab.start("cp1");
        eventually("the advertised route to return", 20, || {
            self.lab.ssh("w1", ADVERTISE);
            self.lab.ssh(
                "cp1",
                "sysctl -n net.ipv6.conf.all.forwarding | grep 1 && ip -6 route | grep 'proto ra'",
            )
        });
        assert_eq!(self.on("sysctl -n net.ipv4.ip_forward"), "1");
    }
}
