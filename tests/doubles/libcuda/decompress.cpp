#include "decompress.h"

#include <dlfcn.h>

#include "../environment.h"

namespace doubles {
namespace {

using std::size_t;

// Gives zeroes past the end of the input, and remembers that it did.
struct Reader {
    std::string_view rest;
    bool overran = false;

    size_t byte() {
        overran |= rest.empty();
        if (overran) return 0;
        unsigned char value = rest.front();
        rest.remove_prefix(1);
        return value;
    }

    // A length of 15 goes on in the bytes that follow, up to the first that is not 255.
    size_t length(size_t nibble) {
        size_t total = nibble;
        for (size_t more = nibble == 15 ? 255 : 0; more == 255; total += more) more = byte();
        return total;
    }
};

// An LZ4 block is a series of literals, each but the last followed by a copy of earlier output.
bool unpack_lz4(Reader in, Bytes& out) {
    char* bytes = out.data();
    size_t written = 0;
    while (!in.rest.empty()) {
        size_t token = in.byte();
        size_t literals = in.length(token >> 4);
        if (literals > out.size() - written) return false;
        for (; literals > 0; literals--) bytes[written++] = char(in.byte());
        if (in.rest.empty()) break;

        size_t distance = in.byte();
        distance |= in.byte() << 8;
        size_t length = in.length(token & 15) + 4;
        if (distance == 0 || distance > written || length > out.size() - written) return false;
        // Byte by byte, since a copy may overlap its own output.
        for (; length > 0; length--, written++) bytes[written] = bytes[written - distance];
    }
    return !in.overran && written == out.size();
}

bool unpack_zstd(std::string_view in, Bytes& out) {
    static void* const library = dlopen("libzstd.so.1", RTLD_NOW);
    void* symbol = library ? dlsym(library, "ZSTD_decompress") : nullptr;
    if (!symbol) give_up("cannot read a zstd payload", "libzstd.so.1 is not installed");
    auto unpack = reinterpret_cast<size_t (*)(void*, size_t, const void*, size_t)>(symbol);
    return unpack(out.data(), out.size(), in.data(), in.size()) == out.size();
}

}  // namespace

bool decompress(Codec codec, const char* packed, size_t packed_size, Bytes& out) {
    std::string_view in(packed, packed_size);
    switch (codec) {
        case Codec::none: return in.size() == out.size() && in.copy(out.data(), in.size()) > 0;
        case Codec::lz4: return unpack_lz4({in}, out);
        case Codec::zstd: return unpack_zstd(in, out);
    }
    return false;
}

}  // namespace doubles
