//! `hcq run`

mod arguments;
mod kernel_text;
mod launch;
mod number;
mod result_file;
mod spec;

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::builder::{OsStringValueParser, RangedU64ValueParser, TypedValueParser};
use hcq::internal::loader::CodeObject;
use hcq::{Device, Grid};
use serde::Serialize;

use crate::choice::{self, DeviceChoice};
use crate::destination::expect_apart;
use crate::input::{about, read};
use crate::output::{self, Failure, Output, printable};
use crate::profile::ProfileChoice;
use crate::seconds;
use crate::size;
use arguments::Arguments;
use launch::Launcher;
use spec::Spec;

#[derive(clap::Args)]
#[command(after_help = spec::HELP)]
pub struct Options {
    /// A code object, an offload bundle or a HIP program
    object: PathBuf,
    /// The kernel's symbol, as `hcq inspect` lists it
    kernel: String,
    /// The number of work-groups; Y and Z are 1 if left out
    #[arg(long, value_name = "X,Y,Z", value_parser = extent)]
    groups: [u32; 3],
    /// The work-items in each group; Y and Z are 1 if left out
    #[arg(long, value_name = "X,Y,Z", value_parser = extent)]
    local: [u32; 3],
    /// Dynamic LDS for each group, on top of what the kernel declares
    #[arg(long, value_name = "BYTES", default_value = "0", value_parser = spec::small_size)]
    lds: u32,
    /// The kernel's arguments in order, as listed below
    #[arg(long = "arg", value_name = "SPEC", num_args = 1..)]
    #[arg(value_parser = OsStringValueParser::new().try_map(|text| Spec::parse(&text)))]
    args: Vec<Spec>,
    /// Launch N times, each time from the same inputs
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = RangedU64ValueParser::<usize>::from(1..=1_000_000))]
    repeat: usize,
    /// Stack for each work-item of a kernel that recurses or calls through pointers [default: 8K;
    /// on CUDA, the context's limit]
    #[arg(long, value_name = "BYTES", value_parser = spec::small_size)]
    stack: Option<u32>,
    /// Give up on a launch after this long
    #[arg(long, value_name = "SECONDS", default_value = "300", value_parser = seconds::parse)]
    timeout: Duration,
    /// On the virtual GPU, also fail on a race in LDS or a use of unwritten LDS
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    device: DeviceChoice,
    #[command(flatten)]
    profile: ProfileChoice,
}

fn extent(text: &str) -> Result<[u32; 3], String> {
    let mut extent = [1; 3];
    for (axis, part) in text.split(',').enumerate() {
        let count = part.trim().parse().ok().filter(|&count| count > 0);
        *extent.get_mut(axis).ok_or("there are three axes at most")? =
            count.ok_or_else(|| format!("{part:?} is not a number from 1 to {}", u32::MAX))?;
    }
    Ok(extent)
}

pub fn run(options: &Options, output: &Output) -> Result<(), Failure> {
    let (object, args) = (&*options.object, options.args.iter());
    args.clone().try_for_each(|arg| expect_apart(arg.result(), [object]))?;
    let named = args.flat_map(|arg| [arg.input(), arg.result()]).flatten();
    expect_apart(options.profile.path(), named.chain([object]))?;
    let device = options.device.open()?;
    let device = if options.strict { strict_twin(&device)? } else { device };
    options.profile.around([&device], || run_on(&device, options, output))
}

/// The same virtual GPU, in a machine that makes every check.
#[cfg_attr(not(feature = "sim"), expect(unused_variables))]
fn strict_twin(device: &Device) -> Result<Device, Failure> {
    #[cfg(feature = "sim")]
    if let Some(machine) = device.platform().machine() {
        let mut config = machine.config().clone();
        (config.hazards, config.check_lds) = (true, true);
        return Ok(hcq::Platform::new_sim(config)?.open(device.index())?);
    }
    Err(Failure::Usage("--strict needs a virtual GPU, such as --device sim:0".into()))
}

