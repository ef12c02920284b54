// Transforms with one line in each lane, for short rows and for axes other than the last.
#include <algorithm>

#include "backend/cpu/fft/fft_kernels.h"
#include "backend/cpu/fft/plan.h"
#include "backend/cpu/parallel/scratch.h"
#include "backend/cpu/parallel/thread_pool.h"

namespace kiln::detail::cpu {
namespace {

template <class T>
class BatchPlan final : public FftPlan {
 public:
  explicit BatchPlan(const Fft& problem)
      : kernels_(fft_kernels<T>()), passes_(complex_length(problem)), twiddles_(untangling_twiddles<T>(problem)) {}

  std::int64_t bytes() const override { return passes_.bytes() + table_bytes(twiddles_); }

  void run(const Fft& problem, const std::byte* x, std::byte* out) const override {
    const std::int64_t lanes = kernels_.lanes;
    const std::int64_t inner = problem.dims.inner;
    const bool has_rows = inner == 1;
    // Columns are copied several panels at a time, which uses adjacent cache lines, while those panels fit in L2.
    const std::int64_t group = has_rows ? 1 : std::clamp<std::int64_t>(4096 / passes_.length, 1, 4);
    const std::int64_t lines = has_rows ? problem.dims.outer : inner;
    const std::int64_t groups = ceil_div(lines, group * lanes);
    const std::int64_t panel = 2 * lanes * (passes_.length + 1);
    const Side from = side(problem.input_length(), problem.kind == FftKind::real_forward, inner);
    const Side to = side(problem.output_length(), problem.kind == FftKind::real_inverse, inner);

    const auto transform_groups = [&](std::int64_t begin, std::int64_t end) {
      const Scratch<T> panels((group + 1) * panel);
      for (std::int64_t index = begin; index < end; ++index) {
        const std::int64_t block = index / groups;
        const std::int64_t first = index % groups * group * lanes;
        const std::int64_t width = std::min(group * lanes, lines - first);
        // Each result takes the place of the panel before it.
        T* work = panels.data() + panel;
        if (is_odd_real(problem)) std::fill_n(work, group * panel, T{0});
        from.load(reinterpret_cast<const T*>(x) + block * from.block_stride + first * from.line_stride,
                  {width, from.length, from.stride, from.step, panel}, work);
        for (std::int64_t i = 0; i * lanes < width; ++i) transform(problem, work + i * panel, work + (i - 1) * panel);
        to.store(panels.data(), {width, to.length, to.stride, to.step, panel},
                 reinterpret_cast<T*>(out) + block * to.block_stride + first * to.line_stride);
      }
    };
    const std::int64_t blocks = has_rows ? 1 : problem.dims.outer;
    parallel_ranges(blocks * groups, ceil_div(elementwise_grain, group * panel), transform_groups);
  }

 private:
  /// How the input or the output is copied. Distances count real numbers.
  struct Side {
    typename FftKernels<T>::Copy load;
    typename FftKernels<T>::Copy store;
    std::int64_t length;
    std::int64_t stride;
    std::int64_t step;
    std::int64_t line_stride;
    std::int64_t block_stride;
  };

  Side side(std::int64_t length, bool is_real, std::int64_t inner) const {
    const std::int64_t parts = is_real ? 1 : 2;
    const std::int64_t reals = parts * length;
    const std::int64_t lanes = kernels_.lanes;
    // A real signal of odd length skips the imaginary parts of a panel.
    const std::int64_t step = is_real && length % 2 == 1 ? 2 * lanes : lanes;
    if (inner == 1) return {kernels_.load_rows, kernels_.store_rows, reals, reals, step, reals, 0};
    return {is_real ? kernels_.load_real_columns : kernels_.load_complex_columns,
            is_real ? kernels_.store_real_columns : kernels_.store_complex_columns,
            length,
            parts * inner,
            parts * step,
            parts,
            reals * inner};
  }

  /// Makes entry `k` of a half spectrum real, and weights it.
  void weigh_edge(T* panel, std::int64_t k, T weight) const {
    const std::int64_t lanes = kernels_.lanes;
    T* entry = panel + 2 * lanes * k;
    std::fill_n(entry + lanes, lanes, T{0});
    scale(entry, 1, PartFactors<T>::of(weight, false));
  }

  void scale(T* panel, std::int64_t length, PartFactors<T> factors) const {
    if (!factors.is_identity()) kernels_.scale(panel, length, factors);
  }

  void transform(const Fft& problem, T* work, T* out) const {
    const std::int64_t length = passes_.length;
    const auto factor = static_cast<T>(problem.scale);
    const auto edge = static_cast<T>(problem.edge_weight);
    const bool is_halved = !twiddles_.empty();
    if (problem.kind == FftKind::inverse) scale(work, length, PartFactors<T>::of(1, true));
    if (problem.kind == FftKind::real_inverse && is_halved) {
      weigh_edge(work, 0, edge);
      weigh_edge(work, length, edge);
      kernels_.untangle_panel(work, parts_of(twiddles_), length, PartFactors<T>::of(factor, true));
    } else if (problem.kind == FftKind::real_inverse) {
      // A term and its missing conjugate add up to twice its real part.
      weigh_edge(work, 0, edge / 2);
      scale(work, length / 2 + 1, PartFactors<T>::of(2 * factor, true));
    }

    kernels_.transform(passes_, work, out);

    if (problem.kind == FftKind::real_inverse) return;
    if (is_halved) {
      std::copy_n(out, 2 * kernels_.lanes, out + 2 * kernels_.lanes * length);
      kernels_.untangle_panel(out, parts_of(twiddles_), length, PartFactors<T>::of(factor / 2, false));
      weigh_edge(out, length, edge);
    } else {
      scale(out, problem.output_length(), PartFactors<T>::of(factor, problem.kind == FftKind::inverse));
    }
    if (problem.kind == FftKind::real_forward) weigh_edge(out, 0, edge);
  }

  const FftKernels<T>& kernels_;
  ButterflyPasses<T> passes_;
  PoolVector<std::complex<T>> twiddles_;
};

}  // namespace

template <class T>
Ref<const FftPlan> make_batch_plan(const Fft& problem) {
  return make_ref<BatchPlan<T>>(problem);
}

template Ref<const FftPlan> make_batch_plan<float>(const Fft& problem);
template Ref<const FftPlan> make_batch_plan<double>(const Fft& problem);

}  // namespace kiln::detail::cpu
