// Products of matrices, and the determinant.
#include "kiln/products.h"

#include <algorithm>
#include <string>

#include "kiln/arithmetic.h"
#include "kiln/comparison.h"
#include "kiln/creation.h"
#include "kiln/einsum.h"
#include "kiln/floating_point.h"
#include "kiln/indexing.h"
#include "kiln/joining.h"
#include "kiln/reduction.h"
#include "kiln/sorting.h"
#include "onnx/operators/elementwise.h"
#include "onnx/operators/families.h"

namespace kiln::onnx {
namespace {

Outputs run_matmul(const Call& c) {
  const AnyTensor a = c[0];
  const AnyTensor b = c[1];
  // Rotary embeddings multiply frequencies by positions in this way. Autocast would round both, and spoil the angles.
  const bool is_outer = a.rank() >= 2 && b.rank() >= 2 && a.dim(-1) == 1 && b.dim(-2) == 1;
  return is_outer && a.dtype() == DType::f32 && b.dtype() == DType::f32 ? a * b : matmul(a, b);
}

AnyTensor transposed_if(bool is_transposed, const AnyTensor& x) {
  return is_transposed && x.rank() != 1 ? x.transpose() : x;
}

AnyTensor times_factor(const AnyTensor& x, double factor) { return factor == 1 ? x : x * factor; }

/// A product of f16 may fit in f16 only once it is scaled.
AnyTensor scaled_matmul(const AnyTensor& a, const AnyTensor& b, double alpha) {
  if (alpha == 1 || a.dtype() != DType::f16 || b.dtype() != DType::f16) return times_factor(matmul(a, b), alpha);
  return (matmul(widened_half(a), widened_half(b)) * alpha).to(DType::f16);
}

Outputs run_gemm(const Call& c) {
  const AnyTensor a = transposed_if(c.attributes.flag("transA"), c[0]);
  if (c[1].rank() != 2) fail<ShapeError>("B is {}: it must be a matrix", c[1].shape());
  const AnyTensor b = transposed_if(c.attributes.flag("transB"), c[1]);
  const double alpha = c.attributes.number("alpha", 1);
  const double beta = c.attributes.number("beta", 1);
  const AnyTensor bias = beta != 0 ? c.optional(2) : AnyTensor();
  // `linear` adds the bias before it rounds to a narrow dtype.
  if (alpha == 1 && beta == 1 && bias.has_value() && bias.shape() == Shape{b.dim(1)})
    return linear(a, b.transpose(), bias);

  if (a.kind() == Int && (alpha != 1 || (bias.has_value() && beta != 1))) {
    const AnyTensor y = matmul(a, b).to(DType::f64) * alpha;
    return (bias.has_value() ? y + bias.expand(y.shape()).to(DType::f64) * beta : y).to(a.dtype());
  }
  const AnyTensor y = scaled_matmul(a, b, alpha);
  return bias.has_value() ? y + times_factor(bias.expand(y.shape()), beta) : y;
}

Outputs run_fused_matmul(const Call& c) {
  const auto operand = [&](std::size_t index, std::string_view matrix, std::string_view batch) {
    return transposed_if(c.attributes.flag(matrix), c.attributes.flag(batch) ? c[index].movedim(0, -2) : c[index]);
  };
  return scaled_matmul(operand(0, "transA", "transBatchA"), operand(1, "transB", "transBatchB"),
                       c.attributes.number("alpha", 1));
}

/// Sorts the selections by group, so that each matrix is read once and never copied.
Outputs run_grouped_matmul(const Call& c) {
  const AnyTensor x = c[0];
  const AnyTensor groups = c[2];
  if (x.rank() != 2 || c[1].rank() != 3 || groups.rank() != 2 || groups.dim(0) != x.dim(0)) {
    fail<ShapeError>("input {}, weights {} and indices {}: they must be [M, K], [G, K, N] and [M, S]", x.shape(),
                     c[1].shape(), groups.shape());
  }
  const AnyTensor weights = transposed_if(c.attributes.flag("transB"), c[1]);
  const AnyTensor bias = c.optional(3);
  if (bias.has_value() && bias.shape() != Shape{weights.dim(0), weights.dim(2)})
    fail<ShapeError>("the bias is {}: it must be [{}, {}]", bias.shape(), weights.dim(0), weights.dim(2));
  const Shape shape = {x.dim(0), groups.dim(1), weights.dim(2)};
  if (groups.size() == 0) return zeros(shape, c.options(result_dtype_for(x)));

  const auto [sorted, order] = sort(groups.flatten());
  const Integers chosen = sorted.to_vector<std::int64_t>();
  if (chosen.front() < 0 || chosen.back() >= weights.dim(0))
    fail<IndexError>("a group index is out of range for {} groups", weights.dim(0));
  const AnyTensor rows = take(x, 0, floor_divide(order, groups.dim(1)));
  std::vector<AnyTensor> parts;
  for (auto first = chosen.begin(); first != chosen.end();) {
    const auto last = std::upper_bound(first, chosen.end(), *first);
    parts.push_back(linear(rows.narrow(0, first - chosen.begin(), last - first), weights.slice(*first).transpose(),
                           bias.has_value() ? bias.slice(*first) : bias));
    first = last;
  }
  return take(cat(parts), 0, argsort(order)).reshape(shape);
}

/// Kiln's pattern for an equation: "ij,jk" gives "i j , j k -> i k".
std::string einsum_pattern(std::string_view given) {
  std::string equation(given);
  std::erase(equation, ' ');
  const auto is_letter = [](char x) { return (x >= 'a' && x <= 'z') || (x >= 'A' && x <= 'Z'); };
  if (equation.find("->") == std::string::npos) {
    std::string result = equation.find("...") != std::string::npos ? "->..." : "->";
    for (char letter = 'A'; letter <= 'z'; ++letter) {
      if (is_letter(letter) && std::ranges::count(equation, letter) == 1) result += letter;
    }
    equation += result;
  }
  std::string pattern;
  for (const char x : equation) {
    if (!is_letter(x) && std::string_view(",.->").find(x) == std::string_view::npos)
      fail<ValueError>("the equation may have only letters, commas, ... and ->");
    pattern += is_letter(x) ? std::string{' ', x, ' '} : std::string{x};
  }
  return pattern;
}

Outputs run_einsum(const Call& c) { return einsum(einsum_pattern(c.attributes.text("equation")), c.tensors()); }

/// Gaussian elimination of the whole batch. With complete pivoting the zero pivots come last, so the gradient is right
/// for singular matrices too.
Outputs run_det(const Call& c) {
  const AnyTensor x = c[0];
  if (x.rank() < 2 || x.dim(-1) != x.dim(-2)) fail<ShapeError>("the input is {}: it must be [..., M, M]", x.shape());
  if (x.kind() != Float) fail<TypeError>("the input is of {}: it must be Float", x.dtype());
  const DType dtype = result_dtype_for(x);
  Shape batch;
  for (int axis = 0; axis < x.rank() - 2; ++axis) batch.push_back(x.dim(axis));
  if (x.size() == 0) return ones(batch, c.options(dtype));

  AnyTensor rest = x.to(DType::f64).reshape({-1, x.dim(-1), x.dim(-1)});
  AnyTensor product = ones({rest.dim(0), 1}, c.options(DType::f64));
  const Range all;
  const Range first = {0, 1};
  const Range others = {1};
  for (std::int64_t size = x.dim(-1); size > 0; --size) {
    const AnyTensor largest = argmax(abs(rest.flatten(1)), 1, keepdim);
    const AnyTensor row = floor_divide(largest, size);
    const AnyTensor column = largest % size;
    const AnyTensor places = arange(size, c.options(DType::i64));
    const auto swapped = [&](const AnyTensor& index) {
      return where(places == 0, index, where(places == index, 0, places));
    };
    rest = take_along_axis(take_along_axis(rest, 1, swapped(row).unsqueeze(2)), 2, swapped(column).unsqueeze(1));
    const AnyTensor pivot = rest.slice(all, 0, first);
    product = product * where((row == 0) ^ (column == 0), -pivot, pivot);
    const AnyTensor factors = rest.slice(all, others, first) / where(pivot == 0, 1, pivot).unsqueeze(2);
    rest = rest.slice(all, others, others) - factors * rest.slice(all, first, others);
  }
  return product.reshape(batch).to(dtype);
}

constexpr Operator product_rows[] = {
    {"MatMul", 1, run_matmul},
    {"Gemm", 7, run_gemm, "alpha beta transA transB"},
    {"GroupedMatMul", 29, run_grouped_matmul, "transB"},
    {"Einsum", 12, run_einsum, "equation"},
    {"Det", 11, run_det},
    {"com.microsoft.FusedMatMul", 1, run_fused_matmul, "alpha transA transB transBatchA transBatchB"},
};

}  // namespace

Family product_operators() { return product_rows; }

}  // namespace kiln::onnx
