#include "choice.h"

#include "../machine.h"

namespace doubles {
namespace {

bool is_tegra(int sm) {
    return sm == 53 || sm == 62 || sm == 72 || sm == 87 || sm == 88 || sm == 101 || sm == 110;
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

Result load_sass(const Image& sass, Code& code) {
    if (!read_code(sass, code)) return invalid_image;
    return code.toolkit_major > driver_version() / 1000 ? invalid_image : success;
}

// CUDA_DISABLE_PTX_JIT stops the compiler, but not the use of what it compiled before.
// No cache holds PTX that is too new for the driver.
Result load_ptx(const Image& ptx, Code& code) {
    if (!read_code(ptx, code)) return invalid_image;
    bool is_too_new = code.ptx_isa > driver_ptx_isa();
    bool has_cache =
        switched_to("DOUBLE_JIT_CACHE", "warm") && variable("CUDA_CACHE_DISABLE") != "1";
    if (has_cache && !is_too_new) return success;
    if (variable("CUDA_DISABLE_PTX_JIT") == "1") return jit_compilation_disabled;
    return is_too_new ? unsupported_ptx_version : success;
}

}  // namespace

Result load_best_image(const char* data, int gpu, Code& code) {
    data = unwrap_fatbin(data);
    std::vector<Image> images;
    if (!data || !list_images(data, images)) return invalid_image;
    // A bare cubin loads whatever the variable says.
    bool skips_sass = is_fatbin(data) && variable("CUDA_FORCE_PTX_JIT") == "1";
    const Image* sass = best_image(images, Format::cubin, gpu);
    if (sass && !skips_sass) return load_sass(*sass, code);
    const Image* ptx = best_image(images, Format::ptx, gpu);
    return ptx ? load_ptx(*ptx, code) : no_binary_for_gpu;
}

}  // namespace doubles
