//! The reclass language, and MCP's parameters as a spec.
