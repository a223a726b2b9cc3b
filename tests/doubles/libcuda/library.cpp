#include "library.h"

#include <list>

#include "../machine.h"
#include "choice.h"
#include "module.h"

namespace doubles {
namespace {

// What a library holds for one GPU.
struct Loaded {
    Result status = success;
    Code code;
    Context* context = nullptr;  // set once the code has been made a module
};

struct Library {
    std::vector<Loaded> by_device;
};

// Its address is the CUkernel.
struct Kernel {
    Library* library;
    std::string name;
};

// Never destroyed, since a program may unload a library as it exits.
std::list<Library>& libraries = *new std::list<Library>;
std::list<Kernel>& kernels = *new std::list<Kernel>;

template <class T>
T* find_in(std::list<T>& list, const void* handle) {
    for (T& item : list) {
        if (&item == handle) return &item;
    }
    return nullptr;
}

template <class T, class Body>
Result with_item(std::list<T>& list, const void* handle, Body body) {
    return with_driver([&] {
        T* item = find_in(list, handle);
        return item ? body(*item) : invalid_handle;
    });
}

Module* find_module(Context& context, const Library& library) {
    auto is_owned = [&](const Module& module) { return module.library == &library; };
    return context.find_if<Module>(is_owned);
}

// Makes the module on its first use in a context.
Result library_module(Context& context, Library& library, Module*& out) {
    Loaded& loaded = library.by_device[context.device];
    if (loaded.status != success) return loaded.status;
    loaded.context = &context;
    out = find_module(context, library);
    if (!out) out = context.adopt(new Module(loaded.code, &library));
    return success;
}

// Success if the code for any GPU has this kernel.
Result kernel_status(const Library& library, std::string_view wanted) {
    Result status = library.by_device.front().status;
    for (const Loaded& loaded : library.by_device) {
        if (loaded.status != success) continue;
        status = not_found;
        for (const std::string& name : loaded.code.kernels) {
            if (name == wanted) return success;
        }
    }
    return status;
}

}  // namespace

Result function_of_kernel(Context& context, const void* handle, const void** out) {
    Kernel* kernel = find_in(kernels, handle);
    if (!kernel) return invalid_handle;
    Module* module = nullptr;
    Result status = library_module(context, *kernel->library, module);
    return status == success ? find_function(*module, kernel->name, out) : status;
}

extern "C" {

Result cuLibraryLoadData(void** out, const char* data, void*, void**, unsigned, void*, void**,
                         unsigned) {
    return with_driver([&] {
        if (!out || !data) return invalid_value;
        Library library;
        for (int device = 0; const Gpu* gpu = visible_gpu(device); device++) {
            Loaded& loaded = library.by_device.emplace_back();
            loaded.status = load_best_image(data, gpu->sm, loaded.code);
            if (loaded.status == invalid_image) return invalid_image;
        }
        return answer(out, &libraries.emplace_back(library));
    });
}

Result cuLibraryUnload(void* handle) {
    return with_item(libraries, handle, [&](Library& library) {
        for (const Loaded& loaded : library.by_device) {
            Module* module = loaded.context ? find_module(*loaded.context, library) : nullptr;
            if (module) loaded.context->destroy(module);
        }
        kernels.remove_if([&](const Kernel& kernel) { return kernel.library == handle; });
        libraries.remove_if([&](const Library& other) { return &other == handle; });
        return success;
    });
}

Result cuLibraryGetKernel(void** out, void* handle, const char* name) {
    return with_item(libraries, handle, [&](Library& library) {
        if (!out || !name) return invalid_value;
        if (Result status = kernel_status(library, name); status != success) return status;
        for (Kernel& kernel : kernels) {
            if (kernel.library == &library && kernel.name == name) return answer(out, &kernel);
        }
        return answer(out, &kernels.emplace_back(Kernel{&library, name}));
    });
}

Result cuLibraryGetModule(void** out, void* handle) {
    return with_context([&](Context& context) {
        Library* library = find_in(libraries, handle);
        if (!library) return invalid_handle;
        Module* module = nullptr;
        Result status = library_module(context, *library, module);
        return status == success ? answer(out, module) : status;
    });
}

Result cuKernelGetFunction(const void** out, void* kernel) {
    return with_context([&](Context& context) { return function_of_kernel(context, kernel, out); });
}

#ifndef DOUBLE_DRIVER_525

Result cuKernelGetName(const char** out, void* handle) {
    return with_item(kernels, handle, [&](Kernel& kernel) {
        return answer(out, kernel.name.c_str());
    });
}

Result cuKernelGetLibrary(void** out, void* handle) {
    return with_item(kernels, handle, [&](Kernel& kernel) { return answer(out, kernel.library); });
}

#endif

}  // extern "C"

}  // namespace doubles
