//! A full virtual machine with Debian's own kernel, as users' servers are and lab hosts are not.

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use serde_json::json;

use crate::harness::{KEELSON, Lab, Run, eventually};
use crate::workload::{WEB, stage};

const BUILD: &str = include_str!("../fixtures/machine/build.sh");
const ADDRESS: &str = "10.77.0.50";
/// The processor is emulated, since a nested KVM may open and still not boot a kernel. That is some ten times slower.
const PATIENCE: u64 = 900;

/// The directory that `build.sh` fills, which is kept for later runs.
pub fn built() -> PathBuf {
    let fingerprint = keelson_artifacts::sha256(BUILD.as_bytes());
    let dir = Path::new("/var/cache/keelson").join(format!("test-machine-{}", &fingerprint[..12]));
    if !dir.exists() {
        let partial = tempfile::tempdir_in("/var/cache/keelson").unwrap();
        Run::of(Command::new("unshare").args(["--mount", "sh", "-c", BUILD]).current_dir(&partial)).exits(0);
        std::fs::rename(partial.keep(), &dir).unwrap();
    }
    dir
}

/// It is plugged into a lab's closed network, and forgets all that it wrote when it is dropped.
struct Machine<'a> {
    lab: &'a Lab,
    dir: PathBuf,
    qemu: Child,
}

impl<'a> Machine<'a> {
    fn boot(lab: &'a Lab, more_disks: &[&Path]) -> Self {
        let dir = built();
        let plug = "ip tuntap add machine mode tap
            ip link set machine up master $(ip -o address show to 10.77.0.1 | cut -d' ' -f2)";
        lab.exec(&["sh", "-ec", plug]).exits(0);
        let mut qemu = lab.inside("qemu-system-x86_64");
        qemu.current_dir(&dir)
            .args("-accel tcg -cpu Nehalem -smp 2 -m 6G -nodefaults -display none -snapshot".split(' '))
            .args("-kernel kernel -initrd initrd -device virtio-rng".split(' '))
            .args(["-nic", "tap,ifname=machine,script=no,downscript=no,model=virtio"])
            .args(["-append", "root=/dev/vda rw console=ttyS0 mitigations=off", "-serial"])
            .arg(format!("file:{}", lab.scratch.path().join("console").display()));
        for disk in [Path::new("disk"), Path::new("swap")].iter().chain(more_disks) {
            qemu.arg("-drive").arg(format!("file={},format=raw,if=virtio", disk.display()));
        }
        let machine = Self { lab, dir, qemu: qemu.spawn().unwrap() };
        machine.wait_for_boot();
        machine
    }

    fn wait_for_boot(&self) {
        eventually("the machine to boot", PATIENCE, || self.ssh("systemctl is-system-running --wait"));
    }

    /// The arguments for `ssh`.
    fn login(&self) -> Vec<String> {
        let options = "-F /dev/null -oStrictHostKeyChecking=no -oUserKnownHostsFile=/dev/null -oLogLevel=ERROR \
            -oConnectTimeout=20 -oServerAliveInterval=20 -l root -i";
        let key = self.dir.join("key").display().to_string();
        options.split(' ').chain([&key, ADDRESS]).map(Into::into).collect()
    }

    fn command(&self, line: &str) -> Command {
        let mut ssh = self.lab.inside("ssh");
        ssh.args(self.login()).arg(line);
        ssh
    }

    fn ssh(&self, line: &str) -> Run {
        Run::of(&mut self.command(line))
    }
}

impl Drop for Machine<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            stage(&self.ssh("systemctl --failed; journalctl -b -n 150 --no-pager").stdout);
        }
        let _ = self.qemu.kill().and_then(|()| self.qemu.wait());
    }
}

fn lab_with_no_hosts(name: &str) -> Option<Lab> {
    let lab = Lab::up(name, &["--control-planes", "1", "--bare"])?;
    lab.stop("cp1");
    Some(lab)
}

