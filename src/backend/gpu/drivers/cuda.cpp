// CUDA through its driver interface. It uses a device's primary context and that context's default stream, as PyTorch
// and the CUDA runtime do, so their memory is Kiln's too and their work is ordered with Kiln's.
#include <cuda.h>

#include <mutex>
#include <optional>

#include "backend/gpu/driver.h"
#include "backend/gpu/drivers/cublas.h"
#include "backend/gpu/drivers/nvrtc.h"
#include "core/fail.h"
#include "core/memory/allocator.h"
#include "platform/shared_library.h"

namespace kiln::detail::gpu {
namespace {

struct Cuda {
  SharedLibrary library{"libcuda.so.1"};
  KILN_IMPORT(start, cuInit);
  KILN_IMPORT(error_text, cuGetErrorString);
  KILN_IMPORT(count_devices, cuDeviceGetCount);
  KILN_IMPORT(get_device, cuDeviceGet);
  KILN_IMPORT(attribute, cuDeviceGetAttribute);
  KILN_IMPORT(total_memory, cuDeviceTotalMem);
  KILN_IMPORT(retain_context, cuDevicePrimaryCtxRetain);
  KILN_IMPORT(push_context, cuCtxPushCurrent);
  KILN_IMPORT(pop_context, cuCtxPopCurrent);
  KILN_IMPORT(allocate, cuMemAlloc);
  KILN_IMPORT(release, cuMemFree);
  KILN_IMPORT(upload, cuMemcpyHtoD);
  KILN_IMPORT(download, cuMemcpyDtoH);
  KILN_IMPORT(synchronize, cuCtxSynchronize);
  KILN_IMPORT(load_module, cuModuleLoadData);
  KILN_IMPORT(get_function, cuModuleGetFunction);
  KILN_IMPORT(launch, cuLaunchKernel);
};

const Cuda& cuda() {
  static const auto* const functions = new Cuda;
  return *functions;
}

void check_cuda(const char* call, CUresult result) {
  if (result == CUDA_SUCCESS) return;
  if (result == CUDA_ERROR_OUT_OF_MEMORY) fail<MemoryError>("CUDA: {} found no memory", call);
  const char* text = nullptr;
  cuda().error_text(result, &text);
  fail<DeviceError>("CUDA: {} failed with error {}: {}", call, static_cast<int>(result), text != nullptr ? text : "");
}

/// Makes a context current for a scope, and then gives the thread back the one that it had.
class CudaContextScope {
 public:
  /// If it fails, as it does while the process exits, so will the calls within it.
  explicit CudaContextScope(CUcontext context) : is_pushed_(cuda().push_context(context) == CUDA_SUCCESS) {}
  ~CudaContextScope() {
    CUcontext popped = nullptr;
    if (is_pushed_) cuda().pop_context(&popped);
  }
  CudaContextScope(const CudaContextScope&) = delete;
  CudaContextScope& operator=(const CudaContextScope&) = delete;

 private:
  bool is_pushed_;
};

CUdeviceptr device_pointer(const std::byte* address) { return reinterpret_cast<CUdeviceptr>(address); }

class CudaDriver final : public Driver {
 public:
  explicit CudaDriver(int index) {
    CUdevice device = 0;
    check_cuda("cuDeviceGet", cuda().get_device(&device, index));
    int major = 0;
    int minor = 0;
    check_cuda("cuDeviceGetAttribute", cuda().attribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device));
    check_cuda("cuDeviceGetAttribute", cuda().attribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device));
    capability_ = 10 * major + minor;
    check_cuda("cuDeviceTotalMem", cuda().total_memory(&total_bytes_, device));
    check_cuda("cuDevicePrimaryCtxRetain", cuda().retain_context(&context_, device));
  }

  std::string identity() const override { return fmt::format("{} sm_{}", nvrtc_version(), capability_); }
  bool has_f64() const override { return true; }
  std::int64_t largest_allocation() const override { return static_cast<std::int64_t>(total_bytes_); }
  bool multiplies_batches() const override { return true; }

