//! Stored values from InterpretML and from enumeration, brute force on random models, and the refusals.
#![allow(clippy::unwrap_used)]

mod brute_force;
mod plain;
mod vectors;
