// Modules, and the functions in them.

#include "module.h"

#include "../machine.h"
#include "choice.h"
#include "context.h"

namespace doubles {
namespace {

// A CUfunction is the address of its name in `code.kernels`.
struct Module : Resource {
    Result status = success;  // what lazy loading has yet to report
    Code code;
};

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
