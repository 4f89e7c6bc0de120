// Runs each operator on CUDA tensors with its CPU kernel, after the checks that a CUDA kernel would make.
// It counts the launches, and the times that the host would wait for the device.
#include <ATen/SDPBackend.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/native/transformers/attention.h>
#include <c10/core/CPUAllocator.h>
#include <torch/library.h>

#include <atomic>
#include <cstring>
#include <set>

#include "devices.h"

using namespace c10;
using at::Tensor;
using Names = std::set<std::string>;

namespace {

// These change only a tensor's shape, and launch nothing.
const Names VIEWS = {"aten::view",         "aten::as_strided",      "aten::_reshape_alias", "aten::unfold",
                     "aten::view_as_real", "aten::view_as_complex", "aten::set_",           "aten::is_set_to"};
// The host needs the result of these, or the size of that result, before it can go on.
const Names WAITING = {"aten::_local_scalar_dense", "aten::nonzero",  "aten::masked_select",     "aten::equal",
                       "aten::_unique2",            "aten::bincount", "aten::unique_consecutive"};
// These take their indices from any device.
const Names INDEXING = {"aten::index", "aten::_index_put_impl_"};
// Given half precision, a GPU computes these in fp32 and rounds the results. A CPU would round on the way.
const Names SUMMING_IN_FP32 = {"aten::mm", "aten::addmm", "aten::bmm", "aten::native_layer_norm",
                               "aten::native_layer_norm_backward"};
constexpr int OLDEST_CAPABILITY = 75;

std::atomic<long> launches = 0;
std::atomic<long> waits = 0;
std::atomic<bool> forbids_waiting = false;
thread_local bool is_inside_kernel = false;  // A kernel in kernels.py is one launch, whatever it calls.

void note_wait(const std::string& cause) {
  if (is_inside_kernel) return;
  waits++;
  TORCH_CHECK(!forbids_waiting, "called a synchronizing CUDA operation: ", cause);
}

// Returns a pointer to the same memory under another device's name, which keeps that memory alive.
DataPtr borrow(const Storage& storage, Device device) {
  auto release = [](void* owner) { delete static_cast<Storage*>(owner); };
  return DataPtr(storage.mutable_data(), new Storage(storage), release, device);
}

// Returns a tensor that shares this one's memory, and says that it is on `device`.
Tensor relabel(const Tensor& tensor, Device device) {
  Storage storage(Storage::use_byte_size_t(), tensor.storage().nbytes(), borrow(tensor.storage(), device),
                  GetCPUAllocator(), /*resizable=*/true);
  DispatchKeySet keys(device.is_cpu() ? DispatchKey::CPU : DispatchKey::CUDA);
  Tensor result = at::detail::make_tensor<TensorImpl>(std::move(storage), keys, tensor.dtype());
  result.unsafeGetTensorImpl()->set_sizes_and_strides(tensor.sizes(), tensor.strides(), tensor.storage_offset());
  return result;
}

// Replaces each tensor in a value, which may also be a list, or no tensor at all.
void map_tensors(IValue& value, const std::function<Tensor(const Tensor&)>& change) {
  if (value.isTensor() && value.toTensor().defined()) {
    value = change(value.toTensor());
  } else if (value.isList()) {
    impl::GenericList changed(value.toList().elementType());
    for (IValue item : value.toListRef()) {
      map_tensors(item, change);
      changed.push_back(item);
    }
    value = changed;
  }
}

// One call of an operator. It relabels the arguments for the CPU's kernel, and the results for the device.
class Call {
 public:
  explicit Call(const std::string& name) : name_(name), is_copy_(name == "aten::copy_") {}

  void to_host(IValue& argument) {
    TORCH_CHECK(!argument.isGenerator(), "Expected a 'cuda' device type for generator but found 'cpu'");
    if (argument.isDevice()) {
      device_ = emulator::with_index(argument.toDevice());
      argument = Device(kCPU);
    }
    bool holds_indices = argument.isList() && INDEXING.contains(name_);
    map_tensors(argument, [&](const Tensor& tensor) { return tensor_to_host(tensor, holds_indices); });
  }

  void to_device(IValue& result) const {
    map_tensors(result, [&](const Tensor& tensor) {
      for (const auto& [on_device, on_host] : twins_) {
        if (on_host.is_same(tensor)) return on_device;
      }
      return is_copy_ ? tensor : relabel(tensor, device());
    });
  }

  // A kernel may have resized an argument that it writes to.
  void follow_resizes() const {
    for (const auto& [on_device, on_host] : twins_) {
      if (on_device.storage().data() != on_host.storage().data()) {
        on_device.storage().set_data_ptr_noswap(borrow(on_host.storage(), on_device.device()));
        on_device.storage().set_nbytes(on_host.storage().nbytes());
      }
      if (on_device.sizes() != on_host.sizes()) {
        on_device.unsafeGetTensorImpl()->set_sizes_and_strides(on_host.sizes(), on_host.strides(),
                                                               on_host.storage_offset());
      }
    }
  }

