// Checks the operands against the pattern, simplifies each on its own, and multiplies them in pairs.
#include "kiln/einsum.h"

#include <algorithm>

#include "ops/checks.h"
#include "ops/operators.h"
#include "patterns/contraction.h"
#include "patterns/pattern_cache.h"

namespace kiln::detail {
namespace {

/// A pattern with the sizes of its operands.
class Equation {
 public:
  Equation(const ParsedPattern& pattern, std::span<const AnyTensor> operands) : pattern_(pattern), operands_(operands) {
    if (std::cmp_not_equal(operands.size(), pattern.side_count - 1)) {
      fail<PatternError>("einsum: pattern \"{}\" is for {} operands, not {}", pattern.text, pattern.side_count - 1,
                         operands.size());
    }
    sizes.fill(1);
    int most_hidden = 0;
    for (std::size_t i = 0; i < operands.size(); ++i) {
      const PatternSide& side = pattern.sides[i];
      const int rank = operands[i].rank();
      if (!side.admits_rank(rank)) {
        reject(fmt::format("the rank of operand {} is {}, not {}{}{}", i, rank, side.least_rank(),
                           side.ellipsis == PatternSide::absent ? "" : " or more", einsum_spelling));
      }
      most_hidden = std::max(most_hidden, rank - side.least_rank());
      inputs.push_back(labels_of(side, rank - side.least_rank()));
      learn_sizes(inputs.back(), operands[i].shape());
    }
    const PatternSide& side = pattern.result();
    if (side.ellipsis != PatternSide::absent && side.least_rank() + most_hidden > max_rank) {
      reject(fmt::format("the result would have more than {} axes", max_rank));
    }
    result = labels_of(side, most_hidden);
  }

  LabelSizes sizes;
  PoolVector<Labels> inputs;
  Labels result;

 private:
  [[noreturn]] void reject(const std::string& reason) const {
    std::string shapes;
    for (const AnyTensor& operand : operands_)
      shapes.append(shapes.empty() ? "" : ", ").append(to_string(operand.shape()));
    fail<ShapeError>("einsum: {} by \"{}\": {}", shapes, pattern_.text, reason);
  }

  /// The axes of an ellipsis are labelled from the last back, as they broadcast.
  Labels labels_of(const PatternSide& side, int hidden) const {
    Labels labels;
    for (int term = side.first; term < side.end; ++term) {
      if (term != side.ellipsis) labels.push_back(pattern_.words[pattern_.terms[term].first].slot);
      for (int i = hidden - 1; term == side.ellipsis && i >= 0; --i) labels.push_back(max_pattern_words + i);
    }
    return labels;
  }

  void learn_sizes(const Labels& labels, const Shape& shape) {
    for (int axis = 0; axis < labels.rank(); ++axis) {
      const std::int64_t label = labels[axis];
      const std::string_view name = label < max_pattern_words ? pattern_.words[label].text : "an axis of ...";
      const std::int64_t first = shape[std::find(labels.begin(), labels.end(), label) - labels.begin()];
      if (shape[axis] != first) reject(fmt::format("the diagonal {} has sizes {} and {}", name, first, shape[axis]));
      std::int64_t& size = sizes[static_cast<std::size_t>(label)];
      if (size == 1) size = first;
      if (first != 1 && first != size) reject(fmt::format("{} has sizes {} and {}", name, size, first));
    }
  }

  const ParsedPattern& pattern_;
  std::span<const AnyTensor> operands_;
};

/// A view of `x` without repeated labels. It has no axis of size 1 either, which is all that broadcasting takes.
Labelled simplified(AnyTensor x, const Labels& labels) {
  Labels distinct;
  for (const std::int64_t label : labels) {
    const int axis = distinct.rank();
    const std::int64_t earlier = std::find(distinct.begin(), distinct.end(), label) - distinct.begin();
    if (x.dim(axis) == 1) {
      x = x.squeeze(axis);
    } else if (earlier < axis) {
      x = x.diagonal(0, earlier, axis).movedim(-1, earlier);
    } else {
      distinct.push_back(label);
    }
  }
  return {std::move(x), distinct};
}

/// `result` and the labels of all `terms` but two.
LabelSet still_needed(LabelSet result, const PoolVector<Labelled>& terms, std::size_t first, std::size_t second) {
  for (std::size_t i = 0; i < terms.size(); ++i) {
    if (i != first && i != second) result |= label_set(terms[i].labels);
  }
  return result;
}

}  // namespace

AnyTensor einsum(const ParsedPattern& pattern, std::span<const AnyTensor> operands) {
  const Equation equation(pattern, operands);
  DType dtype = operands.front().dtype();
  for (const AnyTensor& operand : operands) dtype = promoted_dtype("einsum", dtype, operand.dtype());

  PoolVector<Labelled> terms;
  terms.reserve(operands.size());
  for (std::size_t i = 0; i < operands.size(); ++i) terms.push_back(simplified(operands[i], equation.inputs[i]));
  const LabelSet result = label_set(equation.result);
  PoolVector<LabelSet> labels;
  for (std::size_t i = 0; i < terms.size(); ++i) {
    terms[i].tensor = in_dtype(terms[i].tensor, arithmetic_dtype(dtype));
    terms[i] = summed_to(terms[i], still_needed(result, terms, i, i));
    labels.push_back(label_set(terms[i].labels));
  }
  for (const auto& [left, right] : contraction_order(labels, result, equation.sizes)) {
    terms.push_back(contracted(terms[left], terms[right], still_needed(result, terms, left, right), equation.result));
    terms[left] = terms[right] = {};
  }
  return arranged(terms.back(), equation.result).to(dtype);
}

AnyTensor einsum(std::string_view text, std::span<const AnyTensor> operands) {
  return einsum(*cached_pattern(text, PatternUse::einsum), operands);
}

}  // namespace kiln::detail
