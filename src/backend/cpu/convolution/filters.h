// Packs a convolution's weight. A *panel* holds the filters of a few vectors of output channels, as a matrix
// [phases, input channels, the phase's taps] by [output channels].
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "backend/cpu/convolution/direct_problem.h"
#include "backend/cpu/matmul/packed_weight.h"
#include "backend/cpu/parallel/scratch.h"
#include "backend/program.h"
#include "core/function_ref.h"

namespace kiln::detail::cpu {

/// Writes the filter of one output channel, numbered across all groups, in the order of a panel's rows.
template <class T>
void copy_filter(const DirectProblem& problem, const T* weight, std::int64_t channel, T* to);

/// Packs the panel of `channels` output channels of one group from `channel` on. Its rows have `width` elements, a
/// whole number of vectors, and those past the last channel repeat that channel.
template <class T>
void pack_filters(const DirectProblem& problem, const T* weight, std::int64_t channel, std::int64_t channels,
                  std::int64_t width, T* panel);

/// Rounds a panel to bf16, with one row for each tap of each pair of input channels.
void pair_filters(const DirectProblem& problem, const float* panel, std::int64_t width, float* pairs);

/// All the panels of a weight. They are kept from call to call if the weight does not change. Otherwise they are packed
/// for this call if several regions read each, or else only when they are used, so that they never leave the cache.
template <class T>
class FilterPanels {
 public:
  /// Each panel has `width` channels and `size` elements. `pack(channel, channels, panel)` writes one.
  using Pack = FunctionRef<void(std::int64_t, std::int64_t, T*)>;
  FilterPanels(const DirectProblem& problem, const Array& weight, Packing packing, std::int64_t width,
               std::int64_t size, bool is_reused, Pack pack);

  /// The elements that each thread needs for `get`.
  std::int64_t scratch_size() const { return panels_ != nullptr ? 0 : size_; }

  /// The panel with `index` among those of all groups. `pack` must be as for the constructor.
  const T* get(std::int64_t index, T* scratch, Pack pack) const;

  /// The `length` elements to prefetch while as many are read at `offset` in the panel with `index`. It
  /// is null if there is nothing.
  const T* to_prefetch(std::int64_t index, std::int64_t offset, std::int64_t length) const;

 private:
  void pack_one(std::int64_t index, T* to, Pack pack) const;

  const DirectProblem& shape_;
  const T* weight_;
  std::int64_t width_;
  std::int64_t size_;
  std::int64_t group_panels_;
  std::shared_ptr<const std::byte> kept_;
  Scratch<T> packed_{0};
  const T* panels_ = nullptr;
};

extern template class FilterPanels<float>;
extern template class FilterPanels<double>;

}  // namespace kiln::detail::cpu
