// Which of a file's images a GPU gets.
#pragma once

#include "image.h"
#include "result.h"

namespace doubles {

// Reads the best image in a fatbin, cubin or PTX text for a GPU of this arch, such as 90.
Result load_best_image(const char* data, int gpu, Code& code);

}  // namespace doubles
