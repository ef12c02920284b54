// The graph has one result for each node, so the node of a factorization holds all its results in one real vector.
#include "linalg/factorization.h"

#include <algorithm>
#include <cmath>
#include <complex>

#include "autodiff/curvature.h"
#include "kiln/joining.h"
#include "kiln/statistics.h"
#include "linalg/matrices.h"

namespace kiln::detail::matrices {
namespace {

/// The share of the largest value within which two values are near enough for the limit to be computed. It is 7e-5 in
/// f32 and 4e-10 in f64.
double nearness(double epsilon) { return std::pow(epsilon, 0.6); }

/// The share within which they differ only by rounding.
double rounding_gap(double epsilon) { return std::min(64 * epsilon, nearness(epsilon)); }

/// Makes zeros of the matrices that are only what rounding has left of terms of this `size`, since a small denominator
/// would magnify them. Their derivatives stay.
AnyTensor without_noise(const AnyTensor& x, const AnyTensor& size) {
  const double noise = 2 * epsilon_of(x.dtype());
  return x - unrecorded([&] { return where(all(abs(x) <= noise * size, {-2, -1}, keepdim), x, 0); });
}

/// Where one result lies in the vector.
struct Slot {
  Shape shape;
  bool is_complex = false;
  std::int64_t start = 0;
  std::int64_t length = 0;
};

AnyTensor packed(const AnyTensor& x) { return x.kind() == Complex ? as_real(x.flatten()).flatten() : x.flatten(); }

AnyTensor unpacked(const AnyTensor& vector, const Slot& slot) {
  const AnyTensor part = vector.narrow(0, slot.start, slot.length);
  return (slot.is_complex ? as_complex(part.reshape({slot.length / 2, 2})) : part).reshape(slot.shape);
}

struct Factorization {
  TensorList unpack(const AnyTensor& vector) const {
    TensorList list;
    for (const Slot& slot : slots) list.push_back(unpacked(vector, slot));
    return list;
  }

  FactorStep step_for(const AnyTensor& result, const AnyTensor& gradient) const {
    FactorStep step = {unpack(result), unpack(gradient), ties, {}};
    // A second derivative comes back to the node through these.
    if (ties.direction.has_value() && is_tracked(result)) step.results = unpack(needing_curvature(result));
    return step;
  }

  PoolVector<Slot> slots;
  FactorRule rule;
  Ties ties;
};

class TiedRecord final : public CurvatureRecord {
 public:
  explicit TiedRecord(Factorization factorization) : factorization_(std::move(factorization)) {}

  AnyTensor input_gradient(const JointBackward& backward, Curvature curvature) const override {
    FactorStep step = factorization_.step_for(backward.result, backward.gradient);
    const AnyTensor direction = with_zero_columns(packed(step.ties.direction), backward.gradient.size());
    // With the second derivative, the limit is also right to first order around the tie, and can be differentiated.
    const std::size_t orders = recording_enabled() ? 2 : 1;
    for (AnyTensor slope = backward.gradient; step.slopes.size() < orders;) {
      slope = curvature(slope, direction);
      if (!slope.has_value()) break;
      step.slopes.push_back(factorization_.unpack(slope));
    }
    return factorization_.rule(step);
  }