  std::byte* allocate(std::int64_t bytes) override {
    const CudaContextScope scope(context_);
    CUdeviceptr address = 0;
    const CUresult result = cuda().allocate(&address, static_cast<std::size_t>(bytes));
    if (result == CUDA_ERROR_OUT_OF_MEMORY) return nullptr;
    check_cuda("cuMemAlloc", result);
    return reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
  }

  void release(std::byte* address) noexcept override {
    const CudaContextScope scope(context_);
    cuda().synchronize();
    cuda().release(device_pointer(address));
  }

  BufferOffset buffer_of(const std::byte* address) override { return {device_pointer(address), 0}; }

  void upload(const std::byte* host, std::int64_t bytes, std::byte* to) override {
    const CudaContextScope scope(context_);
    check_cuda("cuMemcpyHtoD", cuda().upload(device_pointer(to), host, static_cast<std::size_t>(bytes)));
  }

  void download(const std::byte* from, std::int64_t bytes, std::byte* host) override {
    const CudaContextScope scope(context_);
    check_cuda("cuMemcpyDtoH", cuda().download(host, device_pointer(from), static_cast<std::size_t>(bytes)));
  }

  void synchronize() override {
    const CudaContextScope scope(context_);
    check_cuda("cuCtxSynchronize", cuda().synchronize());
  }

  Kernel compile(const std::string& source, std::string& binary) override {
    binary = compile_for_cuda(source, capability_);
    CUfunction function = nullptr;
    check_cuda("cuModuleLoadData", load_into(binary, function));
    return function;
  }

  Kernel load(const std::string& binary) override {
    CUfunction function = nullptr;
    return load_into(binary, function) == CUDA_SUCCESS ? function : nullptr;
  }

  void launch(Kernel kernel, std::int64_t groups, std::span<const std::uint64_t> arguments) override {
    PoolVector<void*> addresses;
    addresses.reserve(arguments.size());
    for (const std::uint64_t& argument : arguments) addresses.push_back(const_cast<std::uint64_t*>(&argument));
    const CudaContextScope scope(context_);
    check_cuda("cuLaunchKernel", cuda().launch(static_cast<CUfunction>(kernel), static_cast<unsigned>(groups), 1, 1,
                                               group_size, 1, 1, 0, nullptr, addresses.data(), nullptr));
  }

  // A product may be several kernels that share the workspace, so those of two threads must not mix.
  void multiply(const Gemm& gemm) override {
    const std::lock_guard lock(products_mutex_);
    const CudaContextScope scope(context_);
    if (workspace_ == nullptr) workspace_ = allocate(CublasProducts::workspace_bytes);
    if (workspace_ == nullptr) fail<MemoryError>("CUDA: no memory for the workspace of cuBLASLt");
    if (!products_) products_.emplace(workspace_);
    products_->multiply(gemm);
  }

 private:
  CUresult load_into(const std::string& binary, CUfunction& function) const {
    const CudaContextScope scope(context_);
    CUmodule module = nullptr;
    const CUresult result = cuda().load_module(&module, binary.c_str());
    return result != CUDA_SUCCESS ? result : cuda().get_function(&function, module, kernel_name);
  }

  CUcontext context_ = nullptr;
  int capability_ = 0;
  std::size_t total_bytes_ = 0;
  std::mutex products_mutex_;
  std::byte* workspace_ = nullptr;
  std::optional<CublasProducts> products_;
};

}  // namespace

Platform cuda_platform() {
  Platform platform = {.absence = "the CUDA driver finds no card", .open = [](int index) -> std::unique_ptr<Driver> {
                         return std::make_unique<CudaDriver>(index);
                       }};
  check_cuda("cuInit", cuda().start(0));
  check_cuda("cuDeviceGetCount", cuda().count_devices(&platform.count));
  return platform;
}

}  // namespace kiln::detail::gpu
