//! The debug log of a real install, which handles every key that a cluster has.

use crate::harness::{Lab, Run};

#[test]
fn an_install_logs_its_work_with_no_secret_and_runs_leave_no_sockets() {
    let Some(lab) = Lab::up("debug-log", &["--bare", "--control-planes", "1"]) else { return };
    let mut apply = lab.inside("keelson");
    apply.args(["apply", "--yes"]).env("KEELSON_LOG", "debug");
    for assignment in [
        "ssh.user=lab",
        "ssh.sudoPassword=xq-sudo",
        "artifacts.registries=[{name: registry.example.com, username: me, password: xq-registry}]",
        "addons.keys.objects=[{apiVersion: v1, kind: Secret, metadata: {name: a}, stringData: {a: xq-object}}]",
    ] {
        apply.args(["--set", assignment]);
    }
    let log = Run::of(&mut apply).exits(0).stderr;
    for kind in ["Z script ", "Z API "] {
        let is_whole = |line: &str| line.contains(kind) && line.contains(" host=") && line.contains(" ms=");
        assert!(log.lines().any(is_whole), "no {kind:?} in {log}");
    }

    let keys = lab.ssh("cp1", "cat /var/lib/keelson/keyring.json $(find /etc/kubernetes -name '*.key')").ok();
    let is_base64 = |letter: char| letter.is_ascii_alphanumeric() || "+/".contains(letter);
    let pieces: Vec<_> = keys.split(|letter| !is_base64(letter)).filter(|piece| piece.len() >= 40).collect();
    assert!(pieces.len() > 20);
    // The last two are `xq-` and `-----BEGIN` in base64.
    for secret in pieces.into_iter().chain(["xq-", "PRIVATE KEY", "eHEt", "LS0tLS1CRUdJ"]) {
        assert!(!log.contains(secret), "{secret} is in {log}");
    }
    assert_runs_leave_no_sockets(&lab);
}

fn assert_runs_leave_no_sockets(lab: &Lab) {
    // Its third argument is the control socket.
    let spy = lab.write("ssh", "#!/bin/sh\necho \"${3%/*}\" >>\"$0.dirs\"\nexec /usr/bin/ssh \"$@\"\n");
    let runs = r#"chmod +x "$0"; export PATH="${0%/*}:$PATH"; for _ in 1 2 3 4 5; do keelson plan; keelson exec -- true; done"#;
    lab.exec(&["sh", "-ec", runs, &spy]).exits(0);
    let dirs = std::fs::read_to_string(format!("{spy}.dirs")).unwrap();
    assert!(dirs.lines().count() >= 10);
    for dir in dirs.lines() {
        assert!(dir.starts_with("/tmp/keelson-") && !std::fs::exists(dir).unwrap(), "{dir} is left");
    }
}
