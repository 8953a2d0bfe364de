//! Instructions that reach memory or LDS (§8, §9, §11 to §13).

mod atomic;
mod block;
mod buffer;
mod bus;
mod cache;
mod cross_lane;
mod footprint;
mod format;
mod lds;
mod names;
mod request;
mod scalar_load;
mod scratch;
mod transpose;
mod vector;

pub use atomic::Denormals;
pub use block::{BLOCK_REGISTERS, move_block};
pub use buffer::BufferAddress;
pub use bus::Bus;
pub use cache::CacheOp;
pub use cross_lane::{CrossLane, CrossLaneKind};
pub use footprint::{Footprint, Touched};
pub use names::{Addressing, MemoryMeaning, find};
pub use scalar_load::ScalarLoad;
pub use transpose::load_transposed;
pub use vector::{Address, Direction, MemoryOp, Transfer, Workspace, execute};
