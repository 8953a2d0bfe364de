//! Which GPU to use when the user names none.

use super::access;
use super::topology::{Node, Topology};
use crate::amd::kfd::os::Os;
use crate::error::Result;

/// From the best kind of GPU to the worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Card,
    Apu,
    CopyOnlyCard,
    Unsupported,
    /// The small GPU in a desktop processor. Whoever also has a card means the card, and is better
    /// served by an error about that.
    CopyOnlyApu,
}

fn rank(node: &Node) -> Rank {
    match node.chip().map(|chip| (chip.generation.compute.is_some(), chip.integrated)) {
        Ok((true, false)) => Rank::Card,
        Ok((true, true)) => Rank::Apu,
        Ok((false, false)) => Rank::CopyOnlyCard,
        Ok((false, true)) => Rank::CopyOnlyApu,
        Err(_) => Rank::Unsupported,
    }
}

/// The index of the best GPU, even if it cannot be opened. A user who is denied the card then gets
/// that error, and is not silently given an APU.
pub fn best(os: &dyn Os, topology: &Topology) -> Result<usize> {
    let key = |(_, node): &(usize, &Node)| (rank(node), access::problem(os, node).is_some());
    let best = topology.gpus.iter().enumerate().min_by_key(key);
    let (index, node) = best.ok_or_else(|| access::no_gpu(os, topology))?;
    let missing_card = || topology.unlisted(os).first().map(access::unlisted);
    match rank(node) {
        Rank::Unsupported | Rank::CopyOnlyApu => missing_card().map_or(Ok(index), Err),
        _ => Ok(index),
    }
}
