#include "module.h"

#include "../machine.h"
#include "choice.h"

namespace doubles {
namespace {

Result load_module(Context& context, const char* data, void** out) {
    if (!out || !data) return invalid_value;
    Code code;
    Result status = load_best_image(data, visible_gpu(context.device)->sm, code);
    return status == success ? answer(out, context.adopt(new Module(code, nullptr))) : status;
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

Module* module_of(Context& context, const void* function) {
    return context.find_if<Module>([&](const Module& module) {
        for (const std::string& name : module.code.kernels) {
            if (name.c_str() == function) return true;
        }
        return false;
    });
}

Result find_function(const Module& module, std::string_view wanted, const void** out) {
    for (const std::string& name : module.code.kernels) {
        if (name == wanted) return answer(out, name.c_str());
    }
    return not_found;
}

extern "C" {

Result cuModuleLoadData(void** out, const char* data) {
    return with_context([&](Context& context) { return load_module(context, data, out); });
}

Result cuModuleLoadDataEx(void** out, const char* data, unsigned, void*, void**) {
    return cuModuleLoadData(out, data);
}

Result cuModuleLoad(void** out, const char* path) {
    return with_context([&](Context& context) {
        if (!path) return invalid_value;
        std::string data;
        return read_file(path, data) ? load_module(context, data.c_str(), out) : file_not_found;
    });
}

Result cuModuleUnload(void* handle) {
    return with_resource<Module>(handle, [](Context& context, Module& module) {
        if (module.library) return not_permitted;
        context.destroy(&module);
        return success;
    });
}

Result cuModuleGetFunction(const void** out, void* handle, const char* name) {
    return with_resource<Module>(handle, [&](Context&, Module& module) {
        return out && name ? find_function(module, name, out) : invalid_value;
    });
}

#ifndef DOUBLE_DRIVER_525

Result cuModuleGetFunctionCount(unsigned* out, void* handle) {
    return with_resource<Module>(handle, [&](Context&, Module& module) {
        return answer(out, module.code.kernels.size());
    });
}

Result cuModuleEnumerateFunctions(const void** out, unsigned capacity, void* handle) {
    return with_resource<Module>(handle, [&](Context&, Module& module) {
        if (!out) return invalid_value;
        const std::vector<std::string>& names = module.code.kernels;
        for (std::size_t i = 0; i < names.size() && i < capacity; i++) out[i] = names[i].c_str();
        return success;
    });
}

Result cuFuncGetName(const char** out, const void* function) {
    return with_context([&](Context& context) {
        return module_of(context, function) ? answer(out, function_name(function)) : invalid_handle;
    });
}

Result cuFuncGetModule(void** out, const void* function) {
    return with_context([&](Context& context) {
        Module* module = module_of(context, function);
        return module ? answer(out, module) : invalid_handle;
    });
}

#endif

}  // extern "C"

}  // namespace doubles
