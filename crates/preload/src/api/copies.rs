//! Copies and fills of one run of bytes.

use super::managed::MemLocation;
use crate::abi::{Bits, Choice, In, Out, Redundant, Served, api};
use runtime::cpu::Blocking::{self, OnStream, Synchronous};
use runtime::cpu::{Fill, Session, Side, Transfer};
use runtime::options::{self, FIRST_WRITE_VALUE, NO_FLAGS, NO_MEMORY_BARRIER};
use runtime::{Call, Code, Error, Result};

/// Among `cudaMemcpySrcAccessOrder`.
const DURING_CALL: u32 = 2;

/// `cudaMemcpyAttributes`.
#[repr(C)]
#[derive(Clone, Copy)]
struct BatchAttributes {
    source_order: Choice,
    hints: [MemLocation; 2],
    flags: Bits,
}

/// `cudaMemcpyKind`.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Kind(u32);

impl Kind {
    pub const TO_DEVICE: Kind = Kind(1);
    pub const TO_HOST: Kind = Kind(2);
    pub const ON_DEVICE: Kind = Kind(3);
    pub const INFERRED: Kind = Kind(4);

    /// Whether the destination and the source are said to be on the device.
    pub fn sides(self) -> Result<[bool; 2]> {
        match self.0 {
            0 | 4 => Ok([false, false]),
            1..=3 => Ok([self.0 != Kind::TO_HOST.0, self.0 != Kind::TO_DEVICE.0]),
            _ => Err(Code::INVALID_DIRECTION.into()),
        }
    }

    /// For a copy whose destination (0) or source (1) can only be on the device.
    pub fn require_device(self, side: usize) -> Result<[bool; 2]> {
        let sides = self.sides()?;
        if sides[side] || self.0 == Kind::INFERRED.0 { Ok(sides) } else { Err(Code::INVALID_DIRECTION.into()) }
    }
}

pub fn linear(to: u64, from: u64, len: u64, kind: Kind) -> Result<Transfer> {
    let [to_device, from_device] = if len == 0 { [false; 2] } else { kind.sides()? };
    Ok(Transfer::new(Side::linear(to, to_device), Side::linear(from, from_device), [len, 1, 1]))
}

pub fn to_symbol(session: &mut Session, symbol: u64, from: u64, len: u64, offset: u64, kind: Kind) -> Result<Transfer> {
    let to = session.symbol_side(symbol, offset)?;
    Ok(Transfer::new(to, Side::linear(from, kind.require_device(0)?[1]), [len, 1, 1]))
}

pub fn from_symbol(session: &mut Session, to: u64, symbol: u64, len: u64, offset: u64, kind: Kind) -> Result<Transfer> {
    let from = session.symbol_side(symbol, offset)?;
    Ok(Transfer::new(Side::linear(to, kind.require_device(1)?[0]), from, [len, 1, 1]))
}

pub fn enter(call: &Call, blocking: Blocking) -> Result<Session<'_>> {
    match blocking {
        Synchronous => call.enter(),
        OnStream(stream) => call.on_stream(stream),
    }
}

/// Copies what `describe` makes of the call's arguments.
pub fn copy_with(call: &Call, blocking: Blocking, describe: impl FnOnce(&mut Session) -> Result<Transfer>) -> Result {
    let mut session = enter(call, blocking)?;
    let transfer = describe(&mut session)?;
    session.copy(transfer, blocking)
}

fn copy(call: &Call, to: u64, from: u64, len: u64, kind: Kind, blocking: Blocking) -> Result {
    copy_with(call, blocking, |_| linear(to, from, len, kind))
}

/// Fills `rows` rows of `count` elements, each as wide as `value`'s type.
pub fn fill<T: Into<u64>>(
    call: &Call,
    to: u64,
    pitch: u64,
    value: T,
    [count, rows]: [u64; 2],
    blocking: Blocking,
) -> Result {
    enter(call, blocking)?.fill(rows_of(to, pitch, value, [count, rows]), blocking)
}

fn rows_of<T: Into<u64>>(to: u64, pitch: u64, value: T, [count, rows]: [u64; 2]) -> Fill {
    let (element, to) = (size_of::<T>() as u64, Side { address: to, pitches: [pitch, 0], is_device: true });
    Fill { to, extent: [count.saturating_mul(element), rows, 1], value: value.into(), element }
}

