//! The real workflows, planner and scheduler against simulated hosts.

mod fleet;
mod guards;
mod hosts;
mod plans;
mod settings;
mod soak;
mod world;
