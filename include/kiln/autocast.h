/// \file
/// Mixed precision for programs that are written in f32.
#pragma once

#include <cstdint>

#include "kiln/dtype.h"

namespace kiln {

namespace detail {

enum class Precision : std::uint8_t;

}  // namespace detail

/// While `Autocast scope(DType::bf16)` lives, the matrix products, convolutions and attention that this thread calls
/// may round their operands to bf16, and so may their gradients, wherever `backward` is called. Sums stay in f32,
/// results keep their dtype, and f64 is never rounded. Where bf16 is no faster, nothing changes.
class Autocast {
 public:
  /// `DType::f32` turns an enclosing scope off. Throws `TypeError` for any other dtype than these two.
  [[nodiscard]] explicit Autocast(DType dtype);
  ~Autocast();
  Autocast(const Autocast&) = delete;
  Autocast& operator=(const Autocast&) = delete;

 private:
  detail::Precision previous_;
};

}  // namespace kiln
