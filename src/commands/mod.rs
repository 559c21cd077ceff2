//! One module to a command, each with its `Args` and `run`.

pub mod artifacts;
pub mod check;
pub mod convert;
pub mod explain;
pub mod inventory;
pub mod lab;
pub mod validate;