fn write_value(call: &Call, stream: u64, to: u64, value: impl Into<u64>, flags: u32) -> Result {
    call.on_stream(stream)?.write_value(rows_of(to, 0, value, [1, 1]), stream, flags & NO_MEMORY_BARRIER == 0)
}

/// Each of `attributes` holds from the copy that `starts` gives for it.
fn copy_batch(
    call: &Call,
    [to, from, lens]: [&[u64]; 3],
    attributes: &[BatchAttributes],
    starts: &[usize],
    stream: u64,
) -> Result {
    let ends = starts.iter().copied().skip(1).chain([lens.len()]);
    Error::require(
        starts.first() == Some(&0) && starts.iter().zip(ends.clone()).all(|(&start, end)| start < end),
        "attrsIdxs",
    )?;
    let mut copies = Vec::new();
    for (BatchAttributes { source_order, hints, flags }, end) in attributes.iter().zip(ends) {
        hints.iter().try_for_each(|hint| hint.kind.of(&options::LOCATION_HINT).map(drop))?;
        flags.of(&options::BATCH_COPY)?;
        let is_read_now = source_order.of(&options::SOURCE_ACCESS_ORDER)? == DURING_CALL;
        for at in copies.len()..end {
            copies.push((linear(to[at], from[at], lens[at], Kind::INFERRED)?, is_read_now));
        }
    }
    call.on_stream(stream)?.copy_batch(copies, stream)
}

