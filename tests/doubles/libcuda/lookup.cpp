// Finds an entry point by its name and the CUDA version that the caller was written for.

#include <dlfcn.h>

#include <cstdint>
#include <string>

#include "../machine.h"
#include "driver.h"

namespace doubles {
namespace {

constexpr std::uint64_t per_thread_flag = 2, all_lookup_flags = 3;
constexpr int symbol_found = 0, symbol_not_found = 1;

// The calls whose `_v2` form is recent. For any other, a caller always gets `_v2` if there is one.
constexpr struct {
    std::string_view name;
    int since;
} second_forms[] = {
    {"cuDeviceGetUuid", 11040}, {"cuGetProcAddress", 12000}, {"cuEventElapsedTime", 12080},
    {"cuCtxGetDevice", 13000},  {"cuCtxSynchronize", 13000},
};

// It searches this library first, so one that stands in front has no say.
void* own_symbol(const std::string& name) {
    static void* const self = [] {
        Dl_info info;
        if (!dladdr(second_forms, &info)) give_up("cuGetProcAddress", "it cannot find its library");
        return dlopen(info.dli_fname, RTLD_NOW | RTLD_NOLOAD);
    }();
    return dlsym(self, name.c_str());
}

std::string form_for_version(const std::string& name, int version) {
    if (name == "cuCtxCreate" && version >= 11040) return name + (version >= 12050 ? "_v4" : "_v3");
    for (const auto& form : second_forms) {
        if (form.name == name) return version >= form.since ? name + "_v2" : name;
    }
    return own_symbol(name + "_v2") ? name + "_v2" : name;
}

void* find_entry_point(std::string_view name, int version, std::uint64_t flags) {
    // Only a name without its suffixes is known. The prefix keeps out the C library's names.
    bool is_base_name = name.starts_with("cu") && name.find('_') == name.npos;
    if (!is_base_name) return nullptr;
    std::string form = form_for_version(std::string(name), version);
    void* per_thread = flags & per_thread_flag ? own_symbol(form + "_ptsz") : nullptr;
    return per_thread ? per_thread : own_symbol(form);
}

}  // namespace

extern "C" {

Result cuGetProcAddress_v2(const char* name, void** out, int version, std::uint64_t flags,
                           int* status) {
    if (is_stub()) return stub_library;
    if (!name || !out || version > driver_version() || flags > all_lookup_flags) {
        return invalid_value;
    }
    *out = find_entry_point(name, version, flags);
    if (status) *status = *out ? symbol_found : symbol_not_found;
    return success;
}

Result cuGetProcAddress(const char* name, void** out, int version, std::uint64_t flags) {
    void* address = nullptr;
    Result result = cuGetProcAddress_v2(name, &address, version, flags, nullptr);
    if (result != success) return result;
    return address ? answer(out, address) : not_found;
}

}  // extern "C"

}  // namespace doubles
