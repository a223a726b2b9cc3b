//! A launcher for each kernel. `cargo gpu build` writes this file, so do not edit it.
//!
//! # Safety
//!
//! A launcher's types are those that the compiler saw. The caller answers for the rest: that each
//! buffer is long enough and in the stream's context, and that `config` suits the kernel.
#![cfg_attr(any(), rustfmt::skip)]
#![allow(dead_code, non_snake_case, unreachable_pub, unsafe_code, unused_imports)]
#![allow(clippy::missing_safety_doc, clippy::too_many_arguments, clippy::wrong_self_convention)]
#![allow(clippy::disallowed_names, clippy::duplicate_underscore_argument)]

use std::sync::Arc;

use cudarc::driver::{
    CudaContext, CudaModule, CudaStream, DevicePtr, DevicePtrMut, DeviceRepr, DriverError,
    LaunchConfig, PushKernelArg, SyncOnDrop, sys::CUresult,
};
use cudarc::nvrtc::Ptx;

/// The compiled code of each module.
pub mod modules {
    include!(concat!(env!("OUT_DIR"), "/gpu.rs"));
}

/// An address on the GPU. When it is dropped, other streams learn that the buffer is in use.
pub struct DeviceAddress<'a>(u64, Option<SyncOnDrop<'a>>);

/// What can stand for `const T*`: a borrowed buffer, or a raw pointer into the GPU's memory.
pub trait ConstPointer<T> {
    /// The address, for a kernel on this stream.
    fn on<'a>(self, stream: &'a CudaStream) -> DeviceAddress<'a> where Self: 'a;
}

/// What can stand for `T*`: a mutably borrowed buffer, or a raw pointer into the GPU's memory.
pub trait MutPointer<T> {
    /// The address, for a kernel on this stream.
    fn on<'a>(self, stream: &'a CudaStream) -> DeviceAddress<'a> where Self: 'a;
}

impl<T, B: DevicePtr<T>> ConstPointer<T> for &B {
    fn on<'a>(self, stream: &'a CudaStream) -> DeviceAddress<'a> where Self: 'a {
        let (address, in_use) = self.device_ptr(stream);
        DeviceAddress(address, Some(in_use))
    }
}

impl<T, B: DevicePtrMut<T>> MutPointer<T> for &mut B {
    fn on<'a>(self, stream: &'a CudaStream) -> DeviceAddress<'a> where Self: 'a {
        let (address, in_use) = self.device_ptr_mut(stream);
        DeviceAddress(address, Some(in_use))
    }
}

impl<T> ConstPointer<T> for *const T {
    fn on<'a>(self, _: &'a CudaStream) -> DeviceAddress<'a> where Self: 'a {
        DeviceAddress(self as u64, None)
    }
}

impl<T> MutPointer<T> for *mut T {
    fn on<'a>(self, _: &'a CudaStream) -> DeviceAddress<'a> where Self: 'a {
        DeviceAddress(self as u64, None)
    }
}

/// Passes a value of your own type where a launcher takes a generated one of the same size.
///
/// The caller answers for the two layouts being the same.
pub unsafe fn own_value<Own, T>(value: Own) -> T {
    const { assert!(size_of::<Own>() == size_of::<T>(), "the two types differ in size") };
    // SAFETY: the sizes are equal, and the caller answers for the rest.
    unsafe { std::mem::transmute_copy(&std::mem::ManuallyDrop::new(value)) }
}

/// Passes a buffer of your own type where a launcher takes one of another. Nothing is checked.
pub fn own_buffer<Own, B>(buffer: B) -> OwnBuffer<Own, B> {
    OwnBuffer(buffer, std::marker::PhantomData)
}

/// What [`own_buffer`] gives.
pub struct OwnBuffer<Own, B>(B, std::marker::PhantomData<Own>);

impl<T, Own, B: ConstPointer<Own>> ConstPointer<T> for OwnBuffer<Own, B> {
    fn on<'a>(self, stream: &'a CudaStream) -> DeviceAddress<'a> where Self: 'a {
        self.0.on(stream)
    }
}

impl<T, Own, B: MutPointer<Own>> MutPointer<T> for OwnBuffer<Own, B> {
    fn on<'a>(self, stream: &'a CudaStream) -> DeviceAddress<'a> where Self: 'a {
        self.0.on(stream)
    }
}

/// A module that was not built has no code.
fn load(context: &Arc<CudaContext>, code: Option<Ptx>) -> Result<Arc<CudaModule>, DriverError> {
    context.load_module(code.ok_or(DriverError(CUresult::CUDA_ERROR_NO_BINARY_FOR_GPU))?)
}

/// The kernels of `src/axpy.cu`.
#[derive(Debug, Clone)]
pub struct AxpyKernels {
    /// For what the launchers do not cover, such as a kernel's attributes.
    pub module: Arc<CudaModule>,
}

impl AxpyKernels {
    /// Loads them all. Fails with `CUDA_ERROR_NO_BINARY_FOR_GPU` if this build has left them out.
    pub fn load(context: &Arc<CudaContext>) -> Result<Self, DriverError> {
        #[cfg(gpu_kernels)]
        let code = Some(Ptx::from_binary(modules::AXPY.to_vec()));
        #[cfg(not(gpu_kernels))]
        let code = None;
        load(context, code).map(|module| Self { module })
    }

