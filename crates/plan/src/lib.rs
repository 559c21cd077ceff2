//! Decides every step, as a pure function of the spec and what was observed.
