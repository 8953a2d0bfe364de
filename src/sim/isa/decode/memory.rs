//! The memory formats (§15.2, §15.6, §15.7, §15.9). RDNA4 has the same fields in other places.

use super::reader::Reader;
use crate::sim::bits::sign_extend;
use crate::sim::isa::access::{
    Address, Addressing, BLOCK_REGISTERS, BufferAddress, CacheOp, CrossLane, CrossLaneKind,
    Denormals, Direction, MemoryMeaning, MemoryOp, ScalarLoad, Transfer,
};
use crate::sim::isa::instruction::Op;
use crate::sim::isa::meaning::GDS;
use crate::sim::isa::opcodes::Encoding;
use crate::sim::isa::operand::{FIRST_VGPR, Type};
use crate::sim::isa::stop::Cause;
use crate::sim::isa::wave::sgpr;

/// RDNA3's bit that makes a load pass the caches, and an atomic outside LDS return the old value.
const GLC: u32 = 14;
// RDNA4's scopes, which say how far an access must reach (RDNA4 §4.1.1).
const COMPUTE_UNIT_SCOPE: u32 = 0;
const DEVICE_SCOPE: u32 = 2;

/// The fields of a flat, global, scratch or buffer instruction.
struct Fields {
    address: u32,
    data: u32,
    destination: u32,
    offset: i32,
    /// The scalar base, or a buffer's scalar offset.
    scalar: u32,
    /// Whether the address register holds an offset. Only scratch and buffers heed it.
    has_offset: bool,
    /// A load passes the caches of its compute unit.
    coherent: bool,
    /// An atomic returns the old value.
    returns: bool,
}

impl Fields {
    fn read(reader: &Reader, is_buffer: bool) -> Self {
        if reader.is_rdna4() {
            return Self {
                address: reader.field(71, 64),
                data: if is_buffer { reader.field(39, 32) } else { reader.field(62, 55) },
                destination: reader.field(39, 32),
                offset: sign_extend(reader.field(95, 72), 24) as i32,
                scalar: reader.field(6, 0),
                has_offset: reader.bit(if is_buffer { 62 } else { 49 }),
                coherent: reader.field(51, 50) != COMPUTE_UNIT_SCOPE,
                returns: reader.bit(52),
            };
        }
        let flat = Self {
            address: reader.field(39, 32),
            data: reader.field(47, 40),
            destination: reader.field(63, 56),
            offset: sign_extend(reader.field(12, 0), 13) as i32,
            scalar: reader.field(54, 48),
            has_offset: reader.bit(55),
            coherent: reader.bit(GLC),
            returns: reader.bit(GLC),
        };
        if !is_buffer {
            return flat;
        }
        let (offset, scalar) = (reader.field(11, 0) as i32, reader.field(63, 56));
        Self { destination: flat.data, offset, scalar, has_offset: reader.bit(54), ..flat }
    }
}

pub fn decode(
    reader: &mut Reader,
    encoding: Encoding,
    meaning: MemoryMeaning,
) -> Result<Op, Cause> {
    if encoding == Encoding::Ds && !reader.is_rdna4() && reader.bit(17) {
        return Err(Cause::Refused { family: GDS });
    }
    match meaning {
        MemoryMeaning::ScalarLoad { bytes, signed, buffer } => {
            scalar(reader, bytes, signed, buffer)
        }
        MemoryMeaning::Cache { invalidates, writes_back } => {
            let acquires = invalidates && reader.field(51, 50) >= DEVICE_SCOPE;
            Ok(Op::Cache(CacheOp { acquires, writes_back }))
        }
        MemoryMeaning::CrossLane(kind) => cross_lane(reader, kind),
        MemoryMeaning::Vector(transfer, addressing) if encoding == Encoding::Ds => {
            lds(reader, transfer, addressing)
        }
        MemoryMeaning::Vector(transfer, addressing) => {
            vector(reader, encoding, transfer, addressing)
        }
    }
}

fn scalar(reader: &mut Reader, bytes: u8, signed: bool, buffer: bool) -> Result<Op, Cause> {
    let (coherent, offset_bits, ignored_bits) = match reader.is_rdna4() {
        true => (reader.field(22, 21) != COMPUTE_UNIT_SCOPE, 24, bytes.min(4) - 1),
        false => (reader.bit(GLC), 21, 0),
    };
    Ok(Op::ScalarLoad(ScalarLoad {
        destination: reader.sgprs_written(reader.field(12, 6), bytes.div_ceil(4).into())?,
        bytes,
        signed,
        base: reader.sgprs(2 * reader.field(5, 0), if buffer { 4 } else { 2 })?,
        buffer,
        coherent,
        scalar_offset: reader.source(reader.field(63, 57), Type::B32)?,
        offset: sign_extend(reader.field(55, 32), offset_bits) as i32,
        ignored_bits,
    }))
}

fn vector(
    reader: &mut Reader,
    encoding: Encoding,
    mut transfer: Transfer,
    addressing: Addressing,
) -> Result<Op, Cause> {
    let is_buffer = matches!(encoding, Encoding::Mubuf | Encoding::Mtbuf);
    let fields = Fields::read(reader, is_buffer);
    transfer.coherent = matches!(transfer.direction, Direction::Load) && fields.coherent;
    if let Direction::Atomic { returns, denormals, .. } = &mut transfer.direction {
        *returns = fields.returns;
        *denormals = if reader.is_rdna4() { Denormals::Kept } else { Denormals::AsInMode };
    }
    let address = match is_buffer {
        true => buffer(reader, encoding, &fields)?,
        false => flat(reader, encoding, addressing, &fields)?,
    };
    if addressing == Addressing::Transposed && reader.dialect.wave64 {
        transfer.registers /= 2;
    }
    let Fields { data, destination, offset, .. } = fields;
    let registers = [data, data + u32::from(transfer.registers), destination];
    let op = operation(reader, transfer, address, offset, registers)?;
    Ok(match addressing {
        Addressing::Transposed => Op::TransposedLoad(op),
        Addressing::Block => {
            // The wave need not have the rest of the block.
            let first = if transfer.writes_registers() { destination } else { data };
            reader.named.insert(FIRST_VGPR + first, (256 - first).min(BLOCK_REGISTERS.into()));
            Op::MemoryBlock(op)
        }
        _ => Op::Memory([op]),
    })
}

