//! What each call does for one thread.

use super::streams::{Command, HandleKind, Stream, Timeline};
use super::{ChildGrid, Device, State};
use crate::LaunchState;
use crate::code::Site;
use crate::memory::Object;
use crate::module::Kernel;
use findings::{DeviceMisuse, Dim3, LaunchShape, ObjectKind};
use rules::{Api, Code};
use std::sync::Arc;

const NON_BLOCKING: u64 = 1;
const DISABLE_TIMING: u64 = 2;
/// Enough for the largest parameters that a kernel can have.
const CHUNK_BYTES: u64 = 1 << 18;
const BUFFER_ALIGNMENT: u64 = 64;

/// A parameter that only receives the call's value is not among its arguments here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Call {
    GetParameterBuffer,
    GetParameterBufferV2,
    LaunchDevice,
    LaunchDeviceV2,
    StreamCreate,
    StreamDestroy,
    StreamWaitEvent,
    EventCreate,
    EventRecord,
    EventDestroy,
    GetLastError,
    PeekAtLastError,
    GetErrorName,
    GetErrorString,
    GetDevice,
    GetDeviceCount,
    DeviceGetAttribute,
    Malloc,
    SetConditional,
}

#[derive(Clone, Copy)]
pub(crate) struct Caller {
    pub block: u64,
    pub thread: u32,
    pub site: Site,
}

pub(crate) struct Failed {
    pub code: Code,
    /// `None` if the program is not to blame.
    pub misuse: Option<DeviceMisuse>,
}

type Served<T = u64> = Result<T, Failed>;

pub(super) struct Buffer {
    chunk: Arc<Object>,
    size: u64,
    /// The arguments of `cudaGetParameterBufferV2`.
    configuration: Option<Configuration>,
}

/// The kernel's address, two cells for each of the grid and the block, and the bytes of shared memory.
type Configuration = [u64; 6];

fn misused(code: Code, misuse: DeviceMisuse) -> Failed {
    Failed { code, misuse: Some(misuse) }
}

fn invalid(misuse: DeviceMisuse) -> Failed {
    misused(Code::INVALID_VALUE, misuse)
}

fn bad_argument(name: &str) -> Failed {
    invalid(DeviceMisuse::BadArgument(name.into()))
}

const OUT_OF_MEMORY: Failed = Failed { code: Code::OUT_OF_MEMORY, misuse: None };

fn dimensions(xy: u64, z: u64) -> Dim3 {
    [xy as u32, (xy >> 32) as u32, z as u32]
}

impl Call {
    /// The name by which programs know it.
    pub fn name(self) -> &'static str {
        match self {
            Call::GetParameterBuffer | Call::GetParameterBufferV2 => "cudaGetParameterBuffer",
            Call::LaunchDevice | Call::LaunchDeviceV2 => "cudaLaunchDevice",
            Call::StreamCreate => "cudaStreamCreateWithFlags",
            Call::StreamDestroy => "cudaStreamDestroy",
            Call::StreamWaitEvent => "cudaStreamWaitEvent",
            Call::EventCreate => "cudaEventCreateWithFlags",
            Call::EventRecord => "cudaEventRecord",
            Call::EventDestroy => "cudaEventDestroy",
            Call::GetLastError => "cudaGetLastError",
            Call::PeekAtLastError => "cudaPeekAtLastError",
            Call::GetErrorName => "cudaGetErrorName",
            Call::GetErrorString => "cudaGetErrorString",
            Call::GetDevice => "cudaGetDevice",
            Call::GetDeviceCount => "cudaGetDeviceCount",
            Call::DeviceGetAttribute => "cudaDeviceGetAttribute",
            Call::Malloc => "cudaMalloc",
            Call::SetConditional => "cudaGraphSetConditional",
        }
    }

    pub fn launches(self) -> bool {
        matches!(self, Call::LaunchDevice | Call::LaunchDeviceV2)
    }
}

struct Serving<'a> {
    launch: &'a LaunchState,
    device: &'a dyn Device,
    state: &'a mut State,
    caller: Caller,
}

