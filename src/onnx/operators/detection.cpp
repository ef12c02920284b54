// Choosing among detected boxes. Each choice depends on those before it, so it is made on the host.
#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>
#include <vector>

#include "kiln/arithmetic.h"
#include "kiln/comparison.h"
#include "kiln/creation.h"
#include "kiln/indexing.h"
#include "kiln/joining.h"
#include "kiln/vision.h"
#include "onnx/operators/families.h"
#include "onnx/runtime/call.h"

namespace kiln::onnx {
namespace {

/// Boxes of four numbers, each as its lower and then its upper corner.
AnyTensor ordered_box_corners(const AnyTensor& boxes, bool is_by_centre) {
  const AnyTensor first = boxes.narrow(2, 0, 2);
  const AnyTensor second = boxes.narrow(2, 2, 2);
  if (is_by_centre) return cat({first - second / 2, first + second / 2}, 2);
  return cat({minimum(first, second), maximum(first, second)}, 2);
}

/// The best boxes among `candidates` that no better one suppresses, of which at most `most` are wanted.
Integers unsuppressed_boxes(const AnyTensor& boxes, std::span<const float> scores, Integers candidates,
                            std::int64_t most, double threshold) {
  const auto is_better = [&](std::int64_t a, std::int64_t b) {
    const auto rank = [&](std::int64_t box) {
      const float score = scores[static_cast<std::size_t>(box)];
      return std::pair(std::isnan(score) ? std::numeric_limits<float>::infinity() : -score, box);
    };
    return rank(a) < rank(b);
  };
  // A box is only suppressed by better ones, so the worse ones are looked at only if too few are kept.
  const std::int64_t count = std::ssize(candidates);
  for (std::int64_t tried = std::min(count, 2 * std::min(most, count));; tried = std::min(count, 4 * tried)) {
    std::ranges::partial_sort(candidates, candidates.begin() + tried, is_better);
    const AnyTensor best = host_vector(std::span(candidates.begin(), candidates.begin() + tried));
    const AnyTensor equal_scores = zeros({tried}, {.dtype = DType::f32, .device = Device::cpu()});
    const AnyTensor kept = take(best, 0, nms(take(boxes, 0, best), equal_scores, threshold));
    if (kept.size() >= most || tried == count) return kept.slice(Range{0, most}).to_vector<std::int64_t>();
  }
}

Outputs run_non_max_suppression(const Call& c) {
  const auto on_host = [&](std::size_t index) { return c[index].detach().to(DType::f32).to(Device::cpu()); };
  const AnyTensor boxes = on_host(0);
  const AnyTensor scores = on_host(1);
  if (scores.rank() != 3 || boxes.shape() != Shape{scores.dim(0), scores.dim(2), 4}) {
    fail<ShapeError>("boxes {} and scores {}: they must be [batch, count, 4] and [batch, classes, count]",
                     boxes.shape(), scores.shape());
  }
  const std::int64_t most = c.has(2) ? c.integer(2) : 0;
  const double overlap = c.has(3) ? c.number(3) : 0;
  if (!(overlap >= 0 && overlap <= 1)) fail<ValueError>("iou_threshold is {}, and must be from 0 to 1", overlap);
  // An overlap that rounds to the threshold as a float is not above it.
  const double threshold = (overlap + std::nextafter(static_cast<float>(overlap), 1.0F)) / 2;
  const bool has_least_score = c.has(4);
  const double least_score = has_least_score ? c.number(4) : 0;
  const AnyTensor corners = ordered_box_corners(boxes, c.attributes.flag("center_point_box"));

  Integers selected;
  const Buffer<const float> all_scores = scores.buffer<const float>();
  const auto count = static_cast<std::size_t>(scores.dim(2));
  for (std::size_t row = 0; most > 0 && row * count < all_scores.size(); ++row) {
    const std::span<const float> row_scores(all_scores.data() + row * count, count);
    Integers candidates;
    // A score that equals the threshold is dropped, as in ONNX's reference implementation.
    for (std::size_t box = 0; box < count; ++box) {
      if (!has_least_score || row_scores[box] > least_score) candidates.push_back(static_cast<std::int64_t>(box));
    }
    if (candidates.empty()) continue;
    const std::int64_t image = static_cast<std::int64_t>(row) / scores.dim(1);
    const std::int64_t label = static_cast<std::int64_t>(row) % scores.dim(1);
    for (const std::int64_t box :
         unsuppressed_boxes(corners.slice(image), row_scores, std::move(candidates), most, threshold))
      selected.insert(selected.end(), {image, label, box});
  }
  return host_vector(selected).reshape({selected.size() / 3, 3}).to(c.device());
}

constexpr Operator detection_table[] = {
    {"NonMaxSuppression", 10, run_non_max_suppression, "center_point_box", {2, 3, 4}},
};

}  // namespace

Family detection_operators() { return detection_table; }

}  // namespace kiln::onnx
