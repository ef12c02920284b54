// Sums that several tasks contribute to, in an order that does not depend on the threads.
#pragma once

#include <cstdint>

#include "backend/cpu/parallel/scratch.h"
#include "backend/cpu/parallel/thread_pool.h"

namespace kiln::detail::cpu {

/// Each of `splits` tasks writes its own `size` partial sums to `of(split)`, and `add_up` then adds them into `out`.
template <class T>
class SplitSums {
 public:
  SplitSums(T* out, std::int64_t size, std::int64_t splits)
      : out_(out), size_(size), splits_(splits), others_((splits - 1) * size) {}

  T* of(std::int64_t split) const { return split == 0 ? out_ : others_.data() + (split - 1) * size_; }

  void add_up() const {
    if (splits_ == 1) return;
    parallel_ranges(size_, 4096, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t split = 1; split < splits_; ++split) {
        const T* other = of(split);
        for (std::int64_t i = begin; i < end; ++i) out_[i] += other[i];
      }
    });
  }

 private:
  T* out_;
  std::int64_t size_;
  std::int64_t splits_;
  Scratch<T> others_;
};

}  // namespace kiln::detail::cpu
