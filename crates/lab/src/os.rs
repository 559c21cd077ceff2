//! The systems that a lab's hosts can run.

use std::fmt;
use std::str::FromStr;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Os {
    Debian11,
    #[default]
    Debian12,
    Debian13,
    Debian14,
}

impl Os {
    const ALL: [Self; 4] = [Self::Debian11, Self::Debian12, Self::Debian13, Self::Debian14];

    pub(crate) fn suite(self) -> &'static str {
        ["bullseye", "bookworm", "trixie", "forky"][self as usize]
    }

    /// The spec's fields and the versions that conda-forge and Debian have, in build-binaries.sh's order.
    pub(crate) fn packaged_versions(self) -> [(&'static str, &'static str); 5] {
        let [etcd, containerd, runc] =
            if self == Self::Debian14 { ["3.5.30", "2.1.9", "1.3.6"] } else { ["3.5.16", "1.7.24", "1.1.5"] };
        [
            ("etcd.version", etcd),
            ("containerd.version", containerd),
            ("containerd.runcVersion", runc),
            ("network.cniPluginsVersion", "1.3.0"),
            ("dns.version", "1.8.4"),
        ]
    }

    /// Whether upstream's ordinary containerd needs a newer C library.
    pub fn has_old_libc(self) -> bool {
        self == Self::Debian11
    }
}

impl fmt::Display for Os {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "debian-{}", 11 + *self as usize)
    }
}

impl FromStr for Os {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let known = Self::ALL.into_iter().find(|os| os.to_string() == text);
        known.ok_or_else(|| format!("choose from {}", Self::ALL.map(|os| os.to_string()).join(", ")))
    }
}
