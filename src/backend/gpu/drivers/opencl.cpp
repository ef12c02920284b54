// OpenCL 1.2, with CLBlast for matrix products.
#define CL_TARGET_OPENCL_VERSION 120

#include <CL/cl.h>
#include <clblast_c.h>

#include <atomic>
#include <cstdlib>
#include <map>
#include <mutex>
#include <vector>

#include "backend/gpu/driver.h"
#include "core/dtype/dtype.h"
#include "core/fail.h"
#include "platform/shared_library.h"

namespace kiln::detail::gpu {
namespace {

struct OpenCl {
  SharedLibrary library{"libOpenCL.so.1"};
  KILN_IMPORT(platforms, clGetPlatformIDs);
  KILN_IMPORT(devices, clGetDeviceIDs);
  KILN_IMPORT(device_info, clGetDeviceInfo);
  KILN_IMPORT(create_context, clCreateContext);
  KILN_IMPORT(create_queue, clCreateCommandQueue);
  KILN_IMPORT(create_buffer, clCreateBuffer);
  KILN_IMPORT(release_buffer, clReleaseMemObject);
  KILN_IMPORT(write, clEnqueueWriteBuffer);
  KILN_IMPORT(read, clEnqueueReadBuffer);
  KILN_IMPORT(finish, clFinish);
  KILN_IMPORT(flush, clFlush);
  KILN_IMPORT(program_from_source, clCreateProgramWithSource);
  KILN_IMPORT(program_from_binary, clCreateProgramWithBinary);
  KILN_IMPORT(build, clBuildProgram);
  KILN_IMPORT(build_info, clGetProgramBuildInfo);
  KILN_IMPORT(program_info, clGetProgramInfo);
  KILN_IMPORT(release_program, clReleaseProgram);
  KILN_IMPORT(create_kernel, clCreateKernel);
  KILN_IMPORT(set_argument, clSetKernelArg);
  KILN_IMPORT(enqueue, clEnqueueNDRangeKernel);
};

struct ClBlast {
  SharedLibrary library{"libclblast.so.1"};
  KILN_IMPORT(floats, CLBlastSgemm);
  KILN_IMPORT(doubles, CLBlastDgemm);
};

const OpenCl& opencl() {
  static const auto* const functions = new OpenCl;
  return *functions;
}

void check_opencl(const char* call, cl_int status) {
  if (status == CL_MEM_OBJECT_ALLOCATION_FAILURE || status == CL_OUT_OF_HOST_MEMORY ||
      status == CL_INVALID_BUFFER_SIZE) {
    fail<MemoryError>("OpenCL: {} found no memory", call);
  }
  if (status != CL_SUCCESS) fail<DeviceError>("OpenCL: {} failed with error {}", call, status);
}

/// Lists the devices of all platforms, with the GPUs first.
std::vector<cl_device_id> opencl_devices() {
  cl_uint count = 0;
  if (opencl().platforms(0, nullptr, &count) != CL_SUCCESS || count == 0) return {};
  std::vector<cl_platform_id> platforms(count);
  check_opencl("clGetPlatformIDs", opencl().platforms(count, platforms.data(), nullptr));
  std::vector<cl_device_id> all;
  for (const int type : {CL_DEVICE_TYPE_GPU, CL_DEVICE_TYPE_ACCELERATOR, CL_DEVICE_TYPE_CPU}) {
    for (cl_platform_id platform : platforms) {
      if (opencl().devices(platform, static_cast<cl_device_type>(type), 0, nullptr, &count) != CL_SUCCESS) continue;
      all.resize(all.size() + count);
      check_opencl("clGetDeviceIDs", opencl().devices(platform, static_cast<cl_device_type>(type), count,
                                                      all.data() + all.size() - count, nullptr));
    }
  }
  return all;
}

/// A buffer has no address, so each is given a range that no processor maps. Reading one by mistake faults.
std::uintptr_t new_address_range(std::int64_t bytes) {
  constinit static std::atomic<std::uintptr_t> next = std::uintptr_t{1} << 55 | std::uintptr_t{1} << 62;
  return next.fetch_add((static_cast<std::uintptr_t>(bytes) / 256 + 1) * 256);
}

class OpenClDriver final : public Driver {
 public:
  explicit OpenClDriver(cl_device_id device) : device_(device) {
    if (info<std::size_t>(CL_DEVICE_MAX_WORK_GROUP_SIZE) < group_size) {
      fail<DeviceError>("OpenCL: {} cannot run groups of {} threads", text(CL_DEVICE_NAME), group_size);
    }
    cl_int status = CL_SUCCESS;
    context_ = cl_.create_context(nullptr, 1, &device_, nullptr, nullptr, &status);
    check_opencl("clCreateContext", status);
    queue_ = cl_.create_queue(context_, device_, 0, &status);
    check_opencl("clCreateCommandQueue", status);
  }

