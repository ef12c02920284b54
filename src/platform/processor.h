// Which CPUs the process may use, and what they have.
#pragma once

#include <bitset>
#include <cstdint>

namespace kiln::detail {

/// One bit for each CPU of the machine.
using CpuSet = std::bitset<1024>;

/// The CPUs on which this thread may run. The set is empty if the system does not say.
CpuSet cpu_affinity();

/// How many CPUs the process can keep busy, given its affinity and its container's quota. The count is at least 1.
int usable_cpu_count();

/// The size of one core's L2 cache. It is not positive if the system does not say.
std::int64_t level2_cache_bytes();

/// The instructions for dot products, which Highway 1.0 does not detect.
enum class CpuFeature : std::uint8_t {
  avx_vnni,
  avx512_vnni,
  arm_dot_product,
  /// Arm's `bfdot`, or AMD's `vdpbf16ps`. Intel's gives only half as many products in a cycle as its f32 FMA does.
  fast_bf16_dot,
};

bool has_cpu_feature(CpuFeature feature);

}  // namespace kiln::detail