#[test]
#[ignore = "needs qemu-system-x86, and takes ten minutes"]
fn a_real_server_is_installed_and_comes_back_from_a_reboot() {
    let Some(lab) = lab_with_no_hosts("machine") else { return };
    let machine = Machine::boot(&lab, &[]);
    stage("booted");
    let state =
        "stat -fc %T /sys/fs/cgroup; wc -l </proc/swaps; lsmod | grep -cE '^(ip_vs|br_netfilter|overlay|nf_conntrack) '
        command -v ipset || echo none";
    assert_eq!(machine.ssh(state).ok(), "cgroup2fs\n2\n0\nnone");

    let inventory = lab.inventory_with("machine.yaml", |spec| {
        let roles = ["control-plane", "etcd", "worker"];
        spec["hosts"] = json!([{"name": "server", "address": ADDRESS, "roles": roles}]);
        spec["ssh"] = json!({
            "user": "admin",
            "sudoPassword": "open sesame",
            "privateKey": machine.dir.join("key"),
            "knownHostsFile": lab.scratch.path().join("known_hosts"),
            "args": ["-F", "/dev/null"],
        });
        // None of the lab's allowances.
        spec["kubelet"] = json!({});
        spec["kubeProxy"] = json!({});
        spec["rollout"]["healthTimeoutSeconds"] = PATIENCE.into();
    });
    lab.change(&["apply", "-i", &inventory]).exits(0).says("nftables");
    lab.renew_kubeconfig(&["-i", &inventory]);
    lab.apply_manifest(WEB);
    eventually("the Service to answer", PATIENCE, || machine.ssh("curl -sfm 5 10.233.0.80"));
    machine.ssh("nft list table ip kube-proxy").says("10.233.0.80");
    assert_eq!(machine.ssh("systemctl show -p NRestarts --value kube-proxy").ok(), "0");

    stage("IPVS");
    let input = ["-i", &inventory, "--set", "kubeProxy.mode=ipvs"];
    lab.change(&[&["apply"], &input[..]].concat()).exits(0).says("install ipset");

    let assert_working = || {
        assert_eq!(machine.ssh(state).ok(), "cgroup2fs\n1\n4\n/usr/sbin/ipset");
        for target in ["10.233.0.80", "10.77.0.50:30080"] {
            eventually("the Service to answer", PATIENCE, || machine.ssh(&format!("curl -sfm 5 {target}")));
        }
        // 10.233.0.80:80, as IPVS lists it.
        machine.ssh("cat /proc/net/ip_vs").says("0AE90050:0050");
        let in_pod = "cat /proc/1/attr/current; nslookup -type=a web.default.svc.cluster.local";
        let seen = eventually("a pod to resolve a name", PATIENCE, || {
            lab.kubectl(&["exec", "deployment/web", "--", "sh", "-ec", in_pod])
        });
        assert!(
            seen.contains("cri-containerd.apparmor.d (enforce)") && seen.contains("10.233.0.80"),
            "{seen}"
        );
        machine.ssh("cat /var/lib/kubelet/config.yaml").says("/run/systemd/resolve/resolv.conf");
        lab.assert_settled(&input);
    };
    assert_working();

    stage("rebooting");
    let boot = machine.ssh("cat /proc/sys/kernel/random/boot_id").ok();
    machine.ssh("systemctl reboot");
    eventually("another boot", PATIENCE, || {
        machine.ssh(&format!("! grep {boot} /proc/sys/kernel/random/boot_id"))
    });
    machine.wait_for_boot();
    assert_working();

    lab.change(&["reset", "-i", &inventory]).exits(0);
    assert_eq!(machine.ssh("pgrep 'kube|etcd|containerd|httpd'; grep -c TCP /proc/net/ip_vs").stdout, "0\n");
}

#[test]
#[ignore = "needs qemu-system-x86, and takes a quarter of an hour"]
fn a_newcomers_machine_with_cgroup_v2_runs_a_lab_from_servers_in_upstreams_layouts() {
    let Some(lab) = lab_with_no_hosts("newcomer") else { return };
    let fixture = |name: &str| format!("{}/tests/fixtures/machine/{name}", env!("CARGO_MANIFEST_DIR"));
    let state = std::fs::read_to_string(format!("/var/lib/keelson-lab/{}/lab.json", lab.name)).unwrap();
    let state: serde_json::Value = serde_json::from_str(&state).unwrap();
    let mut disk = Command::new("unshare");
    disk.args(["--mount", "sh", &fixture("newcomer-disk.sh"), KEELSON, state["image"].as_str().unwrap()]);
    Run::of(disk.current_dir(lab.scratch.path())).exits(0);
    let machine = Machine::boot(&lab, &[&lab.scratch.path().join("cache.disk")]);
    let prepare = "install /dev/stdin /usr/local/bin/keelson && mount -m /dev/vdc /var/cache/keelson/lab";
    Run::of(machine.command(prepare).stdin(Stdio::from(std::fs::File::open(KEELSON).unwrap()))).exits(0);

    // The servers hold distributions' builds, whose versions are not Keelson's defaults.
    let up = format!(
        r#"cat >/root/lock && keelson lab up --control-planes 1 --workers 2 --set rollout.healthTimeoutSeconds={PATIENCE} \
        --set artifacts.mirror=http://127.0.0.1:8080 --set artifacts.lock=/root/lock \
        --set 'artifacts.registries=[{{name: registry.k8s.io, server: "http://127.0.0.1:5000"}}]' \
        --set etcd.version=3.5.16 --set containerd.version=1.7.24 --set containerd.runcVersion=1.1.5 \
        --set network.cniPluginsVersion=1.3.0 --set dns.version=1.8.4"#
    );
    let mut served = lab.inside("sh");
    served.arg(fixture("upstream.sh")).arg(lab.artifacts()).arg("ssh");
    served.args(["-R8080:127.0.0.1:8080", "-R5000:127.0.0.1:5000"]).args(machine.login()).arg(up);
    let up = Run::of(served.current_dir(lab.scratch.path()));
    stage(&up.exits(0).says("is up to date").says("10 downloads").stderr);

    machine.ssh("keelson lab ssh w2 -- cat /sys/fs/cgroup/kubepods.slice/cgroup.controllers").says("memory");
    // The default proxy mode, on a kernel that had loaded nothing for it.
    machine.ssh("keelson lab ssh w1 -- nft list table ip kube-proxy").says("kube-dns");
    stage(&machine.ssh("keelson lab exec -- keelson check --wait 120").exits(0).stdout);
    // The hosts must leave the machine's own swap alone.
    assert_eq!(machine.ssh("wc -l </proc/swaps").ok(), "2");
    let groups = || machine.ssh("find /sys/fs/cgroup -name '*keelson*'").ok();
    assert_ne!(groups(), "");
    machine.ssh("keelson lab down").exits(0);
    assert_eq!(groups(), "");
}
