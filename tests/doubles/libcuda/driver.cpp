// Start-up, and the GPUs that a process sees.

#include "driver.h"

#include <pthread.h>
#include <unistd.h>

#include "../machine.h"

namespace doubles {
namespace {

pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
Machine machine;
const Gpu* visible[max_gpus];
int visible_count = 0;  // not zero once cuInit has succeeded
bool has_shut_down = false;

// Whether `id` is a prefix of the GPU's UUID, or names its MIG instance.
bool is_named(const Gpu& gpu, std::string_view id) {
    std::string_view uuid = gpu.uuid.text, mig_uuid = gpu.mig_uuid.text;
    if (id.starts_with("MIG-GPU-")) {  // the older form, MIG-GPU-<uuid>/<instance>/<instance>
        id.remove_prefix(4);
        return gpu.mig && uuid.starts_with(next_item(id, '/'));
    }
    return id.size() > 4 && (uuid.starts_with(id) || (gpu.mig && mig_uuid.starts_with(id)));
}

// The GPU that an entry of CUDA_VISIBLE_DEVICES names; null unless there is exactly one.
const Gpu* find_gpu(std::string_view entry) {
    const Gpu* found = nullptr;
    for (int i = 0; i < machine.count; i++) {
        if (number(entry) != i && !is_named(machine.gpus[i], entry)) continue;
        if (found) return nullptr;
        found = &machine.gpus[i];
    }
    return found;
}

bool is_visible(const Gpu* gpu) {
    for (int i = 0; i < visible_count; i++) {
        if (visible[i] == gpu) return true;
    }
    return false;
}

void list_visible_gpus() {
    machine = read_machine();
    const char* filter = std::getenv("CUDA_VISIBLE_DEVICES");
    if (!filter) {
        for (int i = 0; i < machine.count; i++) visible[visible_count++] = &machine.gpus[i];
        return;
    }
    for (std::string_view list = filter; !list.empty();) {
        const Gpu* gpu = find_gpu(next_item(list, ','));
        if (!gpu || is_visible(gpu)) return;
        visible[visible_count++] = gpu;
    }
}

// Does what DOUBLE_INIT asks for.
Result misbehave() {
    std::string_view how = variable("DOUBLE_INIT");
    if (how.empty()) return success;
    if (number(how) >= 0) return Result(number(how));
    if (how == "abort") std::abort();
    while (how == "hang") pause();
    if (how != "chatter") give_up("DOUBLE_INIT", "unknown value");
    std::puts("WARNING: this driver writes to standard output");
    std::fflush(stdout);
    return success;
}

Result attribute_of(const Gpu& gpu, int attribute, int* out) {
    int compute_mode = gpu.exclusive ? 3 : 0;  // EXCLUSIVE_PROCESS or DEFAULT
    switch (attribute) {
        case 1: return answer(out, 1024);          // MAX_THREADS_PER_BLOCK
        case 2: return answer(out, 1024);          // MAX_BLOCK_DIM_X
        case 3: return answer(out, 1024);          // MAX_BLOCK_DIM_Y
        case 4: return answer(out, 64);            // MAX_BLOCK_DIM_Z
        case 5: return answer(out, 0x7fffffff);    // MAX_GRID_DIM_X
        case 6: return answer(out, 65535);         // MAX_GRID_DIM_Y
        case 7: return answer(out, 65535);         // MAX_GRID_DIM_Z
        case 8: return answer(out, 48 << 10);      // MAX_SHARED_MEMORY_PER_BLOCK
        case 10: return answer(out, 32);           // WARP_SIZE
        case 16: return answer(out, 8);            // MULTIPROCESSOR_COUNT
        case 18: return answer(out, 0);            // INTEGRATED
        case 20: return answer(out, compute_mode); // COMPUTE_MODE
        case 33: return answer(out, gpu.pci_bus);  // PCI_BUS_ID
        case 34: return answer(out, 0);            // PCI_DEVICE_ID
        case 39: return answer(out, 1024);         // MAX_THREADS_PER_MULTIPROCESSOR
        case 41: return answer(out, 1);            // UNIFIED_ADDRESSING
        case 50: return answer(out, 0);            // PCI_DOMAIN_ID
        case 75: return answer(out, gpu.sm / 10);  // COMPUTE_CAPABILITY_MAJOR
        case 76: return answer(out, gpu.sm % 10);  // COMPUTE_CAPABILITY_MINOR
        case 115: return answer(out, 1);           // MEMORY_POOLS_SUPPORTED
    }
    complain("cuDeviceGetAttribute", "this attribute is not modelled");
    return invalid_value;
}

Result answer_uuid(void* out, const Uuid& uuid) {
    if (!out) return invalid_value;
    std::memcpy(out, uuid.bytes, sizeof uuid.bytes);
    return success;
}

}  // namespace

DriverLock::DriverLock() { pthread_mutex_lock(&mutex); }
DriverLock::~DriverLock() { pthread_mutex_unlock(&mutex); }

bool is_stub() { return variable("DOUBLE_INIT") == "34"; }

Result driver_status() {
    if (has_shut_down) return deinitialized;
    if (visible_count > 0) return success;
    return is_stub() ? stub_library : not_initialized;
}

const Gpu* visible_gpu(int ordinal) {
    return ordinal >= 0 && ordinal < visible_count ? visible[ordinal] : nullptr;
}

extern "C" {

Result cuInit(unsigned flags) {
    DriverLock lock;
    if (flags != 0) return invalid_value;
    if (visible_count > 0) return success;
    if (Result result = misbehave(); result != success) return result;
    list_visible_gpus();
    std::atexit([] { has_shut_down = true; });
    return visible_count > 0 ? success : no_device;
}

Result cuDriverGetVersion(int* out) {
    return is_stub() ? stub_library : answer(out, driver_version());
}

Result cuDeviceGetCount(int* out) {
    return with_driver([&] { return answer(out, visible_count); });
}

Result cuDeviceGet(int* out, int ordinal) {
    return with_gpu(ordinal, [&](const Gpu&) { return answer(out, ordinal); });
}

Result cuDeviceGetName(char* out, int capacity, int device) {
    return with_gpu(device, [&](const Gpu& gpu) {
        if (!out || capacity <= 0) return invalid_value;
        std::snprintf(out, capacity, "%s", gpu.name);
        return success;
    });
}

Result cuDeviceGetUuid(void* out, int device) {
    return with_gpu(device, [&](const Gpu& gpu) { return answer_uuid(out, gpu.uuid); });
}

Result cuDeviceGetUuid_v2(void* out, int device) {
    return with_gpu(device, [&](const Gpu& gpu) {
        return answer_uuid(out, gpu.mig ? gpu.mig_uuid : gpu.uuid);
    });
}

Result cuDeviceGetPCIBusId(char* out, int capacity, int device) {
    return with_gpu(device, [&](const Gpu& gpu) {
        if (!out || capacity <= 0) return invalid_value;
        std::snprintf(out, capacity, "0000:%02X:00.0", gpu.pci_bus);
        return success;
    });
}

Result cuDeviceTotalMem_v2(std::size_t* out, int device) {
    return with_gpu(device, [&](const Gpu& gpu) { return answer(out, gpu.memory); });
}

Result cuDeviceGetAttribute(int* out, int attribute, int device) {
    return with_gpu(device, [&](const Gpu& gpu) { return attribute_of(gpu, attribute, out); });
}

}  // extern "C"

}  // namespace doubles
