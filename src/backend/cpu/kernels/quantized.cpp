// Chooses the integer kernels for a format.
#include "backend/cpu/kernels/quantized.h"

#include "backend/cpu/kernels/highway_config.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/kernels/quantized.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/kernels/quantized_panel-inl.h"
#include "backend/cpu/kernels/quantized_row-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {
namespace {

template <bool Instruction, int Bits, int Span, bool HasOffsets>
QuantizedProductKernels kernels_with([[maybe_unused]] const SchemeFormat& format) {
  // Only sums in 16 bits gain from fewer than seven bits, so the other kinds can share their code.
  constexpr int bits = Multiplier<Bits, Instruction>::in_pairs || Bits == 8 ? Bits : 6;
  using Arithmetic = SpanArithmetic<bits, Span, HasOffsets, Instruction>;
  using Panel = PanelKernels<Arithmetic>;
  QuantizedProductKernels kernels = {.panel_width = Panel::width,
                                     .group_bytes = sizeof(typename Panel::Group),
                                     .round_rows = Panel::round_rows,
                                     .multiply_panel = Panel::multiply};
#if HWY_TARGET != HWY_SCALAR
  using Row = RowKernels<Arithmetic>;
  kernels.step_groups = step_groups;
  kernels.step_bytes = sizeof(typename Row::Step);
  kernels.round_row = Row::round_row;
  kernels.dot_unpacked = Row::dot_unpacked;
  if constexpr ((Bits == 8 || Bits == 4) && Span == 32 && !HasOffsets) {
    using Format = std::conditional_t<Bits == 8, block_formats::Q8_0, block_formats::Q4_0>;
    const Scheme scheme = Bits == 8 ? Scheme::q8_0() : Scheme::q4_0();
    if (format.scheme() == scheme) kernels.dot_blocks = Row::template dot_blocks<Format>;
  }
#endif
  return kernels;
}

/// A kind for more bits serves fewer too.
template <bool Instruction>
QuantizedProductKernels kernels_using(const SchemeFormat& format, std::int64_t span) {
  const int bits = format.bits;
  if (span == 16) {
    return bits <= 6 ? kernels_with<Instruction, 6, 16, false>(format)
                     : kernels_with<Instruction, 8, 16, false>(format);
  }
  if (format.has_offsets) {
    return bits <= 4 ? kernels_with<Instruction, 4, 32, true>(format) : kernels_with<Instruction, 5, 32, true>(format);
  }
  if (bits <= 4) return kernels_with<Instruction, 4, 32, false>(format);
  return bits <= 5 ? kernels_with<Instruction, 5, 32, false>(format) : kernels_with<Instruction, 8, 32, false>(format);
}

QuantizedProductKernels product_kernels_for(const SchemeFormat& format, std::int64_t span) {
  static const bool has_instruction = has_dot_instruction();
  return has_instruction ? kernels_using<may_have_dot_instruction>(format, span) : kernels_using<false>(format, span);
}

}  // namespace
}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln::detail::cpu {

HWY_EXPORT(product_kernels_for);

QuantizedProductKernels quantized_product_kernels(const SchemeFormat& format, std::int64_t span) {
  return HWY_DYNAMIC_DISPATCH(product_kernels_for)(format, span);
}

}  // namespace kiln::detail::cpu
#endif
