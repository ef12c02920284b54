#include "onnx/operators/integer_sums.h"

#include <algorithm>
#include <vector>

#include "kiln/arithmetic.h"
#include "kiln/padding.h"
#include "kiln/products.h"
#include "kiln/quantization.h"
#include "kiln/reduction.h"
#include "onnx/operators/codes.h"
#include "onnx/operators/convolution.h"
#include "onnx/operators/windows.h"

namespace kiln::onnx {
namespace {

/// f32 holds every integer up to this, and so every sum of this many products of 255 and 255.
constexpr double largest_exact_f32 = 1 << 24;
constexpr std::int64_t exact_f32_depth = 256;

/// Whether `matmul` sums the codes in 32 bits, for operands from `compact_values_of_codes`.
bool has_int8_kernel(const AnyTensor& a, const AnyTensor& b) {
  return a.dtype() == DType::qfloat && b.dtype() == DType::qfloat && a.device() == Device::cpu() && b.rank() == 2 &&
         b.dim(0) <= 32768 && b.strides()[0] == 1 && !scheme_of(a).channel_axis() &&
         scheme_of(b).channel_axis().value_or(1) == 1;
}

}  // namespace

AnyTensor integer_matmul(const AnyTensor& a, const AnyTensor& b, DType dtype) {
  const FloatActivations unrounded;
  AnyTensor whole = matmul(a, b);
  const std::int64_t depth = a.dim(-1);
  if (whole.requires_grad()) return whole;
  if (depth <= exact_f32_depth || whole.size() == 0) return whole.to(dtype);
  if (has_int8_kernel(a, b) && (dtype == DType::f32 || max(abs(whole.eval())).item<double>() < largest_exact_f32))
    return whole.to(dtype);

  AnyTensor total;
  for (std::int64_t start = 0; start < depth; start += exact_f32_depth) {
    const std::int64_t length = std::min(exact_f32_depth, depth - start);
    const AnyTensor part = matmul(a.narrow(-1, start, length), b.narrow(b.rank() == 1 ? 0 : -2, start, length));
    total = (total.has_value() ? total + part.to(DType::i32) : part.to(DType::i32)).eval();
  }
  return total.to(dtype);
}

AnyTensor integer_convolution(const Attributes& attributes, const AnyTensor& codes, const AnyTensor& zero_point,
                              const AnyTensor& weight, DType dtype) {
  const bool is_tracked = codes.requires_grad() || weight.requires_grad();
  if (attributes.integer("group", 1) == 1 && !is_tracked) {
    const AnyTensor rows = windows_of_codes(attributes, codes, {}, zero_point, weight);
    return integer_matmul(rows, weight.flatten(1, -1).transpose(), dtype).movedim(-1, 1);
  }
  // A convolution of several channels may be computed through a transform, which is not exact.
  const bool is_exact = weight.dim(-1) == 1 && weight.size() / exact_f32_depth < weight.dim(0);
  const DType wide = is_tracked || is_exact ? DType::f32 : DType::f64;
  const AnyTensor sums =
      convolve(attributes, values_of_codes(codes, {}, zero_point).to(wide), weight.movedim(-1, 1).to(wide), {});
  return sums.requires_grad() ? sums : round(sums).to(dtype);
}

AnyTensor windows_of_codes(const Attributes& attributes, AnyTensor codes, const AnyTensor& scale, AnyTensor zero_point,
                           const AnyTensor& weight) {
  const Windows windows = Windows::over(attributes, spatial_sizes(weight.movedim(-1, 1)), spatial_sizes(codes));
  if (codes.dim(1) != weight.dim(-1))
    fail<ShapeError>("the input {} has {} channels, and the weight {}", codes.shape(), codes.dim(1), weight.dim(-1));
  // The codes get their sign now, since the windows repeat each several times.
  if (codes.dtype() == DType::u8 && zero_point.has_value() && zero_point.dtype() == DType::u8) {
    codes = signed_codes(codes);
    zero_point = signed_codes(zero_point);
  }
  std::vector<AxisPadding> amounts;
  for (int axis = 0; axis < windows.axes(); ++axis) {
    if (windows.before[axis] + windows.after[axis] > 0)
      amounts.push_back({.axis = 1 + axis, .before = windows.before[axis], .after = windows.after[axis]});
  }
  AnyTensor x = codes.movedim(1, -1).contiguous();
  if (!amounts.empty()) x = pad(x, amounts, {.value = zero_point.has_value() ? zero_point.item<std::int64_t>() : 0});
  for (int axis = 0; axis < windows.axes(); ++axis) {
    x = x.unfold(1 + axis, windows.span(axis), windows.stride[axis]);
    if (windows.dilation[axis] > 1) x = x.movedim(-1, 0).slice(Range{.step = windows.dilation[axis]}).movedim(0, -1);
  }
  return compact_values_of_codes(x.movedim(1 + windows.axes(), -1).flatten(1 + windows.axes(), -1), scale, zero_point);
}

}  // namespace kiln::onnx
