//! A file to the GPU by each strategy, with the file on the disk and in the page cache.

mod strategies;

use std::path::Path;

use super::subject::{Cache, Subject};
use super::{Options, Recorder, Row};
use crate::{Device, Memory, Result};
use strategies::{Run, STRATEGIES, Strategy};

const NOTES: [&str; 3] = [
    "A row is cold only if none of the file was in the page cache when each sample began.",
    "read and mmap stop at host memory. The other rows end on the device, in a buffer that is \
     allocated beforehand.",
    "The pipeline's stages overlap: its time is shared out by what its threads did. It keeps its \
     pinned slots from one sample to the next, while pinned and ping_pong pin afresh.",
];

/// Measures these strategies, in GB/s, in rows called `NAME_cold` and `NAME_warm`:
///
/// - `read`: one thread reads the file into new host memory
/// - `mmap`: it maps the file and touches every page
/// - `mmap_copy`: it maps the file and copies from the mapping to the device
/// - `pinned`: it pins a buffer as large as the file, reads into it, and copies that
/// - `ping_pong`: it reads into one pinned buffer while the device copies from another
/// - `pipeline`: [`Buffer::write_from_file`](crate::Buffer::write_from_file)
///
/// The file is evicted from the page cache for the cold rows. It must not change meanwhile.
pub fn load(device: &Device, path: &Path, options: Options, recorder: &Recorder) -> Result<()> {
    let iterations = options.checked_iterations()?;
    let file = Subject::open(path)?;
    let target = device.alloc(file.len, Memory::Device)?;
    let mut run = Run::new(&file, target)?;
    NOTES.into_iter().for_each(|note| recorder.note(note));
    for cache in [Cache::Cold, Cache::Warm] {
        for (strategy_name, strategy) in STRATEGIES {
            let (name, bytes) = (format!("{strategy_name}_{cache}"), Some(file.len as u64));
            recorder.measure(&name, Some(file.len), || {
                Ok(Row { bytes, ..measure(&mut run, &name, strategy, cache, iterations)? })
            })?;
        }
    }
    Ok(())
}

fn measure(
    run: &mut Run<'_>,
    name: &str,
    strategy: Strategy,
    cache: Cache,
    iterations: usize,
) -> Result<Row> {
    let (mut samples, mut verified) = (Vec::new(), true);
    for _ in 0..iterations {
        run.clear_target()?;
        run.file.prepare(cache)?;
        run.start();
        verified &= strategy(run)?;
        samples.push(std::mem::take(&mut run.stages));
    }
    let rate = |stages: &Vec<(_, f64)>| {
        run.file.len as f64 / stages.iter().map(|(_, nanoseconds)| nanoseconds).sum::<f64>()
    };
    let median = |(index, &(stage, _)): (usize, &(&'static str, f64))| {
        let times = samples.iter().map(|stages| stages[index].1).collect();
        (stage, Row::new(stage, "ns", times, verified).median)
    };
    Ok(Row {
        stages: samples[0].iter().enumerate().map(median).collect(),
        engine: run.route.take(),
        ..Row::new(name, "GB/s", samples.iter().map(rate).collect(), verified)
    })
}