/// Names those of the two operands and the destination that the transfer uses.
fn operation(
    reader: &mut Reader,
    transfer: Transfer,
    address: Address,
    offset: i32,
    [first, second, destination]: [u32; 3],
) -> Result<MemoryOp, Cause> {
    let operands = match transfer.direction {
        Direction::Load => 0,
        Direction::Store => 1,
        Direction::Atomic { operands, .. } => operands,
    };
    let mut take = |first, used| match used {
        true => reader.vgprs(first, transfer.registers.into()),
        false => Ok(0),
    };
    let data = [take(first, operands > 0)?, take(second, operands > 1)?];
    let destination = take(destination, transfer.writes_registers())?;
    Ok(MemoryOp { transfer, address, offset, data, destination })
}

fn flat(
    reader: &mut Reader,
    encoding: Encoding,
    addressing: Addressing,
    fields: &Fields,
) -> Result<Address, Cause> {
    let (vgpr, base) = (fields.address, fields.scalar);
    let has_base = base != u32::from(sgpr::NULL);
    Ok(match encoding {
        Encoding::Flat => Address::Flat { vgpr: reader.vgprs(vgpr, 2)? },
        Encoding::Scratch => Address::Scratch {
            base: reader.source(base, Type::B32)?,
            vgpr: fields.has_offset.then(|| reader.vgprs(vgpr, 1)).transpose()?,
        },
        _ if addressing == Addressing::ByLane => {
            let base = if has_base { reader.sgprs(base, 2)? } else { sgpr::ZEROS };
            Address::GlobalOffset { base, vgpr: None }
        }
        _ if has_base => Address::GlobalOffset {
            base: reader.sgprs(base, 2)?,
            vgpr: Some(reader.vgprs(vgpr, 1)?),
        },
        _ => Address::Global { vgpr: reader.vgprs(vgpr, 2)? },
    })
}

fn buffer(reader: &mut Reader, encoding: Encoding, fields: &Fields) -> Result<Address, Cause> {
    let (resource, has_index, format, reports_residency) = match reader.is_rdna4() {
        true => (reader.field(49, 41), reader.bit(63), reader.field(61, 55), reader.bit(22)),
        false => (4 * reader.field(52, 48), reader.bit(55), reader.field(25, 19), reader.bit(53)),
    };
    if reports_residency {
        return Err(Cause::Refused { family: "accesses to partially resident textures" });
    }
    let (vgpr, has_offset) = (fields.address, fields.has_offset);
    let scalar_offset = match fields.scalar {
        255 => return Err(reader.illegal("a buffer offset cannot be a literal")),
        code => reader.source(code, Type::B32)?,
    };
    Ok(Address::Buffer(BufferAddress {
        resource: reader.sgprs(resource, 4)?,
        scalar_offset,
        index_vgpr: has_index.then(|| reader.vgprs(vgpr, 1)).transpose()?,
        offset_vgpr: has_offset
            .then(|| reader.vgprs(vgpr + u32::from(has_index), 1))
            .transpose()?,
        format: (encoding == Encoding::Mtbuf).then_some(format as u8),
        scales_stride: reader.is_rdna4(),
    }))
}

fn lds(reader: &mut Reader, transfer: Transfer, addressing: Addressing) -> Result<Op, Cause> {
    let [vgpr, first, second, destination] = [32, 40, 48, 56].map(|low| reader.field(low + 7, low));
    let vgpr = (addressing != Addressing::ByLane).then(|| reader.vgprs(vgpr, 1)).transpose()?;
    let address = Address::Lds { vgpr };
    let Addressing::Two { stride } = addressing else {
        let offset = reader.field(15, 0) as i32;
        let op = operation(reader, transfer, address, offset, [first, second, destination])?;
        return Ok(Op::Memory([op]));
    };
    let mut half = |index: u32, data| {
        let offset = reader.field(8 * index + 7, 8 * index) * stride * u32::from(transfer.bytes);
        let destination = destination + index * u32::from(transfer.registers);
        operation(reader, transfer, address, offset as i32, [data, 0, destination])
    };
    Ok(Op::MemoryPair(Box::new([half(0, first)?, half(1, second)?])))
}

fn cross_lane(reader: &mut Reader, kind: CrossLaneKind) -> Result<Op, Cause> {
    let (first, second) = (reader.field(39, 32), reader.field(47, 40));
    let (address, data) = match kind {
        CrossLaneKind::Swizzle => (0, reader.vgprs(first, 1)?),
        CrossLaneKind::Scatter | CrossLaneKind::Gather { .. } => {
            (reader.vgprs(first, 1)?, reader.vgprs(second, 1)?)
        }
        CrossLaneKind::Append | CrossLaneKind::Consume => (0, 0),
    };
    let destination = reader.vgprs(reader.field(63, 56), 1)?;
    let offset = reader.field(15, 0) as u16;
    let span = if reader.is_rdna4() && reader.dialect.wave64 { 64 } else { 32 };
    let adds_m0 = !reader.is_rdna4();
    Ok(Op::CrossLane(CrossLane { kind, destination, address, data, offset, span, adds_m0 }))
}
