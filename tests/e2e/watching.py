"""A program for `exec --launches`. The first argument names the function to run."""

import os
import subprocess
import sys
from ctypes import CDLL, CFUNCTYPE, addressof, byref, c_int, c_size_t, c_uint, c_uint64, c_void_p
from pathlib import Path
from threading import Thread

cuda = CDLL("libcuda.so.1")

PTX = b""".version 7.0
.target sm_75
.address_size 64
.visible .entry add(.param .u64 sum, .param .u32 term) { ret; }
.visible .entry cargo_gpu_empty() { ret; }
"""
ONE_THREAD = (1, 1, 1, 1, 1, 1, 0)


def call(name, *arguments):
    assert cuda[name](*arguments) == 0, name


def get(name, *arguments, kind=c_void_p):
    output = kind()
    call(name, byref(output), *arguments)
    return output


def load(name):
    call("cuInit", 0)
    call("cuCtxSetCurrent", get("cuDevicePrimaryCtxRetain", 0))
    return get("cuModuleGetFunction", get("cuModuleLoadData", PTX), name)


def seven_from_the_gpu(launch=lambda *arguments: cuda.cuLaunchKernel(*arguments)):
    function, term = load(b"add"), c_int(7)
    total = get("cuMemAlloc_v2", c_size_t(4))
    call("cuMemsetD32_v2", total, 0, c_size_t(1))
    arguments = (c_void_p * 2)(addressof(total), addressof(term))
    assert launch(function, *ONE_THREAD, None, arguments, None) == 0
    call("cuCtxSynchronize")
    return get("cuMemcpyDtoH_v2", total, c_size_t(4), kind=c_int).value


def honest():
    assert seven_from_the_gpu() == 7


def falls_back():
    load(b"add")


def ignores_result():
    seven_from_the_gpu()


def launches_another_too():
    call("cuLaunchKernel", load(b"cargo_gpu_empty"), *ONE_THREAD, None, None, None)
    honest()


def through_a_lookup():
    address, status = c_void_p(), c_int()
    per_thread_stream = c_uint64(2)
    name = b"cuLaunchKernel"
    call("cuGetProcAddress_v2", name, byref(address), 12000, per_thread_stream, byref(status))
    signature = CFUNCTYPE(c_int, c_void_p, *[c_uint] * 7, c_void_p, c_void_p, c_void_p)
    assert seven_from_the_gpu(signature(address.value)) == 7


def as_a_library():
    load(b"add")
    library = get("cuLibraryLoadData", PTX, None, None, 0, None, None, 0)
    kernel = get("cuLibraryGetKernel", library, b"add")
    assert seven_from_the_gpu(lambda _, *rest: cuda.cuLaunchKernel(kernel, *rest)) == 7


def in_a_thread():
    results = []
    thread = Thread(target=lambda: results.append(seven_from_the_gpu()))
    thread.start()
    thread.join()
    assert results == [7]


def in_a_fork():
    if os.fork() == 0:
        os._exit(seven_from_the_gpu())
    assert os.waitstatus_to_exitcode(os.wait()[1]) == 7


def in_a_child():
    subprocess.run([sys.executable, __file__, "honest"], check=True)


def in_a_graph():
    def launch(function, *rest):
        stream, graph = get("cuStreamCreate", 0), c_void_p()
        call("cuStreamBeginCapture_v2", stream, 0)
        call("cuLaunchKernel", function, *ONE_THREAD, stream, *rest[-2:])
        call("cuStreamEndCapture", stream, byref(graph))
        return cuda.cuGraphLaunch(get("cuGraphInstantiateWithFlags", graph, c_uint64(0)), stream)

    assert seven_from_the_gpu(launch) == 7


def makes_a_folder():
    seven_from_the_gpu()
    os.mkdir("made")


def writes_its_result():
    result = seven_from_the_gpu()
    Path("result").write_text(str(result))
    assert result == 7


def lacks_the_extended_launch():
    assert not hasattr(cuda, "cuLaunchKernelEx")
    honest()


def fails():
    sys.exit(42)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
