// The scalar loops that assign, add, or take the maximum or minimum of scattered values.
#include "backend/cpu/indexing/scatter_loops.h"

#include <type_traits>

#include "backend/cpu/strided/elements.h"
#include "backend/cpu/strided/strided_view.h"
#include "core/dtype/half_bits.h"

namespace kiln::detail::cpu {
namespace {

struct ScatterAssign {
  template <class T>
  static T apply(T /*old*/, T value) {
    return value;
  }
};

struct ScatterAdd {
  template <class T>
  static T apply(T old, T value) {
    return static_cast<T>(old + value);
  }
};

template <bool Largest>
struct ScatterExtreme {
  template <class T>
  static T apply(T old, T value) {
    const T better = (Largest ? value > old : value < old) ? value : old;
    return is_nan_element(value) ? value : better;
  }
};

// Conversions for the floating-point types that are combined in f64.

struct StoredF32 {
  using Element = float;
  static double widen(float value) { return value; }
  static float narrow(double value) { return static_cast<float>(value); }
};

template <float (*FromBits)(std::uint16_t), std::uint16_t (*ToBits)(float)>
struct StoredHalf {
  using Element = std::uint16_t;
  static double widen(std::uint16_t bits) { return FromBits(bits); }
  static std::uint16_t narrow(double value) { return ToBits(static_cast<float>(value)); }
};

/// Calls `visit(index, column, value)` for each value in order. It stops and returns false at an index that is out of
/// range.
template <class T, class Visit>
bool for_each_scattered(const ScatterTile tile, const Visit visit) {
  const auto* values = reinterpret_cast<const T*>(tile.values);
  const auto one = [&](std::int64_t i, std::int64_t column) {
    std::int64_t index = tile.indices[i * tile.index_strides.along + column * tile.index_strides.across];
    if (!tile.range.resolve(index)) return false;
    visit(index, column, values[i * tile.value_strides.along + column * tile.value_strides.across]);
    return true;
  };
  if (tile.width == 1) {
    for (std::int64_t i = 0; i < tile.length; ++i) {
      if (!one(i, 0)) return false;
    }
    return true;
  }
  constexpr std::int64_t ahead = 4;
  for (std::int64_t i = 0; i < tile.length; ++i) {
    if (i + ahead < tile.length && tile.index_strides.across == 1 && tile.value_strides.across == 1) {
      prefetch_start(tile.indices + (i + ahead) * tile.index_strides.along, tile.width * 8);
      prefetch_start(values + (i + ahead) * tile.value_strides.along, tile.width * std::int64_t{sizeof(T)});
    }
    for (std::int64_t column = 0; column < tile.width; ++column) {
      if (!one(i, column)) return false;
    }
  }
  return true;
}

template <class Combine, class T>
bool scatter_tile(const ScatterTile& tile, double* /*totals*/) {
  if (tile.out_strides.along == 1 && tile.range.size <= 4 * tile.length) {
    prefetch_start(tile.out, tile.range.size * std::int64_t{sizeof(T)}, prefetched_row);
  }
  return for_each_scattered<T>(tile, [out = reinterpret_cast<T*>(tile.out), strides = tile.out_strides](
                                         std::int64_t index, std::int64_t column, T value) {
    T& element = out[index * strides.along + column * strides.across];
    element = Combine::apply(element, value);
  });
}

template <class Combine, class Stored>
bool scatter_tile_in_f64(const ScatterTile& tile, double* totals) {
  using T = typename Stored::Element;
  auto* out = reinterpret_cast<T*>(tile.out);
  const std::int64_t width = tile.width;
  const ScatterStrides strides = tile.out_strides;
  // Visits at least the output elements that the indices select: through the indices or over the whole range, whichever
  // is shorter.
  const auto for_each_reached = [&](const auto& visit) {
    const auto pair = [=](std::int64_t index, std::int64_t column, T /*value*/) {
      visit(totals[index * width + column], out[index * strides.along + column * strides.across]);
    };
    if (tile.range.size > 2 * tile.length) return for_each_scattered<T>(tile, pair);
    if (width == 1 && strides.along == 1) {
      for (std::int64_t index = 0; index < tile.range.size; ++index) visit(totals[index], out[index]);
      return true;
    }
    for (std::int64_t index = 0; index < tile.range.size; ++index) {
      for (std::int64_t column = 0; column < width; ++column) pair(index, column, T{});
    }
    return true;
  };
  const auto combine = [=](std::int64_t index, std::int64_t column, T value) {
    double& total = totals[index * width + column];
    total = Combine::apply(total, Stored::widen(value));
  };
  return for_each_reached([](double& total, const T& element) { total = Stored::widen(element); }) &&
         for_each_scattered<T>(tile, combine) &&
         for_each_reached([](const double& total, T& element) { element = Stored::narrow(total); });
}

/// Calls `visit(column, value)` for each element of each row of the group, in order.
template <class T, class Visit>
void for_each_member(const ScatterGroup group, const Visit visit) {
  const auto row = [&](std::int64_t member) {
    return reinterpret_cast<const T*>(group.values) + group.members[member] * group.value_strides.along;
  };
  for (std::int64_t member = 0; member < group.count; ++member) {
    const T* values = row(member);
    if (group.value_strides.across == 1) {
      if (member + 1 < group.count) prefetch_start(row(member + 1), group.width * std::int64_t{sizeof(T)});
      for (std::int64_t i = 0; i < group.width; ++i) visit(i, values[i]);
    } else {
      for (std::int64_t i = 0; i < group.width; ++i) visit(i, values[i * group.value_strides.across]);
    }
  }
}

template <class Combine, class T>
void scatter_group(const ScatterGroup& group) {
  for_each_member<T>(group, [out = reinterpret_cast<T*>(group.out)](std::int64_t i, T value) {
    out[i] = Combine::apply(out[i], value);
  });
}

template <class Combine, class Stored>
void scatter_group_in_f64(const ScatterGroup& group) {
  using T = typename Stored::Element;
  if constexpr (std::is_same_v<T, float>) {
    if (group.count <= max_f32_duplicates) return scatter_group<Combine, float>(group);
  }
  auto* out = reinterpret_cast<T*>(group.out);
  double totals[max_group_width];
  for (std::int64_t i = 0; i < group.width; ++i) totals[i] = Stored::widen(out[i]);
  for_each_member<T>(group,
                     [&](std::int64_t i, T value) { totals[i] = Combine::apply(totals[i], Stored::widen(value)); });
  for (std::int64_t i = 0; i < group.width; ++i) out[i] = Stored::narrow(totals[i]);
}

template <class Combine, class T>
constexpr ScatterLoops direct_loops = {scatter_tile<Combine, T>, scatter_group<Combine, T>, false};

template <class Combine, class Stored>
constexpr ScatterLoops wide_loops = {scatter_tile_in_f64<Combine, Stored>, scatter_group_in_f64<Combine, Stored>, true};

template <class Combine>
ScatterLoops combining_loops(DType dtype) {
  return visit_dtype(dtype, []<class T>(std::type_identity<T>) {
    if constexpr (std::is_same_v<T, Float16>) {
      return wide_loops<Combine, StoredHalf<from_f16_bits, f16_bits_from>>;
    } else if constexpr (std::is_same_v<T, BFloat16>) {
      return wide_loops<Combine, StoredHalf<from_bf16_bits, bf16_bits_from>>;
    } else if constexpr (std::is_same_v<T, bool>) {
      return direct_loops<std::conditional_t<std::is_same_v<Combine, ScatterAdd>, ScatterExtreme<true>, Combine>,
                          std::uint8_t>;
    } else if constexpr (std::is_integral_v<T> && std::is_same_v<Combine, ScatterAdd>) {
      return direct_loops<Combine, std::make_unsigned_t<T>>;
    } else {
      return direct_loops<Combine, T>;
    }
  });
}

}  // namespace

ScatterLoops scatter_loops(std::optional<Op> combine, DType dtype, std::int64_t length) {
  if (combine == Op::maximum) return combining_loops<ScatterExtreme<true>>(dtype);
  if (combine == Op::minimum) return combining_loops<ScatterExtreme<false>>(dtype);
  if (combine == Op::add) {
    return dtype == DType::f32 && length > max_f32_duplicates ? wide_loops<ScatterAdd, StoredF32>
                                                              : combining_loops<ScatterAdd>(dtype);
  }
  ScatterLoops loops = {};
  visit_size(element_size(dtype), [&]<class T>(std::type_identity<T>) { loops = direct_loops<ScatterAssign, T>; });
  return loops;
}

}  // namespace kiln::detail::cpu
