#include "fusion/property/random_graph.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string_view>
#include <utility>

#include "core/shape/layout.h"
#include "fusion/property/dice.h"
#include "kiln/kiln.h"
#include "support/data.h"

namespace kiln::test {
namespace {

class GraphAuthor {
 public:
  GraphAuthor(const GraphSettings& settings, bool evaluates_each_step, std::string& listing)
      : settings_(settings), evaluates_each_step_(evaluates_each_step), listing_(listing), dice_(settings.seed) {}

  std::vector<AnyTensor> run() && {
    const Shape shape = dice_.shape(settings_.size);
    for (int inputs = dice_.one_of({1, 2}); inputs > 0; --inputs) add("input", input(shape));
    for (int steps = dice_.one_of({3, 6, 10, 20}); steps > 0; --steps) add_step();
    std::vector<AnyTensor> results = {nodes_.back()};
    if (nodes_.back().requires_grad()) {
      const Gradients gradients = backward(nodes_.back(), elements(nodes_.back().shape(), nodes_.back().dtype()));
      for (const Node& leaf : leaves_) {
        if (gradients.contains(leaf)) results.emplace_back(gradients[leaf]);
      }
    }
    // Whether a tensor is still referred to decides what is kept, and whose memory is taken over.
    const int percent = dice_.one_of({0, 0, 30, 100});
    for (const Node& node : nodes_) {
      if (dice_.percent(percent)) results.emplace_back(node);
    }
    nodes_.clear();
    leaves_.clear();
    if (dice_.percent(25)) std::ranges::reverse(results);
    for (const AnyTensor& result : results) result.eval();
    return results;
  }

 private:
  using Node = Tensor<dynamic>;

  template <class T>
  T step(const T& x) const {
    return evaluates_each_step_ ? x.eval() : x;
  }

  void add(std::string_view name, const Node& node) {
    listing_ += fmt::format("%{} = {} : {} [{}]\n", nodes_.size(), name, to_string(node.dtype()),
                            fmt::join(node.shape(), ", "));
    nodes_.push_back(step(node));
  }

  /// Mostly moderate numbers. In some tensors they are so large that sums overflow, or a few are not finite.
  Node elements(const Shape& shape, DType dtype) {
    static const Values stock = uniform(1 << 17, 1, -2, 2);
    const std::int64_t count = element_count(shape);
    Values values;
    while (std::ssize(values) < count) {
      const auto first = stock.begin() + dice_.below(1 << 16);
      values.insert(values.end(), first, first + std::min<std::int64_t>(count - std::ssize(values), 1 << 16));
    }
    const int style = dice_.below(12);
    const double huge = dtype == DType::f64 ? 1.5e308 : 3e38;
    for (int i = 0; style < 2 && i < 3; ++i) {
      const std::int64_t at = dice_.between(0, count - 1);
      for (std::int64_t k = 0; k < std::min<std::int64_t>(count - at, style == 0 ? 4 : 1); ++k) {
        values[static_cast<std::size_t>(at + k)] =
            style == 0 ? (k < 2 ? huge : -huge) : dice_.one_of({inf, -inf, not_a_number});
      }
    }
    return floats(values, shape, dtype);
  }

  Node input(const Shape& shape) {
    const Node x = elements(shape, dice_.dtype(Float));
    return settings_.has_gradients ? leaves_.emplace_back(x.require_grad()) : x;
  }

  /// Mostly one of the latest nodes, so that chains grow long.
  std::size_t any_node() {
    const std::int64_t last = std::ssize(nodes_) - 1;
    return static_cast<std::size_t>(
        dice_.between(std::max<std::int64_t>(last - dice_.one_of({0, 0, 1, 3, 99}), 0), last));
  }

  void add_step() {
    const std::size_t index = any_node();
    const Node x = nodes_[index];
    const std::string name = fmt::format("%{}", index);
    const int choice = dice_.below(100);
    if (choice < 32 && x.rank() > 0) return add_reduction(name, x);
    if (choice < 68) return add_binary(name, x);
    if (choice < 71 && x.rank() > 1 && x.dim(-1) <= 64) {
      return add("product of " + name, matmul(x, input({x.dim(-1), x.dim(-1)}).to(x.dtype())));
    }
    if (choice < 82) return add_unary(name, x);
    if (choice < 94 && x.rank() > 0) return add_view(name, x);
    if (settings_.has_gradients || dice_.percent(30)) {
      listing_ += "evaluate " + name + "\n";
      x.eval();
    } else {
      write(any_node(), x);
    }
  }

  void add_reduction(const std::string& name, const Node& x) {
    Axes axes = {dice_.percent(60) ? x.rank() - 1 : dice_.below(x.rank())};
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (axis != axes[0] && dice_.percent(15)) axes.push_back(axis);
    }
    const int kind = dice_.below(16);
    if (kind == 8 || kind == 9) axes = {axes[0]};
    Node result = reduced(kind, x, axes);
    if (axes.rank() == 1 && dice_.percent(20)) result = result.squeeze(axes[0]);
    add(fmt::format("reduction {} of {} over [{}]", kind, name, fmt::join(axes, ", ")), result);
    if (result.rank() == x.rank() && dice_.percent(50)) combine(name, x, nodes_.size() - 1);
  }

