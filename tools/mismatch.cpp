#include "mismatch.h"

#include <fmt/format.h>

#include <cmath>
#include <complex>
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

/// The tolerance bounds the distance in the plane. An infinity or a NaN in one part does not hide the other part.
bool floats_match(std::complex<double> a, std::complex<double> b, const Tolerance& tolerance) {
  if (!std::isfinite(std::abs(a)) || !std::isfinite(std::abs(b))) {
    return floats_match(a.real(), b.real(), tolerance) && floats_match(a.imag(), b.imag(), tolerance);
  }
  return a == b || std::abs(a - b) <= tolerance.absolute + tolerance.relative * std::abs(b);
}

WideInteger distance_between(std::integral auto a, std::integral auto b) {
  const WideInteger difference = WideInteger{a} - WideInteger{b};
  return difference < 0 ? -difference : difference;
}

double distance_between(double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)) ? 0 : std::abs(a - b); }

double distance_between(std::complex<double> a, std::complex<double> b) {
  return std::hypot(distance_between(a.real(), b.real()), distance_between(a.imag(), b.imag()));
}

/// Enough digits to tell an element from its neighbours.
template <class T>
std::string element_text(T value, DType dtype) {
  if (dtype == DType::boolean) return value != 0 ? "true" : "false";
  return std::integral<T> || dtype == DType::f64 ? fmt::to_string(value) : fmt::to_string(static_cast<float>(value));
}

std::string element_text(std::complex<double> z, DType dtype) {
  if (dtype == DType::c128) return fmt::format("{}{:+}i", z.real(), z.imag());
  return fmt::format("{}{:+}i", static_cast<float>(z.real()), static_cast<float>(z.imag()));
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
  constexpr bool floats = !std::integral<A>;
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
      const Distance distance = distance_between(first[i], second[i]);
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
  if (a.kind() == Complex) return mismatch_as<std::complex<double>, std::complex<double>>(a, b, tolerance);
  return a.dtype() == DType::u64 ? integer_mismatch<std::uint64_t>(a, b) : integer_mismatch<std::int64_t>(a, b);
}

}  // namespace kiln::command
