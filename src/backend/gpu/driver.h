// What the GPU back end needs of CUDA or OpenCL.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "core/precision.h"
#include "kiln/dtype.h"

namespace kiln::detail::gpu {

/// The threads of every work-group.
inline constexpr std::int64_t group_size = 256;

/// The one function of each compiled source.
inline constexpr const char* kernel_name = "kiln_kernel";

/// Row-major products of f32 or f64 whose matrices lie evenly apart. Strides count elements.
struct Gemm {
  struct Operand {
    const std::byte* first;
    /// Its columns are contiguous rather than its rows.
    bool transposed;
    std::int64_t line_stride;
    std::int64_t matrix_stride;
  };

  DType dtype;
  Precision precision;
  std::int64_t batch;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t depth;
  Operand a;
  Operand b;
  std::byte* out;
};

/// One device, which does what it is given in order. Any thread may call. Addresses are the device's: they can be added
/// to, but not read. A failure throws `DeviceError`, or `MemoryError`.
class Driver {
 public:
  /// A kernel's argument for a buffer, and the bytes from there to an address.
  struct BufferOffset {
    std::uint64_t buffer;
    std::int64_t offset;
  };

  /// A loaded kernel. It lasts as long as the process.
  using Kernel = void*;

  Driver() = default;
  Driver(const Driver&) = delete;
  Driver& operator=(const Driver&) = delete;
  virtual ~Driver() = default;

  /// Tells apart the devices and compilers whose binaries may differ.
  virtual std::string identity() const = 0;
  virtual bool has_f64() const = 0;
  /// In bytes. `allocate` is never asked for more.
  virtual std::int64_t largest_allocation() const = 0;
  /// If not, `multiply` is given one matrix at a time.
  virtual bool multiplies_batches() const = 0;

  /// Null if the device is full. The address is a multiple of 256.
  virtual std::byte* allocate(std::int64_t bytes) = 0;
  /// Work that is waiting may still use it.
  virtual void release(std::byte* address) noexcept = 0;
  virtual BufferOffset buffer_of(const std::byte* address) = 0;

  /// The host's memory is done with when these return.
  virtual void upload(const std::byte* host, std::int64_t bytes, std::byte* to) = 0;
  virtual void download(const std::byte* from, std::int64_t bytes, std::byte* host) = 0;
  /// Also waits for the work that other libraries have given to the same memory.
  virtual void synchronize() = 0;

  /// Also gives what `load` takes.
  virtual Kernel compile(const std::string& source, std::string& binary) = 0;
  /// Null if the device refuses it.
  virtual Kernel load(const std::string& binary) = 0;
  virtual void launch(Kernel kernel, std::int64_t groups, std::span<const std::uint64_t> arguments) = 0;

  virtual void multiply(const Gemm& gemm) = 0;
};

/// All the devices of one kind.
struct Platform {
  int count = 0;
  /// Why there are none.
  std::string absence = {};
  std::unique_ptr<Driver> (*open)(int index) = nullptr;
};

/// Each loads its system's library, and is defined only in a build that has found its headers.
Platform cuda_platform();
Platform opencl_platform();

}  // namespace kiln::detail::gpu
