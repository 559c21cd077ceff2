//! What can be downloaded, from where and with which checksum: the embedded data under the spec's overrides.
//! It does no I/O, so that the planner can use it.

mod address;
mod binary;
mod needs;
mod pins;
mod releases;

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::LazyLock;

use keelson_problem::{Problem, Problems};
use keelson_spec::{
    AddonFile, Arch, Artifacts, Download, ImageName, ListedChart, Plugin, Sha256, Spec, Tool, Version,
    WebAddress,
};
use serde::{Deserialize, Serialize};

use self::address::without_login;
pub use self::address::{layout_path, without_secrets};
pub use self::binary::Binary;
pub use self::needs::Needs;
pub use self::pins::Pins;
pub use self::releases::end_of_support;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Data {
    support: BTreeMap<String, BTreeMap<String, String>>,
    releases: BTreeMap<String, Release>,
    pub files: BTreeMap<String, FileEntry>,
    images: BTreeMap<String, ImageEntry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Release {
    files: BTreeMap<String, Version>,
    #[serde(default)]
    former: BTreeMap<String, Version>,
    images: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FileEntry {
    pub url: String,
    pub sums: Option<String>,
    #[serde(default)]
    binaries: Vec<String>,
    version: Option<Version>,
    build_of: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ImageEntry {
    repos: Vec<String>,
    tag: Option<String>,
}

pub static DATA: LazyLock<Data> =
    LazyLock::new(|| toml::from_str(include_str!("../data/catalogue.toml")).expect("the catalogue is valid"));

static CHECKSUMS: LazyLock<HashMap<&str, &str>> = LazyLock::new(|| {
    let lines = include_str!("../data/SHA256SUMS").lines();
    lines.filter_map(|line| line.split_once("  ")).map(|(sum, path)| (path, sum)).collect()
});

/// One download, for one architecture.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct File {
    pub name: String,
    /// 0.0.0 for the user's own downloads.
    pub version: Version,
    pub arch: Arch,
    /// Never holds a login.
    #[serde(serialize_with = "serialize_url")]
    pub url: String,
    pub sha256: Option<String>,
    /// Upstream's host and path, which name the file in directories, mirrors, bundles and lock files.
    pub path: String,
    /// What to take from the archive. Empty if the file is used as it is.
    #[serde(skip)]
    pub binaries: Vec<String>,
    /// Whether it is taken with all its binaries, and not just the usual ones.
    #[serde(skip)]
    is_whole: bool,
    /// The name of the published checksum file beside it.
    #[serde(skip)]
    pub sums: Option<&'static str>,
    /// Where a chart is looked up. `url` then only stands for it.
    #[serde(skip)]
    pub listed: Option<ListedChart>,
}

fn serialize_url<S: serde::Serializer>(url: &str, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&without_secrets(url))
}

impl fmt::Debug for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({}, {:?})", self.name, without_secrets(&self.url), self.sha256)
    }
}

impl File {
    /// The directory on a host in which its binaries lie.
    pub fn dir(&self) -> String {
        let content = self.sha256.as_deref().map_or("unpinned", |sum| &sum[..8]);
        let extent = if self.is_whole { "-all" } else { "" };
        format!("/opt/keelson/{}/{}-{content}{extent}", self.name, self.version)
    }

    pub fn sums_beside(&self, own_name: &str) -> Option<String> {
        Some(self.sums?.replace("{file}", own_name))
    }

    pub fn path_of(&self, name: &str) -> String {
        format!("{}/{name}", self.dir())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Image {
    /// What pods and containerd call it.
    pub reference: String,
    /// The same before any move to another repository. This names it in bundles and lock files.
    pub upstream: ImageName,
    pub digest: Option<Sha256>,
}

/// The catalogue's name for the image that is, or once was, published there.
fn known_image(repository: &str) -> Option<&'static str> {
    let found = DATA.images.iter().find(|(_, entry)| entry.repos.iter().any(|repo| repo == repository));
    found.map(|(name, _)| name.as_str())
}

impl Image {
    pub fn name(&self) -> ImageName {
        self.reference.parse().expect("made from a valid name")
    }

    /// Whether it is Kubernetes' own or one of the catalogue's, where its makers publish it.
    pub fn is_public(&self) -> bool {
        let name = self.name();
        name.registry() == "registry.k8s.io" || known_image(name.repository()).is_some()
    }

