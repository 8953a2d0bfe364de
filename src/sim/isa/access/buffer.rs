//! Buffer addressing and its range checks (§9.4).

use super::bus::{Addresses, Bus};
use super::format::Format;
use super::request::{Action, Loaded, Request};
use super::vector::MemoryOp;
use crate::sim::bits::{bit, field};
use crate::sim::isa::operand::Source;
use crate::sim::isa::stop::{Cause, Executed};
use crate::sim::isa::wave::{LANES, Row, Wave, lanes_where, per_lane};

/// A buffer resource, or V# (§9.6).
pub struct Resource {
    pub base: u64,
    pub stride: u32,
    pub records: u32,
    /// The bytes of a swizzled element, or 0 in a linear buffer.
    element: u32,
    /// What RDNA4's vector instructions multiply the stride by (RDNA4 §9.6).
    stride_scale: u32,
    index_stride: u32,
    add_lane: bool,
    selects: u32,
    format: u32,
    range_check: u32,
    is_buffer: bool,
}

impl Resource {
    pub fn read(wave: &Wave, first: u8) -> Self {
        let (address, flags) = (wave.sgpr_pair(first), wave.sgpr(first + 3));
        Self {
            base: address << 16 >> 16,
            stride: field(address, 61, 48),
            records: wave.sgpr(first + 2),
            element: [0, 4, 8, 16][field(address, 63, 62) as usize],
            stride_scale: [1, 4, 8, 32][field(flags, 19, 18) as usize],
            index_stride: 8 << field(flags, 22, 21),
            add_lane: bit(flags, 23),
            selects: field(flags, 11, 0),
            format: field(flags, 17, 12),
            range_check: field(flags, 29, 28),
            is_buffer: field(flags, 31, 30) == 0,
        }
    }

    #[inline(always)]
    fn position(&self, index: u32, offset: u32) -> u64 {
        let [index, offset, stride, element, group] =
            [index, offset, self.stride, self.element, self.index_stride].map(u64::from);
        if element == 0 {
            return index * stride + offset;
        }
        (index / group * stride + offset / element * element) * group
            + index % group * element
            + offset % element
    }

    /// How many bytes from `offset` on are in range (table 46).
    #[inline(always)]
    fn room(&self, index: u32, offset: u32, scalar_offset: u32) -> u32 {
        let structured = self.range_check == 0 || (self.element != 0 && self.stride != 0);
        match self.range_check {
            1 => u32::MAX * u32::from(index < self.records),
            2 => u32::MAX * u32::from(self.records != 0),
            _ if structured => self.stride.saturating_sub(offset) * u32::from(index < self.records),
            _ => self.records.saturating_sub(scalar_offset).saturating_sub(offset),
        }
    }
}

#[derive(Clone, Copy)]
pub struct BufferAddress {
    /// The first scalar register of the resource.
    pub resource: u8,
    pub scalar_offset: Source,
    pub index_vgpr: Option<u8>,
    pub offset_vgpr: Option<u8>,
    /// A typed instruction's format, which replaces the resource's.
    pub format: Option<u8>,
    pub scales_stride: bool,
}

/// Where the lanes of one access are.
struct Places {
    addresses: Addresses,
    /// The bytes that each may touch.
    room: Row,
    stride: usize,
    active: u32,
}

impl BufferAddress {
    #[inline(never)]
    pub fn transfer(
        &self,
        op: &MemoryOp,
        request: Request,
        wave: &Wave,
        half: usize,
        bus: &mut Bus,
        loaded: &mut Loaded,
    ) -> Executed {
        let resource = self.resource(wave);
        if !resource.is_buffer {
            let reason = "the resource of a buffer instruction is not a buffer";
            return Err(Cause::IllegalAddress { address: resource.base, reason }.into());
        }
        *loaded = Loaded::default();
        let unbound = resource.format == 0 && (self.format.is_some() || !resource.add_lane);
        if unbound {
            return Ok(());
        }
        let places = self.places(&resource, op.offset as u32, wave, half);
        let Some(components) = op.transfer.format else {
            return places.transfer(
                request,
                matches!(request.action, Action::Atomic(_)),
                bus,
                loaded,
            );
        };
        let format = match self.format {
            Some(number) => Format::new(number.into(), None),
            None => Format::new(resource.format, Some(resource.selects)),
        };
        let format = format.ok_or(Cause::Refused { family: "image formats on buffers" })?;
        if let Action::Store(rows) = request.action {
            let encoded = format.encode(components, rows);
            let request =
                Request { action: Action::Store(&encoded), bytes: format.bytes(), ..request };
            return places.transfer(request, true, bus, loaded);
        }
        places.transfer(Request { bytes: format.bytes(), ..request }, true, bus, loaded)?;
        *loaded = format.decode(components, loaded);
        Ok(())
    }

    /// The lanes whose whole access is within the buffer's range.
    pub fn lanes_in_range(&self, op: &MemoryOp, wave: &Wave, half: usize) -> u32 {
        let Places { room, active, .. } =
            self.places(&self.resource(wave), op.offset as u32, wave, half);
        active & lanes_where(|lane| room[lane] >= op.transfer.bytes.into())
    }

    fn resource(&self, wave: &Wave) -> Resource {
        let resource = Resource::read(wave, self.resource);
        let scale = if self.scales_stride { resource.stride_scale } else { 1 };
        Resource { stride: resource.stride * scale, ..resource }
    }

    fn places(&self, resource: &Resource, offset: u32, wave: &Wave, half: usize) -> Places {
        let [indices, offsets] = [self.index_vgpr, self.offset_vgpr]
            .map(|vgpr| vgpr.map_or_else(Row::default, |vgpr| *wave.vgpr(half, vgpr)));
        let number = |lane| u32::from(resource.add_lane) * (LANES * half + lane) as u32;
        let indices = Row::from_fn(|lane| indices[lane].wrapping_add(number(lane)));
        let offsets = Row::from_fn(|lane| offsets[lane].wrapping_add(offset));
        let scalar_offset = wave.scalar(self.scalar_offset, false) as u32;
        let base = resource.base + u64::from(scalar_offset);
        Places {
            addresses: per_lane(|lane| base + resource.position(indices[lane], offsets[lane])),
            room: Row::from_fn(|lane| resource.room(indices[lane], offsets[lane], scalar_offset)),
            stride: if resource.element == 4 { 4 * resource.index_stride as usize } else { 4 },
            active: wave.active(half),
        }
    }
}

impl Places {
    /// A lane that is partly in range moves the dwords that are, unless it is `all_or_nothing`.
    fn transfer(
        &self,
        mut request: Request,
        all_or_nothing: bool,
        bus: &mut Bus,
        loaded: &mut Loaded,
    ) -> Executed {
        let mut waiting = self.active;
        loop {
            let lanes = waiting & lanes_where(|lane| self.room[lane] as usize >= request.bytes);
            bus.transfer(request, &self.addresses, self.stride, lanes, loaded)?;
            waiting &= !lanes;
            if waiting == 0 || all_or_nothing || request.bytes <= 4 {
                return Ok(());
            }
            request.bytes -= 4;
        }
    }
}
