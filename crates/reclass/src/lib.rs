//! The reclass language, and MCP's parameters as a spec.
//!
//! A node's files are parsed ([`entity`]), merged in class order ([`assemble`]), and then have their
//! references resolved ([`resolve`]). Nodes share whatever they have in common ([`shared`]).

mod assemble;
mod class_mappings;
mod entity;
mod explain;
mod files;
mod limits;
mod mcp;
mod model;
mod output;
mod query;
mod report;
mod resolve;
mod settings;
mod shared;
mod template;
mod tree;

pub use explain::{Effect, Explanation, Source};
pub use mcp::DraftOptions;
pub use model::{Model, is_model};
pub use output::Error;
