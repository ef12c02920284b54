// Searches for the cheapest order in which einsum can multiply its operands.
#include "patterns/contraction_order.h"

#include <bit>
#include <tuple>

namespace kiln::detail {
namespace {

/// The search over all orders takes 3^n steps.
constexpr std::size_t max_searched_operands = 8;

/// What a greedy step minimizes. Each has networks on which it does badly.
enum class GreedyMeasure : std::uint8_t { multiplications, product_size, memory_growth };

/// The cost of an order: the number of intermediates with too many axes for a tensor, then that of multiplications.
using ContractionCost = std::pair<int, double>;

struct ContractionPlan {
  PoolVector<std::pair<std::size_t, std::size_t>> pairs;
  ContractionCost cost = {0, 0};
};

class ContractionPlanner {
 public:
  ContractionPlanner(const PoolVector<LabelSet>& operands, const LabelSet& result, const LabelSizes& sizes)
      : labels_(operands), result_(result), sizes_(sizes) {
    LabelSet all;
    for (std::size_t i = 0; i < operands.size(); ++i) {
      waiting_.push_back(i);
      all |= operands[i];
    }
    for (std::size_t label = 0; label < label_count; ++label) {
      if (all[label]) used_.push_back(label);
    }
  }

  ContractionPlan plan(GreedyMeasure measure) {
    while (waiting_.size() > max_searched_operands) pair_greedily(measure);
    search();
    return plan_;
  }

 private:
  /// Bit `i` stands for `waiting_[i]`.
  using Subset = std::uint64_t;

  struct Choice {
    LabelSet labels;
    ContractionCost cost = {0, 0};
    Subset left = 0;
  };

  double volume(const LabelSet& labels) const {
    double product = 1;
    for (const std::size_t label : used_) {
      if (labels[label]) product *= static_cast<double>(sizes_[label]);
    }
    return product;
  }

  /// The labels of the product of `subset`, which are those that another operand or the result still needs.
  LabelSet labels_of(Subset subset) const {
    LabelSet inside;
    LabelSet outside = result_;
    for (std::size_t i = 0; i < waiting_.size(); ++i)
      ((subset >> i & 1) != 0 ? inside : outside) |= labels_[waiting_[i]];
    return inside & outside;
  }

  std::size_t add_pair(std::size_t left, std::size_t right, const LabelSet& labels) {
    plan_.pairs.emplace_back(left, right);
    plan_.cost.first += labels.count() > max_rank ? 1 : 0;
    plan_.cost.second += volume(labels_[left] | labels_[right]);
    labels_.push_back(labels);
    return labels_.size() - 1;
  }

  /// Takes the best pair by `measure`, if possible one that shares a label. Ties go to the fewest multiplications.
  void pair_greedily(GreedyMeasure measure) {
    std::tuple<bool, bool, double, double, std::size_t, std::size_t> best;
    for (std::size_t j = 1; j < waiting_.size(); ++j) {
      for (std::size_t i = 0; i < j; ++i) {
        const LabelSet& a = labels_[waiting_[i]];
        const LabelSet& b = labels_[waiting_[j]];
        const LabelSet product = labels_of(Subset{1} << i | Subset{1} << j);
        const double multiplications = volume(a | b);
        double score = measure == GreedyMeasure::multiplications ? multiplications : volume(product);
        if (measure == GreedyMeasure::memory_growth) score -= volume(a) + volume(b);
        const std::tuple candidate(product.count() > max_rank, (a & b).none(), score, multiplications, i, j);
        if (j == 1 || candidate < best) best = candidate;
      }
    }
    const auto [too_many_axes, is_outer, score, multiplications, i, j] = best;
    waiting_[i] = add_pair(waiting_[i], waiting_[j], labels_of(Subset{1} << i | Subset{1} << j));
    waiting_.erase(waiting_.begin() + static_cast<std::ptrdiff_t>(j));
  }

  /// Finds the best way to multiply each subset from the best ways for its parts.
  void search() {
    PoolVector<Choice> best(Subset{1} << waiting_.size());
    for (Subset subset = 1; subset < best.size(); ++subset) {
      Choice& choice = best[subset];
      choice.labels = labels_of(subset);
      const int too_many_axes = choice.labels.count() > max_rank ? 1 : 0;
      // The last operand is always on the right.
      const Subset others = subset ^ std::bit_floor(subset);
      for (Subset left = others; left != 0; left = (left - 1) & others) {
        const Choice& a = best[left];
        const Choice& b = best[subset ^ left];
        const std::pair cost(a.cost.first + b.cost.first + too_many_axes,
                             a.cost.second + b.cost.second + volume(a.labels | b.labels));
        if (choice.left != 0 && cost >= choice.cost) continue;
        choice.cost = cost;
        choice.left = left;
      }
    }
    add_pairs_of(best.size() - 1, best);
  }

  std::size_t add_pairs_of(Subset subset, const PoolVector<Choice>& best) {
    const Choice& choice = best[subset];
    if (choice.left == 0) return waiting_[static_cast<std::size_t>(std::countr_zero(subset))];
    const std::size_t left = add_pairs_of(choice.left, best);
    return add_pair(left, add_pairs_of(subset ^ choice.left, best), choice.labels);
  }

  /// The labels of the operands, and then those of the products so far.
  PoolVector<LabelSet> labels_;
  /// The indices in `labels_` of the tensors that have yet to be multiplied.
  PoolVector<std::size_t> waiting_;
  PoolVector<std::size_t> used_;
  const LabelSet& result_;
  const LabelSizes& sizes_;
  ContractionPlan plan_;
};

}  // namespace

PoolVector<std::pair<std::size_t, std::size_t>> contraction_order(const PoolVector<LabelSet>& operands,
                                                                  const LabelSet& result, const LabelSizes& sizes) {
  if (operands.size() == 2) return {{0, 1}};
  ContractionPlan best = ContractionPlanner(operands, result, sizes).plan(GreedyMeasure::memory_growth);
  if (operands.size() <= max_searched_operands) return best.pairs;
  for (const GreedyMeasure measure : {GreedyMeasure::product_size, GreedyMeasure::multiplications}) {
    ContractionPlan other = ContractionPlanner(operands, result, sizes).plan(measure);
    if (other.cost < best.cost) best = std::move(other);
  }
  return best.pairs;
}

}  // namespace kiln::detail
