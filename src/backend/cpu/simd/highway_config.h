// Chooses the Highway targets. It must be included before any Highway header that depends on them.
#pragma once

// Each target costs build time and library size, so only those that the kernels gain from are compiled. SVE is left out
// because its vectors have no compile-time size, and so cannot form the arrays that the interpreter and matmul keep in
// registers.
#ifndef KILN_X86_TARGETS  // The build option KILN_FEW_TARGETS narrows them.
#define KILN_X86_TARGETS (HWY_AVX3 | HWY_AVX2 | HWY_SSE4)
#endif
#define HWY_DISABLED_TARGETS (~(KILN_X86_TARGETS | HWY_NEON | HWY_EMU128 | HWY_SCALAR))

// Put this before a loop whose output either is one of its inputs or overlaps none of them. The compiler then
// vectorizes the loop without a run-time check for aliasing.
#ifdef __clang__
#define KILN_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define KILN_INDEPENDENT _Pragma("GCC ivdep")
#endif

// Put this before a loop over an array of vectors, which can stay in registers only if every index is a constant.
#define KILN_UNROLLED _Pragma("GCC unroll 16")
