//! Tests on real labs, one at a time. They need root.

mod artifacts;
mod harness;
mod kubespray;
mod lifecycle;
mod packaging;
mod reclass;
