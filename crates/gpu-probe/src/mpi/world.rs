//! The few MPI calls that a rank needs, through a library that is loaded at run time.

use std::{
    ffi::{CStr, c_int, c_void},
    path::Path,
    ptr,
    sync::atomic::{AtomicBool, Ordering},
};

use gpu_core::{Error, Result};
use libloading::Library;

use crate::{foreign, protocol::ProbeResult};

/// MPICH's `MPI_MAX_LIBRARY_VERSION_STRING`. Open MPI's is 256.
const BANNER_SIZE: usize = 8192;
const TAG: c_int = 0;

/// Room for an `MPI_Status`, which has 24 bytes in Open MPI and 20 in MPICH.
type MpiStatus = [u64; 8];

/// This process as a rank of `MPI_COMM_WORLD`. It stays on the thread that made it.
#[derive(Debug)]
pub struct MpiWorld {
    library: &'static Library,
    abi: MpiAbi,
    rank: usize,
    size: usize,
}

#[derive(Debug, Clone, Copy)]
enum MpiAbi {
    /// A handle is the address of a global.
    OpenMpi(MpiHandles<*mut c_void>),
    /// A handle is a fixed number.
    Mpich(MpiHandles<c_int>),
}

#[derive(Debug, Clone, Copy)]
struct MpiHandles<T> {
    world: T,
    byte: T,
    errors_return: T,
}

/// Evaluates `$body` for either type of handle. In a signature there, `_` stands for that type.
macro_rules! with_handles {
    ($abi:expr, $handles:ident => $body:expr) => {
        match $abi {
            MpiAbi::OpenMpi($handles) => $body,
            MpiAbi::Mpich($handles) => $body,
        }
    };
}

impl MpiAbi {
    fn detect(library: &'static Library) -> ProbeResult<Self> {
        let global = |name: &str| {
            // SAFETY: the symbol is used only as an address, and the library is never unloaded.
            unsafe { library.get::<*mut c_void>(name) }.ok().map(|address| *address)
        };
        let globals = ["ompi_mpi_comm_world", "ompi_mpi_byte", "ompi_mpi_errors_return"];
        if let [Some(world), Some(byte), Some(errors_return)] = globals.map(global) {
            return Ok(Self::OpenMpi(MpiHandles { world, byte, errors_return }));
        }
        let banner = banner(library)?;
        if !["MPICH", "MVAPICH", "Intel(R) MPI"].iter().any(|name| banner.contains(name)) {
            return Err("is none of Open MPI, MPICH, MVAPICH and Intel MPI".to_owned());
        }
        let (world, byte, errors_return) = (0x4400_0000, 0x4c00_010d, 0x5400_0001);
        Ok(Self::Mpich(MpiHandles { world, byte, errors_return }))
    }
}

impl MpiWorld {
    /// Loads `library` into this process and calls `MPI_Init`, which a process may do once.
    pub fn init(library: &Path) -> Result<Self> {
        Self::join(library).map_err(|fault| {
            Error::machine(format!("MPI {fault}"))
                .note(format!("its library: {}", library.display()))
                .hint("use Open MPI or one based on MPICH, and check that its `mpirun` works")
        })
    }

    fn join(library: &Path) -> ProbeResult<Self> {
        let library = foreign::load(library)?;
        let abi = MpiAbi::detect(library)?;
        start(library)?;
        let (mut rank, mut size) = (0_u32, 0_u32);
        // SAFETY: these are the standard's signatures with this library's own handles, MPI is
        // started, and each pointer is to a live integer of the size of an `int`.
        unsafe {
            with_handles!(abi, handles => {
                let (world, handler) = (handles.world, handles.errors_return);
                // By default an error ends the process.
                call_checked!(library, "MPI_Comm_set_errhandler", (world => _, handler => _))?;
                call_checked!(library, "MPI_Comm_rank", (world => _, &mut rank => *mut u32))?;
                call_checked!(library, "MPI_Comm_size", (world => _, &mut size => *mut u32))?;
            });
        }
        Ok(Self { library, abi, rank: rank as usize, size: size as usize })
    }

    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of ranks. It is 1 in every process if the library is not the launcher's own.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Whether `MPIX_Query_cuda_support` says yes. [`super::Mpi::is_cuda_aware`] is stricter.
    pub fn reports_cuda(&self) -> bool {
        query(self.library) == Ok(true)
    }

