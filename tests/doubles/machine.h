// The pretended machine, which both doubles read from DOUBLE_GPUS and DOUBLE_DRIVER.
#pragma once

#include <cstdint>

#include "environment.h"

namespace doubles {

struct Uuid {
    unsigned char bytes[16];
    char text[41];  // "GPU-" or "MIG-", then the bytes in the usual five groups
};

struct Gpu {
    int sm = 0;
    char name[96] = "NVIDIA Test Double";
    std::uint64_t memory = std::uint64_t{16} << 30;
    std::uint64_t used_by_others = 0;
    bool mig = false;
    bool exclusive = false;
    bool nvml_details = true;
    int pci_bus = 0;
    Uuid uuid{};
    Uuid mig_uuid{};
};

inline constexpr int max_gpus = 64;

// The GPUs in CUDA's order, before CUDA_VISIBLE_DEVICES applies.
struct Machine {
    Gpu gpus[max_gpus];
    int count = 0;
};

// The first byte differs for each seed below 256, so a short prefix already names one GPU.
inline Uuid make_uuid(const char* kind, int seed) {
    Uuid uuid{};
    char* text = uuid.text + std::sprintf(uuid.text, "%s", kind);
    for (int i = 0; i < 16; i++) {
        uuid.bytes[i] = static_cast<unsigned char>(0xa1 + 37 * seed + 101 * i);
        bool starts_group = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;
        text += std::sprintf(text, starts_group ? "-%02x" : "%02x", uuid.bytes[i]);
    }
    return uuid;
}

inline Gpu parse_gpu(std::string_view fields, int position) {
    Gpu gpu;
    gpu.sm = number(next_item(fields, ','));
    if (gpu.sm < 10) give_up("DOUBLE_GPUS", "a GPU starts with a number such as 86");
    while (!fields.empty()) {
        std::string_view field = next_item(fields, ',');
        if (field == "mig") {
            gpu.mig = true;
        } else if (field == "exclusive") {
            gpu.exclusive = true;
        } else if (field == "no-nvml-details") {
            gpu.nvml_details = false;
        } else if (field.starts_with("name=")) {
            gpu.name[field.copy(gpu.name, sizeof gpu.name - 1, 5)] = '\0';
        } else if (field.starts_with("mem=") && number(field.substr(4)) >= 0) {
            gpu.memory = std::uint64_t(number(field.substr(4))) << 20;
        } else if (field.starts_with("used=") && number(field.substr(5)) >= 0) {
            gpu.used_by_others = std::uint64_t(number(field.substr(5))) << 20;
        } else {
            give_up("bad field in DOUBLE_GPUS", field);
        }
    }
    if (gpu.used_by_others > gpu.memory) give_up("DOUBLE_GPUS", "`used` is more than `mem`");
    // NVML lists by bus, so falling numbers give it the reverse of CUDA's order.
    gpu.pci_bus = 0xc1 - position;
    gpu.uuid = make_uuid("GPU", position);
    gpu.mig_uuid = make_uuid("MIG", max_gpus + position);
    return gpu;
}

inline Machine read_machine() {
    Machine machine;
    for (std::string_view list = variable("DOUBLE_GPUS"); !list.empty(); machine.count++) {
        if (machine.count == max_gpus) give_up("DOUBLE_GPUS", "too many GPUs");
        machine.gpus[machine.count] = parse_gpu(next_item(list, ';'), machine.count);
    }
    return machine;
}

// The newest CUDA that the driver supports, as 1000 * major + 10 * minor.
inline int driver_version() {
    std::string_view text = variable("DOUBLE_DRIVER");
    int version = text.empty() ? 13010 : number(text);
    if (version < 1000) give_up("DOUBLE_DRIVER", "expected a number such as 12090");
    return version;
}

}  // namespace doubles
