// One launch of the CPU back end with all of its memory, which is run both by compiled code and by the interpreter.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "backend/program.h"
#include "backend/reduction_dims.h"

namespace kiln::test::jit {

using Bytes = std::vector<std::byte>;

inline constexpr std::array plain_dtypes = {DType::f32, DType::f64, DType::f16,    DType::bf16, DType::i64,
                                            DType::i32, DType::i16, DType::i8,     DType::u8,   DType::u16,
                                            DType::u32, DType::u64, DType::boolean};

/// The elements at which operations on `dtype`, and casts from it, change their behaviour.
const Bytes& edge_elements(DType dtype);

/// Whether a program may apply `op` to operands of `dtype`. Loads, constants and casts are left out.
bool applies_to(detail::Op op, DType dtype);

/// Whether one instruction can convert between these dtypes.
bool is_direct_cast(DType from, DType to);

/// Whether `op` must never have a zero as its second operand.
bool divides_integers(detail::Op op, DType dtype);

struct Launch {
  /// Memory that holds one operand, or an input and the output that replaces it.
  struct Region {
    DType dtype;
    Bytes bytes;
  };

  explicit Launch(const Shape& shape) : program(shape), out_layout(detail::row_major(shape)) {}

  /// These two return the index of the new region.
  std::size_t add_region(DType dtype, Bytes bytes);
  std::size_t add_blank_region(DType dtype, std::int64_t count);

  detail::ValueId load(DType dtype, const detail::Layout& layout, Bytes bytes);
  void add_side_output(detail::ValueId value, std::size_t region);

  /// It has no addresses.
  detail::BoundProgram program;
  std::vector<Region> regions;
  std::vector<std::size_t> input_regions;
  std::vector<std::size_t> side_regions;
  std::size_t out_region = 0;
  detail::Layout out_layout;

  std::optional<detail::ReduceOp> reduction;
  detail::ReductionDims dims;
  /// Whether a row-major result is written past the caches, however small it is.
  bool streams = false;
};

/// Fails the test unless compiled code and the interpreter, on `threads` threads, leave every region as the interpreter
/// does on one thread with row-major operands. The bits must be equal, except that any NaN equals any other. Sanitizers
/// cannot see generated code, so that runs once with an inaccessible page directly before each region, and once with
/// one directly after. Returns whether the program was compiled.
bool compare_with_interpreter(const Launch& launch, int threads = 1);

}  // namespace kiln::test::jit
