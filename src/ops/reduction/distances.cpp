// The distances between two sets of points. The differences fuse into their reduction. They are also taken a few rows
// at a time, so that memory stays bounded where a long formula or a device does write them out.
#include "kiln/distances.h"

#include <algorithm>
#include <cmath>

#include "autodiff/graph.h"
#include "core/same_device.h"
#include "kiln/joining.h"
#include "ops/checks.h"
#include "ops/elementwise/non_finite.h"
#include "ops/operators.h"
#include "ops/reduction/statistic.h"

namespace kiln::detail {
namespace {

/// A block of rows has at most this many differences, unless one row has more.
constexpr std::int64_t differences_per_block = std::int64_t{1} << 21;

/// The shape of the distances. Throws `ShapeError`.
Shape shape_of_distances(const AnyTensor& a, const AnyTensor& b) {
  for (const AnyTensor* points : {&a, &b})
    require_rank("cdist", *points, 2, max_rank, "cdist needs points of shape [..., count, coordinates]");
  Shape rows = a.shape();
  Shape columns = b.shape();
  rows[-1] = 1;
  columns[-1] = std::exchange(columns[-2], 1);
  const std::optional<Shape> shape = broadcast_shapes(rows, columns);
  if (a.dim(-1) != b.dim(-1) || !shape) {
    fail<ShapeError>("cdist: {} and {}: the last sizes must be equal, and the axes before the last two broadcast",
                     a.shape(), b.shape());
  }
  checked_count("cdist", *shape);
  return *shape;
}

/// Whether the square of any difference of such coordinates is zero or a normal number, and no sum of them overflows.
bool has_moderate_coordinates(const AnyTensor& x) {
  return x.dtype() == DType::f64 ? is_known_within(x, 0x1p-450, 0x1p450) : is_known_within(x, 0x1p-38, 0x1p38);
}

/// How the differences of two sets of points, [..., n, m, d], become distances and gradients.
struct Metric {
  AnyTensor distances(const AnyTensor& differences) const {
    return is_plain_euclidean ? sqrt(sum(square(differences), -1)) : norm(differences, -1, {.p = p});
  }

  /// The gradient of the differences, from the distances and their own gradient, which are [..., n, m, 1].
  AnyTensor gradient(const AnyTensor& differences, const AnyTensor& distances, const AnyTensor& g) const {
    if (is_plain_euclidean) return differences * norm_slope(g, distances, 2);
    if (p == 1) return sign(differences) * g;
    if (!std::isinf(p)) return norm_slope(differences, distances, p) * g;
    const AnyTensor is_largest = abs(differences) == distances;
    return where(is_largest, sign(differences), 0) * (g / maximum(sum(is_largest, -1, keepdim), 1).to(g.dtype()));
  }

  double p;
  /// Whether `p` is 2, and the squares need no protection from overflow and underflow.
  bool is_plain_euclidean;
  std::int64_t rows_per_block;
};

AnyTensor differences_of_rows(const AnyTensor& a, const AnyTensor& b) { return a.unsqueeze(-2) - b.unsqueeze(-3); }

void differentiate_distances(const JointBackward& step, const Metric& metric, const AnyTensor& a, const AnyTensor& b) {
  const TensorList rows = detail::split(a, metric.rows_per_block, -2);
  const TensorList distances = detail::split(step.result.unsqueeze(-1), metric.rows_per_block, -3);
  const TensorList gradients = detail::split(step.gradient.unsqueeze(-1), metric.rows_per_block, -3);
  TensorList of_a;
  AnyTensor of_b;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const AnyTensor terms = metric.gradient(differences_of_rows(rows[i], b), distances[i], gradients[i]);
    if (step.wants(0)) of_a.push_back(sum(terms, -2).eval());
    if (step.wants(1)) of_b = (i == 0 ? -sum(terms, -3) : of_b - sum(terms, -3)).eval();
  }
  if (step.wants(0)) step.give(0, detail::cat(of_a, -2));
  if (step.wants(1)) step.give(1, of_b);
}

/// `cdist` of f32 or f64 points that leave room for one more axis. The result has `shape`.
AnyTensor pairwise_distances(const AnyTensor& a, const AnyTensor& b, const Shape& shape, double p) {
  const std::int64_t pairs_per_row = count_of(shape) / std::max<std::int64_t>(shape[-2], 1);
  const std::int64_t rows_per_block =
      differences_per_block / std::max<std::int64_t>(pairs_per_row, 1) / std::max<std::int64_t>(a.dim(-1), 1);
  const Metric metric = {p, p == 2 && has_moderate_coordinates(a) && has_moderate_coordinates(b),
                         std::max<std::int64_t>(rows_per_block, 1)};
  AnyTensor result = unrecorded([&] {
    TensorList blocks = detail::split(a, metric.rows_per_block, -2);
    for (AnyTensor& block : blocks) block = metric.distances(differences_of_rows(block, b)).eval();
    return blocks.size() == 1 ? blocks[0] : detail::cat(blocks, -2);
  });
  if (!is_tracked(a) && !is_tracked(b)) return result;
  return record_jointly(std::move(result), {&a, &b}, Keeps::result,
                        [metric, first = saved(a), second = saved(b)](const JointBackward& step) {
                          differentiate_distances(step, metric, first, second);
                        });
}

/// `points`, broadcast to the leading axes of `distances`, with all of those merged into one.
AnyTensor as_one_batch(const AnyTensor& points, Shape distances) {
  distances[-2] = points.dim(-2);
  distances[-1] = points.dim(-1);
  return points.expand(distances).flatten(0, -3);
}

}  // namespace

AnyTensor cdist(const AnyTensor& a, const AnyTensor& b, const NormOptions& options) {
  if (!(options.p >= 0)) fail<ValueError>("cdist: p is {}, but must be at least 0", options.p);
  const Shape shape = shape_of_distances(a, b);
  check_same_device("cdist", a.device(), b.device());
  if (shape.rank() == max_rank)
    return detail::cdist(as_one_batch(a, shape), as_one_batch(b, shape), options).reshape(shape);
  const DType dtype = promoted_dtype("cdist", a.dtype(), b.dtype());
  const DType wide = arithmetic_dtype(dtype);
  // Every point is read many times, so pending ones are computed first.
  return in_dtype(pairwise_distances(in_dtype(a, wide).eval(), in_dtype(b, wide).eval(), shape, options.p), dtype);
}

}  // namespace kiln::detail
