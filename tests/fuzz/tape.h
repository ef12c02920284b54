// A fuzzer's input, read as a series of choices.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>

namespace kiln::fuzz {

/// Each choice takes one byte. Past the end, it is the first on offer.
class Tape {
 public:
  explicit Tape(std::span<const std::uint8_t> bytes) : rest_(bytes) {}

  std::span<const std::uint8_t> rest() const { return rest_; }

  int below(int count) {
    if (rest_.empty()) return 0;
    const int byte = rest_.front();
    rest_ = rest_.subspan(1);
    return byte % count;
  }

  bool flag() { return below(2) == 1; }
  bool rarely() { return below(16) == 15; }

  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[below(static_cast<int>(choices.size()))];
  }

  /// From `low` to `high`, but rarely an integer that overflows, or that no memory can hold.
  std::int64_t integer(int low, int high) {
    if (!rarely()) return low + below(high - low + 1);
    return one_of<std::int64_t>(
        {-1, 0, -9, 9, INT64_MAX, INT64_MIN, INT64_MAX / 2 + 1, INT64_MAX / 3, -(INT64_MAX / 2)});
  }

 private:
  std::span<const std::uint8_t> rest_;
};

}  // namespace kiln::fuzz
