// The vector loops of the softmaxes. A maximum may miss a NaN, but the sum then spreads that NaN to the whole row.
#include "backend/cpu/softmax/softmax_kernels.h"

#include <cstdint>
#include <limits>

#include "backend/cpu/simd/highway_config.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/softmax/softmax_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/loops-inl.h"
#include "backend/cpu/simd/math/exponential-inl.h"
#include "backend/cpu/simd/math/fast_exp-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {
namespace {

/// Subnormal probabilities are kept, since a caller may take their logarithm.
HWY_INLINE Floats softmax_power(Floats exponent) { return exp_of_negative(exponent, -104.0F); }

HWY_FLATTEN Exponentials exponentiate_run(const float* x, std::int64_t count, float least, float* out) {
  const float largest = largest_of(x, count, least);
  const std::int64_t ahead = prefetch_distance_for(count);
  Accumulators<float> total;
  for_each_vector_unrolled<float>(count, [&](std::int64_t i, auto part, int chain) HWY_ATTR {
    const Floats power = softmax_power(part.read(x + i, -std::numeric_limits<float>::infinity()) - splat(largest));
    total.of[chain] = total.of[chain] + power;
    prefetch_to_l2(x, i + ahead);
    part.write(power, out + i);
    prefetch_to_l2(out, i + ahead);
  });
  return {largest, total.sum()};
}

HWY_FLATTEN Exponentials total_of_run_beyond_one(const float* x, std::int64_t count, float least) {
  const float largest = largest_of(x, count, least);
  const std::int64_t ahead = prefetch_distance_for(count);
  Accumulators<float> total;
  std::int64_t ones = 0;
  for_each_vector_unrolled<float>(count, [&](std::int64_t i, auto part, int chain) HWY_ATTR {
    const Floats exponent = part.read(x + i, -std::numeric_limits<float>::infinity()) - splat(largest);
    const auto is_one = exponent == splat(0.0F);
    ones += static_cast<std::int64_t>(hn::CountTrue(Tag<float>(), is_one));
    total.of[chain] = total.of[chain] + hn::IfThenZeroElse(is_one, softmax_power(exponent));
    prefetch_to_l2(x, i + ahead);
  });
  return {largest, total.sum() + static_cast<float>(ones - 1)};
}

HWY_FLATTEN void scale_exponentials(float* x, std::int64_t count, float factor) {
  for_each_vector<float>(
      count, [&](std::int64_t i, auto part) HWY_ATTR { part.write(part.read(x + i) * splat(factor), x + i); });
}

HWY_FLATTEN void subtract_log_total(const float* x, std::int64_t count, float largest, float log_total, float* out) {
  const std::int64_t ahead = prefetch_distance_for(count);
  for_each_vector<float>(count, [&](std::int64_t i, auto part) HWY_ATTR {
    part.write(part.read(x + i) - splat(largest) - splat(log_total), out + i);
    prefetch_to_l2(out, i + ahead);
  });
}

HWY_INLINE Floats softmax_gradient(SoftmaxKind kind, Floats result, Floats gradient, Floats sum) {
  return kind == SoftmaxKind::log ? hn::NegMulAdd(softmax_power(result), sum, gradient) : result * (gradient - sum);
}

HWY_FLATTEN float sum_softmax_gradient(SoftmaxKind kind, const float* result, const float* gradient,
                                       std::int64_t count) {
  Accumulators<float> total;
  for_each_vector_unrolled<float>(count, [&](std::int64_t i, auto part, int chain) HWY_ATTR {
    const Floats factor = kind == SoftmaxKind::log ? splat(1.0F) : part.read(result + i);
    total.of[chain] = hn::MulAdd(part.read(gradient + i), factor, total.of[chain]);
  });
  return total.sum();
}

/// This value pads the last vector of results, since it is below every `dominance_bound`.
constexpr float result_padding = -1;

HWY_FLATTEN std::int64_t softmax_row_gradient(SoftmaxKind kind, const float* result, const float* gradient,
                                              std::int64_t count, float sum, float* out) {
  const std::int64_t ahead = prefetch_distance_for(count);
  const Floats bound = splat(dominance_bound(kind));
  std::int64_t dominant = -1;
  for_each_vector<float>(count, [&](std::int64_t i, auto part) HWY_ATTR {
    const Floats results = part.read(result + i, result_padding);
    part.write(softmax_gradient(kind, results, part.read(gradient + i), splat(sum)), out + i);
    const auto dominates = results > bound;
    if (HWY_UNLIKELY(!hn::AllFalse(Tag<float>(), dominates))) dominant = i + hn::FindFirstTrue(Tag<float>(), dominates);
    prefetch_to_l2(result, i + ahead);
    prefetch_to_l2(gradient, i + ahead);
    prefetch_to_l2(out, i + ahead);
  });
  return dominant;
}

/// One number for each column of a block, with room for whole vectors.
struct PerColumn {
  HWY_INLINE PerColumn(const SoftmaxColumns& block, float start) {
    for (std::int64_t i = 0; i < block.width; i += lanes<float>) set(i, splat(start));
  }

