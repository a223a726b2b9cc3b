// The NVML double: describes the machine of `machine.h` as libnvidia-ml.so.1 would.

#include <atomic>

#include "../machine.h"

using namespace doubles;

// nvmlReturn_t
enum class Status {
    success = 0,
    uninitialized = 1,
    invalid_argument = 2,
    not_supported = 3,
    not_found = 6,
    insufficient_size = 7,
    lib_rm_version_mismatch = 18,
    argument_version_mismatch = 25,
};
using enum Status;

// What an nvmlDevice_t points to: a whole GPU, or its one MIG instance.
struct Device {
    const Gpu* gpu;
    bool is_instance;
};

struct Memory {
    unsigned long long total, free, used;
};

struct MemoryV2 {
    unsigned version;
    unsigned long long total, reserved, free, used;
};

struct PciInfo {
    char legacy_bus_id[16];
    unsigned domain, bus, device, device_id, subsystem_id;
    char bus_id[32];
};

namespace {

// Devices in NVML's order, which is the reverse of CUDA's.
struct Devices {
    Machine machine = read_machine();
    Device whole[max_gpus]{};
    Device instances[max_gpus]{};

    Devices() {
        for (int i = 0; i < machine.count; i++) {
            const Gpu* gpu = &machine.gpus[machine.count - 1 - i];
            whole[i] = {gpu, false};
            instances[i] = {gpu, true};
        }
    }
};

const Devices& devices() {
    static const Devices all;
    return all;
}

std::atomic<int> users;

// -1 for a handle that this library did not give out.
int index_of(const Device* device) {
    for (int i = 0; i < devices().machine.count; i++) {
        if (device == &devices().whole[i] || device == &devices().instances[i]) return i;
    }
    return -1;
}

const char* uuid_of(const Device& device) {
    return device.is_instance ? device.gpu->mig_uuid.text : device.gpu->uuid.text;
}

// The first driver branch that supports the driver's CUDA version.
int driver_branch() {
    static constexpr struct { int cuda, branch; } branches[] = {
        {11000, 450}, {11010, 455}, {11020, 460}, {11030, 465}, {11040, 470}, {11050, 495},
        {11060, 510}, {11070, 515}, {11080, 520}, {12000, 525}, {12010, 530}, {12020, 535},
        {12030, 545}, {12040, 550}, {12050, 555}, {12060, 560}, {12070, 565}, {12080, 570},
        {12090, 575}, {13000, 580}, {13010, 590}, {13020, 595}, {13030, 610}, {13040, 615},
        {13050, 620},
    };
    int found = 440;
    for (auto [cuda, branch] : branches) {
        if (cuda <= driver_version()) found = branch;
    }
    return found;
}

template <class T>
Status answer(T* out, const T& value) {
    if (!out) return invalid_argument;
    *out = value;
    return success;
}

Status answer_text(char* out, unsigned capacity, const char* text) {
    if (!out) return invalid_argument;
    if (std::strlen(text) >= capacity) return insufficient_size;
    std::strcpy(out, text);
    return success;
}

template <class Body>
Status with_device(const Device* device, Body body) {
    if (!users) return uninitialized;
    return index_of(device) < 0 ? invalid_argument : body(*device->gpu);
}

// For the fields that `no-nvml-details` withholds.
template <class Body>
Status with_details(const Device* device, Body body) {
    return with_device(device, [&](const Gpu& gpu) {
        return gpu.nvml_details ? body(gpu) : not_supported;
    });
}

}  // namespace

