//! Commands that connect to nothing, run as a user runs them.

mod addons;
mod artifacts;
mod harness;
mod kubespray;
mod network;
mod reclass;
mod released;
mod renderings;
mod settings;
mod spec;
