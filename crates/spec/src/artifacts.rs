//! Where programs and images come from.

use std::path::PathBuf;

use crate::checks::Checks;
use crate::{Spec, Text, section};

section! {
    pub struct Artifacts {
        /// A folder on the operator's machine, laid out like upstream's addresses, to use in place of downloads.
        pub folder: Option<PathBuf>,
        /// More images to load on every node.
        pub images: Vec<Text>,
    }
}

pub(crate) fn check(spec: &Spec, checks: &mut Checks) {
    for (index, image) in spec.artifacts.images.iter().enumerate() {
        if image.is_empty() || image.contains(' ') {
            let message = format!("{:?} is not an image reference", image.as_str());
            checks.fail(&format!("artifacts.images.{index}"), message, "write it as registry/name:tag");
        }
    }
}
