//! One rank of `smoke --mpi`: it swaps a buffer that a kernel has just written, and checks the other's.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use cudarc::{
    driver::{CudaContext, LaunchConfig, PushKernelArg, result},
    nvrtc::Ptx,
};
use gpu_host::env;
use gpu_probe::mpi::MpiWorld;
use gpu_process::mailbox::ReplySlot;
use serde::{Deserialize, Serialize};

/// Written as PTX, so that the command builds without a toolkit and any driver can compile it.
const KERNEL: &str = include_str!("halo.ptx");

/// In bytes: an eager message, an empty one, and one that needs a rendezvous.
const LENGTHS: [usize; 3] = [1021, 0, 262_147];

/// No byte of a message has this value, which the kernel's modulus keeps out.
const POISON: u8 = 0xff;
const MODULUS: usize = 251;

/// A rank sends one before the exchange, which may crash or hang, and one after it.
#[derive(Serialize, Deserialize)]
pub(crate) struct RankProgress {
    pub(crate) device_pointers: bool,
    pub(crate) is_done: bool,
}

pub(crate) fn run(library: &Path, is_cuda_aware: bool, slot: &ReplySlot) -> Result<()> {
    // Some transports look for a context as MPI starts, so the GPU is picked before it, by the launcher's variable.
    let local_rank =
        ["OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID"].into_iter().find_map(env::text);
    let local_rank: usize = local_rank.and_then(|text| text.parse().ok()).unwrap_or_default();
    let context = CudaContext::new(local_rank % CudaContext::device_count()?.max(1) as usize)?;
    let stream = context.default_stream();
    let kernel = context.load_module(Ptx::from_src(KERNEL))?.load_function("cargo_gpu_halo")?;
    let world = MpiWorld::init(library)?;
    ensure!(world.size() == 2, "mpirun and {} do not belong together", library.display());
    let (rank, peer) = (world.rank(), 1 - world.rank());

    let device_pointers = is_cuda_aware && world.reports_cuda();
    slot.answer(&RankProgress { device_pointers, is_done: false })?;
    for length in LENGTHS {
        // One byte more, to see an overrun and since the driver allocates nothing empty.
        let poison = vec![POISON; length + 1];
        let (send, receive) = (DeviceBuffer::new(&poison)?, DeviceBuffer::new(&poison)?);
        let (count, first) = (length as u32, first_byte(rank) as u32);
        let mut launch = stream.launch_builder(&kernel);
        launch.arg(&send.address).arg(&count).arg(&first);
        // SAFETY: the arguments have the types in halo.ptx, which writes the first `count` bytes.
        unsafe { launch.launch(LaunchConfig::for_num_elems(count + 1)) }?;
        // MPI knows nothing of streams, and would send the buffer before it is written.
        stream.synchronize()?;

        let mut received = poison;
        let arrived = if device_pointers {
            // SAFETY: these are two allocations of more than `length` bytes, the stream is idle,
            // the context is current, and MPI has said that it takes device pointers.
            let arrived =
                unsafe { world.sendrecv_raw(peer, send.address, length, receive.address, length) }?;
            received = receive.read()?;
            arrived
        } else {
            world.sendrecv(peer, &send.read()?[..length], &mut received[..length])?
        };
        ensure!(arrived == length, "rank {rank} got {arrived} bytes in place of {length}");
        check(&received, peer)?;
    }
    world.finalize()?;
    Ok(slot.answer(&RankProgress { device_pointers, is_done: true })?)
}

/// Plain device memory, which lasts until the rank ends. cudarc's own comes from a pool, which
/// MPI cannot share between processes.
struct DeviceBuffer {
    address: u64,
    length: usize,
}

impl DeviceBuffer {
    fn new(content: &[u8]) -> Result<Self> {
        // SAFETY: the context is current, and the copy fills the new allocation exactly.
        unsafe {
            let address = result::malloc_sync(content.len())?;
            result::memcpy_htod_sync(address, content)?;
            Ok(Self { address, length: content.len() })
        }
    }

    fn read(&self) -> Result<Vec<u8>> {
        let mut content = vec![0; self.length];
        // SAFETY: the allocation is never freed, and has this length.
        unsafe { result::memcpy_dtoh_sync(&mut content, self.address) }?;
        Ok(content)
    }
}

fn first_byte(rank: usize) -> usize {
    17 + 100 * rank
}

fn check(received: &[u8], sender: usize) -> Result<()> {
    let message =
        (first_byte(sender)..).map(|value| (value % MODULUS) as u8).take(received.len() - 1);
    let mut pairs = received.iter().zip(message.chain([POISON])).enumerate();
    if let Some((index, (found, expected))) =
        pairs.find(|(_, (found, expected))| *found != expected)
    {
        bail!("byte {index} from rank {sender} is {found}, and should be {expected}");
    }
    Ok(())
}
