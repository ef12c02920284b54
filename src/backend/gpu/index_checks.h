// Reporting a bad index to whoever reads its result, although no launch waits for the device.
//
// Each gather or scatter gets a flag on the device, which its kernel raises for an index that is out of range. The host
// keeps a *taint* for each range of memory: the flags on which its contents depend. Every primitive passes the taints
// of its inputs on to its outputs. A read of tainted memory fetches the flags. Those that were not raised leave all
// taints, and one that was raised stays with its ranges until they are overwritten or freed.
#pragma once

#include <array>
#include <bitset>
#include <cstdint>
#include <initializer_list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "backend/gpu/driver.h"
#include "backend/gpu/extent.h"
#include "core/function_ref.h"
#include "kiln/device.h"

namespace kiln::detail::gpu {

/// Any thread may call. It is never destroyed.
class IndexChecks {
 public:
  /// When all are in use, the next gather or scatter waits for them.
  static constexpr std::size_t flag_count = 4096;

  IndexChecks(Driver& driver, Device device);

  /// Calls `launch` with the u8 flag that its kernels set for an index outside an axis of `axis_size`.
  void run(std::int64_t axis_size, std::initializer_list<Extent> inputs, const Extent& output,
           FunctionRef<void(std::byte* flag)> launch);

  /// Passes the taints of a launch's inputs on to its output. Call it after the launch. An output may be one of the
  /// inputs.
  void propagate(std::initializer_list<Extent> inputs, const Extent& output);
  /// Does the same for a program. Each side output depends only on the inputs of its own instruction.
  void propagate(const BoundProgram& program, const Extent& output);

  /// Removes the taint of memory that was freed, or filled from outside. This allocates only if it cuts a tainted range
  /// in two.
  void clear(const Extent& extent);

  /// Throws `IndexError` if any of these bytes depend on a bad index. It waits for the device if that is not yet known.
  void check(const Extent& extent);

  /// Waits for the flags. If the calling thread has given a bad index since it was last told of one, this tells it, by
  /// returning the size of that axis.
  std::optional<std::int64_t> take_own_error();

 private:
  using Flags = std::bitset<flag_count>;

  struct Taint {
    /// The flags that have not been fetched.
    Flags unknown;
    /// Set once a flag has been found raised.
    std::optional<std::int64_t> bad_axis_size;
  };
  /// Null for memory that is known to be sound.
  using SharedTaint = std::shared_ptr<Taint>;

  struct Range {
    const std::byte* end;
    SharedTaint taint;
  };
  using Ranges = std::map<const std::byte*, Range>;

  struct FlagUser {
    std::uint64_t thread;
    std::int64_t axis_size;
  };

  static SharedTaint joined(const SharedTaint& a, const SharedTaint& b);

  std::size_t reserve_flag(std::int64_t axis_size);
  void fetch_flags();

  // These need `mutex_`.
  SharedTaint taint_of(std::initializer_list<Extent> extents) const;
  /// Cuts the range that goes across `address`, and returns the first range from there on.
  Ranges::iterator cut_at(const std::byte* address);
  void write(const Extent& output, const SharedTaint& taint);

  Driver& driver_;
  Device device_;
  std::byte* flags_;
  /// Held while waiting for the device, which `mutex_` never is.
  std::mutex fetch_mutex_;
  std::mutex mutex_;
  Flags reserved_;
  /// Those of the reserved flags whose kernels are all in the device's queue.
  Flags launched_;
  std::size_t next_flag_ = 0;
  std::array<FlagUser, flag_count> users_ = {};
  /// The tainted ranges by their first address. They do not overlap.
  Ranges ranges_;
  /// The size of the axis, for each thread that has not been told of its bad index.
  std::map<std::uint64_t, std::int64_t> untold_;
};

}  // namespace kiln::detail::gpu
