// Non-maximum suppression. Each decision depends on all before it, so it runs on the host. A tree of bounding boxes
// leads each kept box to those that it touches, which spares the comparison of all pairs.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include <vector>

#include "core/fail.h"
#include "core/same_device.h"
#include "kiln/native.h"
#include "kiln/vision.h"
#include "platform/floating_point_mode.h"

namespace kiln::detail {
namespace {

struct Rectangle {
  double area() const { return (right - left) * (bottom - top); }

  /// The area of the intersection, which is zero if they do not overlap.
  double shared_area(const Rectangle& other) const {
    const double width = std::min(right, other.right) - std::max(left, other.left);
    const double height = std::min(bottom, other.bottom) - std::max(top, other.top);
    return width > 0 && height > 0 ? width * height : 0;
  }

  /// A rectangle that is empty or not finite has no overlap ratio above zero with any other.
  bool is_proper() const { return left < right && top < bottom && std::isfinite(area()); }

  double left;
  double top;
  double right;
  double bottom;
};

struct Detection {
  Rectangle box;
  std::size_t index;
};

/// Node n has the children 2n + 1 and 2n + 2, which hold the halves of its detections.
class DetectionTree {
 public:
  explicit DetectionTree(PoolVector<Detection> detections) : detections_(std::move(detections)) {
    if (!detections_.empty()) build(0, detections_);
  }

  /// Calls `visit` for every detection that overlaps `box`, and some that do not.
  template <class Visit>
  void for_each_near(const Rectangle& box, const Visit& visit) const {
    if (!detections_.empty()) search(0, detections_, box, visit);
  }

 private:
  static constexpr std::size_t leaf_size = 16;

  void build(std::size_t node, std::span<Detection> held) {
    Rectangle all = held[0].box;
    for (const auto& [box, index] : held) {
      all = {std::min(all.left, box.left), std::min(all.top, box.top), std::max(all.right, box.right),
             std::max(all.bottom, box.bottom)};
    }
    bounds_.resize(std::max(bounds_.size(), node + 1));
    bounds_[node] = all;
    if (held.size() <= leaf_size) return;

    const auto centre = [is_wide = all.right - all.left > all.bottom - all.top](const Detection& one) {
      return is_wide ? one.box.left + one.box.right : one.box.top + one.box.bottom;
    };
    std::ranges::nth_element(held, held.begin() + std::ssize(held) / 2, {}, centre);
    build(2 * node + 1, held.first(held.size() / 2));
    build(2 * node + 2, held.subspan(held.size() / 2));
  }

  template <class Visit>
  void search(std::size_t node, std::span<const Detection> held, const Rectangle& box, const Visit& visit) const {
    if (bounds_[node].shared_area(box) == 0) return;
    if (held.size() <= leaf_size) {
      for (const Detection& one : held) visit(one);
      return;
    }
    search(2 * node + 1, held.first(held.size() / 2), box, visit);
    search(2 * node + 2, held.subspan(held.size() / 2), box, visit);
  }

  PoolVector<Detection> detections_;
  PoolVector<Rectangle> bounds_;
};

PoolVector<std::size_t> by_falling_score(const std::vector<double>& scores) {
  PoolVector<std::size_t> order(scores.size());
  std::iota(order.begin(), order.end(), std::size_t{0});
  std::stable_sort(order.begin(), order.end(), [&](std::size_t a, std::size_t b) {
    return scores[a] > scores[b] || (std::isnan(scores[a]) && !std::isnan(scores[b]));
  });
  return order;
}

}  // namespace

AnyTensor nms(const AnyTensor& boxes, const AnyTensor& scores, double iou_threshold) {
  const DefaultFloatingPointMode mode;
  if (scores.rank() != 1 || boxes.shape() != Shape{scores.size(), 4}) {
    fail<ShapeError>("nms: boxes {} and scores {}: they must be [count, 4] and [count]", boxes.shape(), scores.shape());
  }
  if (std::isnan(iou_threshold) || iou_threshold < 0 || iou_threshold > 1) {
    fail<ValueError>("nms: the threshold {} is not from 0 to 1", iou_threshold);
  }
  check_same_device("nms", boxes.device(), scores.device());
  const std::vector<double> corners = boxes.to_vector<double>();
  const auto box_at = [&](std::size_t i) {
    return Rectangle{corners[4 * i], corners[4 * i + 1], corners[4 * i + 2], corners[4 * i + 3]};
  };
  const PoolVector<std::size_t> order = by_falling_score(scores.to_vector<double>());
  PoolVector<Detection> proper;
  for (std::size_t i = 0; i < order.size(); ++i) {
    if (box_at(i).is_proper()) proper.push_back({box_at(i), i});
  }
  const DetectionTree tree(std::move(proper));

  PoolVector<bool> is_dropped(order.size());
  PoolVector<std::int64_t> kept;
  for (const std::size_t index : order) {
    if (is_dropped[index]) continue;
    kept.push_back(static_cast<std::int64_t>(index));
    const Rectangle box = box_at(index);
    if (!box.is_proper()) continue;
    tree.for_each_near(box, [&](const Detection& other) {
      const double shared = box.shared_area(other.box);
      if (shared / (box.area() + other.box.area() - shared) > iou_threshold) is_dropped[other.index] = true;
    });
  }
  return untyped(from_span(kept, {kept.size()})).to(boxes.device());
}

}  // namespace kiln::detail
