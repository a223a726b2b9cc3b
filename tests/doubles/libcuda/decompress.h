// The codecs of fatbin payloads.
#pragma once

#include "bytes.h"

namespace doubles {

enum class Codec { none, lz4, zstd };

// False unless the input unpacks to exactly the size of `out`.
bool decompress(Codec codec, const char* packed, std::size_t packed_size, Bytes& out);

}  // namespace doubles