  std::string identity() const override {
    return fmt::format("OpenCL {} {} {}", text(CL_DEVICE_NAME), text(CL_DEVICE_VERSION), text(CL_DRIVER_VERSION));
  }

  bool has_f64() const override { return text(CL_DEVICE_EXTENSIONS).find("cl_khr_fp64") != std::string::npos; }

  std::int64_t largest_allocation() const override {
    return static_cast<std::int64_t>(info<cl_ulong>(CL_DEVICE_MAX_MEM_ALLOC_SIZE));
  }

  // From a size that depends on the device, CLBlast's strided batched product may ignore the offsets and strides of its
  // operands. Its other batched product waits for the device.
  bool multiplies_batches() const override { return false; }

  // Many drivers find out that they are full only when a buffer is used, so the account is kept here.
  std::byte* allocate(std::int64_t bytes) override {
    const std::lock_guard lock(mutex_);
    if (bytes > room_) return nullptr;
    const std::uintptr_t address = new_address_range(bytes);
    Buffer& buffer = buffers_[address];
    buffer = {cl_.create_buffer(context_, CL_MEM_READ_WRITE, static_cast<std::size_t>(bytes), nullptr, nullptr), bytes};
    if (buffer.handle == nullptr) {
      buffers_.erase(address);
      return nullptr;
    }
    room_ -= bytes;
    return reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
  }

  void release(std::byte* address) noexcept override {
    const std::lock_guard lock(mutex_);
    const Buffer buffer = buffers_.extract(reinterpret_cast<std::uintptr_t>(address)).mapped();
    room_ += buffer.bytes;
    cl_.release_buffer(buffer.handle);
  }

  BufferOffset buffer_of(const std::byte* address) override {
    auto [handle, offset] = find(address);
    return {reinterpret_cast<std::uintptr_t>(handle), static_cast<std::int64_t>(offset)};
  }

  void upload(const std::byte* host, std::int64_t bytes, std::byte* to) override {
    auto [handle, offset] = find(to);
    check_opencl("clEnqueueWriteBuffer", cl_.write(queue_, handle, CL_TRUE, offset, static_cast<std::size_t>(bytes),
                                                   host, 0, nullptr, nullptr));
  }

  void download(const std::byte* from, std::int64_t bytes, std::byte* host) override {
    auto [handle, offset] = find(from);
    check_opencl("clEnqueueReadBuffer",
                 cl_.read(queue_, handle, CL_TRUE, offset, static_cast<std::size_t>(bytes), host, 0, nullptr, nullptr));
  }

  void synchronize() override { check_opencl("clFinish", cl_.finish(queue_)); }

  Kernel compile(const std::string& source, std::string& binary) override {
    const char* characters = source.c_str();
    cl_int status = CL_SUCCESS;
    const OwnedProgram program(cl_.program_from_source(context_, 1, &characters, nullptr, &status),
                               cl_.release_program);
    check_opencl("clCreateProgramWithSource", status);
    Kernel kernel = built(program.get());
    if (kernel == nullptr) {
      std::size_t size = 0;
      cl_.build_info(program.get(), device_, CL_PROGRAM_BUILD_LOG, 0, nullptr, &size);
      std::vector<char> log(size + 1);
      cl_.build_info(program.get(), device_, CL_PROGRAM_BUILD_LOG, size, log.data(), nullptr);
      fail<DeviceError>("OpenCL: a kernel does not compile: {}", log.data());
    }
    std::size_t size = 0;
    check_opencl("clGetProgramInfo",
                 cl_.program_info(program.get(), CL_PROGRAM_BINARY_SIZES, sizeof size, &size, nullptr));
    binary.resize(size);
    char* destination = binary.data();
    check_opencl("clGetProgramInfo", cl_.program_info(program.get(), CL_PROGRAM_BINARIES, sizeof destination,
                                                      static_cast<void*>(&destination), nullptr));
    return kernel;
  }

  Kernel load(const std::string& binary) override {
    const std::size_t size = binary.size();
    const auto* bytes = reinterpret_cast<const unsigned char*>(binary.data());
    const OwnedProgram program(cl_.program_from_binary(context_, 1, &device_, &size, &bytes, nullptr, nullptr),
                               cl_.release_program);
    return program ? built(program.get()) : nullptr;
  }