    /// The kubelet looks an image up by its digest if the reference has one, and else by its tag.
    pub fn names_on_host(&self) -> Vec<String> {
        let name = self.name();
        let by_tag = name.tag().map(|tag| format!("{}:{tag}", name.repository()));
        by_tag
            .into_iter()
            .chain(self.digest.iter().map(|digest| format!("{}@{digest}", name.repository())))
            .collect()
    }
}

#[derive(Clone)]
pub struct Catalogue {
    settings: Artifacts,
    kubernetes: Version,
    release: &'static Release,
    /// Versions that the spec sets outside `artifacts`.
    versions: BTreeMap<&'static str, Version>,
    dns: Option<Version>,
    addon_files: Vec<AddonFile>,
    needs_every_cni_plugin: bool,
    static_containerd: Option<bool>,
    /// From the lock file, bundle or directory. These replace the embedded checksums.
    pub pinned: Pins,
    /// Checksums recorded at first use, by address. These only fill gaps.
    pub recorded: BTreeMap<String, Sha256>,
}

impl Catalogue {
    pub fn new(spec: &Spec) -> Result<Self, Problems> {
        let (settings, kubernetes) = (&spec.artifacts, spec.kubernetes.version);
        let release = DATA.releases.get(&format!("{}.{}", kubernetes.major, kubernetes.minor));
        let release = release
            .ok_or_else(|| Problem::new(format!("Kubernetes {kubernetes} is not in the catalogue")))?;
        let versions = [
            ("etcd", spec.etcd.version),
            ("containerd", spec.containerd.version),
            ("runc", spec.containerd.runc_version),
            ("cni-plugins", spec.network.cni_plugins_version),
            ("calicoctl", spec.network.calico.version),
            ("manifest-calico", spec.network.calico.version),
            ("manifest-calico-typha", spec.network.calico.version),
            ("manifest-canal", spec.network.calico.version),
            ("manifest-flannel", spec.network.flannel.version),
            ("manifest-multus", spec.network.multus.version),
        ];
        check(settings).or_ok(Self {
            settings: settings.clone(),
            kubernetes,
            release,
            versions: versions.into_iter().filter_map(|(name, version)| Some((name, version?))).collect(),
            dns: spec.dns.version,
            addon_files: spec.recipes().into_iter().flat_map(|recipe| recipe.files).collect(),
            // Where the user brings the networks, nothing says which plugins those call.
            needs_every_cni_plugin: spec.network.plugin == Plugin::None
                || spec.network.multus.enabled
                || settings.tools.contains(&Tool::CniPlugins),
            static_containerd: spec.containerd.static_binary,
            pinned: Pins::default(),
            recorded: BTreeMap::new(),
        })
    }

    /// Panics on a name that the catalogue lacks.
    pub fn file(&self, name: &str, arch: Arch) -> File {
        self.file_at(name, self.version(name), arch)
    }

    pub fn file_at(&self, name: &str, version: Version, arch: Arch) -> File {
        let entry = entry(name);
        let fill = |text: &str| filled(text, version, arch);
        let upstream = fill(&entry.url);
        let path = layout_path(&upstream);
        let url = without_login(
            &self
                .own_url(name)
                .map_or_else(|| self.mirrored(upstream, self.settings.mirror.as_ref()), |url| fill(&url)),
        );
        let stated = self
            .stated_checksum(name, arch)
            .or_else(|| self.own_build(entry.build_of.as_ref()?, version, arch));
        let is_whole = name == "cni-plugins" && self.needs_every_cni_plugin;
        File {
            name: entry.build_of.as_deref().unwrap_or(name).to_owned(),
            version,
            // A manifest is one file, whoever asks for it.
            arch: if entry.url.contains("{arch}") { arch } else { Arch::default() },
            sha256: self.checksum(stated, &path, &url),
            binaries: if is_whole {
                vec!["*".into()]
            } else {
                entry.binaries.iter().map(|binary| fill(binary)).collect()
            },
            is_whole,
            sums: entry.sums.as_deref(),
            listed: None,
            url,
            path,
        }
    }

    /// One of the user's own files, which a mirror of upstream would not hold.
    pub fn download(&self, download: &Download, arch: Arch) -> Option<File> {
        let written = without_login(&download.url.as_ref()?.expose().replace("{arch}", &arch.to_string()));
        let path = layout_path(&written);
        let url = without_login(&self.mirrored(written, None));
        let sha256 = self.checksum(download.sha256.as_ref().and_then(|sums| sums.of(arch)), &path, &url);
        let (name, version) = (download.name.to_string(), Version::new(0, 0, 0));
        Some(File {
            name,
            version,
            arch,
            url,
            sha256,
            path,
            binaries: Vec::new(),
            is_whole: false,
            sums: None,
            listed: None,
        })
    }

