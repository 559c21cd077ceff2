//! Patch day: every host reboots under load, once undisturbed and once with all that can go wrong.

use std::process::{Child, Stdio};

use nix::sys::signal::SIGKILL;
use serde_json::{Value, json};

use crate::harness::Lab;
use crate::workload::{signal, stage};

const HOSTS: [&str; 5] = ["cp1", "cp2", "cp3", "w1", "w2"];
const CLIENTS: &str = include_str!("../fixtures/cluster/outside-clients.sh");
/// In front of the real one, for one call: a reboot becomes a power-off.
const STAY_OFF: &str =
    "#!/bin/sh\n[ \"$1\" != reboot ] || { rm \"$0\"; set -- poweroff; }\nexec /bin/systemctl \"$@\"\n";
const COMMAND: &str = "sleep 1; echo $KEELSON_REASON >>/root/ran; echo patched $KEELSON_HOST";

#[test]
fn nothing_is_lost_through_a_rolling_reboot() {
    let Some(lab) = Lab::up("roll", &["--control-planes", "3", "--workers", "2"]) else { return };
    lab.start_web();
    let clients = Clients::start(&lab);
    let inventory = with_hooks(&lab, "hooks.yaml", |_| ());
    reboot_all(&lab, &inventory);
    roll_with_mishaps(&lab, &inventory);
    clients.assert_unharmed();
    apply_outwaits_a_killed_runs_command(&lab);
    reboot_where_required(&lab, &inventory);
    keep_in_maintenance(&lab, &inventory);
}

fn with_hooks(lab: &Lab, file: &str, change: impl FnOnce(&mut Value)) -> String {
    let dir = lab.scratch.path().display();
    let note = |word| json!({"where": "operator", "run": format!("echo {word} $KEELSON_HOST $KEELSON_REASON >>{dir}/hooks")});
    let veto = json!({"where": "host", "run": "test ! -e /root/busy\necho fit", "timeoutSeconds": 20});
    lab.inventory_with(file, |spec| {
        spec["hooks"] = json!({"beforeHost": [veto, note("before")], "afterHost": [note("after")]});
        change(spec);
    })
}

/// What the hooks have noted since the last call.
fn hooks(lab: &Lab) -> String {
    let text = std::fs::read_to_string(lab.scratch.path().join("hooks")).unwrap_or_default();
    lab.write("hooks", "");
    text.trim().replace('\n', ", ")
}

fn boots(lab: &Lab) -> [String; 5] {
    HOSTS.map(|host| lab.ssh(host, "cat /proc/sys/kernel/random/boot_id").stdout)
}

#[track_caller]
fn assert_rebooted(lab: &Lab, before: &[String; 5], expected: &[&str]) {
    let changed = HOSTS.into_iter().zip(before.iter().zip(boots(lab))).filter(|(_, (old, new))| *old != new);
    assert_eq!(Vec::from_iter(changed.map(|(host, _)| host)), expected);
}

fn cordoned(lab: &Lab) -> String {
    lab.kubectl(&["get", "nodes", "-o", "jsonpath={.items[?(@.spec.unschedulable)].metadata.name}"]).ok()
}

fn reboot_all(lab: &Lab, inventory: &str) {
    let (before, status) = (boots(lab), lab.keelson(&["status", "-o", "json"]).json());
    lab.keelson(&["reboot", "-i", inventory]).exits(2).says("test ! -e /root/busy").says("reboots 5 hosts");
    assert_eq!(hooks(lab), "", "a plan that is not confirmed runs no hook");
    lab.change(&["reboot", "-i", inventory]).exits(0).says("w1 │ fit");
    assert_rebooted(lab, &before, &HOSTS);
    let mut order = HOSTS;
    order[..3].sort_by_key(|host| status["etcdLeader"] == *host);
    assert_eq!(hooks(lab), order.map(|host| format!("before {host} reboot, after {host} reboot")).join(", "));
    assert_eq!(cordoned(lab), "");
}

fn roll_with_mishaps(lab: &Lab, inventory: &str) {
    let roll = |more: &[&str]| {
        let run =
            lab.keelson(&[&["roll", "-y", "--reboot", "-i", inventory], more, &["--", COMMAND]].concat());
        stage(&run.stderr);
        run
    };
    let before = boots(lab);
    stage("the run is killed in the middle of the second host's command");
    let arguments = ["roll", "--reboot", "-i", inventory, "--", COMMAND];
    let is_last_before_it = |line: &str| line.contains("hand over etcd's leadership");
    assert!(lab.interrupt(&arguments, 2, is_last_before_it, |id| {
        std::thread::sleep(std::time::Duration::from_millis(700));
        signal(id, SIGKILL);
    }));

    stage("a hook says no");
    lab.ssh("w1", "touch busy").exits(0);
    roll(&[])
        .exits(1)
        .says("going on with the rollout")
        .says("w1: run hooks.beforeHost.0 on the host: it ended with status 1");
    assert_rebooted(lab, &before, &HOSTS[..3]);
    assert_eq!(cordoned(lab), "");

    stage("a host stays off");
    lab.ssh_with_input("w1", "rm busy; install /dev/stdin /usr/local/sbin/systemctl", STAY_OFF).exits(0);
    roll(&["--set", "rollout.rebootTimeoutSeconds=12"]).exits(1).says("w1 did not come back from its reboot");
    roll(&[]).exits(1).says("cannot reach w1, so no other host goes down");
    assert_rebooted(lab, &before, &HOSTS[..4]);
    lab.start("w1");
    hooks(lab);
    roll(&[]).exits(0).says("w2 │ patched w2");
    assert_eq!(hooks(lab), "after w1 roll, before w2 roll, after w2 roll");
    assert_rebooted(lab, &before, &HOSTS);
    assert_eq!(HOSTS.map(|host| lab.ssh(host, "cat ran").ok()), ["roll"; 5]);
}

