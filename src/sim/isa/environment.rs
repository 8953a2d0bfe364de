//! What a wave can reach outside its work-group.

use std::collections::VecDeque;

use super::access::Bus;
use super::launch::Launch;

/// Reads the GPU's 100 MHz counter (P23).
pub type Clock<'a> = &'a (dyn Fn() -> u64 + Sync);

pub struct Environment<'a, 'memory> {
    pub launch: &'a Launch,
    pub bus: &'a mut Bus<'memory>,
    pub clock: Clock<'a>,
    /// Context ids of the interrupts that waves have sent.
    pub interrupts: &'a mut VecDeque<u32>,
}
