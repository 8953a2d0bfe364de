//! Decodes AQL packets. It knows nothing of rings or memory.

use crate::sim::bits::field;
use crate::sim::engine::fields::{Decoded, Fields};
use crate::sim::isa::MAX_LDS_BYTES;

pub const PACKET_DWORDS: usize = 16;
/// The type of a slot that holds no packet.
pub const INVALID: u32 = 1;

const VENDOR: u32 = 0;
const DISPATCH: u32 = 2;
const BARRIER_AND: u32 = 3;
const BARRIER_OR: u32 = 5;

const VENDOR_PM4: u32 = 1;
const VENDOR_BARRIER_VALUE: u32 = 2;

#[derive(Clone, Copy, Debug)]
pub struct Packet {
    /// Whether it waits for the packets before it.
    pub barrier: bool,
    pub acquire: Scope,
    pub release: Scope,
    pub body: Body,
    /// The signal to decrement afterwards, or 0.
    pub completion: u64,
}

/// How far a fence reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    None,
    Agent,
    System,
}

#[derive(Clone, Copy, Debug)]
pub enum Body {
    Dispatch(Launch),
    /// Waits for all, or any, of the signals to be zero. Unused ones are 0.
    Barrier {
        all: bool,
        signals: [u64; 5],
    },
    BarrierValue {
        signal: u64,
        mask: i64,
        condition: Condition,
        value: i64,
    },
    /// An `INDIRECT_BUFFER` packet.
    Pm4([u32; 4]),
}

#[derive(Clone, Copy, Debug)]
pub struct Launch {
    pub group_size: [u32; 3],
    /// In work-items.
    pub grid: [u32; 3],
    pub private_bytes: u32,
    pub lds_bytes: u32,
    pub descriptor: u64,
    pub arguments: u64,
}

#[derive(Clone, Copy, Debug)]
pub enum Condition {
    Equal,
    NotEqual,
    Less,
    GreaterOrEqual,
}

impl Condition {
    pub fn holds(self, found: i64, value: i64) -> bool {
        match self {
            Self::Equal => found == value,
            Self::NotEqual => found != value,
            Self::Less => found < value,
            Self::GreaterOrEqual => found >= value,
        }
    }
}

pub fn decode(dwords: &[u32; PACKET_DWORDS]) -> Decoded<Packet> {
    let fields = Fields { name: "the AQL packet", rule: "E11", dwords };
    let header = dwords[0];
    let scope = |low| {
        let scopes = [Scope::None, Scope::Agent, Scope::System];
        let found = scopes.get(field(header, low + 1, low) as usize).copied();
        found.ok_or_else(|| fields.error("has the reserved fence scope 3"))
    };
    let body = match (field(header, 7, 0), field(header, 23, 16)) {
        (DISPATCH, _) => Body::Dispatch(launch(&fields)?),
        (kind @ (BARRIER_AND | BARRIER_OR), _) => Body::Barrier {
            all: kind == BARRIER_AND,
            signals: std::array::from_fn(|index| fields.qword(2 + 2 * index)),
        },
        (VENDOR, VENDOR_PM4) => Body::Pm4(std::array::from_fn(|index| dwords[1 + index])),
        (VENDOR, VENDOR_BARRIER_VALUE) => {
            use Condition::{Equal, GreaterOrEqual, Less, NotEqual};
            let condition =
                [Equal, NotEqual, Less, GreaterOrEqual].get(dwords[8] as usize).copied();
            Body::BarrierValue {
                signal: fields.address(2, 8)?,
                value: fields.qword(4) as i64,
                mask: fields.qword(6) as i64,
                condition: condition.ok_or_else(|| fields.error("has an unknown condition"))?,
            }
        }
        (VENDOR, format) => {
            return Err(
                fields.unmodelled(format_args!("has the unmodelled vendor format {format}"))
            );
        }
        (kind, _) => return Err(fields.error(format_args!("has the unsupported type {kind}"))),
    };
    let barrier = field(header, 8, 8) != 0;
    Ok(Packet {
        barrier,
        acquire: scope(9)?,
        release: scope(11)?,
        body,
        completion: fields.address(14, 8)?,
    })
}

fn launch(fields: &Fields<'_>) -> Decoded<Launch> {
    let dwords = fields.dwords;
    if field(dwords[0], 17, 16) == 0 {
        return Err(fields.error("has no dimensions"));
    }
    if dwords[7] > MAX_LDS_BYTES {
        return Err(fields.error(format_args!("asks for {} bytes of LDS", dwords[7])));
    }
    Ok(Launch {
        group_size: [field(dwords[1], 15, 0), field(dwords[1], 31, 16), field(dwords[2], 15, 0)],
        grid: [dwords[3], dwords[4], dwords[5]],
        private_bytes: dwords[6],
        lds_bytes: dwords[7],
        descriptor: fields.address(8, 64)?,
        arguments: fields.qword(10),
    })
}
