// Stands in for the toolkit's header in kernels that include it.
#pragma once

#include "cuda_on_host.h"
