// The sines and cosines of rotary position embeddings, and the rotation of a row.
#include "backend/cpu/attention/rope_kernels.h"

#include <cmath>
#include <cstdint>
#include <numbers>

#include "backend/cpu/simd/highway_config.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/attention/rope_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/loops-inl.h"
#include "backend/cpu/simd/math/trigonometric-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {
namespace {

HWY_FLATTEN void tabulate_rotations(double position, const double* turns, std::int64_t pairs, float scale,
                                    float* cosines, float* sines) {
  // Whole turns are removed in f64, since they would use up the few digits of an f32. The angles wait in `sines`.
  for (std::int64_t i = 0; i < pairs; ++i) {
    const double all = position * turns[i];
    sines[i] = static_cast<float>((all - std::rint(all)) * (2 * std::numbers::pi));
  }
  for_each_vector<float>(pairs, [&](std::int64_t i, auto part) HWY_ATTR {
    const Floats angles = part.read(sines + i);
    part.write(Cos::apply(angles) * splat(scale), cosines + i);
    part.write(Sin::apply(angles) * splat(scale), sines + i);
  });
}

template <bool Neighbours>
void rotate_pairs(const float* x, const float* cosines, const float* sines, std::int64_t pairs, float* out) {
  KILN_INDEPENDENT
  for (std::int64_t i = 0; i < pairs; ++i) {
    const std::int64_t first = Neighbours ? 2 * i : i;
    const std::int64_t second = Neighbours ? 2 * i + 1 : pairs + i;
    const float a = x[first];
    const float b = x[second];
    out[first] = a * cosines[i] - b * sines[i];
    out[second] = b * cosines[i] + a * sines[i];
  }
}

RopeKernels choose_rope_kernels(bool neighbours) {
  return {tabulate_rotations, neighbours ? rotate_pairs<true> : rotate_pairs<false>};
}

}  // namespace
}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln::detail::cpu {

HWY_EXPORT(choose_rope_kernels);

RopeKernels rope_kernels(bool neighbours) { return HWY_DYNAMIC_DISPATCH(choose_rope_kernels)(neighbours); }

}  // namespace kiln::detail::cpu
#endif
