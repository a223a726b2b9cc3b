// Modules: which of a file's images a GPU gets, and the kernels in it.

#include "module.h"

#include "../machine.h"
#include "context.h"
#include "image.h"

namespace doubles {
namespace {

// A CUfunction is the address of its name in `code.kernels`.
struct Module : Resource {
    Result status = success;  // what lazy loading has yet to report
    Code code;
};

bool is_tegra(int sm) {
    return sm == 53 || sm == 62 || sm == 72 || sm == 87 || sm == 101 || sm == 110;
}

bool is_same_family_or_later(int target, int gpu) {
    return target / 10 == gpu / 10 && target <= gpu;
}

// NVIDIA's promise that SASS runs on later GPUs of its major version leaves out Tegra.
bool sass_runs_on(const Image& image, int gpu) {
    if (image.suffix == Suffix::a || is_tegra(image.sm) || is_tegra(gpu)) return image.sm == gpu;
    return is_same_family_or_later(image.sm, gpu);
}

bool ptx_runs_on(const Image& image, int gpu) {
    if (image.suffix == Suffix::none) return image.sm <= gpu;
    auto renamed = [](int sm) { return sm == 101 ? 110 : sm; };  // CUDA 13 renumbered Thor
    if (image.suffix == Suffix::a) return renamed(image.sm) == renamed(gpu);
    return is_same_family_or_later(renamed(image.sm), renamed(gpu));
}

const Image* best_image(const std::vector<Image>& images, Format format, int gpu) {
    auto runs_on = format == Format::ptx ? ptx_runs_on : sass_runs_on;
    const Image* best = nullptr;
    for (const Image& image : images) {
        if (image.format != format || !runs_on(image, gpu)) continue;
        if (!best || image.sm > best->sm || (image.sm == best->sm && image.suffix > best->suffix)) {
            best = &image;
        }
    }
    return best;
}

// The newest ISA that the driver compiles. It follows CUDA's version, but 12.6 brought no new one.
int driver_ptx_isa() {
    int major = driver_version() / 1000, minor = driver_version() % 1000 / 10;
    return 100 * (major - 4) + (major == 12 && minor >= 6 ? minor - 1 : minor);
}

Result load_best_image(const std::vector<Image>& images, int gpu, Code& code) {
    const Image* sass = best_image(images, Format::cubin, gpu);
    if (sass && variable("CUDA_FORCE_PTX_JIT") != "1") {
        if (!read_code(*sass, code)) return invalid_image;
        return code.toolkit_major > driver_version() / 1000 ? invalid_image : success;
    }
    const Image* ptx = best_image(images, Format::ptx, gpu);
    if (!ptx) return no_binary_for_gpu;
    if (variable("CUDA_DISABLE_PTX_JIT") == "1") return jit_compilation_disabled;
    if (!read_code(*ptx, code)) return invalid_image;
    return code.ptx_isa > driver_ptx_isa() ? unsupported_ptx_version : success;
}

Result load_module(Context& context, const char* data, void** out) {
    if (!out || !data) return invalid_value;
    std::vector<Image> images;
    if (!list_images(data, images)) return invalid_image;
    Module* module = context.adopt(new Module);
    Result status = load_best_image(images, visible_gpu(context.device)->sm, module->code);
    bool lazy = is_fatbin(data) && variable("CUDA_MODULE_LOADING") != "EAGER";
    if (status != success && !lazy) {
        context.destroy(module);
        return status;
    }
    module->status = status;
    return answer(out, module);
}

bool read_file(const char* path, std::string& out) {
    std::FILE* file = std::fopen(path, "rb");
    if (!file) return false;
    char chunk[4096];
    while (std::size_t size = std::fread(chunk, 1, sizeof chunk, file)) out.append(chunk, size);
    std::fclose(file);
    return true;
}

}  // namespace

const char* function_name(Context& context, const void* function) {
    auto has_function = [&](const Module& module) {
        for (const std::string& name : module.code.kernels) {
            if (name.c_str() == function) return true;
        }
        return false;
    };
    return context.find_if<Module>(has_function) ? static_cast<const char*>(function) : nullptr;
}

extern "C" {

Result cuModuleLoadData(void** out, const char* data) {
    return with_context([&](Context& context) { return load_module(context, data, out); });
}

Result cuModuleLoad(void** out, const char* path) {
    return with_context([&](Context& context) {
        if (!path) return invalid_value;
        std::string data;
        return read_file(path, data) ? load_module(context, data.c_str(), out) : file_not_found;
    });
}

Result cuModuleUnload(void* module) { return destroy_resource<Module>(module); }

Result cuModuleGetFunction(const void** out, void* handle, const char* wanted) {
    return with_resource<Module>(handle, [&](Context&, Module& module) {
        if (!out || !wanted) return invalid_value;
        if (module.status != success) return module.status;
        for (const std::string& name : module.code.kernels) {
            if (name == wanted) return answer(out, name.c_str());
        }
        return not_found;
    });
}

}  // extern "C"

}  // namespace doubles
