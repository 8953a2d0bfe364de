//! `hcq inspect`

use std::borrow::Cow;
use std::path::PathBuf;

use hcq::code_object::{
    self, ArgInfo, ArgKind, Container, Contents, InventoryEntry, KernelInfo, Service,
};
use serde::Serialize;

use crate::input::{about, read};
use crate::output::{self, Failure, Output, printable};

#[derive(clap::Args)]
pub struct Options {
    /// A code object, an offload bundle or a HIP program
    object: PathBuf,
}

pub fn run(Options { object: path }: &Options, output: &Output) -> Result<(), Failure> {
    let inventory = code_object::inspect(&read(path)?).map_err(|error| about(path, error))?;
    let (container, entries) = (inventory.container, &inventory.entries);
    let several_units = entries.iter().any(|entry| entry.unit > 0);
    output.text(format_args!("{}: {container}", printable(&path.to_string_lossy())))?;
    for InventoryEntry { unit, target, contents, .. } in entries {
        let unit = if several_units { format!(", unit {unit}") } else { String::new() };
        let text = match contents {
            Ok(contents) => describe(contents),
            Err(error) => printable(&error.to_string()),
        };
        output.text(format_args!("\n{}{unit}: {text}", printable(target)))?;
    }
    output.object(&Report {
        path: path.to_string_lossy(),
        container: container_key(container),
        objects: entries.iter().map(ObjectReport::from).collect(),
    })?;
    if entries.iter().any(|entry| entry.contents.is_ok()) { Ok(()) } else { Err(Failure::Reported) }
}

fn describe(contents: &Contents) -> String {
    let Contents { version, link, loaded_bytes, kernels, globals, problems, .. } = contents;
    let mut lines = vec![format!("code object v{version}, {link}, {loaded_bytes} bytes loaded")];
    lines.extend(kernels.iter().map(|kernel| format!("\n  {}", describe_kernel(kernel))));
    if !globals.is_empty() {
        let rows = globals.iter().map(|it| vec![printable(&it.name), it.bytes.to_string()]);
        let table = output::table(&["global", "bytes"], &[1], rows);
        lines.push(format!("\n  {}", table.replace('\n', "\n  ")));
    }
    lines.extend(problems.iter().map(|it| format!("\n  problem: {}", printable(&it.to_string()))));
    lines.join("\n")
}

fn describe_kernel(kernel: &KernelInfo) -> String {
    let KernelInfo { lds_bytes, scratch_bytes, kernarg_bytes, max_group_size, .. } = kernel;
    let groups = match kernel.required_group_size {
        Some([x, y, z]) => format!("exactly {x},{y},{z}"),
        None => format!("up to {max_group_size}"),
    };
    let mut shape = format!("wave{}, groups of {groups} work-items", kernel.wave_size());
    if let (Some(vgprs), Some(sgprs)) = (kernel.vgprs, kernel.sgprs) {
        shape += &format!(", {vgprs} VGPRs, {sgprs} SGPRs");
    }
    let stack = if kernel.has_dynamic_stack() { " and a dynamic stack" } else { "" };
    let mut lines = vec![
        format!("kernel {}", printable(&kernel.name)),
        shape,
        format!("{lds_bytes} bytes of LDS; {scratch_bytes} of scratch for each work-item{stack}"),
    ];
    if kernel.is_constructor {
        lines.push("runs the program's constructors: launch it once before the others".into());
    }
    lines.extend(kernel.services().map(|service| format!("asks for {service}")));
    match kernel.args.as_deref() {
        None => {
            lines.push(format!("{kernarg_bytes} bytes of arguments, which no metadata describes"))
        }
        Some([]) => lines.push("no arguments".into()),
        Some(args) => lines.extend(argument_table(args).lines().map(Into::into)),
    }
    lines.join("\n    ")
}

fn argument_table(args: &[ArgInfo]) -> String {
    let rows = (1..).zip(args).map(|(place, arg): (u32, _)| {
        let source: Vec<_> =
            arg.type_name.iter().chain(&arg.name).map(|it| printable(it)).collect();
        let numbers = [place, arg.offset, arg.bytes].map(|number| number.to_string());
        numbers.into_iter().chain([kind(arg).into(), source.join(" ")]).collect()
    });
    output::table(&["argument", "offset", "bytes", "kind", ""], &[0, 1, 2], rows)
}

