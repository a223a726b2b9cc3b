// The formats that hold GPU code: fatbin, cubin and PTX.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "decompress.h"

namespace doubles {

enum class Format { ptx, cubin };

// In rising order of preference among images for the same architecture.
enum class Suffix { none, f, a };

// One compilation for one target. The payload points into the caller's memory.
struct Image {
    Format format = Format::cubin;
    int sm = 0;
    Suffix suffix = Suffix::none;
    Codec codec = Codec::none;
    std::string_view payload;
    std::size_t unpacked_size = 0;
};

// What an image turns out to hold.
struct Code {
    int ptx_isa = 0;        // 100 * major + minor; zero for a cubin
    int toolkit_major = 0;  // zero where the image does not say
    std::vector<std::string> kernels;
};

bool is_fatbin(const char* data);

// The fatbin that cudart's wrapper points at; any other data comes back as it is.
const char* unwrap_fatbin(const char* data);

// These return false for damaged input. Like the real driver, they are not told its length.
bool list_images(const char* data, std::vector<Image>& out);
bool read_code(const Image& image, Code& out);

}  // namespace doubles
