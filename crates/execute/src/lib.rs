//! Observes hosts and runs a plan's steps over SSH.
