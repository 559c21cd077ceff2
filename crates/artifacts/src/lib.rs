//! The catalogue, cache, downloads, images and bundles.
