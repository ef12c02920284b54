#include "mismatch.h"

#include <fmt/format.h>

#include <cmath>
#include <concepts>
#include <type_traits>

#include "pieces.h"

namespace kiln::command {
namespace {

/// Holds the difference of any i64 and any u64.
__extension__ using WideInteger = __int128;

bool floats_match(double a, double b, const Tolerance& tolerance) {
  if (a == b) return true;
  if (!std::isfinite(a) || !std::isfinite(b)) return tolerance.equal_nan && std::isnan(a) && std::isnan(b);
  return std::abs(a - b) <= tolerance.absolute + tolerance.relative * std::abs(b);
}

/// Enough digits to tell an element from its neighbours.
template <class T>
std::string element_text(T value, DType dtype) {
  if (dtype == DType::boolean) return value != 0 ? "true" : "false";
  return std::integral<T> || dtype == DType::f64 ? fmt::to_string(value) : fmt::to_string(static_cast<float>(value));
}

Indices indices_at(std::int64_t position, const Shape& shape) {
  Indices indices(shape);
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    indices[axis] = position % shape[axis];
    position /= shape[axis];
  }
  return indices;
}

template <class A, class B>
std::optional<Mismatch> mismatch_as(const AnyTensor& a, const AnyTensor& b, const Tolerance& tolerance) {
  constexpr bool floats = std::floating_point<A>;
  using Distance = std::conditional_t<floats, double, WideInteger>;
  struct {
    Distance distance = 0;
    std::int64_t position = 0;
    A first = 0;
    B second = 0;
  } worst;

  std::int64_t count = 0;
  Pieces<A> pieces_of_a(a);
  Pieces<B> pieces_of_b(b);
  for (std::int64_t position = 0; position < a.size();) {
    const std::vector<A> first = pieces_of_a.next();
    const std::vector<B> second = pieces_of_b.next();
    for (std::size_t i = 0; i < first.size(); ++i, ++position) {
      const Distance difference = Distance{first[i]} - Distance{second[i]};
      const Distance distance = difference < 0 ? -difference : difference;
      bool further = distance > worst.distance;
      if constexpr (floats) {
        if (floats_match(first[i], second[i], tolerance)) continue;
        further = further || (std::isnan(distance) && !std::isnan(worst.distance));
      } else if (distance == 0) {
        continue;
      }
      ++count;
      if (further) worst = {distance, position, first[i], second[i]};
    }
  }
  if (count == 0) return std::nullopt;
  return Mismatch{count, indices_at(worst.position, a.shape()), element_text(worst.first, a.dtype()),
                  element_text(worst.second, b.dtype()),
                  fmt::format(fmt::runtime(floats ? "{:.3g}" : "{}"), worst.distance)};
}

template <class A>
std::optional<Mismatch> integer_mismatch(const AnyTensor& a, const AnyTensor& b) {
  return b.dtype() == DType::u64 ? mismatch_as<A, std::uint64_t>(a, b, {}) : mismatch_as<A, std::int64_t>(a, b, {});
}

}  // namespace

std::optional<Mismatch> find_mismatch(const AnyTensor& a, const AnyTensor& b, const Tolerance& tolerance) {
  if (a.kind() == Float) return mismatch_as<double, double>(a, b, tolerance);
  return a.dtype() == DType::u64 ? integer_mismatch<std::uint64_t>(a, b) : integer_mismatch<std::int64_t>(a, b);
}

}  // namespace kiln::command
