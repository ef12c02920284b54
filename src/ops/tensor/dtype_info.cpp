// The ranges of dtypes, and how they promote.
#include "kiln/dtype_info.h"

#include <limits>

#include "ops/checks.h"

namespace kiln {
namespace {

template <class T>
constexpr FloatInfo native_float_info() {
  using Limits = std::numeric_limits<T>;
  return {8 * sizeof(T), Limits::epsilon(),    Limits::lowest(), Limits::max(),
          Limits::min(), Limits::denorm_min(), dtype_of<T>};
}

}  // namespace

FloatInfo finfo(DType dtype) {
  switch (detail::real_dtype(dtype)) {
    case DType::f32:
      return native_float_info<float>();
    case DType::f64:
      return native_float_info<double>();
    case DType::f16:
      return {16, 0x1p-10, -0x1.ffcp15, 0x1.ffcp15, 0x1p-14, 0x1p-24, dtype};
    case DType::bf16:
      return {16, 0x1p-7, -0x1.fep127, 0x1.fep127, 0x1p-126, 0x1p-133, dtype};
    default:
      detail::fail<TypeError>("finfo: {}: the dtype must be a plain Float or Complex one", dtype);
  }
}

IntInfo iinfo(DType dtype) {
  if (kind_of(dtype) != Int) detail::fail<TypeError>("iinfo: {}: the dtype must be an Int one", dtype);
  return {8 * static_cast<int>(detail::element_size(dtype)), detail::lowest_value(dtype).as<std::int64_t>(),
          detail::highest_value(dtype).as<std::uint64_t>(), dtype};
}

DType result_type(DType a, DType b) { return detail::promoted_dtype("result_type", a, b); }

bool can_cast(DType from, DType to) {
  if (from == to) return true;
  const bool kinds_mix = kind_of(from) == kind_of(to) || (kind_of(from) == Float && kind_of(to) == Complex);
  return kinds_mix && detail::common_dtype(detail::plain_dtype(from), detail::plain_dtype(to)) == to;
}

}  // namespace kiln
