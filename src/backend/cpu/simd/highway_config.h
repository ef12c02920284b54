// Chooses the Highway targets. It comes before every Highway header that depends on them.
#pragma once

// Each target costs build time and library size, so only those that the kernels gain from are compiled. SVE is left
// out because its vectors have no size, and so cannot form the arrays that the interpreter and matmul keep in
// registers.
#ifdef KILN_FEW_TARGETS
#define HWY_DISABLED_TARGETS (~(HWY_AVX2 | HWY_NEON | HWY_EMU128 | HWY_SCALAR))
#else
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_SSE4 | HWY_NEON | HWY_EMU128 | HWY_SCALAR))
#endif

// Put before a loop whose output is either one of its inputs or apart from them all, to vectorize it without a check.
#ifdef __clang__
#define KILN_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define KILN_INDEPENDENT _Pragma("GCC ivdep")
#endif

// Put before a loop over an array of vectors, which can stay in registers only if every index is a constant.
#define KILN_UNROLLED _Pragma("GCC unroll 16")
