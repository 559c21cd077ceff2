//! The catalogue, cache, downloads, images and bundles.
//!
//! A [`Catalogue`] says what exists and where, with no I/O. A [`Store`] gets it, verified.

mod address;
mod archive;
mod bundle;
mod cache;
mod catalogue;
mod checksum;
mod download;
mod export;
mod folder;
mod http;
mod image;
mod payload;
mod pins;
mod progress;
mod refresh;
mod store;

pub use address::without_secrets;
pub use cache::Blob;
pub use catalogue::{Catalogue, File, Image, end_of_support};
pub use checksum::sha256;
pub use export::Needs;
pub use http::Remote;
pub use image::push::Pushed;
pub use payload::{Item, Payload};
pub use progress::{Progress, Watcher};
pub use store::Store;
