//! A launch's arguments on the device.

use std::ops::Range;
use std::path::Path;

use hcq::code_object::{ArgInfo, ArgKind};
use hcq::{Arg, Buffer, Device, Memory};

use super::result_file::ResultFile;
use super::spec::{Spec, Start};
use crate::input::read;
use crate::output::Failure;

/// Follows each buffer. A GPU faults only on an unmapped page, so a small overrun would go unseen.
static GUARD: [u8; 4096] = [0xA5; 4096];
/// Buffers are zeroed this much at a time.
const ZEROS_BYTES: usize = 16 << 20;
/// For a `local` pointer that no metadata describes: the alignment of the widest LDS access.
const LOCAL_ALIGNMENT: u32 = 16;

pub struct Arguments {
    all: Vec<Argument>,
    /// The dynamic part of a group's LDS.
    lds: Range<u32>,
}

enum Argument {
    Buffer(Data),
    Value(Vec<u8>),
}

struct Data {
    buffer: Buffer,
    guard: Buffer,
    /// Its first bytes. The rest are zeros.
    start: Vec<u8>,
    result: Option<ResultFile>,
}

impl Arguments {
    /// `local` pointers get the LDS that follows `lds`.
    pub fn new(
        device: &Device,
        specs: &[Spec],
        parameters: Option<&[ArgInfo]>,
        lds: Range<u32>,
    ) -> Result<Self, Failure> {
        // The launch has the better words for a wrong count.
        let parameters = parameters.filter(|parameters| parameters.len() == specs.len());
        let mut arguments = Self { all: Vec::new(), lds };
        for (index, spec) in specs.iter().enumerate() {
            let (kind, place) = (parameters.map(|parameters| parameters[index].kind), index + 1);
            let argument = match (spec, kind) {
                (&Spec::Local(bytes), Some(ArgKind::DynamicLds { align, .. })) => {
                    arguments.local(bytes, align)
                }
                (&Spec::Local(bytes), None) => arguments.local(bytes, LOCAL_ALIGNMENT),
                (Spec::Local(_), Some(_)) => {
                    let complaint = format!("argument {place} is not a __local pointer");
                    return Err(Failure::Error(complaint + "; dynamic LDS is given with --lds"));
                }
                (Spec::Buffer { .. }, Some(ArgKind::DynamicLds { .. })) => {
                    let complaint = format!("argument {place} is a __local pointer");
                    return Err(Failure::Error(complaint + "; give its size as local:BYTES"));
                }
                (Spec::Buffer { start, result }, _) => {
                    let data = Data::new(device, start, result.as_deref())?;
                    data.buffer.set_label(&format!("argument {place}"));
                    Argument::Buffer(data)
                }
                (Spec::Value(bytes), _) => Argument::Value(bytes.clone()),
                (Spec::ValueFrom(path), _) => Argument::Value(read(path)?),
            };
            arguments.all.push(argument);
        }
        arguments.expect_distinct_results()?;
        Ok(arguments)
    }

    fn local(&mut self, bytes: u32, align: u32) -> Argument {
        // The launch refuses a total that saturates.
        let offset = self.lds.end.checked_next_multiple_of(align).unwrap_or(u32::MAX);
        self.lds.end = offset.saturating_add(bytes);
        Argument::Value(offset.to_le_bytes().into())
    }

    fn expect_distinct_results(&self) -> Result<(), Failure> {
        let files: Vec<_> = self.buffers().filter_map(|(_, data)| data.result.as_ref()).collect();
        for (index, file) in files.iter().enumerate() {
            if files[..index].iter().any(|earlier| earlier.clashes_with(file)) {
                return Err(Failure::Usage(format!("two buffers are saved to {:?}", file.path())));
            }
        }
        Ok(())
    }

    pub fn dynamic_lds_bytes(&self) -> u32 {
        self.lds.end - self.lds.start
    }

    pub fn for_kernel(&self) -> Vec<Arg<'_>> {
        let args = self.all.iter().map(|argument| match argument {
            Argument::Buffer(data) => Arg::Buffer(&data.buffer),
            Argument::Value(bytes) => Arg::Bytes(bytes),
        });
        args.collect()
    }

    /// Gives every buffer its first contents. A kernel may have written to an input too.
    pub fn reset(&self) -> hcq::Result<()> {
        for (_, Data { buffer, start, .. }) in self.buffers() {
            buffer.write(0, start)?;
            let zeros = vec![0u8; ZEROS_BYTES.min(buffer.len() - start.len())];
            for offset in (start.len()..buffer.len()).step_by(ZEROS_BYTES) {
                buffer.write(offset, &zeros[..zeros.len().min(buffer.len() - offset)])?;
            }
        }
        Ok(())
    }

    /// A warning for each buffer whose guard has changed.
    pub fn overruns(&self) -> hcq::Result<Vec<String>> {
        let mut warnings = Vec::new();
        for (place, Data { buffer, guard, .. }) in self.buffers() {
            if !GUARD.starts_with(&guard.to_vec::<u8>()?) {
                let len = buffer.len();
                warnings.push(format!("the kernel wrote past the {len} bytes of argument {place}"));
            }
        }
        Ok(warnings)
    }

    /// The files to save, each with its contents.
    pub fn results(&self) -> Result<Vec<(&ResultFile, Vec<u8>)>, Failure> {
        let mut results = Vec::new();
        for (place, Data { buffer, result, .. }) in self.buffers() {
            let Some(file) = result else { continue };
            let mut bytes = bytemuck::try_zeroed_vec(buffer.len()).map_err(|()| {
                Failure::Error(format!("the host has no memory for the result of argument {place}"))
            })?;
            buffer.read(0, &mut bytes)?;
            results.push((file, bytes));
        }
        Ok(results)
    }

    /// Each with its place among the arguments, from 1.
    fn buffers(&self) -> impl Iterator<Item = (usize, &Data)> {
        (1..).zip(&self.all).filter_map(|(place, argument)| match argument {
            Argument::Buffer(data) => Some((place, data)),
            Argument::Value(_) => None,
        })
    }
}

impl Data {
    fn new(device: &Device, start: &Start, result: Option<&Path>) -> Result<Self, Failure> {
        let (len, start) = match start {
            Start::File(path) => read(path).map(|bytes| (bytes.len(), bytes))?,
            Start::Zeros(len) => (*len, Vec::new()),
        };
        let result = result.map(ResultFile::new).transpose()?;
        // The library's own guard is the stricter one, and needs the buffer's true end.
        let pattern = if device.platform().is_guarded() { &[] } else { &GUARD[..] };
        let whole = device.alloc(len.saturating_add(pattern.len()), Memory::Device)?;
        let (buffer, guard) = (whole.slice(..len)?, whole.slice(len..)?);
        guard.write(0, pattern)?;
        Ok(Self { buffer, guard, start, result })
    }
}
