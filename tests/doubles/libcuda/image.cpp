#include "image.h"

#include <elf.h>

#include <cstdint>

#include "../environment.h"

namespace doubles {
namespace {

using std::size_t, std::string_view, std::uint16_t, std::uint32_t, std::uint64_t;

// A size above this comes from a damaged header.
constexpr size_t max_image_size = size_t{1} << 30;

// Zeroes if the value is not wholly inside `bytes`.
template <class T>
T read(string_view bytes, size_t offset = 0) {
    T value{};
    if (offset <= bytes.size() && sizeof value <= bytes.size() - offset) {
        std::memcpy(&value, bytes.data() + offset, sizeof value);
    }
    return value;
}

string_view slice(string_view bytes, size_t offset, size_t size = string_view::npos) {
    return offset <= bytes.size() ? bytes.substr(offset, size) : string_view();
}

string_view up_to_nul(string_view bytes) { return next_item(bytes, '\0'); }

// Fatbin

struct FatbinHeader {
    uint32_t magic;
    uint16_t version, header_size;
    uint64_t entries_size;
};

struct FatbinWrapper {
    uint32_t magic, version;
    const char* fatbin;
};

struct EntryHeader {
    uint16_t kind, version;
    uint32_t header_size;
    uint64_t padded_size;
    uint32_t packed_size, unused[2], sm, name_offset, name_size;
    uint64_t flags, reserved, unpacked_size;
};
static_assert(sizeof(EntryHeader) == 64);

constexpr uint16_t kind_ptx = 1, kind_cubin = 2;
constexpr uint64_t flag_lz4 = 0x2000, flag_zstd = 0x8000, flag_a = 0x100000, flag_f = 0x200000;

Image entry_image(const EntryHeader& entry, string_view payload) {
    Codec codec = entry.flags & flag_zstd  ? Codec::zstd
                  : entry.flags & flag_lz4 ? Codec::lz4
                                           : Codec::none;
    return {
        .format = entry.kind == kind_ptx ? Format::ptx : Format::cubin,
        .sm = int(entry.sm),
        .suffix = entry.flags & flag_a   ? Suffix::a
                  : entry.flags & flag_f ? Suffix::f
                                         : Suffix::none,
        .codec = codec,
        .payload = codec == Codec::none ? payload : payload.substr(0, entry.packed_size),
        .unpacked_size = codec == Codec::none ? payload.size() : entry.unpacked_size,
    };
}

bool list_fatbin(const char* data, std::vector<Image>& out) {
    auto header = read<FatbinHeader>({data, sizeof(FatbinHeader)});
    if (header.version != 1 || header.header_size != sizeof header) return false;
    if (header.entries_size > max_image_size) return false;
    for (string_view rest(data + sizeof header, header.entries_size); !rest.empty();) {
        auto entry = read<EntryHeader>(rest);
        if (entry.header_size < sizeof entry || entry.header_size > rest.size()) return false;
        rest.remove_prefix(entry.header_size);
        if (entry.padded_size > rest.size()) return false;
        if (entry.kind == kind_ptx || entry.kind == kind_cubin) {
            out.push_back(entry_image(entry, rest.substr(0, entry.padded_size)));
        }
        rest.remove_prefix(entry.padded_size);
    }
    return true;
}

// Cubin

constexpr unsigned char symbol_is_kernel = 0x10;  // in st_other

struct Cubin {
    string_view bytes;
    Elf64_Ehdr header = read<Elf64_Ehdr>(bytes);

    bool is_valid() const {
        return bytes.starts_with(ELFMAG) && header.e_machine == EM_CUDA &&
               !section(".symtab").empty();
    }

    Elf64_Shdr section_header(size_t index) const {
        return read<Elf64_Shdr>(bytes, header.e_shoff + index * sizeof(Elf64_Shdr));
    }

    string_view contents(const Elf64_Shdr& section) const {
        return slice(bytes, section.sh_offset, section.sh_size);
    }

