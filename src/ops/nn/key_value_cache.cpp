// The key-value cache. It writes its memory directly, without copy-on-write, which would copy all of it whenever a copy
// of the cache or an earlier `keys()` is alive. That is safe because those see only rows that have been written, and no
// row is written a second time unless the cache alone holds the memory.
#include "kiln/key_value_cache.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <span>
#include <utility>

#include "autodiff/graph.h"
#include "core/fail.h"
#include "core/same_device.h"
#include "fusion/fusion.h"
#include "fusion/observer.h"
#include "kiln/quantization.h"
#include "ops/checks.h"
#include "ops/elementwise/non_finite.h"
#include "ops/operators.h"
#include "ops/quantization/packing.h"

namespace kiln {
namespace detail {

/// The memory that a cache shares with its copies.
struct KeyValueRows {
  std::int64_t capacity() const { return tensors[0].dim(-2); }

  /// The keys and the values, as [..., capacity, size]. No other tensor has their storages.
  std::array<AnyTensor, 2> tensors;
  /// How many rows have been given to some cache. Only one of exactly this length may append in place.
  std::atomic<std::int64_t> taken = 0;
};

namespace {

using KeysAndValues = std::array<AnyTensor, 2>;

constexpr const char* appending = "KeyValueCache::append";

Shape with_length(Shape shape, std::int64_t length) {
  shape[shape.rank() - 2] = length;
  return shape;
}

/// The layout of `count` rows from `first` on, in a row-major array of `shape`.
Layout rows_within(const Shape& shape, std::int64_t first, std::int64_t count) {
  Layout layout = row_major(shape);
  layout.shape = with_length(shape, count);
  layout.offset = first * layout.strides[-2];
  return layout;
}

/// The first `count` rows of `all`, with a storage of their own, so that a write to them does not reach the cache.
AnyTensor first_rows(const AnyTensor& all, std::int64_t count) {
  const Layout layout = rows_within(all.shape(), 0, count);
  if (current_context.observer != nullptr) note_read(with_layout(all, layout));
  AnyTensor result = tensor_over(view_of(all).storage->block(), layout, all.dtype());
  view_of(result).quantization = view_of(all).quantization;
  return result;
}

/// Writes `rows` to `all` from row `first` on. They are Q8_0 if `all` is.
void store_rows(const AnyTensor& rows, const AnyTensor& all, std::int64_t first) {
  if (rows.size() == 0) return;
  std::byte* memory = view_of(all).block().data();
  if (all.dtype() != DType::qfloat) {
    return fusion::store(rows, {memory, rows_within(all.shape(), first, rows.dim(-2)), all.dtype()});
  }
  const Shape bytes = packed_form(Scheme::q8_0(), all.shape()).shape;
  fusion::store(parts_of(rows)->packed, {memory, rows_within(bytes, first, rows.dim(-2)), DType::u8});
}

/// New memory for tensors like `models`, which starts with the first `length` rows of those.
std::shared_ptr<KeyValueRows> allocate_rows(const KeysAndValues& models, DType dtype, std::int64_t capacity,
                                            std::int64_t length) {
  auto rows = std::make_shared<KeyValueRows>();
  for (std::size_t i = 0; i < models.size(); ++i) {
    const Shape shape = with_length(models[i].shape(), capacity);
    const Device device = models[i].device();
    checked_count("KeyValueCache", shape);
    if (dtype == DType::qfloat) {
      const AnyTensor bytes = fusion::allocated(packed_form(Scheme::q8_0(), shape).shape, DType::u8, device);
      rows->tensors[i] = assembled_in_place({Scheme::q8_0(), shape, bytes});
    } else {
      rows->tensors[i] = fusion::allocated(shape, dtype, device);
    }
    if (length > 0) store_rows(first_rows(models[i], length), rows->tensors[i], 0);
  }
  rows->taken = length;
  return rows;
}

/// Takes the rows from `length` to `end` for writing, if they exist and nothing else can see them.
bool take_rows(const std::shared_ptr<KeyValueRows>& rows, std::int64_t length, std::int64_t end) {
  if (end > rows->capacity()) return false;
  const auto is_private = [](const AnyTensor& all) { return view_of(all).storage->is_sole_holder(); };
  // Unlike reading the count, making a copy orders what follows after another thread's release of its copy.
  if (std::shared_ptr(rows).use_count() == 2 && std::ranges::all_of(rows->tensors, is_private)) {
    for (const AnyTensor& all : rows->tensors) view_of(all).block().packings().drop();
    rows->taken = end;
    return true;
  }
  return rows->taken.compare_exchange_strong(length, end);
}

void check_appended(const KeysAndValues& added, const KeyValueRows* held, DType dtype) {
  const auto& [keys, values] = added;
  const auto refuse = [&](const char* rule) {
    fail<ShapeError>("{}: keys {} and values {}: {}", appending, added[0].shape(), added[1].shape(), rule);
  };
  if (keys.rank() < 2 || values.rank() != keys.rank()) refuse("both must be [..., key heads, new, size]");
  for (int axis = 0; axis < keys.rank() - 1; ++axis) {
    if (keys.dim(axis) != values.dim(axis)) refuse("they may differ only in their last axis");
  }
  for (std::size_t i = 0; i < added.size(); ++i) {
    const AnyTensor& x = added[i];
    const char* name = i == 0 ? "keys" : "values";
    if (x.kind() != Float) fail<TypeError>("{}: the {} are of {}: they must be Float", appending, name, x.dtype());
    if (is_tracked(x)) {
      fail<GradientError>("{}: the {} are tracked, and a cache would lose their gradient; use NoGrad, or detach()",
                          appending, name);
    }
    if (dtype == DType::qfloat && x.dim(-1) % *Scheme::q8_0().block_size() != 0) {
      refuse("q8_0 needs sizes that are multiples of 32; use a cache of f16");
    }
    check_same_device(appending, held != nullptr ? held->tensors[i].device() : keys.device(), x.device());
    if (held != nullptr && with_length(held->tensors[i].shape(), x.dim(-2)) != x.shape()) {
      fail<ShapeError>("{}: the {} are {}, but must be {} to follow the earlier ones", appending, name, x.shape(),
                       with_length(held->tensors[i].shape(), x.dim(-2)));
    }
  }
}

/// Whether `count` rows of `all` from `first` on are known to hold no infinity. It looks only at 16-bit floats.
bool has_no_infinity(const AnyTensor& all, std::int64_t first, std::int64_t count) {
  if (!is_half(all.dtype()) || !can_inspect(all)) return false;
  const std::uint16_t infinity = all.dtype() == DType::f16 ? 0x7C00 : 0x7F80;
  const auto* bits = reinterpret_cast<const std::uint16_t*>(view_of(all).block().data());
  const std::int64_t size = all.dim(-1);
  int found = 0;
  for (std::int64_t at = first * size; at < all.size(); at += all.dim(-2) * size) {
    for (const std::uint16_t element : std::span(bits + at, static_cast<std::size_t>(count * size))) {
      found |= static_cast<int>((element & 0x7FFF) == infinity);
    }
  }
  return found == 0;
}

/// Throws if a finite element of `x` became infinite when it was stored in `all`, from row `first` on.
void check_stored_range(const char* name, const AnyTensor& x, const AnyTensor& all, std::int64_t first) {
  const DType dtype = all.dtype();
  if (dtype == x.dtype() || dtype == DType::qfloat || arithmetic_dtype(x.dtype()) == dtype || dtype == DType::f64)
    return;
  if (x.size() == 0 || has_no_infinity(all, first, x.dim(-2))) return;
  const AnyTensor lost = where(is_finite(x) & (is_finite(x.to(dtype)) == false), abs(x), 0);
  if (const double largest = scalar_of(reduce_all(ReduceOp::max, lost)).as<double>(); largest > 0) {
    fail<ValueError>("{}: the {} reach {}, which is too large for a cache of {}; use one of {}", appending, name,
                     largest, dtype, x.dtype());
  }
}

Tensor<dynamic> held_rows(const KeyValueRows* rows, std::size_t index, std::int64_t length) {
  if (rows == nullptr) fail<ValueError>("KeyValueCache: nothing has been appended yet, so it has no shape");
  return first_rows(rows->tensors[index], length).as<dynamic>();
}

}  // namespace
}  // namespace detail

KeyValueCache::KeyValueCache(DType dtype) : dtype_(dtype) {
  if (kind_of(dtype) != Float || dtype == DType::qfloat) {
    detail::fail<TypeError>("KeyValueCache: the dtype is {}: give a plain Float one, or Scheme::q8_0()", dtype);
  }
}

KeyValueCache::KeyValueCache(const Scheme& scheme) : dtype_(DType::qfloat) {
  if (scheme != Scheme::q8_0()) detail::fail<ValueError>("KeyValueCache: the scheme is {}: it must be q8_0", scheme);
}

void KeyValueCache::append(const AnyTensor& keys, const AnyTensor& values) {
  detail::KeysAndValues added = {keys, values};
  detail::check_appended(added, rows_.get(), dtype_);
  for (AnyTensor& x : added) x = dtype_ == DType::qfloat ? quantize(x, Scheme::q8_0()) : detail::plain(x);

  const std::int64_t first = length();
  const std::int64_t end = first + keys.dim(-2);
  std::shared_ptr<detail::KeyValueRows> moved;
  if (rows_ == nullptr || !detail::take_rows(rows_, first, end)) {
    // Room for as many rows again makes the moves take constant time for each row.
    const std::int64_t capacity = end <= reserved_ ? reserved_ : std::max(end, 2 * first);
    moved = detail::allocate_rows(rows_ != nullptr ? rows_->tensors : added, dtype_, capacity, first);
    moved->taken = end;
  }
  const detail::KeysAndValues& all = (moved != nullptr ? moved : rows_)->tensors;
  for (std::size_t i = 0; i < added.size(); ++i) {
    detail::store_rows(added[i], all[i], first);
    detail::check_stored_range(i == 0 ? "keys" : "values", added[i], all[i], first);
  }
  if (moved != nullptr) rows_ = std::move(moved);
  length_ = end;
}

void KeyValueCache::truncate(std::int64_t count) {
  if (count < 0 || count > length()) {
    detail::fail<ValueError>("KeyValueCache::truncate: cannot keep {} of {} positions", count, length());
  }
  length_ = count;
}

void KeyValueCache::reserve(std::int64_t count) {
  if (count < 0) detail::fail<ValueError>("KeyValueCache::reserve: the count is {}: it must be at least 0", count);
  if (rows_ != nullptr && count > rows_->capacity()) {
    rows_ = detail::allocate_rows(rows_->tensors, dtype_, count, length_);
  }
  reserved_ = std::max(reserved_, count);
}

Tensor<dynamic> KeyValueCache::keys() const { return detail::held_rows(rows_.get(), 0, length_); }

Tensor<dynamic> KeyValueCache::values() const { return detail::held_rows(rows_.get(), 1, length_); }

}  // namespace kiln