fn apply_outwaits_a_killed_runs_command(lab: &Lab) {
    stage("apply follows a run that was killed in the middle of a command");
    let command = "touch /root/begun; until [ -e /root/go ]; do sleep 0.1; done; sleep 6; touch /root/ended";
    let arguments = ["roll", "--limit", "w2", "--", command];
    assert!(lab.interrupt(
        &arguments,
        1,
        |line| line.contains("drain"),
        |id| {
            lab.ssh("w2", "until [ -e begun ]; do sleep 0.1; done").exits(0);
            signal(id, SIGKILL);
        }
    ));
    lab.keelson(&["plan"]).exits(0).says("w2 still runs an earlier rollout's command");
    lab.ssh("w2", "touch go").exits(0);
    lab.change(&["apply"]).exits(0).says("w2: wait for the earlier command to end");
    lab.ssh("w2", "test -e ended").exits(0);
    assert_eq!(cordoned(lab), "");
}

fn reboot_where_required(lab: &Lab, inventory: &str) {
    let reboot = ["reboot", "--if-required", "-i", inventory, "--set", "rollout.drainTimeoutSeconds=2"];
    lab.change(&reboot).exits(0).says("No host needs a reboot");
    assert_eq!(hooks(lab), "");

    stage("a budget blocks the drain of the one host that needs a reboot");
    let keep = |pods: u8| {
        lab.kubectl(&["patch", "pdb", "web", "-p", &json!({"spec": {"minAvailable": pods}}).to_string()])
            .exits(0)
    };
    keep(2);
    lab.ssh("w1", "touch /run/reboot-required").exits(0);
    let run = lab.change(&reboot).exits(1).says("w1 │ the drain waits for pod default/web-");
    run.says("disruption budget web");
    assert_eq!((hooks(lab), cordoned(lab)), ("before w1 reboot, after w1 reboot".into(), String::new()));
    keep(1);
}

fn keep_in_maintenance(lab: &Lab, inventory: &str) {
    let away = with_hooks(lab, "away.yaml", |spec| spec["hosts"][2]["maintenance"] = true.into());
    lab.change(&["apply", "-i", &away]).exits(0).says("cp3 │ fit");
    assert_eq!((hooks(lab), cordoned(lab)), ("before cp3 maintenance".into(), "cp3".into()));
    lab.stop("cp3");
    lab.keelson(&["plan", "--check", "-i", &away]).exits(0).says("1 host in maintenance");
    lab.change(&["reboot", "-i", &away])
        .exits(1)
        .says("would cost etcd its quorum, since cp3 is in maintenance");
    lab.keelson(&["status", "-i", &away]).exits(0).says("in maintenance");
    lab.start("cp3");
    lab.change(&["apply", "-i", inventory]).exits(0);
    assert_eq!((hooks(lab), cordoned(lab)), ("after cp3 maintenance".into(), String::new()));
    lab.assert_settled(&["-i", inventory]);
}

/// A writer and a caller of the web Service, outside the cluster since every host reboots.
struct Clients<'a> {
    lab: &'a Lab,
    jobs: [Child; 2],
}

impl<'a> Clients<'a> {
    fn start(lab: &'a Lab) -> Self {
        lab.write("token", &lab.writer_token());
        lab.write("ca.crt", &lab.ssh("cp1", "cat /etc/kubernetes/pki/ca.crt").ok());
        let (script, inventory) = (lab.write("clients.sh", CLIENTS), lab.inventory());
        let address = |index: usize| inventory["hosts"][index]["address"].as_str().unwrap();
        let start = |job: &str| {
            let mut command = lab.inside("sh");
            command.args([script.as_str(), job]).args([0, 1, 2].map(address)).current_dir(lab.scratch.path());
            command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
        };
        Self { lab, jobs: ["write", "call"].map(start) }
    }

    fn assert_unharmed(mut self) {
        self.lab.write("stop", "");
        for job in &mut self.jobs {
            assert!(job.wait().unwrap().success());
        }
        let log = |job: &str| std::fs::read_to_string(self.lab.scratch.path().join(job)).unwrap();
        let (writes, calls) = (log("write.log"), log("call.log"));
        let refused: Vec<_> = writes.lines().filter(|line| !line.starts_with("201")).collect();
        assert!(refused.is_empty(), "no API server took these: {refused:?}");
        self.lab.assert_none_lost(&writes, &calls);
    }
}