    string_view section(string_view name) const {
        string_view names = contents(section_header(header.e_shstrndx));
        for (size_t i = 0; i < header.e_shnum; i++) {
            Elf64_Shdr candidate = section_header(i);
            if (up_to_nul(slice(names, candidate.sh_name)) == name) return contents(candidate);
        }
        return {};
    }
};

// CUDA 13 marks an `a` target with the first attribute of `.nv.compat`; CUDA 12 in e_flags.
// Nothing marks an `f` target, but its SASS runs wherever the plain target's does.
bool list_cubin(const char* data, std::vector<Image>& out) {
    auto header = read<Elf64_Ehdr>({data, sizeof(Elf64_Ehdr)});
    if (header.e_machine != EM_CUDA || header.e_shoff > max_image_size) return false;
    // The section headers follow the sections.
    Cubin cubin{{data, header.e_shoff + header.e_shnum * sizeof(Elf64_Shdr)}};
    bool old_abi = header.e_ident[EI_ABIVERSION] < 8;
    bool specific = header.e_flags & (old_abi ? 0x800 : 0x8) ||
                    cubin.section(".nv.compat").starts_with("\x02\x09\x01");
    out.push_back({
        .format = Format::cubin,
        .sm = int(header.e_flags >> (old_abi ? 0 : 8) & 0xff),
        .suffix = specific ? Suffix::a : Suffix::none,
        .payload = cubin.bytes,
        .unpacked_size = cubin.bytes.size(),
    });
    return cubin.is_valid();
}

bool read_cubin(const Cubin& cubin, Code& out) {
    if (!cubin.is_valid()) return false;
    string_view tool = cubin.section(".note.nv.tkinfo"), marker = ", release ";
    if (size_t at = tool.find(marker); at != tool.npos) {
        tool.remove_prefix(at + marker.size());
        out.toolkit_major = number(next_item(tool, '.'));
    }
    string_view symbols = cubin.section(".symtab"), names = cubin.section(".strtab");
    for (size_t at = 0; at < symbols.size(); at += sizeof(Elf64_Sym)) {
        auto symbol = read<Elf64_Sym>(symbols, at);
        if (ELF64_ST_TYPE(symbol.st_info) == STT_FUNC && symbol.st_other & symbol_is_kernel) {
            out.kernels.emplace_back(up_to_nul(slice(names, symbol.st_name)));
        }
    }
    return true;
}

// PTX

// Removes the next word outside comments and returns it; empty at the end.
string_view next_word(string_view& text) {
    constexpr string_view separators = " \t\r\n,;(){}";
    for (;;) {
        text = slice(text, text.find_first_not_of(separators));
        if (text.starts_with("//")) {
            next_item(text, '\n');
        } else if (text.starts_with("/*")) {
            text = slice(slice(text, text.find("*/", 2)), 2);
        } else {
            string_view word = text.substr(0, text.find_first_of(separators));
            text.remove_prefix(word.size());
            return word;
        }
    }
}

struct PtxHeader {
    int isa = 0, sm = 0;
    Suffix suffix = Suffix::none;
};

// Every module opens with `.version X.Y`, then `.target sm_N`.
bool take_ptx_header(string_view& text, PtxHeader& out) {
    if (next_word(text) != ".version") return false;
    string_view version = next_word(text);
    int major = number(next_item(version, '.')), minor = number(version);
    if (major < 0 || major > 99 || minor < 0 || next_word(text) != ".target") return false;
    out.isa = 100 * major + minor;

    string_view target = next_word(text);
    if (next_item(target, '_') != "sm") return false;
    if (target.ends_with('a') || target.ends_with('f')) {
        out.suffix = target.back() == 'a' ? Suffix::a : Suffix::f;
        target.remove_suffix(1);
    }
    out.sm = number(target);
    return out.sm > 0;
}

bool list_ptx(string_view text, std::vector<Image>& out) {
    PtxHeader header;
    if (string_view rest = text; !take_ptx_header(rest, header)) return false;
    out.push_back({Format::ptx, header.sm, header.suffix, Codec::none, text, text.size()});
    return true;
}

bool read_ptx(string_view text, Code& out) {
    PtxHeader header;
    if (!take_ptx_header(text, header)) return false;
    out.ptx_isa = header.isa;
    while (!text.empty()) {
        if (next_word(text) == ".entry") out.kernels.emplace_back(next_word(text));
    }
    return true;
}

// Stops at a NUL, so it never reads past the end of a short text.
bool has_magic(const char* data, const char* magic) { return std::strncmp(data, magic, 4) == 0; }

}  // namespace

bool is_fatbin(const char* data) { return has_magic(data, "\x50\xed\x55\xba"); }

const char* unwrap_fatbin(const char* data) {
    if (!has_magic(data, "\xb1\x43\x62\x46")) return data;
    return read<FatbinWrapper>({data, sizeof(FatbinWrapper)}).fatbin;
}

bool list_images(const char* data, std::vector<Image>& out) {
    if (is_fatbin(data)) return list_fatbin(data, out);
    return has_magic(data, ELFMAG) ? list_cubin(data, out) : list_ptx(data, out);
}

bool read_code(const Image& image, Code& out) {
    if (image.unpacked_size > max_image_size) return false;
    Bytes plain(image.unpacked_size);
    if (!decompress(image.codec, image.payload.data(), image.payload.size(), plain)) return false;
    string_view bytes(plain.data(), plain.size());
    return image.format == Format::ptx ? read_ptx(up_to_nul(bytes), out) : read_cubin({bytes}, out);
}

}  // namespace doubles
