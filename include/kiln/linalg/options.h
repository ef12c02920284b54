/// \file
/// The settings of the functions of `kiln::linalg`.
#pragma once

#include <cstdint>
#include <optional>

#include "kiln/detail/named_only.h"

namespace kiln::linalg {

/// The half of a matrix that `solve_triangular` reads.
enum class Triangle : std::uint8_t { lower, upper };

/// The optional settings of `solve_triangular`.
struct TriangularOptions {
  detail::NamedOnly named = {};
  /// The diagonal counts as ones, and is not read.
  bool unit_diagonal = false;
};

/// The optional settings of `qr`.
struct QrOptions {
  detail::NamedOnly named = {};
  /// Whether q is square.
  bool complete = false;
};

/// The optional settings of `svd`.
struct SvdOptions {
  detail::NamedOnly named = {};
  /// Whether u and vh are square.
  bool full_matrices = false;
};

/// Which singular values count as zero: those that are at most `absolute`, or `relative` times the largest. A negative
/// setting throws `ValueError`.
struct RankOptions {
  detail::NamedOnly named = {};
  /// The default is 0 if `absolute` is given. Otherwise it is the machine epsilon times the matrix's longer side, or
  /// times 16 times the square root of that side if that is less.
  std::optional<double> relative = {};
  double absolute = 0;
};

/// The norms of a matrix that have a name and no number.
enum class NamedNorm : std::uint8_t { frobenius, nuclear };

/// The root of the sum of the squares of the elements.
inline constexpr NamedNorm frobenius = NamedNorm::frobenius;
/// The sum of the singular values.
inline constexpr NamedNorm nuclear = NamedNorm::nuclear;

/// `frobenius`, `nuclear`, or a number: 2 is the largest singular value, 1 the largest sum of the magnitudes in a
/// column, and infinity that of a row. Their negatives take the smallest. Any other throws `ValueError` when used.
struct NormOrder {
  constexpr NormOrder(NamedNorm its_name) : name(its_name) {}
  constexpr NormOrder(double its_number) : number(its_number) {}

  std::optional<NamedNorm> name;
  double number = 0;
};

}  // namespace kiln::linalg
