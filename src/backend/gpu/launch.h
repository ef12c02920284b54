// One launch of a kernel: its arguments, and the text that declares them.
#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <iterator>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "backend/gpu/gpu_backend.h"
#include "backend/program_cache.h"
#include "backend/rounding.h"
#include "core/memory/allocator.h"

namespace kiln::detail::gpu {

/// The threads that share each task of a kernel that uses JOIN_TEAM.
struct Team {
  /// Chooses the team that reduces `length` elements which are `stride` apart, so that each member gets `least` of
  /// them.
  static Team to_reduce(std::int64_t length, std::int64_t stride, std::int64_t least);

  std::int64_t size;
  /// Adjacent threads belong to adjacent teams, rather than to the same team.
  bool spaced;
};

/// Collects the arguments and the text of a kernel, and launches it. Only the text decides which kernel runs.
/// Addresses, sizes and scalars are arguments, so new values compile nothing.
class Launch {
 public:
  explicit Launch(GpuBackend& backend) : backend_(backend) {}

  /// For a kernel whose whole text, with the order of its arguments, follows from `key`. If the cache has that kernel,
  /// the launch collects only the arguments.
  Launch(GpuBackend& backend, ProgramKey key);

  /// False if the kernel is known already. All text is then ignored, so the caller need not build any.
  bool needs_text() const { return kernel_ == nullptr; }

  /// Formats the name of an argument, unless no text is needed.
  template <class... Values>
  std::string name(fmt::format_string<Values...> format, Values&&... values) const {
    return needs_text() ? fmt::format(format, std::forward<Values>(values)...) : std::string();
  }

  /// Adds a line before the kernel, such as a macro or a function.
  template <class... Values>
  Launch& header(fmt::format_string<Values...> format, Values&&... values) {
    if (!needs_text()) return *this;
    fmt::format_to(std::back_inserter(header_), format, std::forward<Values>(values)...);
    header_ += '\n';
    return *this;
  }
  template <class Value>
  Launch& define(std::string_view macro, const Value& value) {
    return header("#define {} {}", macro, value);
  }

  /// Each of these adds an argument, and declares it as a constant of the kernel. An address may be null.
  Launch& pointer(std::string_view type, std::string_view identifier, const void* address);
  Launch& integer(std::string_view identifier, std::int64_t value);
  Launch& element(DType dtype, std::string_view identifier, const Bits& value);
  /// `values` must not be empty.
  template <class Values>
  Launch& integers(std::string_view identifier, const Values& values) {
    declare("const i64 {}[] = {{", identifier);
    for (const std::int64_t value : values) declare("w{},", add_word(value));
    declare("}};\n");
    return *this;
  }

  /// Runs `body` on at least that many threads.
  void run(std::int64_t threads, std::string_view body);
  /// Runs `body` on one team for each task, and declares `tasks`.
  void run(std::int64_t tasks, Team team, std::string_view body);

 private:
  template <class... Values>
  void declare(fmt::format_string<Values...> format, Values&&... values) {
    if (needs_text()) fmt::format_to(std::back_inserter(declarations_), format, std::forward<Values>(values)...);
  }

  std::size_t add_word(std::int64_t value);
  std::string kernel_text(std::string_view body, bool spills) const;

  GpuBackend& backend_;
  /// Set while the text follows from it.
  std::optional<ProgramKey> key_;
  Driver::Kernel kernel_ = nullptr;
  std::string header_;
  std::string declarations_;
  PoolVector<std::uint64_t> buffers_;
  PoolVector<std::uint64_t> words_;
};

}  // namespace kiln::detail::gpu
