#include "io/entry.h"

#include <cstring>

#include "fusion/fusion.h"
#include "fusion/observer.h"
#include "io/errors.h"

namespace kiln::detail::io {
namespace {

/// The bytes of `data` from the first element of `layout` to its last.
Bytes reached_bytes(const Source& data, std::string_view name, const Layout& layout, DType dtype) {
  const std::int64_t size = element_size(dtype);
  if (checked_bytes(data, name, layout.shape, size) == 0) return {};
  std::int64_t last = layout.offset;
  bool valid = last >= 0;
  for (int axis = 0; valid && axis < layout.rank(); ++axis) {
    std::int64_t reach = 0;
    valid = layout.strides[axis] >= 0 &&
            !__builtin_mul_overflow(layout.strides[axis], layout.shape[axis] - 1, &reach) &&
            !__builtin_add_overflow(last, reach, &last);
  }
  const std::int64_t stored = std::ssize(data.bytes()) / size;
  if (!valid || last >= stored) {
    fail_load(data.path(), "tensor {}: shape {} with strides {} and offset {} reaches outside its {} stored elements",
              in_quotes(name), layout.shape, layout.strides, layout.offset, stored);
  }
  return data.bytes().subspan(static_cast<std::size_t>(layout.offset * size),
                              static_cast<std::size_t>((last - layout.offset + 1) * size));
}

bool holds_only_bools(Bytes bytes) {
  std::byte all{};
  for (const std::byte byte : bytes) all |= byte;
  return all <= std::byte{1};
}

template <std::size_t Size>
void reverse_each(std::span<std::byte> items) {
  for (std::size_t i = 0; i + Size <= items.size(); i += Size) std::reverse(&items[i], &items[i] + Size);
}

Ref<Block> stored_block(const Source& data, Bytes bytes, DType dtype, std::endian order) {
  const auto size = static_cast<std::size_t>(element_size(dtype));
  const bool aligned = reinterpret_cast<std::uintptr_t>(bytes.data()) % size == 0;
  const bool swapped = order != std::endian::native && size > 1;
  const bool odd_bools = dtype == DType::boolean && !holds_only_bools(bytes);
  if (aligned && !swapped && !odd_bools) {
    // Constness is kept by the loan.
    return make_ref<Block>(Memory(const_cast<std::byte*>(bytes.data()), std::ssize(bytes), nullptr), Device::cpu(),
                           Loan{.owner = data.owner(), .read_only = true});
  }
  Memory memory = allocate_host(std::ssize(bytes));
  const std::span<std::byte> copy(memory.data(), bytes.size());
  std::memcpy(copy.data(), bytes.data(), bytes.size());
  if (swapped) swap_bytes(copy, size);
  if (odd_bools) {
    for (std::byte& byte : copy) byte = std::min(byte, std::byte{1});
  }
  return make_ref<Block>(std::move(memory), Device::cpu());
}

}  // namespace

std::int64_t checked_bytes(const Source& source, std::string_view name, std::span<const std::int64_t> sizes,
                           std::int64_t item_size) {
  std::int64_t bytes = item_size;
  bool empty = false;
  for (const std::int64_t size : sizes) {
    if (size < 0) fail_load(source.path(), "tensor {}: size {} is negative", in_quotes(name), size);
    if (size == 0) {
      empty = true;
    } else if (__builtin_mul_overflow(bytes, size, &bytes)) {
      fail_load(source.path(), "tensor {}: its size overflows 64 bits", in_quotes(name));
    }
  }
  return empty ? 0 : bytes;
}

AnyTensor stored_tensor(const Source& data, std::string_view name, const Layout& layout, DType dtype,
                        std::endian order) {
  const Bytes bytes = reached_bytes(data, name, layout, dtype);
  if (bytes.empty()) return fusion::allocated(layout.shape, dtype, Device::cpu());
  // Nothing has bounded the stride of an axis of size 1, and views multiply it.
  Layout within = row_major(layout.shape);
  for (int axis = 0; axis < within.rank(); ++axis) {
    if (within.shape[axis] > 1) within.strides[axis] = layout.strides[axis];
  }
  return tensor_over(stored_block(data, bytes, dtype, order), within, dtype);
}

Entry stored_entry(TensorInfo info, const Source& data, const Layout& layout, std::endian order) {
  const DType dtype = info.dtype.value();  // NOLINT(bugprone-unchecked-optional-access): the caller sets it
  reached_bytes(data, info.name, layout, dtype);
  info.shape = layout.shape;
  info.stored_bytes = layout.count() * element_size(dtype);
  auto make = [data, name = info.name, layout, dtype, order] {
    return stored_tensor(data, name, layout, dtype, order);
  };
  return {std::move(info), std::move(make)};
}

Entry refused_entry(TensorInfo info, const Source& source, std::string cause) {
  info.dtype.reset();
  auto make = [source, name = info.name, cause = std::move(cause)]() -> AnyTensor {
    fail_load(source.path(), "tensor {}: {}", in_quotes(name), cause);
  };
  return {std::move(info), std::move(make)};
}

Entry row_major_entry(TensorInfo info, const Source& data, std::span<const std::int64_t> sizes, std::endian order) {
  checked_bytes(data, info.name, sizes, info.dtype ? element_size(*info.dtype) : 1);
  info.stored_bytes = std::ssize(data.bytes());
  if (std::ssize(sizes) > max_rank) {
    info.shape = {};
    info.has_shape = false;
    return refused_entry(std::move(info), data,
                         fmt::format("it has {} axes, and Kiln's tensors have at most {}", sizes.size(), max_rank));
  }
  info.shape = sizes;
  if (!info.dtype) {
    std::string cause = fmt::format("Kiln has no dtype for its type {}", in_quotes(info.stored_type));
    return refused_entry(std::move(info), data, std::move(cause));
  }
  const Layout layout = row_major(info.shape);
  return stored_entry(std::move(info), data, layout, order);
}

void swap_bytes(std::span<std::byte> items, std::size_t item_size) {
  if (item_size == 2) reverse_each<2>(items);
  if (item_size == 4) reverse_each<4>(items);
  if (item_size == 8) reverse_each<8>(items);
}

}  // namespace kiln::detail::io