  Node reduced(int kind, const Node& x, const Axes& axes) {
    const auto as_floats = [&](const auto& result) -> Node { return step(result).template to<Float>(x.dtype()); };
    const auto integers = [&] {
      return step(step(step(tanh(x)) * 100).to<Int>(dice_.one_of({DType::i8, DType::i32, DType::i64})));
    };
    // clang-format off
    switch (kind) {
      case 0: case 1: case 2: return sum(x, axes, keepdim);
      case 3: case 4: return mean(x, axes, keepdim);
      case 5: return max(x, axes, keepdim);
      case 6: return min(x, axes, keepdim);
      case 7: return prod(step(step(x / 64) + 1), axes, keepdim);
      case 8: return as_floats(argmax(x, axes[0], keepdim));
      case 9: return as_floats(argmin(x, axes[0], keepdim));
      case 10: return as_floats(dice_.percent(50) ? any(step(x > 1.9), axes, keepdim) : all(step(x < 1.9), axes, keepdim));
      case 11: return as_floats(sum(step(x > 0), axes, keepdim));
      case 12: return as_floats(sum(integers(), axes, keepdim));
      case 13: return as_floats(max(integers(), axes, keepdim));
      case 14: return var(x, axes, keepdim);
      default: return logsumexp(x, axes, keepdim);
    }
    // clang-format on
  }

  void add_binary(const std::string& name, const Node& x) {
    std::size_t other = any_node();
    for (int attempt = 0; attempt < 3 && other + 1 == nodes_.size(); ++attempt) other = any_node();
    const std::optional<Shape> common = detail::broadcast_shapes(x.shape(), nodes_[other].shape());
    if (!common || element_count(*common) > 4 * settings_.size) {
      other = nodes_.size();
      add("input", input(dice_.part_of(x.shape())));
    }
    combine(name, x, other);
  }

  void combine(const std::string& name, const Node& x, std::size_t other) {
    const Node y = nodes_[other];
    const int kind = dice_.below(7);
    const auto combined = [&]() -> Node {
      if (kind < 2) return x - y;
      if (kind < 4) return y * x;
      if (kind == 4) return x / step(step(abs(y)) + 1);
      return kind == 5 ? maximum(x, y) : where(step(x > y), y, step(x + y));
    };
    add(fmt::format("binary {} of {}, %{}", kind, name, other), combined());
  }

  void add_unary(const std::string& name, const Node& x) {
    const int kind = dice_.below(6);
    const auto changed = [&]() -> Node {
      if (kind == 0) return x.to(dice_.dtype(Float));
      if (kind == 1) return tanh(x);
      if (kind == 2) return exp(step(-step(abs(x))));
      if (kind == 3) return rsqrt(step(step(square(x)) + 0.5));
      return kind == 4 ? x * 0.75 : x.clone();
    };
    add(fmt::format("unary {} of {}", kind, name), changed());
  }

  void add_view(const std::string& name, const Node& x) {
    const int kind = dice_.below(7);
    const int axis = dice_.below(x.rank());
    const std::int64_t size = x.dim(axis);
    const auto viewed = [&]() -> Node {
      if (kind == 0) return x.permute(dice_.permutation(x.rank()));
      if (kind == 1) return x.flip(axis);
      if (kind == 2) return x.reshape(dice_.factors(x.size()));
      if (kind == 3) return x.narrow(axis, size > 1 ? dice_.below(2) : 0, std::max<std::int64_t>(size - 1, 1));
      if (kind == 4) return x.swap_dims(0, axis).slice(Range{.step = 2}).swap_dims(0, axis);
      if (x.rank() > 4 || x.size() > settings_.size) return x.narrow(axis, size / 2, 1).expand(x.shape());
      Shape repeated = x.unsqueeze(axis + kind - 5).shape();
      repeated[axis + kind - 5] = dice_.one_of({1, 3});
      return x.unsqueeze(axis + kind - 5).expand(repeated);
    };
    add(fmt::format("view {} of {} along {}", kind, name, axis), viewed());
  }

  /// Changes a tensor that pending reductions may read, if possible by one of their results.
  void write(std::size_t index, const Node& value) {
    const Node target = nodes_[index];
    if (detail::Layout{target.shape(), target.strides()}.overlaps_itself()) return;
    listing_ += fmt::format("write to %{}\n", index);
    if (detail::broadcast_shapes(target.shape(), value.shape()) == target.shape()) {
      if (dice_.percent(50)) {
        target.assign(value);
      } else {
        target -= step(value.to(target.dtype()));
      }
    } else {
      (target.rank() > 0 ? target.narrow(0, 0, 1) : target).fill(0.5);
    }
    step(target);
  }

  const GraphSettings& settings_;
  bool evaluates_each_step_;
  std::string& listing_;
  model::Dice dice_;
  std::vector<Node> nodes_;
  std::vector<Node> leaves_;
};

}  // namespace

std::vector<AnyTensor> run_random_graph(const GraphSettings& settings, bool evaluates_each_step, std::string& listing) {
  return GraphAuthor(settings, evaluates_each_step, listing).run();
}

}  // namespace kiln::test
