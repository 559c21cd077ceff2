//! The planner against simulated hosts.

mod guards;
mod soak;
mod world;
