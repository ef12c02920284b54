// The products of a few queries with rows of f32, f64, f16, bf16 and Q8_0. Up to four queries share each load of a row.
#include "backend/cpu/attention/row_kernels.h"

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "backend/cpu/simd/highway_config.h"
#include "core/quantization/block_formats.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/attention/row_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/loops-inl.h"

// Without an instruction for it, Highway 1.0 converts f16's infinities and NaNs to finite numbers.
#undef KILN_LOADS_F16
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_NEON
#define KILN_LOADS_F16 1
#else
#define KILN_LOADS_F16 0
#endif

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {
namespace {

using block_formats::Q8_0;

// A reader's `read(row, column, v)` gives vector `v` of those that start at `column`. That is a multiple of the number
// of elements which the caller reads together, and `together` vectors share work.

template <class T>
struct PlainRows {
  static constexpr int together = 1;
  static constexpr std::int64_t element_bytes = sizeof(T);

  static HWY_INLINE Vector<T> read(const std::byte* row, std::int64_t column, int v) {
    return load(reinterpret_cast<const T*>(row) + column + v * lanes<T>);
  }
};

#if KILN_LOADS_F16
template <bool IsF16>
struct HalfRows {
  static constexpr int together = 1;
  static constexpr std::int64_t element_bytes = 2;

  static HWY_INLINE Floats read(const std::byte* row, std::int64_t column, int v) {
    using Stored = std::conditional_t<IsF16, hwy::float16_t, std::uint16_t>;
    const auto stored =
        hn::LoadU(hn::Rebind<Stored, Tag<float>>(), reinterpret_cast<const Stored*>(row) + column + v * lanes<float>);
    if constexpr (IsF16) {
      return hn::PromoteTo(Tag<float>(), stored);
    } else {
      return hn::BitCast(Tag<float>(), hn::ShiftLeft<16>(hn::PromoteTo(Tag<std::uint32_t>(), stored)));
    }
  }
};

struct BlockRows {
  static constexpr int together = Q8_0::values / lanes<float>;
  static constexpr std::int64_t element_bytes = 1;

  static HWY_INLINE Floats read(const std::byte* row, std::int64_t column, int v) {
    const auto start = static_cast<std::size_t>(column);
    const auto* block = reinterpret_cast<const std::uint8_t*>(row) +
                        (start / Q8_0::values + static_cast<std::size_t>(v / together)) * Q8_0::bytes;
    const auto* codes = reinterpret_cast<const std::int8_t*>(block + Q8_0::bytes - Q8_0::values) + start % Q8_0::values;
    const auto scale = hn::Set(hn::Rebind<std::uint16_t, Tag<float>>(), block_formats::stored_at<std::uint16_t>(block));
    const auto integers = hn::LoadU(hn::Rebind<std::int8_t, Tag<float>>(), codes + v % together * lanes<float>);
    return hn::PromoteTo(Tag<float>(), hn::BitCast(hn::Rebind<hwy::float16_t, Tag<float>>(), scale)) *
           hn::ConvertTo(Tag<float>(), hn::PromoteTo(Tag<std::int32_t>(), integers));
  }
};

/// Adds up the blocks of four lanes.
template <class D>
HWY_INLINE void store_sum_of_blocks(D tag, hn::Vec<D> x, float* to) {
  if constexpr (hn::MaxLanes(D()) == 4) {
    hn::StoreU(x, tag, to);
  } else {
    const hn::Half<D> half;
    store_sum_of_blocks(half, hn::LowerHalf(half, x) + hn::UpperHalf(half, x), to);
  }
}
#endif

/// Writes the sum of the lanes of each of four vectors.
template <class T>
HWY_INLINE void store_four_sums(const Vector<T> (&x)[4], T* to) {
#if KILN_LOADS_F16
  if constexpr (std::is_same_v<T, float>) {
    const Tag<float> floats;
    const Tag<std::uint64_t> wide;
    const auto early =
        hn::BitCast(wide, hn::InterleaveLower(floats, x[0], x[1]) + hn::InterleaveUpper(floats, x[0], x[1]));
    const auto late =
        hn::BitCast(wide, hn::InterleaveLower(floats, x[2], x[3]) + hn::InterleaveUpper(floats, x[2], x[3]));
    return store_sum_of_blocks(floats,
                               hn::BitCast(floats, hn::InterleaveLower(wide, early, late)) +
                                   hn::BitCast(floats, hn::InterleaveUpper(wide, early, late)),
                               to);
  }
#endif
  KILN_UNROLLED
  for (int i = 0; i < 4; ++i) to[i] = hn::GetLane(hn::SumOfLanes(Tag<T>(), x[i]));
}

HWY_INLINE void prefetch_row(const StoredRows& rows, std::int64_t row) {
  for (std::int64_t at = 0; at < rows.row_bytes; at += cache_line)
    prefetch_to_l2(rows.first, row * rows.stride_bytes + at);
}

template <class T, class Reader, int Queries>
HWY_NOINLINE void score_rows(const RowProduct<T> product) {
  constexpr int at_once = 5 * Queries + 3 <= vector_registers ? 4 : 2;
  for (std::int64_t key = 0; key < product.count; key += 4) {
    Vector<T> sums[Queries][4];
    KILN_UNROLLED
    for (int first = 0; first < 4; first += at_once) {
      const std::byte* rows[at_once];
      KILN_UNROLLED
      for (int i = 0; i < at_once; ++i) {
        rows[i] = product.rows.first + HWY_MIN(key + first + i, product.count - 1) * product.rows.stride_bytes;
        prefetch_row(product.next, key + first + i);
        KILN_UNROLLED
        for (int query = 0; query < Queries; ++query) sums[query][first + i] = splat(T{0});
      }
      for (std::int64_t column = 0; column < product.size; column += Reader::together * lanes<T>) {
        KILN_UNROLLED
        for (int step = 0; step < Reader::together * at_once; ++step) {
          const int v = step / at_once;
          const int i = first + step % at_once;
          const Vector<T> part = Reader::read(rows[step % at_once], column, v);
          KILN_UNROLLED
          for (int query = 0; query < Queries; ++query) {
            const Vector<T> own = load(product.vectors + query * product.size + column + v * lanes<T>);
            sums[query][i] = hn::MulAdd(own, part, sums[query][i]);
          }
        }
      }
    }
    KILN_UNROLLED
    for (int query = 0; query < Queries; ++query) {
      store_four_sums<T>(sums[query], product.scores + query * product.score_stride + key);
    }
  }
}

/// The most vectors of each query's sum that fit in the registers beside the weights, up to 64 elements.
template <class T, class Reader, int Queries>
constexpr int weighed_vectors() {
  int vectors = 8;
  while (Queries * (vectors + 1) + (Reader::together > 1 ? 2 : 1) > vector_registers || vectors * lanes<T> > 64) {
    vectors /= 2;
  }
  return vectors;
}

/// Computes the sums from `column` on, `Vectors` at a time while that many are left.
template <class T, class Reader, int Queries, int Vectors = weighed_vectors<T, Reader, Queries>()>
HWY_NOINLINE void weigh_rows(const RowProduct<T> product, const T* factors, std::int64_t column = 0) {
  for (; column + Vectors * lanes<T> <= product.size; column += Vectors * lanes<T>) {
    Vector<T> sums[Queries][Vectors];
    KILN_UNROLLED
    for (int i = 0; i < Queries * Vectors; ++i) sums[i / Vectors][i % Vectors] = splat(T{0});
    // Each pass over the rows prefetches its share of the next ones.
    const std::int64_t share = column * product.next.row_bytes / product.size;
    for (std::int64_t key = 0; key < product.count; ++key) {
      const std::byte* row = product.rows.first + key * product.rows.stride_bytes;
      KILN_UNROLLED
      for (int v = 0; v < Vectors; ++v) {
        if (const std::int64_t at = v * lanes<T> * Reader::element_bytes; at % cache_line == 0) {
          prefetch_to_l2(product.next.first, key * product.next.stride_bytes + share + at);
        }
        const Vector<T> part = Reader::read(row, column, v);
        KILN_UNROLLED
        for (int query = 0; query < Queries; ++query) {
          sums[query][v] = hn::MulAdd(splat(product.scores[query * product.score_stride + key]), part, sums[query][v]);
        }
      }
    }
    KILN_UNROLLED
    for (int i = 0; i < Queries * Vectors; ++i) {
      T* to = product.vectors + i / Vectors * product.size + column + i % Vectors * lanes<T>;
      store<T>(hn::MulAdd(load(to), splat(factors[i / Vectors]), sums[i / Vectors][i % Vectors]), to);
    }
  }
  if constexpr (Vectors > 1) {
    if (column < product.size) weigh_rows<T, Reader, Queries, Vectors / 2>(product, factors, column);
  }
}

/// With 16 registers, four queries' sums leave room for so little of a row that it pays only if reading it takes work.
template <class T, class Reader, bool Weighs>
constexpr int most_row_queries() {
  if (!KILN_LOADS_F16 || !std::is_same_v<T, float>) return 2;
  return Weighs && vector_registers == 16 && std::is_same_v<Reader, PlainRows<T>> ? 3 : 4;
}

/// Runs `weigh_rows` if `Weighs`, and else `score_rows`, on `Queries` at a time while that many are left.
template <class T, class Reader, bool Weighs, int Queries = most_row_queries<T, Reader, Weighs>()>
HWY_INLINE void for_groups_of_queries(RowProduct<T> product, const T* factors) {
  for (; product.queries >= Queries; product.queries -= Queries) {
    if constexpr (Weighs) {
      weigh_rows<T, Reader, Queries>(product, factors);
      factors += Queries;
    } else {
      score_rows<T, Reader, Queries>(product);
    }
    product.vectors += Queries * product.size;
    product.scores += Queries * product.score_stride;
  }
  if constexpr (Queries > 1) for_groups_of_queries<T, Reader, Weighs, Queries - 1>(product, factors);
}

template <class T, class Reader>
void score_all_rows(const RowProduct<T>& product) {
  for_groups_of_queries<T, Reader, false>(product, nullptr);
}

template <class T, class Reader>
void weigh_all_rows(const RowProduct<T>& product, const T* factors) {
  for_groups_of_queries<T, Reader, true>(product, factors);
}

template <class T, class Reader>
constexpr RowKernels<T> row_kernels_of = {score_all_rows<T, Reader>, weigh_all_rows<T, Reader>};

RowKernels<float> f32_row_kernels(DType dtype) {
#if KILN_LOADS_F16
  if (dtype == DType::f16) return row_kernels_of<float, HalfRows<true>>;
  if (dtype == DType::bf16) return row_kernels_of<float, HalfRows<false>>;
  if (dtype == DType::qfloat) return row_kernels_of<float, BlockRows>;
#endif
  return dtype == DType::f32 ? row_kernels_of<float, PlainRows<float>> : RowKernels<float>{};
}

RowKernels<double> f64_row_kernels() { return row_kernels_of<double, PlainRows<double>>; }

void widen_q8_0_blocks(const std::byte* blocks, std::int64_t count, float* to) {
  for (; count > 0; count -= Q8_0::values, blocks += Q8_0::bytes, to += Q8_0::values) {
#if KILN_LOADS_F16
    Floats parts[BlockRows::together];
    KILN_UNROLLED
    for (int v = 0; v < BlockRows::together; ++v) parts[v] = BlockRows::read(blocks, 0, v);
    KILN_UNROLLED
    for (int v = 0; v < BlockRows::together; ++v) store<float>(parts[v], to + v * lanes<float>);
#else
    const float scale = block_formats::half_at(reinterpret_cast<const std::uint8_t*>(blocks));
    const auto* codes = reinterpret_cast<const std::int8_t*>(blocks + Q8_0::bytes - Q8_0::values);
    KILN_INDEPENDENT
    for (int i = 0; i < Q8_0::values; ++i) to[i] = scale * static_cast<float>(codes[i]);
#endif
  }
}

WidenBlocks choose_q8_0_widener() { return widen_q8_0_blocks; }

}  // namespace
}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln::detail::cpu {

HWY_EXPORT(f32_row_kernels);
HWY_EXPORT(f64_row_kernels);
HWY_EXPORT(choose_q8_0_widener);

template <>
RowKernels<float> row_kernels(DType dtype) {
  return HWY_DYNAMIC_DISPATCH(f32_row_kernels)(dtype);
}

template <>
RowKernels<double> row_kernels(DType /*dtype*/) {
  return HWY_DYNAMIC_DISPATCH(f64_row_kernels)();
}

WidenBlocks q8_0_widener() { return HWY_DYNAMIC_DISPATCH(choose_q8_0_widener)(); }

}  // namespace kiln::detail::cpu
#endif
