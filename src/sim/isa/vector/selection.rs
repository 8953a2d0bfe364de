//! The minimum, maximum and median of floats.

use super::formula::{Context, Flushing, Formula, formula};
use crate::sim::isa::float::{Float, Nans, extreme};

const LEAST: bool = false;
const GREATEST: bool = true;

/// The formula of `v_<stem>_<T>`. RDNA3 has the plain names, and RDNA4 has two sets in their place.
pub fn find<T: Float>(stem: &str) -> Option<Formula> {
    let formula = if let Some(shape) = stem.strip_suffix("_num") {
        shaped::<T>(shape, |_| Nans::LoseAndQuieten)
    } else if stem.contains("imum") {
        shaped::<T>(&stem.replace("imum", ""), |_| Nans::Win)
    } else {
        shaped::<T>(stem, |cx| if cx.mode.is_ieee() { Nans::LoseIfQuiet } else { Nans::Lose })
    };
    Some(formula?.with_flushing(Flushing::Inputs))
}

fn shaped<T: Float>(
    shape: &str,
    nans: impl Fn(Context) -> Nans + Copy + Send + Sync + 'static,
) -> Option<Formula> {
    let two_steps = |first, then| formula!(|a: T, b: T, c: T; cx| extreme(extreme(a, b, first, nans(cx)), c, then, nans(cx)));
    Some(match shape {
        "min" => formula!(|a: T, b: T; cx| extreme(a, b, LEAST, nans(cx))),
        "max" => formula!(|a: T, b: T; cx| extreme(a, b, GREATEST, nans(cx))),
        "min3" => two_steps(LEAST, LEAST),
        "max3" => two_steps(GREATEST, GREATEST),
        "minmax" => two_steps(LEAST, GREATEST),
        "maxmin" => two_steps(GREATEST, LEAST),
        "med3" => formula!(|a: T, b: T, c: T; cx| median(a, b, c, nans(cx))),
        _ => return None,
    })
}

fn median<T: Float>(a: T, b: T, c: T, nans: Nans) -> T {
    if a.not_a_number() || b.not_a_number() || c.not_a_number() {
        return extreme(extreme(a, b, LEAST, nans), c, LEAST, nans);
    }
    let max = |a, b| extreme(a, b, GREATEST, nans);
    match max(max(a, b), c) {
        greatest if greatest == a => max(b, c),
        greatest if greatest == b => max(a, c),
        _ => max(a, b),
    }
}
