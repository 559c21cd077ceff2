//! One module to each thing that the operator can ask for.

pub mod adopt;
mod apply_objects;
pub mod converge;
mod host_steps;
mod proofs;
mod put_back;
pub mod remove;
pub mod restore;
mod rollout;
mod wipe;
