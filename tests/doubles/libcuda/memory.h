// Device addresses, and the host memory behind them.
#pragma once

#include <cstddef>
#include <cstdint>

namespace doubles {

struct Context;

using DeviceAddress = std::uint64_t;

// The bytes of a range that lies inside one of the context's allocations; null for any other.
std::byte* resolve(Context& context, DeviceAddress address, std::size_t size);

// What a kernel gets for a pointer argument. A host pointer becomes one that faults.
std::uint64_t kernel_pointer(DeviceAddress address);

}  // namespace doubles
