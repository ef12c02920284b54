// Instantiates the int8 GEMV and GEMM kernels for each format, and selects them at run time.
#include "backend/cpu/quantized/quantized_kernels.h"

#include "backend/cpu/simd/highway_config.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/quantized/quantized_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/quantized/gemm-inl.h"
#include "backend/cpu/quantized/gemv-inl.h"
#include "backend/cpu/quantized/outliers-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {
namespace {

/// `Format` is one of GGUF's block formats, or void for a plain integer format.
template <bool HasDot, int Bits, int Span, bool HasOffsets, class Format = void>
QuantizedProductKernels kernels_with() {
  constexpr bool has_blocks = !std::is_void_v<Format>;
  // Only kernels that sum in 16 bits gain from knowing that levels are narrow, and only until a whole span fits. The
  // others share one instantiation for all widths below 8 bits.
  using Dot = Int8Dot<Bits, HasDot, has_blocks && !HasOffsets>;
  constexpr int widest_that_fits = (Span == 32 ? 4 : 5) + (Dot::is_centered ? 1 : 0);
  constexpr int bits = Dot::in_pairs || Bits == 8 ? std::max(Bits, widest_that_fits) : 6;
  using Arithmetic = SpanArithmetic<bits, Span, has_blocks, HasOffsets, HasDot>;
  using Gemm = QuantizedGemm<Arithmetic>;
  QuantizedProductKernels kernels = {
      .find_outliers = find_outliers,
      .panel_width = Gemm::width,
      .group_bytes = sizeof(typename Gemm::Group),
      .quantize_rows = Gemm::quantize_rows,
      .interleave_levels = interleave_columns<activation_group / 4, Arithmetic::sign_offset>,
      .interleave_scales = interleave_columns<1, 0>,
      .multiply_panel = Gemm::multiply};
#if HWY_TARGET != HWY_SCALAR
  using Gemv = QuantizedGemv<Arithmetic, std::conditional_t<has_blocks, Format, IntegerGroup<Bits, Span>>>;
  kernels.step_groups = Gemv::Row::step_groups;
  kernels.step_bytes = sizeof(typename Gemv::Step);
  kernels.outlier_bytes = sizeof(GemvOutlier);
  kernels.quantize_row = Gemv::Row::quantize;
  kernels.gemv = Gemv::gemv;
  if constexpr (has_blocks) kernels.decode_columns = decode_columns<Format, Arithmetic::sign_offset>;
#endif
  return kernels;
}

template <bool HasDot>
QuantizedProductKernels kernels_using(const SchemeFormat& format, std::int64_t span) {
  QuantizedProductKernels found;
  if (format.has_blocks()) {
    block_formats::for_each([&]<class F>(F, const char* /*name*/, std::uint32_t gguf_type) {
      if (format.gguf_type == gguf_type) found = kernels_with<HasDot, F::bits, F::span, F::has_offsets, F>();
    });
  } else if (format.bits == 8) {
    found = span == 32 ? kernels_with<HasDot, 8, 32, false>() : kernels_with<HasDot, 8, 16, false>();
  } else {
    found = span == 32 ? kernels_with<HasDot, 4, 32, false>() : kernels_with<HasDot, 4, 16, false>();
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