  HWY_INLINE Floats at(std::int64_t i) const { return load(values + i); }
  HWY_INLINE void set(std::int64_t i, Floats vector) { store<float>(vector, values + i); }

  alignas(cache_line) float values[SoftmaxColumns::max_width];
};

/// Calls `body(offset, column, lanes)` for each vector of the rows from `begin` to `end`.
template <class Body>
HWY_INLINE void for_each_in_rows(const SoftmaxColumns& block, std::int64_t begin, std::int64_t end, const Body& body) {
  for (std::int64_t row = begin; row < end; ++row) {
    for_each_vector<float>(block.width,
                           [&](std::int64_t i, auto part) HWY_ATTR { body(row * block.stride + i, i, part); });
  }
}

/// Adds `term(offset, column, lanes)` over the rows to `totals`, in groups that keep the chains of roundings short.
template <class Term>
HWY_INLINE void add_up_columns(const SoftmaxColumns& block, PerColumn& totals, const Term& term) {
  constexpr std::int64_t group = 64;
  for (std::int64_t row = 0; row < block.length; row += group) {
    PerColumn sums(block, 0);
    for_each_in_rows(block, row, HWY_MIN(row + group, block.length),
                     [&](std::int64_t at, std::int64_t i, auto part)
                         HWY_ATTR { sums.set(i, sums.at(i) + term(at, i, part)); });
    for (std::int64_t i = 0; i < block.width; i += lanes<float>) totals.set(i, totals.at(i) + sums.at(i));
  }
}

/// The hardware's prefetcher does not follow short pieces of rows that lie far apart.
constexpr std::int64_t softmax_rows_ahead = 4;

HWY_FLATTEN void softmax_of_columns(SoftmaxKind kind, const SoftmaxColumns& columns, const float* x, float* out) {
  const SoftmaxColumns block = columns;
  const std::int64_t ahead = softmax_rows_ahead * block.stride;
  PerColumn largest(block, kind == SoftmaxKind::quiet ? 0 : std::numeric_limits<float>::lowest());
  for_each_in_rows(block, 0, block.length, [&](std::int64_t at, std::int64_t i, auto part) HWY_ATTR {
    largest.set(i, hn::Max(largest.at(i), part.read(x + at)));
    prefetch_to_l2(x, at + ahead);
  });

  // For a logarithm, the terms that are 1 are counted apart, since the small ones would be rounded away beside them.
  PerColumn totals(block, 0);
  PerColumn further_ones(block, -1);
  add_up_columns(block, totals, [&](std::int64_t at, std::int64_t i, auto part) HWY_ATTR {
    const Floats exponent = part.read(x + at) - largest.at(i);
    const Floats power = softmax_power(exponent);
    prefetch_to_l2(x, at + ahead);
    if (kind == SoftmaxKind::log) {
      const auto is_one = exponent == splat(0.0F);
      further_ones.set(i, further_ones.at(i) + hn::IfThenElseZero(is_one, splat(1.0F)));
      return hn::IfThenZeroElse(is_one, power);
    }
    part.write(power, out + at);
    prefetch_to_l2(out, at + ahead);
    return power;
  });
  for (std::int64_t i = 0; i < block.width; i += lanes<float>) {
    const Floats total =
        kind == SoftmaxKind::quiet ? totals.at(i) + softmax_power(hn::Neg(largest.at(i))) : totals.at(i);
    totals.set(i, kind == SoftmaxKind::log ? Log1p::apply(total + further_ones.at(i)) : splat(1.0F) / total);
  }

  for_each_in_rows(block, 0, block.length, [&](std::int64_t at, std::int64_t i, auto part) HWY_ATTR {
    prefetch_to_l2(out, at + ahead);
    if (kind == SoftmaxKind::log) {
      part.write(part.read(x + at) - largest.at(i) - totals.at(i), out + at);
      prefetch_to_l2(x, at + ahead);
    } else {
      part.write(part.read(out + at) * totals.at(i), out + at);
    }
  });
}

/// Gives each result above `bound` the negated sum of the other gradients in its column.
HWY_INLINE void balance_columns(const SoftmaxColumns& block, const float* result, Floats bound, float* gradient) {
  PerColumn others(block, 0);
  add_up_columns(block, others, [&](std::int64_t at, std::int64_t /*column*/, auto part) HWY_ATTR {
    return hn::IfThenZeroElse(part.read(result + at) > bound, part.read(gradient + at));
  });
  for_each_in_rows(block, 0, block.length, [&](std::int64_t at, std::int64_t i, auto part) HWY_ATTR {
    const auto dominates = part.read(result + at) > bound;
    part.write(hn::IfThenElse(dominates, splat(0.0F) - others.at(i), part.read(gradient + at)), gradient + at);
  });
}

HWY_FLATTEN void softmax_columns_gradient(SoftmaxKind kind, const SoftmaxColumns& columns, const float* result,
                                          const float* gradient, float* out) {
  const SoftmaxColumns block = columns;
  const std::int64_t ahead = softmax_rows_ahead * block.stride;
  PerColumn sums(block, 0);
  add_up_columns(block, sums, [&](std::int64_t at, std::int64_t /*column*/, auto part) HWY_ATTR {
    prefetch_to_l2(gradient, at + ahead);
    if (kind == SoftmaxKind::log) return part.read(gradient + at);
    prefetch_to_l2(result, at + ahead);
    return part.read(gradient + at) * part.read(result + at);
  });
  const Floats bound = splat(dominance_bound(kind));
  auto dominates = splat(result_padding) > bound;
  for_each_in_rows(block, 0, block.length, [&](std::int64_t at, std::int64_t i, auto part) HWY_ATTR {
    const Floats results = part.read(result + at, result_padding);
    part.write(softmax_gradient(kind, results, part.read(gradient + at), sums.at(i)), out + at);
    dominates = hn::Or(dominates, results > bound);
    prefetch_to_l2(result, at + ahead);
    prefetch_to_l2(gradient, at + ahead);
    prefetch_to_l2(out, at + ahead);
  });
  if (!hn::AllFalse(Tag<float>(), dominates)) balance_columns(block, result, bound, out);
}

const SoftmaxLoops* choose_softmax_loops() {
  static constexpr SoftmaxLoops loops = {exponentiate_run,   total_of_run_beyond_one, scale_exponentials,
                                         subtract_log_total, sum_softmax_gradient,    softmax_row_gradient,
                                         softmax_of_columns, softmax_columns_gradient};
  return &loops;
}

}  // namespace
}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln::detail::cpu {

HWY_EXPORT(choose_softmax_loops);

const SoftmaxLoops& softmax_loops() { return *HWY_DYNAMIC_DISPATCH(choose_softmax_loops)(); }

}  // namespace kiln::detail::cpu
#endif