    /// A manifest or chart. A mirror of upstream holds those of the built-in add-ons.
    pub fn addon_file(&self, file: &AddonFile) -> File {
        let (path, mirror) = (layout_path(&file.url), file.version.and(self.settings.mirror.as_ref()));
        let url = without_login(&self.mirrored(file.url.clone(), mirror));
        let mut listed = file.listed.clone();
        if let Some(ListedChart::Repository { index, .. }) = &mut listed {
            *index = without_login(&self.mirrored(index.clone(), None));
        }
        File {
            name: file.name.clone(),
            version: file.version.unwrap_or(Version::new(0, 0, 0)),
            arch: Arch::default(),
            sha256: self.checksum(file.sha256.as_ref(), &path, &url),
            url,
            path,
            binaries: Vec::new(),
            is_whole: false,
            sums: None,
            listed,
        }
    }

    fn own_url(&self, name: &str) -> Option<String> {
        let written = |name: &str| Some(self.settings.files.get(name)?.url.as_ref()?.expose());
        // Kubespray has no variables for the binaries that it runs as images.
        let beside_kubelet =
            || written("kubelet")?.strip_suffix("/kubelet").filter(|_| name.starts_with("kube-"));
        let beside_ordinary = || {
            let ordinary = entry(name).build_of.as_ref()?;
            let (dir, file) = written(ordinary)?.rsplit_once('/')?;
            let rest = file.strip_prefix(name).or(file.strip_prefix(ordinary.as_str()));
            let rest = rest.filter(|rest| rest.starts_with('-'));
            Some(rest.map_or(format!("{dir}/{file}"), |rest| format!("{dir}/{name}{rest}")))
        };
        (written(name).map(str::to_owned))
            .or_else(|| Some(format!("{}/{name}", beside_kubelet()?)))
            .or_else(beside_ordinary)
    }

    fn stated_checksum(&self, name: &str, arch: Arch) -> Option<&Sha256> {
        self.settings.files.get(name)?.sha256.as_ref()?.of(arch)
    }

    fn mirrored(&self, url: String, mirror: Option<&WebAddress>) -> String {
        let path = layout_path(&url);
        let (site, rest) = path.split_once('/').unwrap_or_default();
        let under = |base: &WebAddress, path: &str| format!("{}/{path}", base.expose().trim_end_matches('/'));
        // GitHub also serves a repository's files itself, and Kubespray's users have a proxy for that site alone.
        let through_github = || match rest.splitn(3, '/').collect::<Vec<_>>()[..] {
            [owner, project, file] if site == "raw.githubusercontent.com" => {
                Some(under(self.settings.sites.get("github.com")?, &format!("{owner}/{project}/raw/{file}")))
            }
            _ => None,
        };
        let moved = self.settings.sites.get(site).map(|base| under(base, rest));
        moved.or_else(|| Some(under(mirror?, &path))).or_else(through_github).unwrap_or(url)
    }

    fn checksum(&self, stated: Option<&Sha256>, path: &str, url: &str) -> Option<String> {
        (stated.or_else(|| self.pinned.files.get(path)).map(|sum| &**sum))
            .or_else(|| CHECKSUMS.get(path).copied())
            .or_else(|| self.recorded.get(url).map(|sum| &**sum))
            .map(str::to_owned)
    }

    /// Every file in the catalogue at the spec's version, and the user's own.
    pub fn every_file(&self) -> Vec<File> {
        let for_arch = |arch| {
            let own =
                self.settings.downloads.iter().filter_map(move |download| self.download(download, arch));
            DATA.files.keys().map(move |name| self.file(name, arch)).chain(own)
        };
        let addons = self.addon_files.iter().map(|file| self.addon_file(file));
        [Arch::Amd64, Arch::Arm64].into_iter().flat_map(for_arch).chain(addons).collect()
    }

    /// Panics on a name that has no tag in the catalogue.
    pub fn image(&self, name: &str) -> Image {
        let entry = &DATA.images[name];
        let chosen = self.dns.filter(|_| name == "coredns").map(|version| format!("v{version}"));
        let tag = chosen.as_ref().or(self.release.images.get(name)).or(entry.tag.as_ref());
        self.image_for(&format!("{}:{}", entry.repos[0], tag.expect("the catalogue gives its tag")))
    }

