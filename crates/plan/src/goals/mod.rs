//! One module to each thing that the operator can ask for.

pub mod adopt;
mod apply_objects;
pub mod converge;
mod host_steps;
pub mod remove;
pub mod restore;
mod rollout;
