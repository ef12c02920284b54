// Transforms with vectors within each line, for long lines and for lengths with a large prime factor.
#include <algorithm>
#include <optional>

#include "backend/cpu/fft/bluestein.h"
#include "backend/cpu/fft/four_step.h"
#include "backend/cpu/fft/plan.h"
#include "backend/cpu/parallel/scratch.h"
#include "backend/cpu/parallel/thread_pool.h"

namespace kiln::detail::cpu {
namespace {

/// Copies a matrix of numbers of `Parts` parts to its transpose. Its rows are `from_stride` numbers apart.
template <int Parts, class T>
void transpose_numbers(const T* from, std::int64_t from_stride, std::int64_t rows, std::int64_t columns, T* to,
                       std::int64_t to_stride) {
  constexpr std::int64_t tile = 64;
  for (std::int64_t first = 0; first < columns; first += tile) {
    for (std::int64_t row = 0; row < rows; ++row) {
      for (std::int64_t column = first; column < std::min(first + tile, columns); ++column) {
        std::copy_n(from + Parts * (row * from_stride + column), Parts, to + Parts * (column * to_stride + row));
      }
    }
  }
}

template <class T>
class RowPlan final : public FftPlan {
 public:
  explicit RowPlan(const Fft& problem)
      : kernels_(fft_kernels<T>()), length_(complex_length(problem)), twiddles_(untangling_twiddles<T>(problem)) {
    if (has_small_factors(length_)) {
      four_step_.emplace(length_);
    } else {
      bluestein_.emplace(length_, is_odd_real(problem) ? length_ / 2 + 1 : length_);
    }
  }

  std::int64_t bytes() const override {
    return table_bytes(twiddles_) + (four_step_ ? four_step_->bytes() : bluestein_->bytes());
  }

  void run(const Fft& problem, const std::byte* x, std::byte* out) const override {
    // Columns are copied to rows and back, enough at a time to use whole cache lines.
    const std::int64_t inner = problem.dims.inner;
    const std::int64_t group = std::min<std::int64_t>(inner, 8);
    const std::int64_t groups = ceil_div(inner, group);
    const bool from_real = problem.kind == FftKind::real_forward;
    const bool to_real = problem.kind == FftKind::real_inverse;
    const std::int64_t from_parts = from_real ? 1 : 2;
    const std::int64_t to_parts = to_real ? 1 : 2;
    const std::int64_t from_size = from_parts * problem.input_length();
    const std::int64_t to_size = to_parts * problem.output_length();

    const auto transform_groups = [&](std::int64_t begin, std::int64_t end) {
      const Scratch<T> workspace(four_step_ ? four_step_->workspace_size() : bluestein_->workspace_size());
      const Scratch<T> widened(is_odd_real(problem) ? 2 * length_ : 0);
      const Scratch<T> inputs(inner > 1 ? group * from_size : 0);
      const Scratch<T> outputs(inner > 1 ? group * to_size : 0);
      for (std::int64_t index = begin; index < end; ++index) {
        const std::int64_t first = index % groups * group;
        const T* from = reinterpret_cast<const T*>(x) + index / groups * inner * from_size + first * from_parts;
        T* to = reinterpret_cast<T*>(out) + index / groups * inner * to_size + first * to_parts;
        if (inner == 1) {
          transform(problem, from, to, widened.data(), workspace.data());
          continue;
        }
        const std::int64_t width = std::min(group, inner - first);
        (from_real ? transpose_numbers<1, T> : transpose_numbers<2, T>)(from, inner, problem.input_length(), width,
                                                                        inputs.data(), problem.input_length());
        for (std::int64_t i = 0; i < width; ++i) {
          transform(problem, &inputs[i * from_size], &outputs[i * to_size], widened.data(), workspace.data());
        }
        (to_real ? transpose_numbers<1, T> : transpose_numbers<2, T>)(outputs.data(), problem.output_length(), width,
                                                                      problem.output_length(), to, inner);
      }
    };
    const std::int64_t count = problem.dims.outer * groups;
    if (length_ >= long_fft_row && count < std::int64_t{4} * thread_count()) return transform_groups(0, count);
    parallel_ranges(count, ceil_div(elementwise_grain / 2, group * length_), transform_groups);
  }

