// Makes torch's CPU build believe in CUDA devices. The library must be loaded before torch is imported.
#include "devices.h"

#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <torch/csrc/distributed/c10d/reducer_timer.hpp>

#include <cstdlib>
#include <mutex>
#include <set>
#include <vector>

using namespace c10;

namespace {

std::vector<int> capabilities;
thread_local DeviceIndex thread_device = 0;  // As in CUDA, every new thread starts on device 0.

// Keeps the current device. Each operator finishes before it returns, so streams and events do nothing.
struct DeviceGuard : impl::DeviceGuardImplInterface {
  DeviceType type() const override { return kCUDA; }
  DeviceIndex deviceCount() const noexcept override { return capabilities.size(); }
  Device getDevice() const override { return Device(kCUDA, thread_device); }
  void setDevice(Device device) const override { uncheckedSetDevice(device); }
  void uncheckedSetDevice(Device device) const noexcept override {
    thread_device = emulator::with_index(device).index();
  }
  Device exchangeDevice(Device device) const override {
    Device before = getDevice();
    setDevice(device);
    return before;
  }

  Stream getStream(Device device) const override {
    return Stream(Stream::DEFAULT, emulator::with_index(device));
  }
  Stream getDefaultStream(Device device) const override { return getStream(device); }
  Stream getNewStream(Device device, int) const override { return getStream(device); }
  Stream getStreamFromGlobalPool(Device device, bool) const override { return getStream(device); }
  Stream exchangeStream(Stream stream) const override { return stream; }
  bool queryStream(const Stream&) const override { return true; }
  void synchronizeStream(const Stream&) const override {}
  void synchronizeDevice(const DeviceIndex) const override {}

  void record(void**, const Stream&, const DeviceIndex, const EventFlag) const override {}
  void block(void*, const Stream&) const override {}
  bool queryEvent(void*) const override { return true; }
  void synchronizeEvent(void*) const override {}
};
C10_REGISTER_GUARD_IMPL(CUDA, DeviceGuard);

std::mutex pinned_lock;
std::set<const void*> pinned_blocks;

// Gives ordinary memory, and remembers it, so that a copy can tell whether it may run in the background.
struct PinnedAllocator : Allocator {
  DataPtr allocate(size_t bytes) override {
    constexpr size_t alignment = 64;
    void* memory = std::aligned_alloc(alignment, (bytes / alignment + 1) * alignment);
    std::lock_guard locked(pinned_lock);
    pinned_blocks.insert(memory);
    return {memory, memory, &release, Device(kCPU)};
  }
  static void release(void* memory) {
    std::lock_guard locked(pinned_lock);
    pinned_blocks.erase(memory);
    std::free(memory);
  }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
};

}  // namespace

namespace at {

// The part of torch that is always built asks these hooks whether there is CUDA.
struct CUDAHooks : CUDAHooksInterface {
  CUDAHooks(CUDAHooksArgs) {}
  void init() const override {}
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasCUDA() const override { return true; }
  bool hasPrimaryContext(DeviceIndex) const override { return true; }
  DeviceIndex deviceCount() const override { return capabilities.size(); }
  DeviceIndex getCurrentDevice() const override { return thread_device; }
  bool isPinnedPtr(const void* memory) const override { return emulator::is_pinned(memory); }
  Allocator* getPinnedMemoryAllocator() const override {
    static PinnedAllocator allocator;
    return &allocator;
  }
};
REGISTER_CUDA_HOOKS(CUDAHooks);

}  // namespace at

namespace c10d {

// DistributedDataParallel needs a timer for its statistics. This one measures nothing.
struct EmptyTimer : Timer {
  explicit EmptyTimer(Device) {}
  std::optional<int64_t> measureDifference(Event, Event) override { return std::nullopt; }
};
C10_REGISTER_TYPED_CLASS(TimerRegistry, kCUDA, EmptyTimer);

}  // namespace c10d

Device emulator::with_index(Device device) {
  return device.has_index() ? device : Device(kCUDA, thread_device);
}

bool emulator::is_pinned(const void* memory) {
  std::lock_guard locked(pinned_lock);
  return pinned_blocks.contains(memory);
}

int emulator::capability(Device device) {
  size_t index = device.index();
  TORCH_CHECK(index < capabilities.size(), "CUDA error: invalid device ordinal");
  return capabilities[index];
}

// Python calls these through ctypes.
extern "C" {
void add_device(int capability) { capabilities.push_back(capability); }
int get_device() { return thread_device; }
void set_device(int index) { thread_device = index; }
}
