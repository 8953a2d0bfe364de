//! Memory that a GPU can reach: whole buffer objects from KFD, and small blocks cut out of them.

pub mod address_range;
pub mod bo;
pub mod command_memory;
mod inheritance;
pub mod pool;