extern "C" {

Status nvmlInit_v2() {
    if (variable("DOUBLE_INIT") == "803") return lib_rm_version_mismatch;
    users++;
    return success;
}

Status nvmlInitWithFlags(unsigned) { return nvmlInit_v2(); }

Status nvmlShutdown() {
    if (!users) return uninitialized;
    users--;
    return success;
}

const char* nvmlErrorString(Status status) {
    switch (status) {
        case success: return "Success";
        case uninitialized: return "Uninitialized";
        case invalid_argument: return "Invalid Argument";
        case not_supported: return "Not Supported";
        case not_found: return "Not Found";
        case insufficient_size: return "Insufficient Size";
        case lib_rm_version_mismatch: return "Driver/library version mismatch";
        case argument_version_mismatch: return "Argument version mismatch";
    }
    return "Unknown Error";
}

Status nvmlSystemGetDriverVersion(char* out, unsigned capacity) {
    if (!users) return uninitialized;
    char version[32];
    std::snprintf(version, sizeof version, "%d.48.01", driver_branch());
    return answer_text(out, capacity, version);
}

Status nvmlSystemGetCudaDriverVersion(int* out) {
    return users ? answer(out, driver_version()) : uninitialized;
}

Status nvmlSystemGetCudaDriverVersion_v2(int* out) { return nvmlSystemGetCudaDriverVersion(out); }

Status nvmlDeviceGetCount_v2(unsigned* out) {
    return users ? answer(out, unsigned(devices().machine.count)) : uninitialized;
}

Status nvmlDeviceGetHandleByIndex_v2(unsigned index, const Device** out) {
    if (!users) return uninitialized;
    if (index >= unsigned(devices().machine.count)) return invalid_argument;
    return answer(out, &devices().whole[index]);
}

Status nvmlDeviceGetHandleByUUID(const char* uuid, const Device** out) {
    if (!users) return uninitialized;
    if (!uuid) return invalid_argument;
    for (int i = 0; i < devices().machine.count; i++) {
        const Device *whole = &devices().whole[i], *instance = &devices().instances[i];
        if (std::strcmp(uuid, uuid_of(*whole)) == 0) return answer(out, whole);
        if (whole->gpu->mig && std::strcmp(uuid, uuid_of(*instance)) == 0) {
            return answer(out, instance);
        }
    }
    return not_found;
}

Status nvmlDeviceGetUUID(const Device* device, char* out, unsigned capacity) {
    return with_device(device,
                       [&](const Gpu&) { return answer_text(out, capacity, uuid_of(*device)); });
}

Status nvmlDeviceGetIndex(const Device* device, unsigned* out) {
    return with_details(device,
                        [&](const Gpu&) { return answer(out, unsigned(index_of(device))); });
}

Status nvmlDeviceGetName(const Device* device, char* out, unsigned capacity) {
    return with_details(device,
                        [&](const Gpu& gpu) { return answer_text(out, capacity, gpu.name); });
}

Status nvmlDeviceGetMemoryInfo(const Device* device, Memory* out) {
    return with_details(device,
                        [&](const Gpu& gpu) { return answer(out, {gpu.memory, gpu.memory, 0}); });
}

Status nvmlDeviceGetMemoryInfo_v2(const Device* device, MemoryV2* out) {
    return with_details(device, [&](const Gpu& gpu) {
        constexpr unsigned version = sizeof(MemoryV2) | 2 << 24;
        if (out && out->version != version) return argument_version_mismatch;
        return answer(out, {version, gpu.memory, 0, gpu.memory, 0});
    });
}

Status nvmlDeviceGetCudaComputeCapability(const Device* device, int* major, int* minor) {
    return with_details(device, [&](const Gpu& gpu) {
        if (answer(major, gpu.sm / 10) != success) return invalid_argument;
        return answer(minor, gpu.sm % 10);
    });
}

Status nvmlDeviceGetPciInfo_v3(const Device* device, PciInfo* out) {
    return with_details(device, [&](const Gpu& gpu) {
        constexpr unsigned nvidia = 0x10de;
        PciInfo info{{}, 0, unsigned(gpu.pci_bus), 0, nvidia, nvidia, {}};
        std::snprintf(info.legacy_bus_id, sizeof info.legacy_bus_id, "0000:%02hhX:00.0", info.bus);
        std::snprintf(info.bus_id, sizeof info.bus_id, "00000000:%02hhX:00.0", info.bus);
        return answer(out, info);
    });
}

Status nvmlDeviceGetMigMode(const Device* device, unsigned* current, unsigned* pending) {
    return with_details(device, [&](const Gpu& gpu) {
        if (device->is_instance) return invalid_argument;
        // Most GPUs have no such mode to report.
        bool capable = gpu.mig || gpu.sm == 80 || gpu.sm == 90 || gpu.sm == 100;
        if (!capable) return not_supported;
        if (answer(current, unsigned(gpu.mig)) != success) return invalid_argument;
        return answer(pending, unsigned(gpu.mig));
    });
}

Status nvmlDeviceGetMaxMigDeviceCount(const Device* device, unsigned* out) {
    return with_details(device, [&](const Gpu& gpu) { return answer(out, unsigned(gpu.mig)); });
}

Status nvmlDeviceGetMigDeviceHandleByIndex(const Device* device, unsigned index,
                                           const Device** out) {
    return with_details(device, [&](const Gpu& gpu) {
        if (device->is_instance) return invalid_argument;
        if (!gpu.mig) return not_supported;
        return index == 0 ? answer(out, &devices().instances[index_of(device)]) : not_found;
    });
}

Status nvmlDeviceGetDeviceHandleFromMigDeviceHandle(const Device* device, const Device** out) {
    return with_details(device, [&](const Gpu&) {
        if (!device->is_instance) return invalid_argument;
        return answer(out, &devices().whole[index_of(device)]);
    });
}

Status nvmlDeviceIsMigDeviceHandle(const Device* device, unsigned* out) {
    return with_details(device,
                        [&](const Gpu&) { return answer(out, unsigned(device->is_instance)); });
}

}  // extern "C"
