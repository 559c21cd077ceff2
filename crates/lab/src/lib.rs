//! Throwaway hosts on this machine: systemd and sshd in namespaces, on bridges with no route out.

mod cache;
mod cgroups;
mod host;
mod lab;
pub mod needs;
mod network;
mod os;
mod session;
mod system;
mod topology;

pub use cache::{Artifacts, Cache};
pub use lab::Lab;
pub use os::Os;
pub use session::Variables;
pub use topology::{Interface, Machine, Topology};
