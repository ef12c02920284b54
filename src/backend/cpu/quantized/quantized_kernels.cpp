// Instantiates the int8 GEMV and GEMM kernels for each format, and selects them at run time.
#include "backend/cpu/quantized/quantized_kernels.h"

#include "backend/cpu/simd/highway_config.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/quantized/quantized_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/quantized/outliers-inl.h"
#include "backend/cpu/quantized/panel-inl.h"
#include "backend/cpu/quantized/row-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {
namespace {

/// `Format` is one of GGUF's block formats, or void for a plain integer format.
template <bool Instruction, int Bits, int Span, bool HasOffsets, class Format = void>
QuantizedProductKernels kernels_with() {
  // Only kernels that sum in 16 bits gain from knowing that levels are narrow. The others share one instantiation for
  // all widths below 8 bits.
  constexpr int bits = Multiplier<Bits, Instruction>::in_pairs || Bits == 8 ? Bits : 6;
  using Arithmetic = SpanArithmetic<bits, Span, !std::is_void_v<Format>, HasOffsets, Instruction>;
  using Panel = PanelKernels<Arithmetic>;
  QuantizedProductKernels kernels = {.find_outliers = find_outliers,
                                     .panel_width = Panel::width,
                                     .group_bytes = sizeof(typename Panel::Group),
                                     .round_rows = Panel::round_rows,
                                     .multiply_panel = Panel::multiply};
#if HWY_TARGET != HWY_SCALAR
  using Reader = std::conditional_t<std::is_void_v<Format>, IntegerReader<Bits, Span>, StepReader<Format>>;
  if constexpr (requires { Reader::unit_groups; }) {
    using Row = RowKernels<Arithmetic>;
    kernels.step_groups = step_groups;
    kernels.step_bytes = sizeof(typename Row::Step);
    kernels.outlier_bytes = sizeof(typename Row::Outliers);
    kernels.round_row = Row::round_row;
    kernels.dot = Row::template dot<Reader>;
  }
#endif
  return kernels;
}

template <bool Instruction>
QuantizedProductKernels kernels_using(const SchemeFormat& format, std::int64_t span) {
  QuantizedProductKernels found;
  if (format.has_blocks()) {
    block_formats::for_each([&]<class F>(F, const char* /*name*/, std::uint32_t gguf_type) {
      if (format.gguf_type == gguf_type) found = kernels_with<Instruction, F::bits, F::span, F::has_offsets, F>();
    });
  } else if (format.bits == 8) {
    found = span == 32 ? kernels_with<Instruction, 8, 32, false>() : kernels_with<Instruction, 8, 16, false>();
  } else {
    found = span == 32 ? kernels_with<Instruction, 4, 32, false>() : kernels_with<Instruction, 4, 16, false>();
  }
  return found;
}

QuantizedProductKernels product_kernels_for(const SchemeFormat& format, std::int64_t span) {
  static const bool has_instruction = has_dot_instruction();
  // NOLINTNEXTLINE(misc-redundant-expression): the two are the same on some targets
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
