//! Commands that connect to nothing, run as a user runs them.

mod addons;
mod artifacts;
mod harness;
mod kubespray;
mod network;
mod programs;
mod reclass;
mod released;
mod renderings;
mod secrets;
mod settings;
mod spec;
