//! Changes that break a host while all of its probes pass.

use crate::harness::Lab;
use crate::workload::stage;

pub fn stop_at_the_first_host(lab: &Lab) {
    for (assignment, host, cause) in [
        (
            "kubernetes.controllerManager.extraArgs.cluster-signing-cert-file=/typo.crt",
            "cp1",
            "open /typo.crt",
        ),
        ("kubernetes.apiServer.extraArgs.api-audiences=typo", "cp1", "refuses running pods' tokens"),
        ("system.sysctls.\"net.ipv4.ip_forward\"=\"0\"", "w1", "its pods' traffic does not pass"),
    ] {
        stage(assignment);
        let limit = if host == "w1" { "w1,w2" } else { "all" };
        let run = lab.change(&[
            "apply",
            "--set",
            assignment,
            "--limit",
            limit,
            "--set",
            "rollout.healthTimeoutSeconds=15",
        ]);
        let run = run
            .exits(1)
            .says(&format!("{host}: prove that it works:"))
            .says(cause)
            .says("put back as it was");
        assert_eq!(run.stderr.matches("write files").count(), 1, "{run}");
        assert_eq!(
            lab.ssh(host, "grep -rl typo /etc/systemd/system; sysctl -n net.ipv4.ip_forward").ok(),
            "1"
        );
    }
    lab.assert_settled(&[]);
    lab.wait_until_healthy(&[]);
    let made = lab.kubectl(&["get", "pods,services,deployments", "-A", "-l", "keelson/proof", "-o", "name"]);
    assert_eq!(made.ok(), "");
}