 private:
  void transform_complex(const T* x, PartFactors<T> before, PartFactors<T> after, T* out, T* workspace) const {
    four_step_ ? four_step_->run(x, before, after, out, workspace) : bluestein_->run(x, before, after, out, workspace);
  }

  /// All entries but the edges.
  void untangle(const T* x, PartFactors<T> factors, T* out) const {
    parallel_ranges(length_ / 2, long_fft_row / 4, [&](std::int64_t begin, std::int64_t end) {
      kernels_.untangle_row(x, parts_of(twiddles_), length_, factors, begin + 1, end + 1, out);
    });
  }

  /// `row` has room for a real signal of odd length as complex numbers.
  void transform(const Fft& problem, const T* x, T* out, T* row, T* workspace) const {
    const auto factor = static_cast<T>(problem.scale);
    const auto edge = static_cast<T>(problem.edge_weight);
    const bool is_halved = !twiddles_.empty();
    if (!is_real_transform(problem.kind)) {
      const bool is_inverse = problem.kind == FftKind::inverse;
      transform_complex(x, PartFactors<T>::of(1, is_inverse), PartFactors<T>::of(factor, is_inverse), out, workspace);
    } else if (problem.kind == FftKind::real_forward && is_halved) {
      transform_complex(x, {}, {}, out, workspace);
      untangle(out, PartFactors<T>::of(factor / 2, false), out);
      out[2 * length_] = (out[0] - out[1]) * factor * edge;
      out[0] = (out[0] + out[1]) * factor * edge;
      out[1] = out[2 * length_ + 1] = 0;
    } else if (is_halved) {
      untangle(x, PartFactors<T>::of(factor, true), out);
      out[0] = (x[0] * factor + x[2 * length_] * factor) * edge;
      out[1] = (x[0] * factor - x[2 * length_] * factor) * edge;
      transform_complex(out, {}, {}, out, workspace);
    } else if (problem.kind == FftKind::real_forward) {
      transform_odd(x, factor, out, row, workspace);
      out[0] *= edge;
      out[1] = 0;
    } else {
      invert_odd(x, factor, edge, out, row, workspace);
    }
  }

  /// The half spectrum of a real signal of odd length. `out` may be `row`.
  void transform_odd(const T* x, T factor, T* out, T* row, T* workspace) const {
    if (four_step_) return four_step_->run_real(x, factor, out, workspace);
    for (std::int64_t j = 0; j < length_; ++j) {
      row[2 * j] = x[j];
      row[2 * j + 1] = 0;
    }
    bluestein_->run(row, {}, PartFactors<T>::of(factor, false), out, workspace);
  }

  /// The real part of a spectrum less its imaginary part is the Hartley transform, which is real and its own inverse.
  void invert_odd(const T* x, T factor, T edge, T* out, T* row, T* workspace) const {
    const auto to_hartley = [&](const T* half_spectrum, T scale) {
      out[0] = half_spectrum[0] * scale;
      for (std::int64_t k = 1; 2 * k < length_; ++k) {
        const T real = half_spectrum[2 * k] * scale;
        const T imaginary = half_spectrum[2 * k + 1] * scale;
        out[k] = real - imaginary;
        out[length_ - k] = real + imaginary;
      }
    };
    to_hartley(x, factor);
    out[0] *= edge;
    transform_odd(out, 1, row, row, workspace);
    to_hartley(row, 1);
  }

  const FftKernels<T>& kernels_;
  std::int64_t length_;
  PoolVector<std::complex<T>> twiddles_;
  /// One of these has a value.
  std::optional<FourStep<T>> four_step_;
  std::optional<Bluestein<T>> bluestein_;
};

}  // namespace

template <class T>
Ref<const FftPlan> make_row_plan(const Fft& problem) {
  return make_ref<RowPlan<T>>(problem);
}

template Ref<const FftPlan> make_row_plan<float>(const Fft& problem);
template Ref<const FftPlan> make_row_plan<double>(const Fft& problem);

}  // namespace kiln::detail::cpu
