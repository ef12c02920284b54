// rearrange, reduce and repeat. Each splits the input into the axes that the pattern's words stand for.
#include "kiln/rearrange.h"

#include <algorithm>
#include <array>

#include "core/fail.h"
#include "ops/operators.h"
#include "patterns/pattern_cache.h"
#include "patterns/pattern_solver.h"
#include "patterns/regroup.h"

namespace kiln::detail {
namespace {

/// The axis that a word stands for, or one of those of an ellipsis.
struct WordAxis {
  /// The same axis has the same id on both sides of the arrow.
  int id;
  std::int64_t size;
};

using WordAxes = PoolVector<WordAxis>;

int position_among(const WordAxes& axes, const WordAxis& axis) {
  const auto found = std::ranges::find(axes, axis.id, &WordAxis::id);
  return found == axes.end() ? -1 : static_cast<int>(found - axes.begin());
}

/// Those of `axes` that are, or are not, among `others`.
WordAxes axes_among(const WordAxes& axes, const WordAxes& others, bool present) {
  WordAxes chosen = axes;
  std::erase_if(chosen, [&](const WordAxis& axis) { return (position_among(others, axis) >= 0) != present; });
  return chosen;
}

WordAxes axes_of_both(WordAxes first, const WordAxes& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// A pattern with the sizes of one input. Axes of size 1 are left out of the lists, since they move no element.
class Rearrangement {
 public:
  Rearrangement(const ParsedPattern& pattern, const Shape& input, const Bindings& bindings)
      : pattern_(pattern), input_(input), solver_(pattern, input) {
    if (!solver_.run(bindings)) fail<ShapeError>("{}: {}", name_of(pattern.use), solver_.explanation());
    read_side(pattern.input(), from);
    result = read_side(pattern.result(), to);
    checked_count(name_of(pattern.use), result);
  }

  template <class E>
  [[noreturn]] void reject(const std::string& reason) const {
    fail<E>("{}: {} by \"{}\": {}", name_of(pattern_.use), input_, pattern_.text, reason);
  }

  /// The product of the sizes.
  std::int64_t count(const WordAxes& axes) const {
    if (std::ranges::count(axes, 0, &WordAxis::size) > 0) return 0;
    std::int64_t product = 1;
    for (const WordAxis& axis : axes) {
      if (__builtin_mul_overflow(product, axis.size, &product)) reject<ShapeError>("a size overflows 64 bits");
    }
    return product;
  }

  WordAxes from;
  WordAxes to;
  Shape result;

 private:
  /// Lists the axes of `side`, and gives its shape.
  Shape read_side(const PatternSide& side, WordAxes& axes) const {
    Shape shape;
    const auto add_size = [&](std::int64_t size) {
      if (shape.rank() == max_rank) reject<ShapeError>(fmt::format("a tensor has at most {} axes", max_rank));
      shape.push_back(size);
    };
    for (int term = side.first; term < side.end; ++term) {
      WordAxes own;
      for (int word = pattern_.terms[term].first; word < pattern_.terms[term].end; ++word)
        read_word(word, shape.rank(), own);
      if (term != side.ellipsis) add_size(count(own));
      for (const WordAxis& axis : own) {
        if (term == side.ellipsis) add_size(axis.size);
        if (axis.size != 1) axes.push_back(axis);
      }
    }
    return shape;
  }

  /// `axis` is that of the word's term.
  void read_word(int index, int axis, WordAxes& axes) const {
    const PatternWord& word = pattern_.words[index];
    const PatternSolution& solution = solver_.solution();
    switch (word.type) {
      case PatternWord::Type::name:
        if (solution.sizes[word.slot] < 0) {
          reject<ShapeError>(
              fmt::format(R"(the new axis {0} has no size; bind it, as in {{{{"{0}", 2}}}})", word.text));
        }
        axes.push_back({word.slot, solution.sizes[word.slot]});
        break;
      case PatternWord::Type::integer:
        axes.push_back({index, word.value});
        break;
      case PatternWord::Type::any:
        axes.push_back({index, input_[axis]});
        break;
      case PatternWord::Type::ellipsis:
        for (int i = 0; i < solution.ellipsis.rank(); ++i)
          axes.push_back({max_pattern_words + i, solution.ellipsis[i]});
        break;
    }
  }

  const ParsedPattern& pattern_;
  const Shape& input_;
  PatternSolver solver_;
};

/// `x`, whose axes split into `from`, with those in the order of `to` and merged to `shape`.
AnyTensor reordered(const AnyTensor& x, const WordAxes& from, const WordAxes& to, const Shape& shape) {
  if (x.size() == 0) return x.reshape(shape);
  PoolVector<AxisFactor> factors;
  for (const WordAxis& axis : from) factors.push_back({axis.size, position_among(to, axis)});
  return regrouped(x, std::move(factors), shape);
}

/// The new axes start as one broadcast axis in front.
AnyTensor repeat_by(const Rearrangement& plan, const AnyTensor& x) {
  if (count_of(plan.result) == 0) return x.flatten().narrow(0, 0, 0).reshape(plan.result).clone();
  const WordAxes added = axes_among(plan.to, plan.from, false);
  const AnyTensor source = x.rank() == max_rank ? x.flatten(0, 1) : x;
  Shape repeated = {plan.count(added)};
  for (const std::int64_t size : source.shape()) repeated.push_back(size);
  return reordered(source.expand(repeated), axes_of_both(added, plan.from), plan.to, plan.result).clone();
}

AnyTensor reduce_by(const Rearrangement& plan, const AnyTensor& x, Reduction reduction) {
  constexpr std::array reductions = {ReduceOp::sum, ReduceOp::mean, ReduceOp::prod, ReduceOp::max, ReduceOp::min};
  const auto index = static_cast<std::size_t>(reduction);
  if (index >= reductions.size()) plan.reject<ValueError>(fmt::format("{} is no Reduction", index));
  const ReduceOp reduce_op = reductions[index];
  if (reduce_op == ReduceOp::mean && x.kind() == Int)
    plan.reject<TypeError>("the mean needs a Float tensor; convert with to");
  if (x.kind() == Complex && (reduce_op == ReduceOp::max || reduce_op == ReduceOp::min))
    plan.reject<TypeError>("complex numbers have no order; take abs(z), real(z) or imag(z)");
  const WordAxes dropped = axes_among(plan.from, plan.to, false);
  if ((reduce_op == ReduceOp::max || reduce_op == ReduceOp::min) && plan.count(dropped) == 0) {
    plan.reject<ShapeError>("the reduced axes have no elements to choose from");
  }

  // Splitting alone is a view, so the input is read once and only the smaller result is reordered.
  if (x.size() > 0 && std::cmp_less_equal(plan.from.size(), max_rank)) {
    Shape split;
    Axes axes;
    for (const WordAxis& axis : plan.from) {
      if (position_among(dropped, axis) >= 0) axes.push_back(split.rank());
      split.push_back(axis.size);
    }
    const AnyTensor reduced = reduce(reduce_op, x.reshape(split), &axes, false);
    return reordered(reduced, axes_among(plan.from, plan.to, true), plan.to, plan.result).clone();
  }
  const Shape rows = {count_of(plan.result), plan.count(dropped)};
  const Axes along_rows = {1};
  return reduce(reduce_op, reordered(x, plan.from, axes_of_both(plan.to, dropped), rows), &along_rows, false)
      .reshape(plan.result);
}

}  // namespace

AnyTensor apply_pattern(const ParsedPattern& pattern, const AnyTensor& x, const Bindings& bindings,
                        Reduction reduction) {
  const Rearrangement plan(pattern, x.shape(), bindings);
  if (pattern.use == PatternUse::reduce) return reduce_by(plan, x, reduction);
  if (pattern.use == PatternUse::repeat) return plain(repeat_by(plan, x));
  return reordered(x, plan.from, plan.to, plan.result);
}

AnyTensor apply_pattern(PatternUse use, std::string_view text, const AnyTensor& x, const Bindings& bindings,
                        Reduction reduction) {
  return apply_pattern(*cached_pattern(text, use), x, bindings, reduction);
}

}  // namespace kiln::detail
