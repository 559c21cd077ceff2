//! The tutorial and the how-to pages, run as they are written.
//!
//! In a page, each line of an `sh` block is run, and must succeed unless it ends with `# exits with N`. A `yaml`
//! block is `cluster.yaml`, a `diff` block is an edit of it, and `<!-- lab stop cp2 -->` happens to a host.

use std::fs;
use std::path::Path;

use crate::harness::{Lab, Run, Turn};
use crate::workload::stage;

/// What the reader has that the pages take for granted: an SSH key that the hosts know, and a keyboard.
/// The lab's own variables go, or they would do the work of the pages' commands.
const READER: &str = r#"
    lab=${KUBECONFIG%/*}
    unset KUBECONFIG KEELSON_INVENTORY
    KEELSON_SET=$(printf '%s\n' "$KEELSON_SET" | grep -vE '^(kubernetes.version|hooks)=')
    ssh() { command ssh -F "$lab/ssh_config" "$@"; }
    ssh-keygen() { command ssh-keygen -f "$lab/known_hosts" "$@"; }
    keelson() {
      if [ "$1" = restore ]; then answer=prod; else answer=yes; fi
      yes $answer | command keelson "$@"
    }"#;

const SPARE_HOST: &str = "  - {name: cp4, address: 192.0.2.14, roles: [control-plane, etcd, worker]}\n";

enum Part {
    Command(String),
    Inventory(String),
    Edit(Vec<String>),
    Event(String),
}

fn parts_of(page: &str) -> Vec<Part> {
    let text = fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("docs").join(page)).unwrap();
    let (mut parts, mut lines) = (Vec::new(), text.lines());
    while let Some(line) = lines.next() {
        if let Some(event) = line.strip_prefix("<!-- lab ").and_then(|rest| rest.strip_suffix(" -->")) {
            parts.push(Part::Event(event.into()));
        } else if let Some(language) = line.strip_prefix("```") {
            let block = lines.by_ref().take_while(|line| *line != "```").map(String::from);
            match (language, block.collect::<Vec<_>>()) {
                ("sh", commands) => parts.extend(commands.into_iter().map(Part::Command)),
                ("yaml", file) => parts.push(Part::Inventory(file.join("\n") + "\n")),
                ("diff", edit) => parts.push(Part::Edit(edit)),
                ("text", _) => {}
                (other, _) => panic!("{page} has a block of {other:?}, which would not be run"),
            }
        }
    }
    parts
}

struct Reader {
    lab: Lab,
    exports: String,
    _turn: Turn,
}

impl Reader {
    /// Boots the tutorial's servers and a spare one, and follows the tutorial with this version of Kubernetes.
    fn after_the_tutorial(name: &str, version: &str) -> Option<Self> {
        let (_turn, lab) = (Turn::take()?, Lab::named(name));
        let mut parts = parts_of("tutorial.md");
        let inventory = parts.iter_mut().find_map(|part| match part {
            Part::Inventory(text) => Some(text),
            _ => None,
        });
        let inventory = inventory.unwrap();
        *inventory = inventory.replace("1.34.3", version);
        let servers = lab.write("servers.yaml", &format!("{inventory}{SPARE_HOST}"));
        lab.run("up", &["--bare", "-i", &servers]).exits(0);
        let mut reader = Self { lab, exports: String::new(), _turn };
        reader.follow(parts);
        reader.shell("kubectl create secret generic kept --from-literal=key=precious").exits(0);
        Some(reader)
    }

    fn shell(&self, line: &str) -> Run {
        let script = format!("{READER}\n{}{line}", self.exports);
        Run::of(self.lab.inside("bash").args(["-c", &script]).current_dir(self.lab.scratch.path()))
    }

    fn follow(&mut self, parts: Vec<Part>) {
        for part in parts {
            match part {
                Part::Command(line) if line.starts_with("export ") => self.exports += &(line + "\n"),
                Part::Command(line) => {
                    let code = line.split_once("# exits with ").map_or(0, |(_, code)| code.parse().unwrap());
                    let run = self.shell(&line);
                    stage(&format!("$ {line}\n{}{}", run.stdout, run.stderr));
                    run.exits(code);
                }
                Part::Inventory(text) => drop(self.lab.write("cluster.yaml", &text)),
                Part::Edit(lines) => self.edit(&lines),
                Part::Event(words) => {
                    let words: Vec<_> = words.split(' ').collect();
                    self.lab.run(words[0], &words[1..]).exits(0);
                }
            }
        }
    }

    fn edit(&self, diff: &[String]) {
        let without = |mark: char| -> String {
            diff.iter()
                .filter(|line| !line.starts_with(mark))
                .map(|line| format!("{}\n", &line[1..]))
                .collect()
        };
        let (before, after) = (without('+'), without('-'));
        let file = fs::read_to_string(self.lab.scratch.path().join("cluster.yaml")).unwrap();
        assert!(file.contains(&before), "no\n{before}in\n{file}");
        self.lab.write("cluster.yaml", &file.replacen(&before, &after, 1));
    }

    /// Checks the Nodes and their versions, that nothing is left to do, and that the data survived.
    #[track_caller]
    fn ends_with(&self, names: [&str; 3], version: &str) {
        let each = "{range .items[*]}{.metadata.name}={.status.nodeInfo.kubeletVersion} {end}";
        let nodes = self.shell(&format!("kubectl get nodes -o 'jsonpath={each}'")).ok();
        assert_eq!(nodes, names.map(|name| format!("{name}=v{version}")).join(" "));
        self.shell("keelson plan --check").exits(0);
        assert_eq!(
            self.shell("kubectl get secret kept -o 'jsonpath={.data.key}' | base64 -d").ok(),
            "precious"
        );
    }
}

#[test]
#[ignore = "takes two minutes"]
fn the_tutorial_and_then_an_upgrade_and_its_undoing() {
    let Some(mut reader) = Reader::after_the_tutorial("upgrade-page", "1.33.4") else { return };
    let mut upgrade = parts_of("upgrade.md");
    let last_edit = upgrade.iter().rposition(|part| matches!(part, Part::Edit(_))).unwrap();
    let undoing = upgrade.split_off(last_edit);
    reader.follow(upgrade);
    reader.ends_with(["cp1", "cp2", "cp3"], "1.34.3");
    reader.follow(undoing);
    reader.ends_with(["cp1", "cp2", "cp3"], "1.33.4");
}

#[test]
#[ignore = "takes two minutes"]
fn the_tutorial_and_then_replacing_dead_control_planes() {
    let Some(mut reader) = Reader::after_the_tutorial("replace-page", "1.34.3") else { return };
    reader.follow(parts_of("replace-control-plane.md"));
    reader.ends_with(["cp1", "cp2", "cp4"], "1.34.3");
}

#[test]
#[ignore = "takes two minutes"]
fn the_tutorial_and_then_recovering_from_a_lost_quorum() {
    let Some(mut reader) = Reader::after_the_tutorial("quorum-page", "1.34.3") else { return };
    reader.follow(parts_of("lost-quorum.md"));
    reader.ends_with(["cp1", "cp2", "cp3"], "1.34.3");
}

/// A Ceph monitor that knows the host cp3, and an Alertmanager, on the lab's loopback address.
const HOOKS_SERVERS: &str = r#"
    printf '[global]\nfsid = %s\nmon host = v2:127.0.0.1:3300\nmon data = %s/mon\nrun dir = %s\nlog file = /dev/null\n' \
      "$(cat /proc/sys/kernel/random/uuid)" "$PWD" "$PWD" >ceph.conf
    printf 'auth %s required = none\n' cluster service client >>ceph.conf
    printf 'mon data avail crit = 0\nmon cluster log file = /dev/null\n' >>ceph.conf
    echo '{route: {receiver: nobody}, receivers: [{name: nobody}]}' >alertmanager.yml
    ceph-mon --mkfs -i a --public-addr v2:127.0.0.1:3300 || exit
    ceph-mon -f -i a >mon.log 2>&1 &
    prometheus-alertmanager --config.file alertmanager.yml --storage.path . --cluster.listen-address '' \
      --web.listen-address 127.0.0.1:9093 >alertmanager.log 2>&1 &
    ceph --connect-timeout 30 osd crush add-bucket cp3 host"#;

#[test]
#[ignore = "needs Debian's ceph-mon, ceph-common and prometheus-alertmanager"]
fn the_tutorial_and_then_patching_the_hosts() {
    let Some(mut reader) = Reader::after_the_tutorial("patch-page", "1.34.3") else { return };
    reader.exports += "export CEPH_CONF=$PWD/ceph.conf\n";
    reader.shell(HOOKS_SERVERS).exits(0);
    reader.follow(parts_of("maintenance.md"));
    reader.ends_with(["cp1", "cp2", "cp3"], "1.34.3");
    assert_eq!(reader.shell("amtool silence query --quiet").ok(), "");
    reader.shell("amtool silence query --expired").says("reboot").says("maintenance");
    assert!(!reader.shell("ceph osd dump --format json").ok().contains("noout"));
}