  Device device() const { return device_.value_or(emulator::with_index(kCUDA)); }

 private:
  Tensor tensor_to_host(const Tensor& tensor, bool holds_indices) {
    const char* mixed = "Expected all tensors to be on the same device, but found ";
    if (!tensor.is_cuda()) {
      bool is_scalar = tensor.dim() == 0;
      TORCH_CHECK(is_copy_ || holds_indices || is_scalar, mixed, "cuda and cpu in ", name_);
      if (holds_indices && !is_scalar) note_wait(name_ + " with indices on the host");
      return tensor;
    }
    if (holds_indices && tensor.scalar_type() == kBool) note_wait(name_ + " with a mask");
    TORCH_CHECK(is_copy_ || !device_ || *device_ == tensor.device(), mixed, *device_, " and ", tensor.device(),
                " in ", name_);
    device_ = tensor.device();
    for (const auto& [on_device, on_host] : twins_) {
      if (on_device.is_same(tensor)) return on_host;
    }
    return twins_.emplace_back(tensor, relabel(tensor, kCPU)).second;
  }

  const std::string& name_;
  const bool is_copy_;
  std::optional<Device> device_;
  std::vector<std::pair<Tensor, Tensor>> twins_;
};

// A copy between the host and a device lets the host go on only if it is asked to, and the memory is pinned.
bool copy_waits(const Tensor& to, const Tensor& from, bool non_blocking) {
  const Tensor& host = to.is_cuda() ? from : to;
  return !host.is_cuda() && host.numel() && !(non_blocking && emulator::is_pinned(host.storage().data()));
}

// An operator on lists counts as one launch if each list has one type, and the lists agree in their layouts
// and, except in a copy, their types. Otherwise torch launches a kernel for each tensor.
long launches_for(const std::string& name, ArrayRef<IValue> arguments) {
  if (name.starts_with("aten::empty") || name == "aten::resize_") return 0;
  if (!name.starts_with("aten::_foreach_")) return 1;
  std::vector<Tensor> leaders = arguments[0].toTensorVector();
  for (const IValue& argument : arguments) {
    if (!argument.isTensorList()) continue;
    std::vector<Tensor> list = argument.toTensorVector();
    for (size_t i = 0; i < list.size(); i++) {
      auto type = (name == "aten::_foreach_copy_" ? list : leaders)[0].dtype();
      bool is_alike = list[i].dtype() == type && list[i].strides() == leaders[i].strides();
      if (!is_alike || !list[i].is_non_overlapping_and_dense()) return leaders.size();
    }
  }
  return 1;
}

void run_cpu_kernel(const OperatorHandle& op, Stack* stack) {
  op.redispatchBoxed(DispatchKeySet(DispatchKey::CPU), stack);
}

void run_in_fp32(const OperatorHandle& op, Stack* stack) {
  const std::string& name = op.schema().name();
  const size_t first = stack->size() - op.schema().arguments().size();
  const ScalarType type = (*stack)[first].toTensor().scalar_type();
  for (size_t i = first; i < stack->size(); i++) {
    map_tensors((*stack)[i], [&](const Tensor& tensor) {
      bool is_statistic = name == "aten::native_layer_norm_backward" && tensor.scalar_type() == kFloat;
      TORCH_CHECK(tensor.scalar_type() == type || is_statistic, "The tensors of ", name, " must have one dtype");
      return isReducedFloatingType(type) ? tensor.to(kFloat) : tensor;
    });
  }
  run_cpu_kernel(op, stack);
  size_t end = name == "aten::native_layer_norm" ? first + 1 : stack->size();  // Its statistics stay in fp32.
  for (size_t i = first; i < end; i++) {
    map_tensors((*stack)[i], [&](const Tensor& tensor) { return tensor.to(type); });
  }
}

// Only a GPU's softmax takes fp16 and gives fp32. Autograd rounds the gradient to fp16 afterwards.
void use_one_type_in_softmax(const std::string& name, IValue* arguments) {
  if ((name == "aten::_softmax" || name == "aten::_log_softmax") && arguments[2].toBool()) {
    arguments[0] = arguments[0].toTensor().to(kFloat);
    arguments[2] = false;
  } else if (name.ends_with("softmax_backward_data")) {
    arguments[3] = arguments[0].toTensor().scalar_type();
  }
}

void run_on_host(const OperatorHandle& op, Stack* stack) {
  const std::string& name = op.schema().name();
  const size_t first = stack->size() - op.schema().arguments().size();
  ArrayRef<IValue> arguments = ArrayRef<IValue>(*stack).slice(first);
  bool is_waiting_copy =
      name == "aten::copy_" && copy_waits(arguments[0].toTensor(), arguments[1].toTensor(), arguments[2].toBool());
  if (is_waiting_copy || WAITING.contains(name)) note_wait(name);

  Call call(name);
  for (size_t i = first; i < stack->size(); i++) call.to_host((*stack)[i]);
  long count = launches_for(name, arguments);
  bool has_kernels = emulator::capability(call.device()) >= OLDEST_CAPABILITY;
  TORCH_CHECK(has_kernels || !count || name == "aten::copy_",
              "CUDA error: no kernel image is available for execution on the device");
  if (!is_inside_kernel) launches += count;

  try {
    impl::ExcludeDispatchKeyGuard no_autograd(autograd_dispatch_keyset_with_ADInplaceOrView | autocast_dispatch_keyset);
    use_one_type_in_softmax(name, stack->data() + first);
    bool sums_in_fp32 = SUMMING_IN_FP32.contains(name) && op.schema().overload_name().empty();
    (sums_in_fp32 ? run_in_fp32 : run_cpu_kernel)(op, stack);
  } catch (const Error& error) {
    bool is_out_of_memory = std::strstr(error.what_without_backtrace(), "can't allocate");
    TORCH_CHECK_WITH(OutOfMemoryError, !is_out_of_memory, "CUDA out of memory.");
    throw;
  }
  call.follow_resizes();
  for (size_t i = first; i < stack->size(); i++) call.to_device((*stack)[i]);
}

// Chooses between the memory-efficient attention in kernels.py and plain arithmetic, by torch's demands on
// the former. A GPU could also choose flash attention, but never where there is a mask.
int64_t choose_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                         const std::optional<Tensor>& mask, double, bool, std::optional<double>, bool) {
  bool has_type = query.scalar_type() != kBFloat16 || emulator::capability(query.device()) >= 80;
  bool has_shape = query.dim() == 4 && query.size(-1) % 8 == 0;
  bool has_strides = query.stride(-1) == 1 && key.stride(-1) == 1 && value.stride(-1) == 1;
  bool fits = has_type && has_shape && has_strides && (!mask || mask->stride(-1) == 1);
  return static_cast<int64_t>(fits ? at::SDPBackend::efficient_attention : at::SDPBackend::math);
}

