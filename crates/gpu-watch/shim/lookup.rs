//! Wraps `cuGetProcAddress`, through which cudart and NVIDIA's libraries get every other function.

use std::{
    ffi::{CStr, CString, c_char, c_int},
    ptr,
};

use crate::{
    driver::{self, DriverCode, Handle, SUCCESS, wrap},
    forms, journal,
    record::Record,
};

/// A `Dl_info`.
#[repr(C)]
struct AddressInfo {
    file_and_base: [Handle; 2],
    symbol: *const c_char,
    symbol_address: Handle,
}

unsafe extern "C" {
    fn dladdr(address: Handle, info: *mut AddressInfo) -> c_int;
}

fn wrapper_named(name: &str) -> Option<Handle> {
    macro_rules! one_of {
        ($($module:ident: $($function:ident)+;)*) => {
            match name {
                $($(stringify!($function) => Some(crate::$module::$function as Handle),)+)*
                _ => None,
            }
        };
    }
    one_of! {
        contexts: cuInit cuCtxCreate cuCtxCreate_v2 cuCtxCreate_v3 cuCtxCreate_v4 cuGreenCtxCreate
            cuDevicePrimaryCtxRetain cuDevicePrimaryCtxRelease cuDevicePrimaryCtxRelease_v2
            cuDevicePrimaryCtxReset cuDevicePrimaryCtxReset_v2 cuCtxDestroy cuCtxDestroy_v2
            cuCtxDetach cuGreenCtxDestroy;
        faults: cuCtxSynchronize cuCtxSynchronize_v2 cuEventSynchronize cuEventQuery
            cuStreamSynchronize cuStreamSynchronize_ptsz cuStreamQuery cuStreamQuery_ptsz
            cuMemcpyDtoH_v2 cuMemcpyDtoH_v2_ptds cuMemcpyDtoHAsync_v2 cuMemcpyDtoHAsync_v2_ptsz;
        graphs: cuGraphLaunch cuGraphLaunch_ptsz cuGraphInstantiate cuGraphInstantiate_v2
            cuGraphInstantiateWithFlags cuGraphInstantiateWithParams
            cuGraphInstantiateWithParams_ptsz cuGraphExecDestroy cuGraphExecUpdate
            cuGraphExecUpdate_v2 cuGraphExecChildGraphNodeSetParams cuGraphExecKernelNodeSetParams
            cuGraphExecKernelNodeSetParams_v2 cuGraphExecNodeSetParams cuGraphExecNodeSetParams_v2
            cuGraphNodeSetEnabled cuGraphAddKernelNode cuGraphAddKernelNode_v2 cuGraphAddNode
            cuGraphAddNode_v2 cuGraphAddNode_v3 cuGraphKernelNodeSetParams
            cuGraphKernelNodeSetParams_v2 cuGraphNodeSetParams cuGraphNodeSetParams_v2;
        launching: cuLaunchKernel cuLaunchCooperativeKernel cuLaunchKernelEx cuLaunchKernel_ptsz
            cuLaunchCooperativeKernel_ptsz cuLaunchKernelEx_ptsz cuLaunch cuLaunchGrid
            cuLaunchGridAsync cuLaunchCooperativeKernelMultiDevice cuFuncSetBlockShape
            cuFuncSetAttribute cuKernelSetAttribute cuFuncLoad;
        loading: cuModuleLoadData cuModuleLoadFatBinary cuModuleLoadDataEx cuLibraryLoadData
            cuModuleLoad cuLibraryLoadFromFile cuModuleUnload cuLibraryUnload cuModuleGetFunction
            cuLibraryGetKernel cuLibraryGetModule cuKernelGetFunction;
        memory: cuMemAlloc_v2 cuMemAllocManaged cuMemAllocPitch_v2 cuMemAllocAsync
            cuMemAllocAsync_ptsz cuMemAllocFromPoolAsync cuMemAllocFromPoolAsync_ptsz
            cuArrayCreate_v2 cuArray3DCreate_v2 cuMipmappedArrayCreate cuMemCreate;
        lookup: cuGetProcAddress cuGetProcAddress_v2;
    }
}

/// The exported function that starts at this address.
fn name_at(address: Handle) -> Option<String> {
    let null = ptr::null_mut();
    let mut info =
        AddressInfo { file_and_base: [null; 2], symbol: ptr::null(), symbol_address: null };
    // SAFETY: `dladdr` takes any address. It gives a symbol's name, a C string, with its address.
    unsafe {
        (dladdr(address, &mut info) != 0 && info.symbol_address == address)
            .then(|| CStr::from_ptr(info.symbol).to_string_lossy().into_owned())
    }
}

/// The exported function that a lookup stands for, if it is wrapped.
///
/// The address that the driver hands out need not be an exported one, so the name and the version
/// decide. But if it is that of another form, which may be newer than this shim, the address does.
fn wrapped_name(symbol: &str, address: Handle, version: c_int, flags: u64) -> Option<String> {
    let is_exported = |name: &String| {
        CString::new(name.as_str()).is_ok_and(|name| driver::find_symbol(&name) != 0)
    };
    let mut names = forms::exported_names(symbol, version, flags);
    if !names.iter().any(|name| wrapper_named(name).is_some()) {
        return None;
    }
    let is_a_form = |name: &String| name.split('_').next() == Some(symbol);
    names.splice(..0, name_at(address).filter(is_a_form));
    names.into_iter().find(is_exported)
}

/// # Safety
///
/// `code` must be what the driver answered to a lookup with these arguments.
unsafe fn after_lookup(
    code: DriverCode,
    symbol: *const c_char,
    address: *mut Handle,
    version: c_int,
    flags: u64,
) -> DriverCode {
    // SAFETY: after a success the symbol is a C string, and the driver has written the address.
    unsafe {
        if code != SUCCESS || (*address).is_null() {
            return code;
        }
        let name =
            wrapped_name(&CStr::from_ptr(symbol).to_string_lossy(), *address, version, flags);
        if let Some((wrapper, name)) = name.and_then(|name| Some((wrapper_named(&name)?, name))) {
            *address = wrapper;
            journal::write(&Record::Lookup(name));
        }
    }
    code
}

wrap!(fn cuGetProcAddress(symbol: *const c_char, address: *mut Handle, version: c_int, flags: u64) |forward| {
    // SAFETY: the code is the driver's answer for these arguments.
    unsafe { after_lookup(forward(), symbol, address, version, flags) }
});

wrap!(fn cuGetProcAddress_v2(
    symbol: *const c_char, address: *mut Handle, version: c_int, flags: u64, status: Handle,
) |forward| {
    // SAFETY: the code is the driver's answer for these arguments.
    unsafe { after_lookup(forward(), symbol, address, version, flags) }
});
