//! One artifact on its way to one host, as the arguments of `receive.sh`.

use anyhow::Result;
use keelson_artifacts::{File, Image, Item, Payload, Store, without_secrets};
use keelson_plan::Script;
use keelson_plan::delivery::{Delivery, Download, image_mark};
use keelson_plan::passing_on::{file_key, image_key};
use keelson_plan::script;
use keelson_spec::Arch;

#[derive(Clone, Copy)]
pub enum Artifact<'a> {
    Binaries(&'a File),
    Download(&'a Download),
    Image { image: &'a Image, arch: Arch, ctr: &'a str },
}

/// Where `receive.sh` gets the files.
#[derive(Default)]
pub struct Source {
    pub kind: &'static str,
    pub files: String,
    pub curl_config: String,
    pub secret: String,
    pub tries: u32,
}

impl Source {
    pub fn direct(payload: &Payload) -> Self {
        Self::listing(if payload.is_compressed { "zstd" } else { "operator" }, payload, |item| item.sent.size)
    }

    pub fn peer(payload: &Payload) -> Self {
        Self::listing("peer", payload, |item| item.size)
    }

    fn listing(kind: &'static str, payload: &Payload, size: fn(&Item) -> u64) -> Self {
        let files = payload.items.iter().map(|item| format!("{}:{}:{}", item.name, size(item), item.sha256));
        Self { kind, files: files.collect::<Vec<_>>().join(" "), ..Self::default() }
    }
}

impl<'a> Artifact<'a> {
    pub fn all_in(delivery: &'a Delivery) -> Vec<Self> {
        match delivery {
            Delivery::Binaries(binaries) => binaries.iter().map(Self::Binaries).collect(),
            Delivery::Downloads(downloads) => downloads.iter().map(Self::Download).collect(),
            Delivery::Images { images, arch, ctr, .. } => {
                images.iter().map(|image| Self::Image { image, arch: *arch, ctr }).collect()
            }
        }
    }

    /// The same for every host that gets the same bytes.
    pub fn key(self) -> String {
        match self {
            Self::Binaries(file) => file_key(file),
            Self::Download(download) => download.mark.clone(),
            Self::Image { image, arch, .. } => image_key(image, arch),
        }
    }

    pub fn file(self) -> Option<&'a File> {
        match self {
            Self::Binaries(file) | Self::Download(Download { file, .. }) => Some(file),
            Self::Image { .. } => None,
        }
    }

    pub fn origin(self) -> String {
        match self {
            Self::Binaries(file) | Self::Download(Download { file, .. }) => without_secrets(&file.url),
            Self::Image { image, .. } => image.reference.clone(),
        }
    }

    /// The name under which `receive.sh` expects a file that is not unpacked yet.
    pub fn file_name(self) -> &'a str {
        match self {
            Self::Binaries(file) if file.binaries.is_empty() => &file.name,
            _ => "download",
        }
    }

    /// The user's files may have needed a login, and so may their images.
    pub fn is_private(self) -> bool {
        match self {
            Self::Binaries(_) => false,
            Self::Download(_) => true,
            Self::Image { image, .. } => !image.is_public(),
        }
    }

    pub async fn payload(self, store: &Store, compress: bool) -> Result<Payload> {
        match self {
            Self::Binaries(file) if compress => store.compressed_payload(file).await,
            Self::Binaries(file) => store.payload(file).await,
            Self::Download(download) => {
                Ok(Payload::plain([(self.file_name().into(), store.blob(&download.file).await?)]))
            }
            Self::Image { image, arch, .. } => store.image_archive(image, arch).await,
        }
    }

    /// Where it lies on the host afterwards. An image's archive is kept only if `is_passed_on`.
    pub fn target(self, is_passed_on: bool) -> String {
        match self {
            Self::Binaries(file) => file.dir(),
            Self::Download(download) => download.path.clone(),
            Self::Image { .. } if is_passed_on => {
                format!("{}/{}.tar", super::peers::DIR, keelson_artifacts::sha256(self.key().as_bytes()))
            }
            Self::Image { .. } => String::new(),
        }
    }

    pub fn script(self, source: Source, target: &str) -> Script {
        let (kind, details) = match self {
            Self::Binaries(file) if source.kind == "web" => ("binaries", file.binaries.clone()),
            Self::Binaries(_) => ("binaries", Vec::new()),
            Self::Download(Download { owner, mode, unarchive, mark, .. }) => {
                ("download", vec![owner.clone(), mode.clone(), unarchive.to_string(), mark.clone()])
            }
            Self::Image { image, arch, ctr } => {
                let details =
                    vec![ctr.to_owned(), format!("linux/{arch}"), image_mark(image).unwrap_or_default()];
                ("image", [details, image.names_on_host()].concat())
            }
        };
        let Source { kind: from, files, curl_config, secret, tries } = source;
        let common = [from.into(), files, curl_config, secret, tries.to_string(), kind.into(), target.into()];
        script!("receive", common.into_iter().chain(details))
    }
}