fn run_on(device: &Device, options: &Options, output: &Output) -> Result<(), Failure> {
    let object = read(&options.object)?;
    let described = CodeObject::parse(&object, &device.info().target).ok();
    let constructors = described.iter().flat_map(CodeObject::kernels);
    let constructors = constructors.filter(|it| it.is_constructor && it.name != options.kernel);
    // Loading afresh is what gives the program's variables their first values.
    let load = || {
        let found = device.load(&object).and_then(|program| {
            let find = |name: &str| match options.stack {
                Some(bytes) => program.kernel_with_stack(name, bytes),
                None => program.kernel(name),
            };
            let constructors = constructors.clone().map(|it| find(&it.name));
            Ok((find(&options.kernel)?, constructors.collect::<hcq::Result<Vec<_>>>()?))
        });
        found.map_err(|error| about(&options.object, error))
    };
    let (mut kernel, mut constructors) = load()?;
    let parameters = described.as_ref().and_then(|object| object.kernel(&options.kernel).ok());
    let parameters = parameters.and_then(|kernel| kernel.args.as_deref());

    let lds_start = kernel.static_lds_bytes();
    let lds = lds_start..lds_start.saturating_add(options.lds);
    let arguments = Arguments::new(device, &options.args, parameters, lds)?;
    let grid =
        Grid::new(options.groups, options.local).with_dynamic_lds(arguments.dynamic_lds_bytes());
    let mut launcher = Launcher::new(device, options.timeout, output)?;
    let mut times = Vec::new();
    for run in 1..=options.repeat {
        output::progress(format_args!("run {run} of {}", options.repeat));
        if run > 1 {
            (kernel, constructors) = load()?;
        }
        for constructor in &constructors {
            launcher.launch(constructor, Grid::linear(1, 1), &[])?;
        }
        arguments.reset()?;
        times.push(launcher.launch(&kernel, grid, &arguments.for_kernel())?);
    }
    let contradictions = described.iter().flat_map(CodeObject::contradictions);
    let mut warnings: Vec<_> = contradictions.map(ToString::to_string).collect();
    warnings.extend(arguments.overruns()?);
    let results = arguments.results()?;
    let (printed, reports) = launcher.finish()?;
    warnings.extend(reports);
    result_file::save_all(&results)?;

    let files: Vec<_> = results.iter().map(|(file, bytes)| (file.path(), bytes.len())).collect();
    report(device, options, times, &files, (&printed, &warnings), output)
}

fn report(
    device: &Device,
    options: &Options,
    mut times: Vec<Duration>,
    files: &[(&Path, usize)],
    (printed, warnings): (&str, &[String]),
    output: &Output,
) -> Result<(), Failure> {
    times.sort();
    let (runs, last) = (times.len(), times.len() - 1);
    let (min, max) = (times[0], times[last]);
    let median = (times[last / 2] + times[last.div_ceil(2)]) / 2;

    output.text(choice::heading(device))?;
    let spread = match runs {
        1 => String::new(),
        _ => format!(", the median of {runs} runs from {min:.2?} to {max:.2?}"),
    };
    let whose = if device.info().is_virtual { " (the simulator's time, not a card's)" } else { "" };
    let name = printable(&options.kernel);
    output.text(format_args!("{name}: {median:.2?} of GPU time{spread}{whose}"))?;
    for &(path, bytes) in files {
        output.text(format_args!("wrote {} to {path:?}", size::exact(bytes as u64)))?;
    }
    warnings.iter().for_each(output::warn);

    let outputs =
        files.iter().map(|&(path, bytes)| Written { path: path.to_string_lossy(), bytes });
    let [median, min, max] = [median, min, max].map(|time| time.as_nanos() as u64);
    let report = Report {
        kernel: &options.kernel,
        groups: options.groups,
        local: options.local,
        gpu_time: GpuTime { median, min, max, unit: "ns", samples: runs },
        outputs: outputs.collect(),
        warnings,
        printed,
    };
    output.object(&choice::labelled(device, report))
}

#[derive(Serialize)]
struct Report<'a> {
    kernel: &'a str,
    groups: [u32; 3],
    local: [u32; 3],
    gpu_time: GpuTime,
    outputs: Vec<Written<'a>>,
    warnings: &'a [String],
    printed: &'a str,
}

#[derive(Serialize)]
struct GpuTime {
    median: u64,
    min: u64,
    max: u64,
    unit: &'static str,
    samples: usize,
}

#[derive(Serialize)]
struct Written<'a> {
    path: Cow<'a, str>,
    bytes: usize,
}