impl LaunchState {
    /// The value of a call that launches is the child's id.
    pub(crate) fn serve(&self, device: &dyn Device, caller: Caller, call: Call, arguments: &[u64]) -> Served {
        let state = &mut *self.device_runtime.lock();
        let result = Serving { launch: self, device, state, caller }.serve(call, arguments);
        if let Err(failed) = &result {
            state.last_errors.insert((caller.block, caller.thread), failed.code);
        }
        result
    }
}

impl Serving<'_> {
    fn serve(&mut self, call: Call, arguments: &[u64]) -> Served {
        let (launch, thread) = (self.launch, (self.caller.block, self.caller.thread));
        match (call, arguments) {
            (Call::GetParameterBuffer, &[_alignment, size]) => self.buffer(size, None),
            (Call::GetParameterBufferV2, &[kernel, a, b, c, d, shared]) => {
                let size = self.kernel(kernel)?.parameter_bytes();
                self.buffer(size as u64, Some([kernel, a, b, c, d, shared]))
            }
            (Call::LaunchDevice, &[kernel, buffer, a, b, c, d, shared, stream]) => {
                self.launch(buffer, Some([kernel, a, b, c, d, shared]), stream)
            }
            (Call::LaunchDeviceV2, &[buffer, stream]) => self.launch(buffer, None, stream),
            // The guide asks for the flag, but hardware does without.
            (Call::StreamCreate, &[flags]) => {
                self.create(HandleKind::Stream, flags <= NON_BLOCKING, "cudaStreamNonBlocking")
            }
            (Call::EventCreate, &[flags]) => {
                self.create(HandleKind::Event, flags & DISABLE_TIMING != 0, "cudaEventDisableTiming")
            }
            (Call::StreamDestroy, &[stream]) => self.destroy(stream, HandleKind::Stream),
            (Call::EventDestroy, &[event]) => self.destroy(event, HandleKind::Event),
            (Call::EventRecord, &[event, stream, ..]) => {
                self.command(Command::Record { event: self.event(event)?, stream: self.stream_for_event(stream)? })
            }
            (Call::StreamWaitEvent, &[stream, event, _flags]) => {
                self.command(Command::Wait { event: self.event(event)?, stream: self.stream_for_event(stream)? })
            }
            (Call::GetLastError, []) => Ok(self.state.last_errors.remove(&thread).map_or(0, |code| code.0.into())),
            (Call::PeekAtLastError, []) => Ok(self.state.last_errors.get(&thread).map_or(0, |code| code.0.into())),
            (Call::GetErrorName | Call::GetErrorString, &[number]) => {
                let known = Code::all(Api::Runtime).find(|(code, ..)| u64::from(code.0) == number);
                let text =
                    known.map(|(_, name, description)| if call == Call::GetErrorName { name } else { description });
                launch.gpu.string(text.unwrap_or("unrecognized error code")).ok_or(OUT_OF_MEMORY)
            }
            (Call::GetDevice, []) => Ok(launch.reach.device.into()),
            (Call::GetDeviceCount, []) => Ok(self.device.count().into()),
            (Call::DeviceGetAttribute, &[_, device]) if device >= self.device.count().into() => {
                Err(misused(Code::INVALID_DEVICE, DeviceMisuse::BadArgument("device".into())))
            }
            (Call::DeviceGetAttribute, &[attribute, _]) => {
                self.device.attribute(attribute as u32).map(|value| value as u64).ok_or_else(|| bad_argument("attr"))
            }
            (Call::Malloc, &[0]) => Err(Failed { code: Code::INVALID_VALUE, misuse: None }),
            (Call::Malloc, &[size]) => launch.allocate(size).ok_or(OUT_OF_MEMORY),
            (Call::SetConditional, &[handle, value]) => {
                if !self.device.has_condition(handle) {
                    return Err(invalid(DeviceMisuse::ForeignCondition));
                }
                self.state.conditions.insert(handle, value as u32);
                Ok(0)
            }
            _ => unreachable!("the decoder has checked the arguments of {call:?}"),
        }
    }

    fn kernel(&self, address: u64) -> Served<Kernel> {
        let not_a_kernel = || misused(Code::INVALID_DEVICE_FUNCTION, DeviceMisuse::NotAKernel);
        self.launch.kernel.sibling_at(address).ok_or_else(not_a_kernel)
    }

    /// No bytes are handed out twice, so that the threads that fill them never race.
    fn buffer(&mut self, size: u64, configuration: Option<Configuration>) -> Served {
        if size > CHUNK_BYTES {
            return Err(bad_argument("size"));
        }
        let (state, room) = (&mut *self.state, size.max(1).next_multiple_of(BUFFER_ALIGNMENT));
        if state.chunks.is_empty() || state.taken + room > CHUNK_BYTES {
            let name = Some("launch parameters".into());
            let chunk = self.launch.gpu.memory.allocate_named(ObjectKind::GlobalVariable, name, CHUNK_BYTES, None);
            state.chunks.push(chunk.ok_or(OUT_OF_MEMORY)?);
            state.taken = 0;
        }
        let chunk = state.chunks.last().expect("there is a chunk with room").clone();
        let address = chunk.address() + state.taken;
        state.taken += room;
        state.buffers.insert(address, Buffer { chunk, size, configuration });
        Ok(address)
    }

    fn launch(&mut self, address: u64, configuration: Option<Configuration>, stream: u64) -> Served {
        let buffer = self.state.buffers.remove(&address);
        let configuration = configuration.or_else(|| buffer.as_ref()?.configuration);
        let [kernel, grid_xy, grid_z, block_xy, block_z, shared] =
            configuration.ok_or_else(|| bad_argument("parameterBuffer"))?;
        let (kernel, stream) = (self.kernel(kernel)?, self.stream(stream)?);
        let mut arguments = vec![0; kernel.parameter_bytes()];
        if !arguments.is_empty() {
            let buffer = buffer.filter(|buffer| buffer.size >= arguments.len() as u64);
            let chunk = buffer.ok_or_else(|| bad_argument("parameterBuffer"))?.chunk;
            chunk.read(address - chunk.address(), &mut arguments);
        }
        let directives = &kernel.function().directives;
        let (grid, block) =
            rules::launched_shape(directives, dimensions(grid_xy, grid_z), dimensions(block_xy, block_z));
        let shape = LaunchShape { kernel: kernel.name().into(), grid, block, dynamic_shared: shared };
        if let Err((code, limit)) = self.device.admit(&kernel, &shape) {
            return Err(misused(code, DeviceMisuse::LaunchConfig { launch: shape, limit }));
        }
        let (id, site, dynamic_shared) = (self.state.streams.next_id(), self.caller.site, shared as u32);
        let child =
            ChildGrid { kernel, grid, block, dynamic_shared, arguments, site, id, after: Vec::new(), is_tail: false };
        self.command(Command::Launch(stream, child))?;
        Ok(id as u64)
    }

    fn command(&mut self, command: Command) -> Served {
        self.state.streams.push(self.caller.block, command);
        Ok(0)
    }

    fn create(&mut self, kind: HandleKind, has_flag: bool, flag: &str) -> Served {
        if !has_flag {
            return Err(invalid(DeviceMisuse::MissingFlag(flag.into())));
        }
        Ok(self.state.streams.create(self.launch.number, kind))
    }

    fn destroy(&mut self, handle: u64, kind: HandleKind) -> Served {
        self.state.streams.destroy(handle, kind).ok_or(invalid(DeviceMisuse::ForeignHandle))?;
        Ok(0)
    }

    fn event(&self, handle: u64) -> Served<Timeline> {
        self.state.streams.created(handle, HandleKind::Event).ok_or(invalid(DeviceMisuse::ForeignHandle))
    }

    fn stream(&self, handle: u64) -> Served<Stream> {
        self.state.streams.stream(self.caller.block, handle).ok_or(invalid(DeviceMisuse::ForeignHandle))
    }

    fn stream_for_event(&self, handle: u64) -> Served<Timeline> {
        match self.stream(handle)? {
            Stream::InOrder(timeline) => Ok(timeline),
            Stream::Tail | Stream::FireAndForget => Err(invalid(DeviceMisuse::StreamWithoutEvents)),
        }
    }
}
