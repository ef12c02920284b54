// Copies the input that one region reads into a padded patch. A patch replaces im2col: it is about the size of that
// input, and offset tables say what each position and each tap reads. Each thread has its own.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "backend/cpu/convolution/direct_kernels.h"
#include "backend/cpu/convolution/direct_problem.h"
#include "backend/cpu/convolution/patch_kernels.h"
#include "backend/cpu/convolution/regions.h"
#include "core/function_ref.h"
#include "core/memory/allocator.h"
#include "core/storage/block.h"

namespace kiln::detail::cpu {

/// Where the pixels of one channel go in a patch.
class PatchLayout {
 public:
  /// A pixel takes `unit` elements. If `run_length` is above 1, `positions` lists only the first of each so many in a
  /// row, and the others read the pixels that follow, whatever the stride.
  PatchLayout(const DirectProblem& problem, std::int64_t unit, std::int64_t run_length)
      : shape_(problem), unit_(unit), run_length_(run_length) {}

  /// What a move has changed. Each implies those before it.
  enum Change : std::uint8_t { offset, sources, padding, everything };
  Change move_to(const OutputRegion& region);

  const OutputRegion& region() const { return region_; }
  /// The number of pixels.
  std::int64_t size() const { return size_; }
  /// The offset in the input that `copies` are relative to.
  std::int64_t input_offset() const { return region_.first[0] * shape_.axes[0].input_stride; }
  /// These two count the patch's pixels, and not its elements.
  std::span<const Rectangle> copies() const { return copies_; }
  std::span<const PixelRun> gaps() const { return gaps_; }
  /// The offset of each position, in row-major order, and that of each tap of each phase in turn.
  Offsets positions() const { return positions_; }
  Offsets taps() const { return taps_; }

 private:
  void list_copies();
  PoolVector<PixelRun> find_gaps() const;
  void list_offsets();

  const DirectProblem& shape_;
  std::int64_t unit_;
  std::int64_t run_length_;
  OutputRegion region_ = {};
  std::int64_t size_ = 0;
  std::array<std::int64_t, batched_rank> pitch_ = {0, 0, 0, 1};
  PoolVector<Rectangle> copies_;
  PoolVector<PixelRun> gaps_;
  PoolVector<std::int64_t> positions_;
  PoolVector<std::int64_t> taps_;
};

/// A patch with one plane for each channel, or for each pair of channels that are rounded to bf16.
template <class T>
class Patch {
 public:
  Patch(const DirectProblem& problem, std::int64_t channels, std::int64_t run_length, bool pairs_channels = false)
      : shape_(problem),
        layout_(problem, 1, run_length),
        channels_(channels),
        run_length_(run_length),
        pairs_channels_(pairs_channels) {}

  void move_to(const OutputRegion& region);

  /// Copies the region's input for `channels` channels from `channel` on, and returns the patch's data.
  const T* load(const T* input, std::int64_t channel, std::int64_t channels);

  Offsets positions() const { return layout_.positions(); }
  /// The offset of each tap of each plane, as [phases, planes, the phase's taps].
  Offsets taps() const { return taps_; }
  /// The runs, for results whose images are `image_stride` apart. That may depend only on the region's size.
  std::span<const OutputRun> runs(std::int64_t image_stride);

  /// The loaded channels rounded to bf16, with each two neighbours in a row of positions as one position. The last of
  /// an odd row is paired with an arbitrary value.
  struct PairedPositions {
    const T* elements;
    Offsets positions;
  };
  PairedPositions pair_positions(std::int64_t channels);

 private:
  void copy_planes(const T* from, std::int64_t channels, T* to) const;

  PatchKernels<T> kernels_ = patch_kernels<T>();
  const DirectProblem& shape_;
  PatchLayout layout_;
  std::int64_t channels_;
  std::int64_t run_length_;
  bool pairs_channels_;
  std::int64_t plane_stride_ = 0;
  Memory elements_;
  PoolVector<std::int64_t> taps_;
  PoolVector<OutputRun> runs_;
  Memory pairs_;
  PoolVector<std::int64_t> paired_positions_;
};

extern template class Patch<float>;
extern template class Patch<double>;

/// A patch of f32 in which each pixel is one vector of channels.
class VectorPatch {
 public:
  VectorPatch(const DirectProblem& problem, float padding)
      : shape_(problem), layout_(problem, kernels_.lanes, 1), padding_(padding) {}

  void move_to(const OutputRegion& region);

  /// Copies the region's input for at most one vector of channels from `channel` on, and returns the patch's data.
  const float* load(const float* input, std::int64_t channel, std::int64_t channels);

  Offsets positions() const { return layout_.positions(); }
  Offsets taps() const { return layout_.taps(); }

  /// Regions for which such a patch and its sums stay in the inner caches.
  static OutputRegions regions_of(const DirectProblem& problem);

  /// Calls `parallel_shares` for `count` tasks that together load all patches of `problem`.
  static void share_out(const DirectProblem& problem, std::int64_t count,
                        FunctionRef<void(std::int64_t, std::int64_t)> task);

  /// Whether `channels` fill enough of their vectors.
  static bool suits(std::int64_t channels);

 private:
  PatchKernels<float> kernels_ = patch_kernels<float>();
  const DirectProblem& shape_;
  PatchLayout layout_;
  float padding_;
  Memory elements_;
  PoolVector<PixelRun> runs_;
  PoolVector<std::int64_t> slots_;
};

}  // namespace kiln::detail::cpu
