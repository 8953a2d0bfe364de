//! Which GPUs the machine has, what kind of chip each is, and why one may be out of reach.
//!
//! Nothing here acquires a GPU.

pub mod access;
pub mod chip;
pub mod choice;
pub mod facts;
pub mod generation;
pub mod links;
pub mod topology;
pub mod visibility;
