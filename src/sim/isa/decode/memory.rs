//! The memory formats (§15.2, §15.6, §15.7, §15.9).

use super::reader::Reader;
use crate::sim::bits::sign_extend;
use crate::sim::isa::access::{
    Address, Addressing, BufferAddress, CrossLane, CrossLaneKind, Direction, MemoryMeaning,
    MemoryOp, ScalarLoad, Transfer,
};
use crate::sim::isa::instruction::{Op, Type};
use crate::sim::isa::opcodes::{Encoding, GDS};
use crate::sim::isa::stop::Cause;
use crate::sim::isa::wave::sgpr;

/// The bit that makes a load pass the caches, and an atomic outside LDS return the old value.
const GLC: u32 = 14;

pub fn decode(
    reader: &mut Reader,
    encoding: Encoding,
    meaning: MemoryMeaning,
) -> Result<Op, Cause> {
    if encoding == Encoding::Ds && reader.bit(17) {
        return Err(Cause::Refused { family: GDS });
    }
    match meaning {
        MemoryMeaning::ScalarLoad { dwords, buffer } => Ok(Op::ScalarLoad(ScalarLoad {
            destination: reader.sgprs_written(reader.field(12, 6), dwords.into())?,
            dwords,
            base: reader.sgprs(2 * reader.field(5, 0), if buffer { 4 } else { 2 })?,
            buffer,
            coherent: reader.bit(GLC),
            scalar_offset: reader.source(reader.field(63, 57), Type::B32)?,
            offset: sign_extend(reader.field(52, 32), 21) as i32,
        })),
        MemoryMeaning::CrossLane(kind) => cross_lane(reader, kind),
        MemoryMeaning::Vector(transfer, addressing) if encoding == Encoding::Ds => {
            lds(reader, transfer, addressing)
        }
        MemoryMeaning::Vector(mut transfer, addressing) => {
            transfer.coherent = matches!(transfer.direction, Direction::Load) && reader.bit(GLC);
            if let Direction::Atomic { returns, .. } = &mut transfer.direction {
                *returns = reader.bit(GLC);
            }
            let data = reader.field(47, 40);
            let (address, offset, destination) = match encoding {
                Encoding::Mubuf | Encoding::Mtbuf => {
                    (buffer(reader, encoding)?, reader.field(11, 0) as i32, data)
                }
                _ => {
                    let offset = sign_extend(reader.field(12, 0), 13) as i32;
                    (flat(reader, encoding, addressing)?, offset, reader.field(63, 56))
                }
            };
            let registers = [data, data + u32::from(transfer.registers), destination];
            Ok(Op::Memory([operation(reader, transfer, address, offset, registers)?]))
        }
    }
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

fn flat(reader: &mut Reader, encoding: Encoding, addressing: Addressing) -> Result<Address, Cause> {
    let (vgpr, base) = (reader.field(39, 32), reader.field(54, 48));
    let has_base = base != u32::from(sgpr::NULL);
    Ok(match encoding {
        Encoding::Flat => Address::Flat { vgpr: reader.vgprs(vgpr, 2)? },
        Encoding::Scratch => Address::Scratch {
            base: reader.source(base, Type::B32)?,
            vgpr: reader.bit(55).then(|| reader.vgprs(vgpr, 1)).transpose()?,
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

fn buffer(reader: &mut Reader, encoding: Encoding) -> Result<Address, Cause> {
    if reader.bit(53) {
        return Err(Cause::Refused { family: "accesses to partially resident textures" });
    }
    let (vgpr, has_offset, has_index) = (reader.field(39, 32), reader.bit(54), reader.bit(55));
    let scalar_offset = match reader.field(63, 56) {
        255 => return Err(reader.illegal("a buffer offset cannot be a literal")),
        code => reader.source(code, Type::B32)?,
    };
    Ok(Address::Buffer(BufferAddress {
        resource: reader.sgprs(4 * reader.field(52, 48), 4)?,
        scalar_offset,
        index_vgpr: has_index.then(|| reader.vgprs(vgpr, 1)).transpose()?,
        offset_vgpr: has_offset
            .then(|| reader.vgprs(vgpr + u32::from(has_index), 1))
            .transpose()?,
        format: (encoding == Encoding::Mtbuf).then(|| reader.field(25, 19) as u8),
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
        CrossLaneKind::Scatter | CrossLaneKind::Gather => {
            (reader.vgprs(first, 1)?, reader.vgprs(second, 1)?)
        }
        CrossLaneKind::Append | CrossLaneKind::Consume => (0, 0),
    };
    let destination = reader.vgprs(reader.field(63, 56), 1)?;
    let offset = reader.field(15, 0) as u16;
    Ok(Op::CrossLane(CrossLane { kind, destination, address, data, offset }))
}
