// The scope that lets products round their operands to bf16.
#include "kiln/autocast.h"

#include "core/context.h"
#include "core/fail.h"

namespace kiln {

Autocast::Autocast(DType dtype) : previous_(detail::current_context.precision) {
  if (dtype != DType::bf16 && dtype != DType::f32) {
    detail::fail<TypeError>("Autocast: the dtype is {}, but must be bf16, or f32 to turn it off", dtype);
  }
  detail::current_context.precision = dtype == DType::bf16 ? detail::Precision::bf16 : detail::Precision::full;
}

Autocast::~Autocast() { detail::current_context.precision = previous_; }

}  // namespace kiln
