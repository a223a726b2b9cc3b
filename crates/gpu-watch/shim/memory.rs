//! Wraps the calls that allocate device memory.

use std::ffi::{c_int, c_uint};

use crate::{
    driver::{DriverCode, Handle, call_driver, wrap},
    driver_error::DriverError,
    faults, journal,
    record::Denial,
};

/// The start of a `CUmemAllocationProp`.
#[repr(C)]
pub(crate) struct AllocationProperties {
    kind_and_handle_types: [c_int; 2],
    location_kind: c_int,
    location: c_int,
}

const ON_A_DEVICE: c_int = 1;

/// The start of a `CUDA_ARRAY_DESCRIPTOR`, or with three extents, of a `CUDA_ARRAY3D_DESCRIPTOR`.
#[repr(C)]
pub(crate) struct ArrayDescriptor<const EXTENTS: usize> {
    extents: [usize; EXTENTS],
    format: c_int,
    channels: c_uint,
}

impl<const EXTENTS: usize> ArrayDescriptor<EXTENTS> {
    /// At least this many. An extent of zero is a dimension that the array does not have.
    fn bytes(&self) -> usize {
        let channel = match self.format {
            0x03 | 0x0a | 0x20 => 4,
            0x02 | 0x09 | 0x10 => 2,
            _ => 1,
        };
        let element = channel * self.channels as usize;
        self.extents.iter().fold(element, |bytes, extent| bytes.saturating_mul(*extent.max(&1)))
    }
}

fn is_out_of_memory(code: DriverCode) -> bool {
    DriverError(code) == DriverError::OUT_OF_MEMORY
}

/// A program that asks for more than the whole GPU has is refused on an idle one too.
fn denied_on(device: c_int, bytes: usize) {
    let mut total = usize::MAX;
    // SAFETY: the signature is that of cuda.h, and the call writes one size.
    unsafe { call_driver!(cuDeviceTotalMem_v2(&mut total => *mut usize, device => c_int)) };
    if bytes <= total {
        journal::denied(Denial::Memory { bytes: bytes as u64 });
    }
}

/// `bytes` is called only if the driver has read the arguments and lacked the memory.
fn after_allocation(code: DriverCode, bytes: impl FnOnce() -> usize) -> DriverCode {
    if is_out_of_memory(code) {
        let mut device = 0;
        if faults::current_context().is_some() {
            // SAFETY: the signature is that of cuda.h, and the call writes one `int`.
            unsafe { call_driver!(cuCtxGetDevice(&mut device => *mut c_int)) };
        }
        denied_on(device, bytes());
    }
    code
}

wrap!(fn cuMemAlloc_v2(address: Handle, bytes: usize) |forward| {
    after_allocation(forward(), || bytes)
});

wrap!(fn cuMemAllocManaged(address: Handle, bytes: usize, flags: c_uint) |forward| {
    after_allocation(forward(), || bytes)
});

wrap!(fn cuMemAllocPitch_v2(
    address: Handle, pitch: Handle, width: usize, height: usize, element: c_uint,
) |forward| {
    after_allocation(forward(), || width.saturating_mul(height))
});

wrap!(fn cuMemAllocAsync, cuMemAllocAsync_ptsz(
    address: Handle, bytes: usize, stream: Handle,
) |forward| {
    after_allocation(forward(), || bytes)
});

wrap!(fn cuMemAllocFromPoolAsync, cuMemAllocFromPoolAsync_ptsz(
    address: Handle, bytes: usize, pool: Handle, stream: Handle,
) |forward| {
    after_allocation(forward(), || bytes)
});

wrap!(fn cuArrayCreate_v2(array: Handle, descriptor: *const ArrayDescriptor<2>) |forward| {
    // SAFETY: the driver has read the descriptor.
    after_allocation(forward(), || unsafe { (*descriptor).bytes() })
});

wrap!(fn cuArray3DCreate_v2(array: Handle, descriptor: *const ArrayDescriptor<3>) |forward| {
    // SAFETY: the driver has read the descriptor.
    after_allocation(forward(), || unsafe { (*descriptor).bytes() })
});

wrap!(fn cuMipmappedArrayCreate(
    array: Handle, descriptor: *const ArrayDescriptor<3>, levels: c_uint,
) |forward| {
    // SAFETY: the driver has read the descriptor.
    after_allocation(forward(), || unsafe { (*descriptor).bytes() })
});

wrap!(fn cuMemCreate(
    allocation: Handle, bytes: usize, properties: *const AllocationProperties, flags: u64,
) |forward| {
    let code = forward();
    if is_out_of_memory(code) {
        // SAFETY: the driver has read the properties.
        let properties = unsafe { &*properties };
        if properties.location_kind == ON_A_DEVICE {
            denied_on(properties.location, bytes);
        }
    }
    code
});