api! {
    fn cudaMemcpy(call, to: u64, from: u64, len: u64, kind: Kind) {
        copy(call, to, from, len, kind, Synchronous)
    }
    fn cudaMemcpyAsync(call, to: u64, from: u64, len: u64, kind: Kind, stream: u64) {
        copy(call, to, from, len, kind, OnStream(stream))
    }
    fn cuMemcpy(call, to: u64, from: u64, len: u64) {
        copy(call, to, from, len, Kind::INFERRED, Synchronous)
    }
    fn cuMemcpyAsync(call, to: u64, from: u64, len: u64, stream: u64) {
        copy(call, to, from, len, Kind::INFERRED, OnStream(stream))
    }
    fn cuMemcpyHtoD_v2(call, to: u64, from: u64, len: u64) {
        copy(call, to, from, len, Kind::TO_DEVICE, Synchronous)
    }
    fn cuMemcpyHtoDAsync_v2(call, to: u64, from: u64, len: u64, stream: u64) {
        copy(call, to, from, len, Kind::TO_DEVICE, OnStream(stream))
    }
    fn cuMemcpyDtoH_v2(call, to: u64, from: u64, len: u64) {
        copy(call, to, from, len, Kind::TO_HOST, Synchronous)
    }
    fn cuMemcpyDtoHAsync_v2(call, to: u64, from: u64, len: u64, stream: u64) {
        copy(call, to, from, len, Kind::TO_HOST, OnStream(stream))
    }
    fn cuMemcpyDtoD_v2(call, to: u64, from: u64, len: u64) {
        copy(call, to, from, len, Kind::ON_DEVICE, Synchronous)
    }
    fn cuMemcpyDtoDAsync_v2(call, to: u64, from: u64, len: u64, stream: u64) {
        copy(call, to, from, len, Kind::ON_DEVICE, OnStream(stream))
    }
    fn cudaMemcpyPeer(call, to: u64, to_device: i32, from: u64, from_device: i32, len: u64) {
        call.device(to_device).and(call.device(from_device))?;
        copy(call, to, from, len, Kind::ON_DEVICE, Synchronous)
    }
    fn cudaMemcpyPeerAsync(call, to: u64, to_device: i32, from: u64, from_device: i32, len: u64, stream: u64) {
        call.device(to_device).and(call.device(from_device))?;
        copy(call, to, from, len, Kind::ON_DEVICE, OnStream(stream))
    }
    fn cuMemcpyPeer(call, to: u64, _to_context: Redundant, from: u64, _from_context: Redundant, len: u64) {
        copy(call, to, from, len, Kind::ON_DEVICE, Synchronous)
    }
    fn cuMemcpyPeerAsync(
        call, to: u64, _to_context: Redundant, from: u64, _from_context: Redundant, len: u64, stream: u64,
    ) {
        copy(call, to, from, len, Kind::ON_DEVICE, OnStream(stream))
    }
    fn cudaMemcpyBatchAsync | cuMemcpyBatchAsync_v2(
        call, to: In<u64>, from: In<u64>, lens: In<u64>, count: usize, attributes: In<BatchAttributes>,
        starts: In<usize>, kinds: usize, stream: u64,
    ) {
        let copies = [to.slice(count)?, from.slice(count)?, lens.slice(count)?];
        copy_batch(call, copies, attributes.slice(kinds)?, starts.slice(kinds)?, stream)
    }
    fn cudaMemcpyBatchAsync__12 | cuMemcpyBatchAsync(
        call, to: In<u64>, from: In<u64>, lens: In<u64>, count: usize, attributes: In<BatchAttributes>,
        starts: In<usize>, kinds: usize, failed: Out<usize>, stream: u64,
    ) {
        // This value blames no one copy.
        failed.offer(usize::MAX);
        let copies = [to.slice(count)?, from.slice(count)?, lens.slice(count)?];
        copy_batch(call, copies, attributes.slice(kinds)?, starts.slice(kinds)?, stream)
    }
    fn cudaMemcpyToSymbol(call, symbol: u64, from: u64, len: u64, offset: u64, kind: Kind) {
        copy_with(call, Synchronous, |session| to_symbol(session, symbol, from, len, offset, kind))
    }
    fn cudaMemcpyToSymbolAsync(call, symbol: u64, from: u64, len: u64, offset: u64, kind: Kind, stream: u64) {
        copy_with(call, OnStream(stream), |session| to_symbol(session, symbol, from, len, offset, kind))
    }
    fn cudaMemcpyFromSymbol(call, to: u64, symbol: u64, len: u64, offset: u64, kind: Kind) {
        copy_with(call, Synchronous, |session| from_symbol(session, to, symbol, len, offset, kind))
    }
    fn cudaMemcpyFromSymbolAsync(call, to: u64, symbol: u64, len: u64, offset: u64, kind: Kind, stream: u64) {
        copy_with(call, OnStream(stream), |session| from_symbol(session, to, symbol, len, offset, kind))
    }

    fn cudaMemset | cuMemsetD8_v2(call, to: u64, value: u32, len: u64) {
        fill(call, to, 0, value as u8, [len, 1], Synchronous)
    }
    fn cudaMemsetAsync | cuMemsetD8Async(call, to: u64, value: u32, len: u64, stream: u64) {
        fill(call, to, 0, value as u8, [len, 1], OnStream(stream))
    }
    fn cuMemsetD16_v2(call, to: u64, value: u32, count: u64) {
        fill(call, to, 0, value as u16, [count, 1], Synchronous)
    }
    fn cuMemsetD16Async(call, to: u64, value: u32, count: u64, stream: u64) {
        fill(call, to, 0, value as u16, [count, 1], OnStream(stream))
    }
    fn cuMemsetD32_v2(call, to: u64, value: u32, count: u64) {
        fill(call, to, 0, value, [count, 1], Synchronous)
    }
    fn cuMemsetD32Async(call, to: u64, value: u32, count: u64, stream: u64) {
        fill(call, to, 0, value, [count, 1], OnStream(stream))
    }
    fn cuStreamWriteValue32(call, stream: u64, to: u64, value: u32, flags: Bits) {
        write_value(call, stream, to, value, flags.of(&FIRST_WRITE_VALUE)?)
    }
    fn cuStreamWriteValue32_v2(call, stream: u64, to: u64, value: u32, flags: Bits) {
        write_value(call, stream, to, value, flags.of(&NO_FLAGS)?)
    }
    fn cuStreamWriteValue64(call, stream: u64, to: u64, value: u64, flags: Bits) {
        write_value(call, stream, to, value, flags.of(&FIRST_WRITE_VALUE)?)
    }
    fn cuStreamWriteValue64_v2(call, stream: u64, to: u64, value: u64, flags: Bits) {
        write_value(call, stream, to, value, flags.of(&NO_FLAGS)?)
    }
}