  void launch(Kernel kernel, std::int64_t groups, std::span<const std::uint64_t> arguments) override {
    static_assert(sizeof(cl_mem) == sizeof(std::uint64_t));  // NOLINT(bugprone-sizeof-expression)
    const auto local = static_cast<std::size_t>(group_size);
    const auto global = static_cast<std::size_t>(groups) * local;
    const std::lock_guard lock(launch_mutex_);
    for (cl_uint i = 0; i < arguments.size(); ++i) {
      check_opencl("clSetKernelArg",
                   cl_.set_argument(static_cast<cl_kernel>(kernel), i, sizeof arguments[i], &arguments[i]));
    }
    check_opencl("clEnqueueNDRangeKernel",
                 cl_.enqueue(queue_, static_cast<cl_kernel>(kernel), 1, nullptr, &global, &local, 0, nullptr, nullptr));
    check_opencl("clFlush", cl_.flush(queue_));
  }

  void multiply(const Gemm& gemm) override {
    static const auto* const blas = new ClBlast;
    const auto size = [](std::int64_t value) { return static_cast<std::size_t>(value); };
    const auto order = [](const Gemm::Operand& x) { return x.transposed ? CLBlastTransposeYes : CLBlastTransposeNo; };
    const std::size_t element = size(element_size(gemm.dtype));
    const BufferPosition a = find(gemm.a.first);
    const BufferPosition b = find(gemm.b.first);
    const BufferPosition c = find(gemm.out);
    const auto call = [&](auto* function) {
      return function(CLBlastLayoutRowMajor, order(gemm.a), order(gemm.b), size(gemm.rows), size(gemm.columns),
                      size(gemm.depth), 1, a.handle, a.offset / element, size(gemm.a.line_stride), b.handle,
                      b.offset / element, size(gemm.b.line_stride), 0, c.handle, c.offset / element, size(gemm.columns),
                      &queue_, nullptr);
    };
    const std::lock_guard lock(launch_mutex_);
    check_opencl("CLBlast's product", gemm.dtype == DType::f32 ? call(blas->floats) : call(blas->doubles));
  }

 private:
  using OwnedProgram = std::unique_ptr<std::remove_pointer_t<cl_program>, cl_int (*)(cl_program)>;

  struct Buffer {
    cl_mem handle;
    std::int64_t bytes;
  };

  struct BufferPosition {
    cl_mem handle;
    std::size_t offset;
  };

  template <class T>
  T info(cl_device_info what) const {
    T value = {};
    check_opencl("clGetDeviceInfo", cl_.device_info(device_, what, sizeof value, &value, nullptr));
    return value;
  }

  std::string text(cl_device_info what) const {
    std::size_t size = 0;
    check_opencl("clGetDeviceInfo", cl_.device_info(device_, what, 0, nullptr, &size));
    std::vector<char> characters(size + 1);
    check_opencl("clGetDeviceInfo", cl_.device_info(device_, what, size, characters.data(), nullptr));
    return characters.data();
  }

  BufferPosition find(const std::byte* address) {
    if (address == nullptr) return {};
    const auto number = reinterpret_cast<std::uintptr_t>(address);
    const std::lock_guard lock(mutex_);
    auto entry = buffers_.upper_bound(number);
    if (entry == buffers_.begin() || number - (--entry)->first > static_cast<std::uintptr_t>(entry->second.bytes)) {
      fail<DeviceError>("OpenCL: an operand is not in this device's memory");
    }
    return {entry->second.handle, number - entry->first};
  }

  /// Returns null if the program does not build.
  Kernel built(cl_program program) const {
    const bool rounds =
        (info<cl_device_fp_config>(CL_DEVICE_SINGLE_FP_CONFIG) & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0;
    const char* options = rounds ? "-cl-std=CL1.2 -w -cl-fp32-correctly-rounded-divide-sqrt" : "-cl-std=CL1.2 -w";
    if (cl_.build(program, 1, &device_, options, nullptr, nullptr) != CL_SUCCESS) return nullptr;
    return cl_.create_kernel(program, kernel_name, nullptr);
  }

  const OpenCl& cl_ = opencl();
  cl_device_id device_;
  cl_context context_ = nullptr;
  cl_command_queue queue_ = nullptr;
  /// Arguments are stored in the kernel object, so only one thread may launch at a time.
  std::mutex launch_mutex_;
  std::mutex mutex_;
  std::map<std::uintptr_t, Buffer> buffers_;
  std::int64_t room_ = static_cast<std::int64_t>(info<cl_ulong>(CL_DEVICE_GLOBAL_MEM_SIZE));
};

}  // namespace

Platform opencl_platform() {
  return {.count = static_cast<int>(opencl_devices().size()),
          .absence = "no OpenCL platform has a device",
          .open = [](int index) -> std::unique_ptr<Driver> {
            return std::make_unique<OpenClDriver>(opencl_devices().at(static_cast<std::size_t>(index)));
          }};
}

}  // namespace kiln::detail::gpu
