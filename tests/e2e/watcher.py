"""The programs of watcher.rs. The first argument names the function to run."""

import _ctypes
import os
import sys
from ctypes import CDLL, Structure, addressof, byref, cast
from ctypes import c_int, c_size_t, c_uint, c_uint64, c_void_p
from pathlib import Path

import watching
from watching import ONE_THREAD, call, cuda, get

PTX = (
    watching.PTX
    + b"".join(b".visible .entry %s() { ret; }\n" % name for name in [b"traps", b"spins"])
    + b".visible .entry times(.param .u64 product, .param .u32 factor) { ret; }\n"
)
TOO_MANY_THREADS = (1, 1, 1, 2048, 1, 1, 0)


class KernelNode(Structure):
    _fields_ = [("function", c_void_p), ("shape", c_uint * 7), ("pointers", c_void_p * 4)]


class DeviceLaunch(Structure):
    _fields_ = [("function", c_void_p), ("shape", c_uint * 7), ("pointers", c_void_p * 2)]


def open_context():
    call("cuInit", 0)
    call("cuCtxSetCurrent", get("cuDevicePrimaryCtxRetain", 0))


def function(name):
    return get("cuModuleGetFunction", get("cuModuleLoadData", PTX), name.encode())


def launch(name, shape=ONE_THREAD, stream=None):
    return cuda.cuLaunchKernel(function(name), *shape, stream, None, None)


def in_a_fork(work):
    if os.fork() == 0:
        work()
        os._exit(0)
    assert os.wait()[1] == 0


def launches(name, ending):
    open_context()
    own = get("cuCtxCreate_v2", 0, 0) if ending in ["destroy", "leave"] else None
    assert launch(name, stream=get("cuStreamCreate", 1)) == 0
    if ending == "destroy":
        call("cuCtxDestroy_v2", own)
    elif ending == "leave":
        get("cuCtxPopCurrent_v2")
    elif ending == "release":
        call("cuDevicePrimaryCtxRelease_v2", 0)
    elif ending == "reset":
        call("cuDevicePrimaryCtxReset_v2", 0)
    elif ending == "close":
        kept = cuda.cuInit
        _ctypes.dlclose(cuda._handle)
        assert kept(0) == 0
    elif ending == "catch":
        cuda.cuCtxSynchronize()
        os._exit(0)
    elif ending == "_exit":
        os._exit(0)
    elif ending == "fork":
        in_a_fork(lambda: CDLL(None).exit(0))
        os._exit(0)
    elif ending == "release_another":
        get("cuDevicePrimaryCtxRetain", 0)
        call("cuDevicePrimaryCtxRelease_v2", 0)
        os._exit(0)
    else:
        assert ending == "exit"


def is_refused(how):
    open_context()
    empty = function("cargo_gpu_empty")
    node = KernelNode(empty, TOO_MANY_THREADS)
    refusal = {
        "launch": lambda: launch("cargo_gpu_empty", TOO_MANY_THREADS),
        "shared": lambda: cuda.cuFuncSetAttribute(empty, 8, 1 << 20),
        "block": lambda: cuda.cuFuncSetBlockShape(empty, 2048, 1, 1),
        "node": lambda: cuda.cuGraphAddKernelNode_v2(
            byref(c_void_p()), get("cuGraphCreate", 0), None, c_size_t(0), byref(node)
        ),
    }
    assert refusal[how]() == 1


def launches_after_a_fault():
    open_context()
    empty = function("cargo_gpu_empty")
    assert launch("traps") == 0 and cuda.cuMemFree_v2(None) == 719
    assert cuda.cuLaunchKernel(empty, *ONE_THREAD, None, None, None) == 719


def loads(file):
    open_context()
    image, output = Path(file).read_bytes(), byref(c_void_p())
    module, library = c_void_p(), get("cuLibraryLoadData", image, None, None, 0, None, None, 0)
    cuda.cuLibraryGetKernel(output, library, b"absent_or_not")
    if cuda.cuModuleLoad(byref(module), file.encode()) == 0:
        empty = get("cuModuleGetFunction", module, b"cargo_gpu_empty")
        call("cuLaunchKernel", empty, *ONE_THREAD, None, None, None)


def wants_a_context(how):
    if cuda.cuInit(0) == 0:
        arguments = {"Retain": [0], "v2": [0, 0], "v3": [None, 0, 0, 0], "v4": [None, 0, 0]}[how]
        name = "cuDevicePrimaryCtxRetain" if how == "Retain" else f"cuCtxCreate_{how}"
        assert cuda[name](byref(c_void_p()), *arguments) != 0


