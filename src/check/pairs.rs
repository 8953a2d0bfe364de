//! Which pairs of GPUs can be measured at the same time.

use std::collections::BTreeSet;

use super::evidence::Gpu;

/// What a copy between two GPUs takes up.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Resource<'a> {
    /// A card or a bridge, with the link above it.
    Function(&'a str),
    /// The link between CPU sockets.
    Sockets,
    /// Links that cannot be seen, and so may be shared.
    Unseen,
}

fn resources<'a>(pair: [&'a Gpu; 2]) -> BTreeSet<Resource<'a>> {
    let mut all = BTreeSet::new();
    for gpu in pair {
        all.insert(Resource::Function(&gpu.about.pci_address));
        all.extend(gpu.hops.iter().map(|hop| Resource::Function(&hop.lower.address)));
        all.extend(gpu.hops.iter().all(|hop| hop.upper.is_none()).then_some(Resource::Unseen));
    }
    all.extend((pair[0].about.numa_node != pair[1].about.numa_node).then_some(Resource::Sockets));
    all
}

/// Puts each pair in the first round in which it shares no card and no link with another.
pub(super) fn rounds(
    gpus: &[Gpu],
    pairs: impl IntoIterator<Item = (usize, usize)>,
) -> Vec<Vec<(usize, usize)>> {
    let (mut rounds, mut taken): (Vec<Vec<_>>, Vec<BTreeSet<_>>) = Default::default();
    for (one, other) in pairs {
        let needed = resources([&gpus[one], &gpus[other]]);
        let round = taken.iter().position(|taken| taken.is_disjoint(&needed));
        let round = round.unwrap_or(rounds.len());
        rounds.resize_with(rounds.len().max(round + 1), Vec::new);
        taken.resize_with(rounds.len(), BTreeSet::new);
        rounds[round].push((one, other));
        taken[round].extend(needed);
    }
    rounds
}

#[cfg(all(test, feature = "sim"))]
mod tests {
    use crate::check::{Check, Options};
    use crate::{Platform, sim};

    fn sizes_of_rounds(spec: &str) -> Vec<usize> {
        let platform = Platform::new_sim(sim::Config::from_spec(spec).unwrap()).unwrap();
        let count = platform.devices().unwrap().len();
        let gpus = (0..count).map(|index| (platform.clone(), index)).collect();
        let evidence = Check::new(Options { gpus, ..Options::default() }).evidence();
        let pairs = (0..count).flat_map(|one| (one + 1..count).map(move |other| (one, other)));
        super::rounds(&evidence.gpus, pairs).iter().map(Vec::len).collect()
    }

    #[test]
    fn pairs_that_share_nothing_run_side_by_side() {
        assert_eq!(sizes_of_rounds("gpus=8"), [4; 7]);
        // Sixteen pairs cross from one socket to the other.
        assert_eq!(sizes_of_rounds("gpus=8,numa=2").len(), 3 + 16);
        assert_eq!(sizes_of_rounds("chip=gfx942,gpus=1,partitions=cpx"), [1; 28]);
    }
}
