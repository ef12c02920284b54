// The prelude that precedes the text of every kernel.
#include "backend/gpu/dialect.h"

#include "backend/gpu/driver.h"

namespace kiln::detail::gpu {
namespace {

constexpr const char* languages = R"(
#ifdef __OPENCL_VERSION__
#pragma OPENCL FP_CONTRACT OFF
typedef char i8; typedef long i64; typedef ulong u64;
#define KERNEL __kernel __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1)))
#define FUNCTION static inline
#define GLOBAL __global
#define CONSTANT __constant
#define SHARED __local
#define ALIGNED(bytes) __attribute__((aligned(bytes)))
#define BARRIER barrier(CLK_LOCAL_MEM_FENCE)
#define LOCAL_ID ((int)get_local_id(0))
#define GROUP_ID ((i64)get_group_id(0))
#define f32_bits(x) as_uint(x)
#define f32_of_bits(x) as_float((uint)(x))
#define f64_bits(x) as_ulong(x)
#define f64_of_bits(x) as_double((ulong)(x))
#define high_product(a, b) mul_hi(a, b)
FUNCTION float from_f16(ushort x) { return vload_half(0, (const half*)&x); }
FUNCTION ushort to_f16(float x) { ushort bits; vstore_half_rte(x, 0, (half*)&bits); return bits; }
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef double f64; typedef double wide;
#else
typedef float wide;
#endif
#else
typedef signed char i8; typedef long long i64; typedef unsigned long long u64;
typedef double f64; typedef double wide;
#define KERNEL extern "C" __global__ __launch_bounds__(GROUP_SIZE)
#define FUNCTION static __device__ __forceinline__
#define GLOBAL
#define CONSTANT static __device__ const
#define SHARED __shared__
#define ALIGNED(bytes) __align__(bytes)
#define BARRIER __syncthreads()
#define LOCAL_ID ((int)threadIdx.x)
#define GROUP_ID ((i64)blockIdx.x)
#define f32_bits(x) __float_as_uint(x)
#define f32_of_bits(x) __uint_as_float((unsigned)(x))
#define f64_bits(x) ((u64)__double_as_longlong(x))
#define f64_of_bits(x) __longlong_as_double((i64)(x))
#define high_product(a, b) __umulhi(a, b)
FUNCTION float from_f16(unsigned short x) { float y; asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x)); return y; }
FUNCTION unsigned short to_f16(float x) { unsigned short y; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y; }
#endif
)";

// A team is a power of two of a group's threads that share one task. Its members are adjacent, or else spaced so that
// adjacent threads have adjacent tasks. TEAM_REDUCE gives every member the reduction of their values, in an order that
// the size of the team decides. All threads of the group must reach it.
constexpr const char* common = R"(
typedef unsigned char u8; typedef short i16; typedef unsigned short u16; typedef int i32; typedef unsigned u32;
typedef float f32;
#define THREAD_ID (GROUP_ID * GROUP_SIZE + LOCAL_ID)
#define UNROLLED _Pragma("unroll")
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define PLUS(a, b) ((a) + (b))
#define LARGER(a, b) ((a) > (b) || (a) != (a) ? (a) : (b))
#define SMALLER(a, b) ((a) < (b) || (a) != (a) ? (a) : (b))
FUNCTION f32 from_bf16(u16 x) { return f32_of_bits((u32)x << 16); }
FUNCTION u16 to_bf16(f32 x) {
  const u32 bits = f32_bits(x);
  return (u16)((x != x ? bits | 0x400000u : bits + 0x7FFFu + (bits >> 16 & 1u)) >> 16);
}
#define JOIN_TEAM \
  const int teams = GROUP_SIZE / (int)team; \
  const int member = spaced ? LOCAL_ID / teams : LOCAL_ID % (int)team; \
  const int spacing = spaced ? teams : 1; \
  const i64 task = GROUP_ID * teams + (spaced ? LOCAL_ID % teams : LOCAL_ID / (int)team)
#define TEAM_REDUCE(memory, value, COMBINE) \
  memory[LOCAL_ID] = value; \
  BARRIER; \
  for (int reach = (int)team / 2; reach > 0; reach /= 2) { \
    if (member < reach) memory[LOCAL_ID] = COMBINE(memory[LOCAL_ID], memory[LOCAL_ID + reach * spacing]); \
    BARRIER; \
  } \
  value = memory[LOCAL_ID - member * spacing]; \
  BARRIER
)";

}  // namespace

std::string dialect_prelude() {
  return std::string("#define GROUP_SIZE ").append(std::to_string(group_size)).append(languages).append(common);
}

const char* type_name(DType dtype) {
  switch (dtype) {
    case DType::f32:
      return "f32";
    case DType::f64:
      return "f64";
    case DType::i64:
      return "i64";
    case DType::i32:
      return "i32";
    case DType::i16:
      return "i16";
    case DType::i8:
      return "i8";
    case DType::u64:
      return "u64";
    case DType::u32:
      return "u32";
    case DType::u16:
    case DType::f16:
    case DType::bf16:
      return "u16";
    default:
      return "u8";
  }
}

}  // namespace kiln::detail::gpu
