// Sums that several tasks contribute to, in an order that does not depend on the threads.
#pragma once

#include <cstdint>

#include "backend/cpu/parallel/scratch.h"
#include "backend/cpu/parallel/thread_pool.h"

namespace kiln::detail::cpu {

/// Each of `shares` tasks writes its own `size` partial sums to `of(share)`, and `add_up` then adds them into `out`.
template <class T>
class ShareSums {
 public:
  ShareSums(T* out, std::int64_t size, std::int64_t shares)
      : out_(out), size_(size), shares_(shares), others_((shares - 1) * size) {}

  T* of(std::int64_t share) const { return share == 0 ? out_ : others_.data() + (share - 1) * size_; }

  void add_up() const {
    if (shares_ == 1) return;
    parallel_ranges(size_, 4096, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t share = 1; share < shares_; ++share) {
        const T* other = of(share);
        for (std::int64_t i = begin; i < end; ++i) out_[i] += other[i];
      }
    });
  }

 private:
  T* out_;
  std::int64_t size_;
  std::int64_t shares_;
  Scratch<T> others_;
};

}  // namespace kiln::detail::cpu
