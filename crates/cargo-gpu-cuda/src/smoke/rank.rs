//! One rank of `smoke --mpi`: it swaps a buffer that a kernel has just written, and checks the other's.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Result, bail, ensure};
use cudarc::{
    driver::{
        CudaContext, CudaSlice, CudaStream, DevicePtr, DevicePtrMut, LaunchConfig, PushKernelArg,
    },
    nvrtc::Ptx,
};
use gpu_probe::mpi::World;
use serde::{Deserialize, Serialize};

use crate::run::child;

/// Written as PTX, so that the command builds without a toolkit and any driver can compile it.
const KERNEL: &str = include_str!("halo.ptx");

/// In bytes: an eager message, an empty one, and one that needs a rendezvous.
const LENGTHS: [usize; 3] = [1021, 0, 262_147];

/// No byte of a message has this value, which the kernel's modulus keeps out.
const POISON: u8 = 0xff;
const MODULUS: usize = 251;

/// How far a rank has come. It is written before each step that may crash or hang.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Progress {
    pub(super) device_pointers: bool,
    pub(super) is_exchanging: bool,
    pub(super) is_done: bool,
}

pub(super) fn file(folder: &Path, rank: usize) -> PathBuf {
    folder.join(format!("rank-{rank}.json"))
}

pub(crate) fn run(library: &Path, is_cuda_aware: bool, folder: &Path) -> Result<()> {
    let world = World::init(library)?;
    ensure!(world.size() == 2, "mpirun and {} do not belong together", library.display());
    let (rank, peer) = (world.rank(), 1 - world.rank());
    let context = CudaContext::new(rank % CudaContext::device_count()?.max(1) as usize)?;
    let stream = context.default_stream();
    let kernel = context.load_module(Ptx::from_src(KERNEL))?.load_function("cargo_gpu_halo")?;

    let device_pointers = is_cuda_aware && world.reports_cuda();
    let mut progress = Progress { device_pointers, is_exchanging: true, is_done: false };
    child::write(&file(folder, rank), &progress)?;
    for length in LENGTHS {
        // One byte more, to see an overrun and since the driver allocates nothing empty.
        let poison = vec![POISON; length + 1];
        let (mut send, mut receive) = (stream.clone_htod(&poison)?, stream.clone_htod(&poison)?);
        let (count, first) = (length as u32, first_byte(rank) as u32);
        // SAFETY: the arguments have the types in halo.ptx, which writes the first `count` bytes.
        unsafe {
            stream
                .launch_builder(&kernel)
                .arg(&mut send)
                .arg(&count)
                .arg(&first)
                .launch(LaunchConfig::for_num_elems(count + 1))
        }?;
        // MPI knows nothing of streams, and would send the buffer before it is written.
        stream.synchronize()?;

        let arrived = match progress.device_pointers {
            true => on_device(&world, peer, &stream, (&send, &mut receive), length)?,
            false => {
                let mut staged = poison;
                let arrived = world.sendrecv(
                    peer,
                    &stream.clone_dtoh(&send)?[..length],
                    &mut staged[..length],
                )?;
                stream.memcpy_htod(&staged, &mut receive)?;
                arrived
            }
        };
        ensure!(arrived == length, "rank {rank} got {arrived} bytes in place of {length}");
        check(&stream.clone_dtoh(&receive)?, peer)?;
    }
    world.finalize()?;
    progress.is_done = true;
    child::write(&file(folder, rank), &progress)
}

fn on_device(
    world: &World,
    peer: usize,
    stream: &Arc<CudaStream>,
    (send, receive): (&CudaSlice<u8>, &mut CudaSlice<u8>),
    length: usize,
) -> Result<usize> {
    let ((send, _reading), (receive, _writing)) =
        (send.device_ptr(stream), receive.device_ptr_mut(stream));
    // SAFETY: these are two allocations of more than `length` bytes, the stream is idle, the
    // context is current, and MPI has said that it takes device pointers.
    Ok(unsafe { world.sendrecv_raw(peer, send, length, receive, length) }?)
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
