//! Commands that connect to nothing, run as a user runs them.

mod artifacts;
mod harness;
mod kubespray;
mod network;
mod reclass;
mod spec;