    /// An image that upstream names, as in a release manifest, under the user's overrides. Panics if it is not a reference.
    pub fn image_for(&self, reference: &str) -> Image {
        let original: ImageName = reference.parse().expect("upstream's image references are valid");
        let repository = original.repository();
        let overrides = &self.settings.image_overrides;
        let change = overrides
            .get(repository)
            .or_else(|| overrides.get(known_image(repository)?))
            .cloned()
            .unwrap_or_default();
        let moves = self.settings.image_repos.iter().filter_map(|(from, to)| {
            let rest = repository.strip_prefix(from.trim_end_matches('/'))?;
            (rest.is_empty() || rest.starts_with('/')).then(|| (rest.len(), format!("{to}{rest}")))
        });
        let moved = change.repo.map(|repo| repo.to_string()).or(moves.min().map(|(_, repo)| repo));
        let tag = change.tag.as_deref().or(original.tag());
        let digest = change.digest.or(original.digest().filter(|_| change.tag.is_none()));
        let named = |repository| {
            ImageName::from_parts(repository, tag, digest.as_ref()).expect("checked with the spec")
        };
        self.pinned_image(named(moved.as_deref().unwrap_or(repository)), named(repository))
    }

    /// One of the user's own images, which keeps the name that the user's pods ask for.
    pub fn own_image(&self, name: &ImageName, digest: Option<&Sha256>) -> Image {
        let digest = digest.cloned().or(name.digest());
        let name =
            ImageName::from_parts(name.repository(), name.tag(), digest.as_ref()).expect("valid parts");
        self.pinned_image(name.clone(), name)
    }

    fn pinned_image(&self, mut name: ImageName, upstream: ImageName) -> Image {
        let digest = name.digest().or_else(|| self.pinned.images.get(&upstream).cloned());
        // Where the kubelet pulls for itself, only the reference can hold it to the digest.
        if !self.settings.preload_images {
            name =
                ImageName::from_parts(name.repository(), name.tag(), digest.as_ref()).expect("valid parts");
        }
        Image { reference: name.to_string(), upstream, digest }
    }
}

pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(ring::digest::digest(&ring::digest::SHA256, bytes))
}

fn filled(text: &str, version: Version, arch: Arch) -> String {
    text.replace("{version}", &version.to_string()).replace("{arch}", &arch.to_string())
}

fn entry(name: &str) -> &'static FileEntry {
    DATA.files.get(name).unwrap_or_else(|| panic!("the catalogue has no file {name}"))
}

/// An override that matches nothing would be dropped without a word.
fn check(settings: &Artifacts) -> Problems {
    let mut problems = Problems::default();
    let mut unknown = |field: &str, name: &str, known: Vec<&str>| {
        if !known.contains(&name) {
            let problem =
                Problem::new(format!("`artifacts.{field}` names {name}, which is not in the catalogue"));
            problems.push(problem.hint(format!("choose from {}", known.join(", "))).suggest(name, known));
        }
    };
    for name in settings.files.keys() {
        unknown("files", name, DATA.files.keys().map(String::as_str).collect());
    }
    for name in settings.image_overrides.keys().filter(|name| !name.contains('/')) {
        unknown("imageOverrides", name, DATA.images.keys().map(String::as_str).collect());
    }
    problems
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_is_public_only_under_its_makers_name() {
        let catalogue = Catalogue::new(&Spec::default()).unwrap();
        let is_public = |reference| catalogue.image_for(reference).is_public();
        assert!(is_public("quay.io/calico/node:v3.31.7") && is_public("registry.k8s.io/pause:3.10"));
        assert!(!is_public("registry.example.com/calico/node:v3.31.7"));
        assert!(!is_public("quay.io/calico/node-of-ours:v1"));
    }

    #[test]
    fn every_default_of_every_supported_release_has_an_embedded_checksum() {
        for minor in keelson_spec::SUPPORTED_MINORS {
            let mut spec = Spec::default();
            spec.kubernetes.version = Version::new(1, minor, 3);
            let catalogue = Catalogue::new(&spec).unwrap();
            for file in catalogue.every_file() {
                assert!(file.sha256.is_some(), "1.{minor}: {file:?}");
            }
            assert!(catalogue.image("pause").reference.starts_with("registry.k8s.io/pause:3.10"));
            assert!(catalogue.image("coredns").reference.starts_with("registry.k8s.io/coredns/coredns:v1."));
        }
    }
}
