//! Rectangular parts of a row-major array of any number of dimensions.

use std::ops::Range;

/// A range of indices for each dimension, outermost first. None is empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Region(pub Vec<Range<usize>>);

/// A dimension, with the bytes between its elements where they come from and where they go.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Axis {
    pub length: usize,
    pub source: usize,
    pub target: usize,
}

/// How a region is cut: for each dimension, its position and the length of a part. The parts follow
/// one another along the first of them, then along the second, and so on.
pub(crate) type Cuts = Vec<(usize, usize)>;

impl Region {
    pub fn whole(shape: &[usize]) -> Self {
        Self(shape.iter().map(|&length| 0..length).collect())
    }

    pub fn elements(&self) -> usize {
        self.0.iter().map(Range::len).product()
    }

    /// The bytes between neighbours along each dimension, if it is stored alone and row-major.
    pub fn pitches(&self, element: usize) -> Vec<usize> {
        let mut pitches = vec![element; self.0.len()];
        for inner in (1..self.0.len()).rev() {
            pitches[inner - 1] = pitches[inner] * self.0[inner].len();
        }
        pitches
    }

    /// Its parts, which cover it and do not overlap.
    pub fn cut(self, cuts: Cuts) -> impl Iterator<Item = Self> {
        let count =
            |whole: &Self, (axis, length): (usize, usize)| whole.0[axis].len().div_ceil(length);
        let parts: usize = cuts.iter().map(|&cut| count(&self, cut)).product();
        (0..parts).map(move |mut number| {
            let mut part = self.clone();
            for &(axis, length) in &cuts {
                let along = count(&self, (axis, length));
                let start = self.0[axis].start + number % along * length;
                part.0[axis] = start..self.0[axis].end.min(start + length);
                number /= along;
            }
            part
        })
    }

    /// What it takes to copy it from where it is stored alone into `outer`, which contains it.
    pub(super) fn runs_in(&self, outer: &Self, element: usize) -> Runs {
        let (sources, targets) = (self.pitches(element), outer.pitches(element));
        let mut runs = Runs { offset: 0, len: element, axes: Vec::new() };
        for (axis, range) in self.0.iter().enumerate().rev() {
            let (length, source, target) = (range.len(), sources[axis], targets[axis]);
            runs.offset += (range.start - outer.0[axis].start) * target;
            if target == runs.len {
                runs.len *= length;
            } else if length > 1 {
                runs.axes.push(Axis { length, source, target });
            }
        }
        runs
    }
}

/// Runs of bytes that are contiguous on both sides of a copy.
#[derive(Debug)]
pub(super) struct Runs {
    /// Where the first goes.
    pub offset: usize,
    pub len: usize,
    /// How they repeat, innermost first.
    pub axes: Vec<Axis>,
}

/// Visits the source and the target of every index of `axes`, which are innermost first.
pub(crate) fn positions<E>(
    axes: &[Axis],
    source: usize,
    target: usize,
    visit: &mut impl FnMut(usize, usize) -> Result<(), E>,
) -> Result<(), E> {
    match axes {
        [] => visit(source, target),
        [axis] => (0..axis.length).try_for_each(|index| {
            visit(source + index * axis.source, target + index * axis.target)
        }),
        [inner @ .., axis] => (0..axis.length).try_for_each(|index| {
            positions(inner, source + index * axis.source, target + index * axis.target, visit)
        }),
    }
}