def allocate(how, mebibytes):
    size = c_size_t(int(mebibytes) << 20)
    arguments = {
        "cuMemAlloc_v2": [size],
        "cuMemAllocAsync": [size, None],
        "cuMemAllocFromPoolAsync": [size, None, None],
        "cuMemAllocManaged": [size, 1],
        "cuMemAllocPitch_v2": [byref(c_size_t()), c_size_t(1 << 20), c_size_t(int(mebibytes)), 4],
        "cuMemCreate": [size, (c_int * 8)(1, 0, 1, 0), c_uint64(0)],
    }
    assert cuda[how](byref(c_void_p()), *arguments[how]) == 2


def wants_memory(how, mebibytes):
    open_context()
    allocate(how, mebibytes)


def takes_steps(*steps):
    open_context()
    empty = function("cargo_gpu_empty")
    for step in steps:
        if step == "launch":
            call("cuLaunchKernel", empty, *ONE_THREAD, None, None, None)
        elif step == "denied":
            allocate("cuMemAlloc_v2", 100)
        else:
            in_a_fork(lambda: allocate("cuMemAlloc_v2", 100))


def launches_the_old_way(how):
    open_context()
    traps = function("traps")
    arguments = {
        "cuLaunch": [traps],
        "cuLaunchGrid": [traps, 1, 1],
        "cuLaunchGridAsync": [traps, 1, 1, None],
        "cuLaunchCooperativeKernelMultiDevice": [byref(DeviceLaunch(traps, ONE_THREAD)), 1, 0],
    }
    call(how, *arguments[how])


def runs_a_graph(how):
    """Prints an integer on the device. It starts as 1, `add` adds 3, and `times` multiplies by 3."""
    open_context()
    total, three, stream = get("cuMemAlloc_v2", c_size_t(4)), c_int(3), get("cuStreamCreate", 1)
    call("cuMemsetD32_v2", total, 1, c_size_t(1))
    call("cuCtxSynchronize")
    arguments = (c_void_p * 2)(addressof(total), addressof(three))

    def parameters(name):
        return byref(KernelNode(function(name), ONE_THREAD, (addressof(arguments),)))

    def captured(*names):
        call("cuStreamBeginCapture_v2", stream, 0)
        call("cuMemsetD32Async", total, 2, c_size_t(1), stream)
        for name in names:
            call("cuLaunchKernel", function(name), *ONE_THREAD, stream, arguments, None)
        call("cuStreamEndCapture", stream, byref(graph := c_void_p()))
        return graph

    graph = get("cuGraphCreate", 0)
    at_the_end = (graph, None, c_size_t(0))
    if how in ["captured", "never_launched"]:
        graph = captured("add", "times")
    elif how == "copies":
        graph = captured()
    elif how == "updated":
        graph = captured("add")
    elif how in ["child", "child_updated"]:
        node = get("cuGraphAddChildGraphNode", *at_the_end, captured("add"))
    elif how == "conditional":
        get("cuGraphAddNode_v2", graph, None, None, c_size_t(0), (c_int * 64)(13))
    elif how != "empty":
        node = get("cuGraphAddKernelNode_v2", *at_the_end, parameters("add"))

    executable = get("cuGraphInstantiateWithFlags", graph, c_uint64(0))
    if how == "updated":
        call("cuGraphExecUpdate_v2", executable, captured("times"), None)
    elif how == "child_updated":
        call("cuGraphExecChildGraphNodeSetParams", executable, node, captured("times"))
    elif how == "node_updated":
        call("cuGraphExecKernelNodeSetParams_v2", executable, node, parameters("times"))
    elif how in ["disabled", "enabled"]:
        call("cuGraphNodeSetEnabled", executable, node, how == "enabled")
    call("cuGraphDestroy", graph)
    if how != "never_launched":
        call("cuGraphLaunch", executable, stream)
    call("cuCtxSynchronize")
    print(get("cuMemcpyDtoH_v2", total, c_size_t(4), kind=c_int).value, end="")


def starts():
    print(cuda.cuInit(0), end="")


def compares_lookups(driver, *wrapped):
    """Each lookup has to give the watcher's form of the very function that the driver gives."""
    real, seen = CDLL(driver), set()
    names = {cast(real[name], c_void_p).value: name for name in wrapped if hasattr(real, name)}
    newest = get("cuDriverGetVersion", kind=c_int).value
    for symbol in {name.split("_")[0].encode() for name in wrapped}:
        for version in [2000, 3020, 4000, 7000, *range(10000, newest + 1, 10)]:
            for flags in map(c_uint64, [0, 2]):
                theirs, ours = c_void_p(), c_void_p()
                real.cuGetProcAddress_v2(symbol, byref(theirs), version, flags, None)
                cuda.cuGetProcAddress_v2(symbol, byref(ours), version, flags, None)
                name = names.get(theirs.value)
                expected = cast(cuda[name], c_void_p) if name else theirs
                assert ours.value == expected.value, (symbol, version, flags)
                assert not name or ours.value != theirs.value, name
                seen.add(name)
    assert seen >= set(names.values()), set(names.values()) - seen


globals()[sys.argv[1]](*sys.argv[2:])
