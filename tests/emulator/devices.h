// What the operators need to know of the emulated devices.
#pragma once
#include <c10/core/Device.h>

namespace emulator {

// Replaces a plain "cuda" by this thread's current device.
c10::Device with_index(c10::Device device);

// Tells whether the memory came from the allocator for pinned memory.
bool is_pinned(const void* memory);

// Gives a device's compute capability as one number, such as 75 for 7.5.
int capability(c10::Device device);

}  // namespace emulator