    // kernel axpy, signature 9a72db92
    /// Launches `axpy`.
    pub unsafe fn axpy(
        &self,
        stream: &CudaStream,
        config: LaunchConfig,
        a: f32,
        x: impl ConstPointer<f32>,
        y: impl MutPointer<f32>,
        n: usize,
    ) -> Result<(), DriverError> {
        let kernel = self.module.load_function("axpy")?;
        // SAFETY: these are the kernel's parameters, and the caller answers for the rest.
        unsafe { stream.launch_builder(&kernel).arg(&a).arg(&x.on(stream).0).arg(&y.on(stream).0).arg(&n).launch(config) }?;
        Ok(())
    }
}

/// The kernels of `src/fused_logp.cu`.
#[derive(Debug, Clone)]
pub struct FusedLogpKernels {
    /// For what the launchers do not cover, such as a kernel's attributes.
    pub module: Arc<CudaModule>,
}

impl FusedLogpKernels {
    /// Loads them all. Fails with `CUDA_ERROR_NO_BINARY_FOR_GPU` if this build has left them out.
    pub fn load(context: &Arc<CudaContext>) -> Result<Self, DriverError> {
        #[cfg(gpu_kernels)]
        let code = Some(Ptx::from_binary(modules::FUSED_LOGP.to_vec()));
        #[cfg(not(gpu_kernels))]
        let code = None;
        load(context, code).map(|module| Self { module })
    }

    // kernel fused_logp, signature ecc0e519
    /// Launches `fused_logp`.
    pub unsafe fn fused_logp(
        &self,
        stream: &CudaStream,
        config: LaunchConfig,
        logits: impl ConstPointer<f32>,
        vocab: usize,
        tokens: impl ConstPointer<u32>,
        logp: impl MutPointer<f32>,
    ) -> Result<(), DriverError> {
        let kernel = self.module.load_function("fused_logp")?;
        // SAFETY: these are the kernel's parameters, and the caller answers for the rest.
        unsafe { stream.launch_builder(&kernel).arg(&logits.on(stream).0).arg(&vocab).arg(&tokens.on(stream).0).arg(&logp.on(stream).0).launch(config) }?;
        Ok(())
    }
}

/// The kernels of `src/halo.cu`.
#[derive(Debug, Clone)]
pub struct HaloKernels {
    /// For what the launchers do not cover, such as a kernel's attributes.
    pub module: Arc<CudaModule>,
}

impl HaloKernels {
    /// Loads them all. Fails with `CUDA_ERROR_NO_BINARY_FOR_GPU` if this build has left them out.
    pub fn load(context: &Arc<CudaContext>) -> Result<Self, DriverError> {
        #[cfg(gpu_kernels)]
        let code = Some(Ptx::from_binary(modules::HALO.to_vec()));
        #[cfg(not(gpu_kernels))]
        let code = None;
        load(context, code).map(|module| Self { module })
    }

    // kernel halo_pack, signature 4da0d47a
    /// Launches `halo_pack`.
    pub unsafe fn halo_pack(
        &self,
        stream: &CudaStream,
        config: LaunchConfig,
        field: impl ConstPointer<f32>,
        width: usize,
        rows: impl ConstPointer<u32>,
        send: impl MutPointer<f32>,
        n: usize,
    ) -> Result<(), DriverError> {
        let kernel = self.module.load_function("halo_pack")?;
        // SAFETY: these are the kernel's parameters, and the caller answers for the rest.
        unsafe { stream.launch_builder(&kernel).arg(&field.on(stream).0).arg(&width).arg(&rows.on(stream).0).arg(&send.on(stream).0).arg(&n).launch(config) }?;
        Ok(())
    }
}

/// The kernels of `src/hopper/add_max_relu.cu`.
#[derive(Debug, Clone)]
pub struct AddMaxReluKernels {
    /// For what the launchers do not cover, such as a kernel's attributes.
    pub module: Arc<CudaModule>,
}

impl AddMaxReluKernels {
    /// Loads them all. Fails with `CUDA_ERROR_NO_BINARY_FOR_GPU` if this build has left them out.
    pub fn load(context: &Arc<CudaContext>) -> Result<Self, DriverError> {
        #[cfg(gpu_group = "hopper")]
        let code = Some(Ptx::from_binary(modules::ADD_MAX_RELU.to_vec()));
        #[cfg(not(gpu_group = "hopper"))]
        let code = None;
        load(context, code).map(|module| Self { module })
    }

    // kernel add_max_relu, signature 66bf8117, seen for sm_90
    /// Launches `add_max_relu`.
    pub unsafe fn add_max_relu(
        &self,
        stream: &CudaStream,
        config: LaunchConfig,
        a: impl ConstPointer<i32>,
        b: impl ConstPointer<i32>,
        c: impl ConstPointer<i32>,
        out: impl MutPointer<i32>,
        n: usize,
    ) -> Result<(), DriverError> {
        let kernel = self.module.load_function("add_max_relu")?;
        // SAFETY: these are the kernel's parameters, and the caller answers for the rest.
        unsafe { stream.launch_builder(&kernel).arg(&a.on(stream).0).arg(&b.on(stream).0).arg(&c.on(stream).0).arg(&out.on(stream).0).arg(&n).launch(config) }?;
        Ok(())
    }
}
