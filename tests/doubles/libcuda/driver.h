// The state of the whole driver. Every entry point that reads it goes through `with_driver`.
#pragma once

#include "result.h"

namespace doubles {

struct Gpu;

// Holds the one lock that serialises all calls.
struct DriverLock {
    DriverLock();
    ~DriverLock();
    DriverLock(const DriverLock&) = delete;
};

// Whether to act as the toolkit's stub, which answers 34 to everything.
bool is_stub();

// Success from when cuInit has succeeded until the driver's exit handler has run.
Result driver_status();

// Null if the ordinal is out of range.
const Gpu* visible_gpu(int ordinal);

template <class Body>
Result with_driver(Body body) {
    DriverLock lock;
    Result status = driver_status();
    return status == success ? body() : status;
}

template <class Body>
Result with_gpu(int ordinal, Body body) {
    return with_driver([&] {
        const Gpu* gpu = visible_gpu(ordinal);
        return gpu ? body(*gpu) : invalid_device;
    });
}

}  // namespace doubles