#[derive(Serialize)]
struct Report<'a> {
    path: Cow<'a, str>,
    container: &'static str,
    objects: Vec<ObjectReport<'a>>,
}

#[derive(Serialize)]
struct ObjectReport<'a> {
    target: &'a str,
    unit: usize,
    #[serde(flatten)]
    contents: ContentsReport<'a>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum ContentsReport<'a> {
    Read {
        version: u8,
        link: String,
        loaded_bytes: u64,
        kernels: Vec<KernelReport<'a>>,
        globals: Vec<GlobalReport<'a>>,
        problems: Vec<String>,
    },
    Unread {
        error: String,
    },
}

#[derive(Serialize)]
struct GlobalReport<'a> {
    name: &'a str,
    bytes: u64,
}

#[derive(Serialize)]
struct KernelReport<'a> {
    name: &'a str,
    wave_size: u32,
    max_group_size: u32,
    required_group_size: Option<[u32; 3]>,
    vgprs: Option<u32>,
    sgprs: Option<u32>,
    lds_bytes: u32,
    scratch_bytes: u32,
    dynamic_stack: bool,
    kernarg_bytes: u32,
    args: Option<Vec<ArgReport<'a>>>,
    constructor: bool,
    services: Vec<&'static str>,
}

#[derive(Serialize)]
struct ArgReport<'a> {
    name: Option<&'a str>,
    #[serde(rename = "type")]
    type_name: Option<&'a str>,
    kind: &'static str,
    offset: u32,
    bytes: u32,
}

impl<'a> From<&'a InventoryEntry> for ObjectReport<'a> {
    fn from(entry: &'a InventoryEntry) -> Self {
        let contents = match &entry.contents {
            Ok(contents) => ContentsReport::Read {
                version: contents.version,
                link: contents.link.to_string(),
                loaded_bytes: contents.loaded_bytes,
                kernels: contents.kernels.iter().map(KernelReport::from).collect(),
                globals: (contents.globals.iter())
                    .map(|global| GlobalReport { name: &global.name, bytes: global.bytes })
                    .collect(),
                problems: contents.problems.iter().map(ToString::to_string).collect(),
            },
            Err(error) => ContentsReport::Unread { error: error.to_string() },
        };
        Self { target: &entry.target, unit: entry.unit, contents }
    }
}

impl<'a> From<&'a KernelInfo> for KernelReport<'a> {
    fn from(kernel: &'a KernelInfo) -> Self {
        let argument = |arg: &'a ArgInfo| ArgReport {
            name: arg.name.as_deref(),
            type_name: arg.type_name.as_deref(),
            kind: kind(arg),
            offset: arg.offset,
            bytes: arg.bytes,
        };
        Self {
            name: &kernel.name,
            wave_size: kernel.wave_size(),
            max_group_size: kernel.max_group_size,
            required_group_size: kernel.required_group_size,
            vgprs: kernel.vgprs,
            sgprs: kernel.sgprs,
            lds_bytes: kernel.lds_bytes,
            scratch_bytes: kernel.scratch_bytes,
            dynamic_stack: kernel.has_dynamic_stack(),
            kernarg_bytes: kernel.kernarg_bytes,
            args: kernel.args.as_ref().map(|args| args.iter().map(argument).collect()),
            constructor: kernel.is_constructor,
            services: kernel.services().map(service_key).collect(),
        }
    }
}

fn container_key(container: Container) -> &'static str {
    match container {
        Container::Elf => "elf",
        Container::Bundle => "bundle",
        Container::CompressedBundle => "compressed_bundle",
        Container::HostBinary => "host_binary",
        _ => "other",
    }
}

fn service_key(service: Service) -> &'static str {
    match service {
        Service::Hostcall => "hostcall",
        Service::PrintfBuffer => "printf_buffer",
        Service::Heap => "heap",
        Service::GridSync => "grid_sync",
        Service::DeviceQueue => "device_queue",
        _ => "other",
    }
}

fn kind(arg: &ArgInfo) -> &'static str {
    match arg.kind {
        ArgKind::Value => "value",
        ArgKind::Buffer => "buffer",
        ArgKind::DynamicLds { .. } => "local",
        _ => "other",
    }
}
