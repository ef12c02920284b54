#include "platform/processor.h"

#include <sched.h>
#include <unistd.h>
#if defined(__x86_64__) || defined(__i386__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

#include <algorithm>
#include <cstddef>
#include <thread>

#include "platform/linux/control_group.h"

namespace kiln::detail {

CpuSet cpu_affinity() {
  CpuSet cpus;
  cpu_set_t allowed = {};
  if (::sched_getaffinity(0, sizeof allowed, &allowed) != 0) return cpus;
  for (std::size_t i = 0; i < cpus.size(); ++i) cpus[i] = CPU_ISSET(i, &allowed) != 0;
  return cpus;
}

int usable_cpu_count() {
  auto allowed = static_cast<std::int64_t>(cpu_affinity().count());
  if (allowed == 0) allowed = std::max(std::thread::hardware_concurrency(), 1U);
  return static_cast<int>(std::min(allowed, ControlGroups().cpus()));
}

std::int64_t level2_cache_bytes() {
#ifdef _SC_LEVEL2_CACHE_SIZE
  return ::sysconf(_SC_LEVEL2_CACHE_SIZE);
#else
  return 0;
#endif
}

bool has_cpu_feature([[maybe_unused]] CpuFeature feature) {
#if defined(__x86_64__) || defined(__i386__)
  if (feature == CpuFeature::arm_dot_product) return false;
  unsigned a = 0;
  unsigned b = 0;
  unsigned c = 0;
  unsigned d = 0;
  __get_cpuid_count(7, feature == CpuFeature::avx512_vnni ? 0 : 1, &a, &b, &c, &d);
  if (feature == CpuFeature::avx512_vnni) return (c & bit_AVX512VNNI) != 0;
  if (feature == CpuFeature::avx_vnni) return (a & bit_AVXVNNI) != 0;
  const bool has_bf16 = (a & bit_AVX512BF16) != 0;
  __get_cpuid(0, &a, &b, &c, &d);
  return has_bf16 && b == signature_AMD_ebx;
#elif defined(__aarch64__)
  if (feature == CpuFeature::fast_bf16_dot) return (::getauxval(AT_HWCAP2) & HWCAP2_BF16) != 0;
  return feature == CpuFeature::arm_dot_product && (::getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#else
  return false;
#endif
}

}  // namespace kiln::detail