// Tells whether a CUDA build has a kernel of its own for the operator. The others are made of further operators.
bool needs_kernel(const OperatorHandle& op) {
  const std::string& name = op.operator_name().name;
  if (!name.starts_with("aten::") || !op.hasSchema() || op.hasKernelForDispatchKey(DispatchKey::CUDA)) return false;
  bool works_on_lists = name.starts_with("aten::_foreach_") && !op.schema().overload_name().ends_with("out");
  bool is_copy = name == "aten::copy_" && op.schema().overload_name().empty();
  return op.hasKernelForDispatchKey(DispatchKey::CPU) || works_on_lists || is_copy;
}

}  // namespace

// Python calls these through ctypes.
extern "C" {

// Registers a CUDA kernel for each operator that has none yet.
void install_operators() {
  static torch::Library library(torch::Library::IMPL, "aten", DispatchKey::CUDA, __FILE__, __LINE__);
  for (const OperatorName& name : Dispatcher::singleton().getAllOpNames()) {
    if (!needs_kernel(*Dispatcher::singleton().findOp(name))) continue;
    auto kernel = VIEWS.contains(name.name) ? torch::CppFunction::makeFromBoxedFunction<&run_cpu_kernel>()
                                            : torch::CppFunction::makeFromBoxedFunction<&run_on_host>();
    library.impl(toString(name).c_str(), std::move(kernel));
  }
  // The ranks exchange their tensors through gloo's code for CPUs. This replaces kernels, which torch warns of.
  static torch::Library collectives(torch::Library::IMPL, "c10d", DispatchKey::CUDA, __FILE__, __LINE__);
  struct Silence : WarningHandler {
    void process(const Warning&) override {}
  } silence;
  WarningUtils::WarningHandlerGuard quietly(&silence);
  for (const char* name : {"allreduce_", "broadcast_", "allgather_"}) {
    collectives.impl(name, torch::CppFunction::makeFromBoxedFunction<&run_on_host>());
  }
  at::native::_fused_sdp_choice_stub.set_cuda_dispatch_ptr(&choose_attention);
}

void enter_kernel() {
  launches++;
  is_inside_kernel = true;
}
void leave_kernel() { is_inside_kernel = false; }
void synchronize() { waits++; }
void forbid_waiting(bool forbids) { forbids_waiting = forbids; }
long launch_count() { return launches; }
long wait_count() { return waits; }
}
