//! Running the user's commands in a lab's network.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::lab::Lab;
use crate::system::{create_folder, read, set_mode, unshared, write};
use crate::topology::Topology;

const ENTER: &str = include_str!("shell/enter.sh");
const KUBECTL: &str = include_str!("shell/kubectl.sh");

/// No proxy can be reached from a lab.
const PROXY_VARIABLES: [&str; 6] =
    ["http_proxy", "https_proxy", "all_proxy", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"];

/// What `lab exec` gives to every command.
/// An empty variable is removed, so that the caller's own does not apply to the lab.
pub type Variables = Vec<(String, String)>;

impl Lab {
    pub(crate) fn key(&self) -> PathBuf {
        self.folder.join("key")
    }

    pub(crate) fn known_hosts(&self) -> PathBuf {
        self.folder.join("known_hosts")
    }

    pub(crate) fn ssh_config(&self) -> PathBuf {
        self.folder.join("ssh_config")
    }

    pub(crate) fn write_client_files(&self, topology: &Topology) -> Result<()> {
        let (mut hosts, mut known_hosts) = ("127.0.0.1 localhost\n::1 localhost\n".to_owned(), String::new());
        for machine in &topology.machines {
            let names: Vec<_> = std::iter::once(&machine.name).chain(&machine.ssh_name).cloned().collect();
            hosts += &format!("{} {}\n", machine.ssh_address, names.join(" "));
            let key = read(&self.folder.join("hosts").join(&machine.name).join("ssh_host_ed25519_key.pub"))?;
            let addresses = machine.interfaces.iter().flat_map(|interface| &interface.addresses);
            for name in addresses.map(|address| address.addr().to_string()).chain(names) {
                known_hosts += &match machine.ssh_port {
                    22 => format!("{name} {key}"),
                    port => format!("[{name}]:{port} {key}"),
                };
            }
        }
        let ssh_config = format!(
            "User root\nIdentityFile {}\nIdentitiesOnly yes\nUserKnownHostsFile {}\n",
            self.key().display(),
            self.known_hosts().display()
        );
        ["etc", "bin", "libexec"].iter().try_for_each(|name| create_folder(&self.folder.join(name)))?;
        write(&self.folder.join("etc/hosts"), hosts)?;
        write(&self.folder.join("etc/resolv.conf"), "nameserver 127.0.0.1\n")?;
        write(&self.known_hosts(), known_hosts)?;
        write(&self.ssh_config(), ssh_config)?;
        write(&self.folder.join("bin/kubectl"), KUBECTL)?;
        set_mode(&self.folder.join("bin/kubectl"), 0o755)
    }

    /// Makes this program the lab's kubectl. A download is copied, since it is not executable where it is cached.
    pub fn provide_kubectl(&self, program: &Path) -> Result<()> {
        if nix::unistd::access(program, nix::unistd::AccessFlags::X_OK).is_ok() {
            return self.link_program("libexec/kubectl", program);
        }
        let copy = self.folder.join("libexec/kubectl");
        fs::copy(program, &copy).with_context(|| format!("cannot copy {}", program.display()))?;
        set_mode(&copy, 0o755)
    }

    fn link_program(&self, name: &str, program: &Path) -> Result<()> {
        let link = self.folder.join(name);
        if fs::read_link(&link).is_ok_and(|target| target == program) {
            return Ok(());
        }
        let new = link.with_extension(std::process::id().to_string());
        (symlink(program, &new).and_then(|()| fs::rename(&new, &link)))
            .with_context(|| format!("cannot create {}", link.display()))
    }

    /// Starts a command line whose program runs in the lab's network.
    fn in_network(&self, program: &Command) -> Command {
        let mut command = Command::new("nsenter");
        command.arg(format!("--net={}", self.network.path().display()));
        command.arg(program.get_program()).args(program.get_args());
        command
    }

    /// A command that runs `program` in the lab's network, with the lab's settings.
    pub fn exec(&self, program: impl AsRef<OsStr>) -> Result<Command> {
        let variables = self.state()?.variables;
        self.link_program("bin/keelson", &std::env::current_exe()?)?;
        let mut path = OsString::from(self.folder.join("bin"));
        path.extend(std::env::var_os("PATH").into_iter().flat_map(|rest| [":".into(), rest]));

        let mut command = self.in_network(unshared("--mount", ENTER).arg(&self.folder).arg(program));
        command.env("PATH", path).env("KEELSON_LAB", &self.name);
        command.env("KUBECONFIG", self.folder.join("kubeconfig"));
        command.env("KUBECACHEDIR", self.folder.join("kubectl-cache"));
        for name in PROXY_VARIABLES {
            command.env_remove(name);
        }
        for (name, value) in variables {
            if value.is_empty() {
                command.env_remove(name)
            } else {
                command.env(name, value)
            };
        }
        Ok(command)
    }

    /// A command that runs `words` on a host as root. One word is a shell command line, and several
    /// are a program and its exact arguments.
    pub fn ssh(&self, host: &str, words: &[String]) -> Result<Command> {
        let topology = self.state()?.topology;
        let machine = &topology.machines[topology.position(host)?];
        ensure!(
            self.host(host).is_running()?,
            "lab host {host} is off; `{} {host}` boots it",
            self.command_line("start")
        );
        let mut ssh = Command::new("ssh");
        ssh.arg("-F").arg(self.ssh_config()).args(["-p", &machine.ssh_port.to_string()]);
        // Nobody else is on this network, and a host whose key was changed must stay within reach.
        ssh.args(["-oStrictHostKeyChecking=no", "-oUserKnownHostsFile=/dev/null", "-oLogLevel=ERROR"]);
        ssh.args(["-oKexAlgorithms=curve25519-sha256", "-oBatchMode=yes", "-oConnectTimeout=10"]);
        ssh.args(["--", &machine.ssh_address.to_string()]);
        match words {
            [] | [_] => ssh.args(words),
            _ => ssh.arg(shlex::try_join(words.iter().map(String::as_str))?),
        };
        Ok(self.in_network(&ssh))
    }
}
