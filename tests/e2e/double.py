"""The driver calls of double.rs. The first argument names the function to run."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from ctypes import CDLL, Structure, addressof, byref, cast, create_string_buffer
from ctypes import c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from pathlib import Path

cuda = CDLL(os.environ["LD_LIBRARY_PATH"] + "/libcuda.so.1")

PTX = b""".version 7.0
.target sm_75
.address_size 64
.visible .entry add(.param .u64 sum, .param .u32 term) { ret; }
.visible .entry cargo_gpu_empty() { ret; }
"""
ONE_THREAD = (1, 1, 1, 1, 1, 1, 0)
NO_OPTIONS = (None, None, 0, None, None, 0)
LAUNCH_CALLS = [
    call + form
    for call in ["cuLaunchKernel", "cuLaunchKernelEx", "cuLaunchCooperativeKernel"]
    for form in ["", "_ptsz"]
]


class LaunchConfig(Structure):
    _fields_ = [("shape", c_uint * 7), ("stream", c_void_p), ("attrs", c_void_p), ("count", c_uint)]


class FatbinWrapper(Structure):
    _fields_ = [("magic", c_uint), ("version", c_uint), ("fatbin", c_void_p), ("unused", c_void_p)]


def expect(actual, expected):
    if actual != expected:
        raise AssertionError(f"got {actual!r}, expected {expected!r}")


def call(name, *arguments, gives=0):
    expect((name, cuda[name](*arguments)), (name, gives))


def get(name, *arguments, kind=c_void_p, gives=0):
    """Makes a call whose first parameter is its output."""
    output = kind()
    call(name, byref(output), *arguments, gives=gives)
    return output


def open_context(device=0):
    call("cuInit", 0)
    call("cuCtxSetCurrent", get("cuDevicePrimaryCtxRetain", device))


def load_function(name):
    return get("cuModuleGetFunction", get("cuModuleLoadData", PTX), name)


def load_kernel(name):
    return get("cuLibraryGetKernel", get("cuLibraryLoadData", PTX, *NO_OPTIONS), name)


def function_names(module):
    count = get("cuModuleGetFunctionCount", module, kind=c_uint).value
    functions = (c_void_p * count)()
    call("cuModuleEnumerateFunctions", functions, count, module)
    return [get("cuFuncGetName", c_void_p(each), kind=c_char_p).value for each in functions]


def launch(how, function, arguments=None, stream=None, gives=0):
    if "Ex" in how:
        call(how, byref(LaunchConfig(ONE_THREAD, stream)), function, arguments, None, gives=gives)
    elif "Cooperative" in how:
        call(how, function, *ONE_THREAD, stream, arguments, gives=gives)
    else:
        call(how, function, *ONE_THREAD, stream, arguments, None, gives=gives)


class Sum:
    """An integer on the device, for the kernel `add`."""

    def __init__(self):
        self.address = get("cuMemAlloc_v2", c_size_t(4))
        call("cuMemsetD32_v2", self.address, 0, c_size_t(1))
        expect(self.read(), 0)

    def add(self, term, how, function, stream=None):
        term = c_int(term)
        launch(how, function, (c_void_p * 2)(addressof(self.address), addressof(term)), stream)

    def read(self):
        call("cuCtxSynchronize")
        return get("cuMemcpyDtoH_v2", self.address, c_size_t(4), kind=c_int).value


def print_choices(*files):
    open_context()
    for file in files:
        module = c_void_p()
        error = cuda.cuModuleLoadData(byref(module), Path(file).read_bytes())
        print(f"E{error}" if error else function_names(module)[0].decode().removeprefix("arch_"))


def check_wrapper(file):
    open_context()
    fatbin = create_string_buffer(Path(file).read_bytes())
    wrapper = FatbinWrapper(0x466243B1, 1, addressof(fatbin))
    library = get("cuLibraryLoadData", byref(wrapper), *NO_OPTIONS)
    expect(function_names(get("cuLibraryGetModule", library)), [b"arch_800"])
    expect(function_names(get("cuModuleLoadData", byref(wrapper))), [b"arch_800"])


def check_launches():
    open_context()
    kernel = load_kernel(b"add")
    for how in LAUNCH_CALLS:
        for function in [load_function(b"add"), kernel, get("cuKernelGetFunction", kernel)]:
            total = Sum()
            total.add(7, how, function)
            expect(total.read(), 7)
        launch(how, c_void_p(64), gives=400)


def check_handles():
    call("cuInit", 0)
    library = get("cuLibraryLoadData", PTX, *NO_OPTIONS)  # with no context yet
    kernel = get("cuLibraryGetKernel", library, b"add")
    expect(get("cuLibraryGetKernel", library, b"add").value, kernel.value)
    get("cuLibraryGetKernel", library, b"absent", gives=500)
    expect(get("cuKernelGetName", kernel, kind=c_char_p).value, b"add")
    expect(get("cuKernelGetLibrary", kernel).value, library.value)

    open_context()
    function, module = get("cuKernelGetFunction", kernel), get("cuLibraryGetModule", library)
    expect(get("cuFuncGetName", function, kind=c_char_p).value, b"add")
    expect(get("cuFuncGetModule", function).value, module.value)
    expect(module.value == library.value, False)
    expect(function_names(module), [b"add", b"cargo_gpu_empty"])
    get("cuFuncGetName", kernel, gives=400)
    get("cuFuncGetModule", kernel, gives=400)
    get("cuKernelGetName", function, gives=400)
    get("cuKernelGetLibrary", function, gives=400)

    call("cuModuleUnload", module, gives=800)
    call("cuLibraryUnload", library)
    get("cuKernelGetName", kernel, gives=400)
    get("cuFuncGetName", function, gives=400)

    unusable = get("cuLibraryLoadData", PTX.replace(b"sm_75", b"sm_100"), *NO_OPTIONS)
    get("cuLibraryGetKernel", unusable, b"add", gives=209)
    get("cuLibraryLoadData", b"not code", *NO_OPTIONS, gives=200)


def is_capturing(form, stream):
    status = c_int(-1)
    call("cuStreamIsCapturing" + form, stream, byref(status))
    return status.value


def check_graphs():
    open_context()
    function = load_function(b"add")
    call("cuStreamBeginCapture_v2", None, 0, gives=900)
    for form, stream in [("", get("cuStreamCreate", 1)), ("_ptsz", None)]:
        total, graph = Sum(), c_void_p()
        call("cuStreamBeginCapture_v2" + form, stream, 0)
        expect(is_capturing(form, stream), 1)
        total.add(3, "cuLaunchKernel" + form, function, stream)
        total.add(4, "cuLaunchKernelEx" + form, function, stream)
        total.add(5, "cuLaunchCooperativeKernel" + form, function, stream)
        call("cuStreamEndCapture" + form, stream, byref(graph))
        expect(is_capturing(form, stream), 0)
        call("cuStreamEndCapture" + form, stream, byref(c_void_p()), gives=401)

        executable = get("cuGraphInstantiateWithFlags", graph, c_uint64(0))
        call("cuGraphDestroy", graph)
        expect(total.read(), 0)
        for expected in [12, 24]:
            call("cuGraphLaunch" + form, executable, stream)
            expect(total.read(), expected)
        call("cuGraphExecDestroy", executable)

    call("cuStreamBeginCapture_v2_ptsz", None, 0)
    call("cuStreamSynchronize", c_void_p(2), gives=900)
    call("cuStreamIsCapturing", None, byref(c_int()), gives=906)
    launch("cuLaunchKernel", function, gives=906)
    with ThreadPoolExecutor(1, initializer=open_context) as other_thread:
        expect(other_thread.submit(is_capturing, "_ptsz", None).result(), 0)


def check_empty_kernel():
    open_context()
    launch("cuLaunchKernel", load_function(b"cargo_gpu_empty"))
    call("cuCtxSynchronize")
    launch("cuLaunchKernel", load_function(b"add"), gives=801)


def address_in(library, name):
    return cast(library[name], c_void_p).value


def expect_unknown(name):
    address, status = c_void_p(1), c_int()
    call("cuGetProcAddress", name, byref(address), 12000, c_uint64(0), gives=500)
    call("cuGetProcAddress_v2", name, byref(address), 12000, c_uint64(0), byref(status))
    expect((address.value, status.value), (None, 1))


def check_lookups(in_front):
    expect(address_in(CDLL(None), "cuInit"), address_in(CDLL(in_front), "cuInit"))
    for name, version, flags, exported in [
        (b"cuLaunchKernel", 12000, 0, "cuLaunchKernel"),
        (b"cuLaunchKernel", 12000, 1, "cuLaunchKernel"),
        (b"cuLaunchKernel", 12000, 2, "cuLaunchKernel_ptsz"),
        (b"cuStreamBeginCapture", 12000, 2, "cuStreamBeginCapture_v2_ptsz"),
        (b"cuInit", 12000, 2, "cuInit"),
        (b"cuMemAlloc", 12000, 0, "cuMemAlloc_v2"),
        (b"cuGetProcAddress", 11030, 0, "cuGetProcAddress"),
        (b"cuGetProcAddress", 12000, 0, "cuGetProcAddress_v2"),
    ]:
        first, second, status = c_void_p(), c_void_p(), c_int(-1)
        call("cuGetProcAddress", name, byref(first), version, c_uint64(flags))
        call("cuGetProcAddress_v2", name, byref(second), version, c_uint64(flags), byref(status))
        own = address_in(cuda, exported)
        expect((exported, first.value, second.value, status.value), (exported, own, own, 0))
    for name in [b"cuAbsent", b"cuMemAlloc_v2", b"malloc"]:
        expect_unknown(name)
    call("cuGetProcAddress", b"cuInit", byref(c_void_p()), 13010, c_uint64(0), gives=1)


def check_old_driver():
    for name in [
        "cuFuncGetName",
        "cuFuncGetModule",
        "cuKernelGetName",
        "cuKernelGetLibrary",
        "cuModuleEnumerateFunctions",
        "cuLaunchKernelEx",
        "cuLaunchKernelEx_ptsz",
    ]:
        expect((name, hasattr(cuda, name)), (name, False))
        expect_unknown(name.encode())
    open_context()
    total = Sum()
    total.add(7, "cuLaunchKernel", load_kernel(b"add"))
    expect(total.read(), 7)


globals()[sys.argv[1]](*sys.argv[2:])