    /// Sends `send` to `peer` while receiving from it, and returns how many bytes arrived. A
    /// message longer than `receive` is an error.
    pub fn sendrecv(&self, peer: usize, send: &[u8], receive: &mut [u8]) -> Result<usize> {
        let from = send.as_ptr().expose_provenance() as u64;
        let to = receive.as_mut_ptr().expose_provenance() as u64;
        // SAFETY: the slices are host memory of these lengths, borrowed for the whole call, and
        // the second is borrowed exclusively.
        unsafe { self.sendrecv_raw(peer, from, send.len(), to, receive.len()) }
    }

    /// As [`Self::sendrecv`], on addresses such as a `CUdeviceptr`.
    ///
    /// # Safety
    ///
    /// Until it returns, `send` must be readable for `send_len` bytes and `receive` writable for
    /// `receive_len`, without overlap, and no kernel may be using either. Device memory needs
    /// [`super::Mpi::is_cuda_aware`], and its context current. With a length of zero any address
    /// will do.
    pub unsafe fn sendrecv_raw(
        &self,
        peer: usize,
        send: u64,
        send_len: usize,
        receive: u64,
        receive_len: usize,
    ) -> Result<usize> {
        let failed =
            |why: String| Error::check(format!("the exchange with rank {peer} failed: {why}"));
        let narrow = |number: usize| {
            c_int::try_from(number).map_err(|_| failed(format!("{number} is too large for MPI")))
        };
        if peer >= self.size {
            return Err(failed(format!("the world has {}", gpu_core::count(self.size, "rank"))));
        }
        let (peer, send_len, receive_len) =
            (narrow(peer)?, narrow(send_len)?, narrow(receive_len)?);
        let pointer = |address: u64| ptr::with_exposed_provenance_mut::<c_void>(address as usize);
        let (mut status, mut count) = (MpiStatus::default(), 0_u32);
        // SAFETY: these are the standard's signatures with this library's own handles. The caller
        // vouches for the buffers, and `status` is larger than either library's.
        let result = unsafe {
            with_handles!(self.abi, handles => call_checked!(self.library, "MPI_Sendrecv", (
                pointer(send) => *mut c_void, send_len => c_int, handles.byte => _,
                peer => c_int, TAG => c_int,
                pointer(receive) => *mut c_void, receive_len => c_int, handles.byte => _,
                peer => c_int, TAG => c_int,
                handles.world => _, &mut status => *mut MpiStatus
            ))
            .and_then(|()| call_checked!(self.library, "MPI_Get_count", (
                &status => *const MpiStatus, handles.byte => _, &mut count => *mut u32
            ))))
        };
        result.map(|()| count as usize).map_err(|fault| failed(format!("MPI {fault}")))
    }

    /// Waits for the other ranks. Dropping a world does not, so that a rank that has failed can
    /// exit. `mpirun` then ends the rest.
    pub fn finalize(self) -> Result<()> {
        finish(self.library).map_err(|fault| Error::check(format!("MPI {fault}")))
    }
}

/// What `MPI_Get_library_version` gives, which may be asked before `MPI_Init`.
pub(crate) fn banner(library: &Library) -> ProbeResult<String> {
    let (mut text, mut length) = (vec![0_u8; BANNER_SIZE + 1], 0);
    // SAFETY: it is the standard's signature, and `text` is longer than either family's limit.
    unsafe {
        call_checked!(library, "MPI_Get_library_version", (
            text.as_mut_ptr() => *mut u8, &mut length => *mut c_int
        ))
    }?;
    Ok(CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy().into_owned())
}

/// Asks for CUDA support in a process that no launcher started. This works with any MPI.
pub(crate) fn query_alone(library: &Path) -> ProbeResult<bool> {
    let library = foreign::load(library)?;
    start(library)?;
    let answer = query(library);
    // `MPI_Finalize` removes the files that `MPI_Init` made.
    finish(library)?;
    answer
}

fn start(library: &Library) -> ProbeResult<()> {
    static STARTED: AtomicBool = AtomicBool::new(false);
    if STARTED.swap(true, Ordering::Relaxed) {
        return Err("can be started only once in a process".to_owned());
    }
    let none = ptr::null_mut();
    // SAFETY: it is the standard's signature, which allows null for both, and this is the one call.
    unsafe { call_checked!(library, "MPI_Init", (none => *mut c_void, none => *mut c_void)) }
}

/// Before `MPI_Init`, Open MPI always says no and MPICH exits.
fn query(library: &Library) -> ProbeResult<bool> {
    // SAFETY: both families declare it as `int f(void)`.
    unsafe { call!(library, "MPIX_Query_cuda_support", () -> c_int) }.map(|answer| answer == 1)
}

fn finish(library: &Library) -> ProbeResult<()> {
    // SAFETY: it is the standard's signature, and both callers have started MPI and then drop it.
    unsafe { call_checked!(library, "MPI_Finalize", ()) }
}
