// One launch of a kernel: its arguments, and the text that declares them.
#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <iterator>
#include <string>
#include <string_view>

#include "backend/gpu/gpu_backend.h"
#include "backend/rounding.h"
#include "core/memory/allocator.h"

namespace kiln::detail::gpu {

/// The threads that share each task of a kernel that uses JOIN_TEAM.
struct Team {
  /// For reducing `length` elements that are `stride` apart, where each member should get `least` of them.
  static Team to_reduce(std::int64_t length, std::int64_t stride, std::int64_t least);

  std::int64_t size;
  bool spaced;
};

/// Only the text decides which kernel runs. Addresses, sizes and scalars are arguments, and so compile nothing anew.
class Launch {
 public:
  explicit Launch(GpuBackend& backend) : backend_(backend) {}

  /// Text before the kernel, such as macros and functions.
  template <class... Values>
  Launch& header(fmt::format_string<Values...> format, Values&&... values) {
    fmt::format_to(std::back_inserter(header_), format, std::forward<Values>(values)...);
    header_ += '\n';
    return *this;
  }
  template <class Value>
  Launch& define(std::string_view name, const Value& value) {
    return header("#define {} {}", name, value);
  }

  /// Each declares a constant of the kernel. The address may be null.
  Launch& pointer(std::string_view type, std::string_view name, const void* address);
  Launch& integer(std::string_view name, std::int64_t value);
  /// An array, of at least one element.
  template <class Values>
  Launch& integers(std::string_view name, const Values& values) {
    fmt::format_to(std::back_inserter(declarations_), "const i64 {}[] = {{", name);
    for (const std::int64_t value : values) fmt::format_to(std::back_inserter(declarations_), "w{},", add_word(value));
    declarations_ += "};\n";
    return *this;
  }
  Launch& element(DType dtype, std::string_view name, const Bits& value);

  /// Runs `body` on at least that many threads.
  void run(std::int64_t threads, std::string_view body);
  /// The same on a team for each of `tasks`, which it declares.
  void run(std::int64_t tasks, Team team, std::string_view body);

 private:
  std::size_t add_word(std::int64_t value);

  GpuBackend& backend_;
  std::string header_;
  std::string declarations_;
  PoolVector<std::uint64_t> buffers_;
  PoolVector<std::uint64_t> words_;
};

}  // namespace kiln::detail::gpu
