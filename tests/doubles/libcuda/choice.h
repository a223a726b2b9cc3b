// Which of a file's images a GPU gets.
#pragma once

#include "image.h"
#include "result.h"

namespace doubles {

Result load_best_image(const std::vector<Image>& images, int gpu, Code& code);

}  // namespace doubles