 private:
  Factorization factorization_;
};

/// Gives each value a step that is larger than those of the earlier ones near it. Returns whether any is near another.
bool spread_apart(std::span<const std::complex<double>> values, double near, bool singular, double* steps) {
  double largest = 0;
  for (const std::complex<double> value : values) largest = std::max(largest, std::abs(value));
  const double reach = near * largest;
  bool is_tied = false;
  for (std::size_t i = 0; i < values.size(); ++i) {
    steps[i] = 1;
    for (std::size_t j = 0; j < i; ++j) {
      const std::complex<double> gap = values[i] - values[j];
      if (std::abs(gap.real()) <= reach && std::abs(gap.imag()) <= reach) steps[i] = std::max(steps[i], steps[j] + 1);
    }
    is_tied = is_tied || steps[i] > 1 || (singular && values[i].real() <= reach);
  }
  return is_tied;
}

}  // namespace

Ties ties_among(const AnyTensor& values, double epsilon, bool singular) {
  if (values.size() == 0) return {};
  const AnyTensor wide = in_row_major(in_dtype(values, DType::c128));
  const std::span all(first_element<const std::complex<double>>(wide), static_cast<std::size_t>(values.size()));
  const AnyTensor direction = fusion::allocated(values.shape(), DType::f64, Device::cpu());
  auto* steps = first_element<double>(direction);
  const auto n = static_cast<std::size_t>(values.dim(-1));
  bool is_tied = false;
  for (std::size_t i = 0; i < all.size(); i += n) {
    is_tied |= spread_apart(all.subspan(i, n), nearness(epsilon), singular, steps + i);
  }
  return is_tied ? Ties{in_dtype(direction, values.dtype()), epsilon} : Ties{};
}

TensorList FactorStep::quotients(FunctionRef<TensorList(const TensorList&)> numerators,
                                 FunctionRef<TensorList(const AnyTensor&)> denominators,
                                 FunctionRef<TensorList()> magnitudes) const {
  TensorList tops = numerators(gradients);
  const TensorList bottoms = denominators(results[0]);
  const TensorList sizes = [&] {
    const NoGrad untracked;
    return magnitudes();
  }();
  if (!ties.direction.has_value()) {
    for (std::size_t i = 0; i < tops.size(); ++i) tops[i] = without_noise(tops[i], sizes[i]) / bottoms[i];
    return tops;
  }

  const TensorList steps = denominators(ties.direction);
  const TensorList first = slopes.empty() ? TensorList() : numerators(slopes[0]);
  const TensorList second = slopes.size() < 2 ? TensorList() : numerators(slopes[1]);
  for (std::size_t i = 0; i < tops.size(); ++i) {
    const AnyTensor step = where(steps[i] == 0, 1, steps[i]);
    AnyTensor limit = first.empty() ? zeros_like(tops[i]) : first[i] / step;
    if (!second.empty()) limit = limit - bottoms[i] * second[i] / (2 * step * step);

    // The limit is taken where it explains the numerator to within rounding. Otherwise the loss does depend on the
    // choice of vectors, and the quotient is as large as it seems. A gradient of zeros, from which a derivative in
    // forward mode starts, explains anything, and so takes the limit only for values that are equal but for rounding.
    const AnyTensor takes_limit = unrecorded([&] {
      const AnyTensor largest = per_matrix(max(abs(results[0]), -1));
      const AnyTensor gap = abs(bottoms[i]);
      const AnyTensor error = abs(tops[i] - bottoms[i] * limit);
      const double near = nearness(ties.epsilon);
      const AnyTensor if_equal = (gap <= rounding_gap(ties.epsilon) * largest) & (error <= near * sizes[i]);
      const AnyTensor if_near = (gap <= near * largest) & (error < 8 * ties.epsilon * sizes[i]);
      return (if_equal | if_near) & (steps[i] != 0);
    });
    tops[i] = where(takes_limit, limit, without_noise(tops[i], sizes[i]) / where(takes_limit, 1, bottoms[i]));
  }
  return tops;
}

bool FactorStep::has_only_values() const {
  if (recording_enabled() || !slopes.empty()) return false;
  return std::none_of(gradients.begin() + 1, gradients.end(),
                      [](const AnyTensor& gradient) { return any(gradient != 0).item<bool>(); });
}

TensorList record_factors(const TensorList& results, const AnyTensor& a, FactorRule rule, Ties ties) {
  Factorization factorization = {.slots = {}, .rule = rule, .ties = std::move(ties)};
  TensorList vectors;
  std::int64_t start = 0;
  for (const AnyTensor& result : results) {
    vectors.push_back(packed(result));
    factorization.slots.push_back({result.shape(), result.kind() == Complex, start, vectors.back().size()});
    start += vectors.back().size();
  }

  AnyTensor all = detail::cat(vectors, 0);
  const bool is_tied = factorization.ties.direction.has_value();
  if (is_tied) {
    const AnyTensor* const inputs[] = {&a};
    all = attach_record(std::move(all), inputs, make_ref<TiedRecord>(factorization), Keeps::result);
  } else {
    all = record(std::move(all), {&a}, Keeps::result, [factorization](const Backward& step) {
      return factorization.rule(factorization.step_for(step.result, step.gradient));
    });
  }
  // A loss of the values alone has no quotients.
  const AnyTensor for_vectors = is_tied ? needing_curvature(all) : all;
  TensorList tracked;
  for (const Slot& slot : factorization.slots) {
    tracked.push_back(unpacked(tracked.empty() ? all : for_vectors, slot).clone());
  }
  return tracked;
}

AnyTensor gaps_between(const AnyTensor& values) {
  const AnyTensor gaps = as_row(values) - as_column(values);
  return where(diagonal_mask(gaps), 1, gaps);
}

AnyTensor off_diagonal(const AnyTensor& x) { return where(diagonal_mask(x), 0, x); }

AnyTensor column_norms(const AnyTensor& x) { return norm(abs(x), -2); }

}  // namespace kiln::detail::matrices
