// Modules, and the functions in them.
#pragma once

#include "context.h"
#include "image.h"

namespace doubles {

// A CUfunction is the address of its name in `code.kernels`.
struct Module : Resource {
    Code code;
    const void* library;  // null unless a CUlibrary owns the module
    Module(const Code& code, const void* library) : code(code), library(library) {}
};

// The module that holds a CUfunction; null if the context has no such function.
Module* module_of(Context& context, const void* function);

inline const char* function_name(const void* function) {
    return static_cast<const char*>(function);
}

Result find_function(const Module& module, std::string_view name, const void** out);

}  // namespace doubles
