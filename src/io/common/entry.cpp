#include "io/common/entry.h"

#include "core/storage/block.h"
#include "fusion/fusion.h"
#include "fusion/observer.h"
#include "io/common/errors.h"

namespace kiln::detail::io {
namespace {

bool holds_only_bools(Bytes bytes) {
  std::byte all{};
  for (const std::byte byte : bytes) all |= byte;
  return all <= std::byte{1};
}

template <std::size_t Size>
void reverse_each(std::span<std::byte> items) {
  for (std::size_t i = 0; i + Size <= items.size(); i += Size) std::reverse(&items[i], &items[i] + Size);
}

bool can_be_viewed(const Source& data, DType dtype, const Encoding& encoding) {
  const auto size = static_cast<std::size_t>(element_size(dtype));
  if (data.memory() == nullptr || encoding.widens() || (encoding.order != std::endian::native && size > 1))
    return false;
  // Checking bools would read all of a mapping, and could not vouch for it later.
  if (dtype == DType::boolean) return !data.is_mapped() && holds_only_bools(data.bytes());
  return reinterpret_cast<std::uintptr_t>(data.bytes().data()) % size == 0;
}

Memory widened_halves(const Source& data, std::endian order) {
  const Memory stored = data.copied();
  if (order != std::endian::native) swap_bytes({stored.data(), data.size()}, sizeof(Float16));
  const std::span halves(reinterpret_cast<const Float16*>(stored.data()), data.size() / sizeof(Float16));
  Memory memory = allocate_host(std::ssize(halves) * element_size(DType::f32));
  std::ranges::copy(halves, reinterpret_cast<float*>(memory.data()));
  return memory;
}

Ref<Block> stored_block(const Source& data, DType dtype, const Encoding& encoding) {
  if (can_be_viewed(data, dtype, encoding)) {
    data.read(0, {});  // This throws if the file was changed.
    // The block is read-only, which makes the cast safe. Whoever writes the file changes a mapping, so no result may
    // hold one.
    return make_ref<Block>(Memory(const_cast<std::byte*>(data.bytes().data()), std::ssize(data.bytes()), nullptr),
                           Device::cpu(),
                           ExternalMemory{.owner = data.memory(), .read_only = true, .shared = data.is_mapped()});
  }
  if (encoding.float8) {
    return make_ref<Block>(widened_float8(data.in_memory().bytes(), *encoding.float8), Device::cpu());
  }
  if (encoding.half_pairs) return make_ref<Block>(widened_halves(data, encoding.order), Device::cpu());
  Memory memory = data.copied();
  const std::span<std::byte> copy(memory.data(), data.size());
  if (encoding.order != std::endian::native)
    swap_bytes(copy, static_cast<std::size_t>(element_size(real_dtype(dtype))));
  if (dtype == DType::boolean && !holds_only_bools(copy)) {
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

std::int64_t checked_reach(const Source& source, std::string_view name, const Layout& layout, std::int64_t stored) {
  std::int64_t last = layout.offset;
  bool valid = last >= 0;
  for (int axis = 0; valid && axis < layout.rank(); ++axis) {
    std::int64_t reach = 0;
    valid = layout.strides[axis] >= 0 &&
            !__builtin_mul_overflow(layout.strides[axis], layout.shape[axis] - 1, &reach) &&
            !__builtin_add_overflow(last, reach, &last);
  }
  if (!valid || last >= stored) {
    fail_load(source.path(), "tensor {}: {} with strides {} and offset {} reaches outside its storage of {} elements",
              in_quotes(name), layout.shape, layout.strides, layout.offset, stored);
  }
  return last - layout.offset + 1;
}

AnyTensor stored_tensor(const Source& data, std::string_view name, const Layout& layout, DType dtype,
                        const Encoding& encoding) {
  if (checked_bytes(data, name, layout.shape, element_size(dtype)) == 0) {
    return fusion::allocated(layout.shape, dtype, Device::cpu());
  }
  const std::int64_t size = encoding.stored_size(dtype);
  const std::int64_t reach = checked_reach(data, name, layout, static_cast<std::int64_t>(data.size()) / size);
  const Source reached = data.part(static_cast<std::uint64_t>(layout.offset * size),
                                   static_cast<std::uint64_t>(reach * size), "the elements");
  // Nothing has bounded the stride of an axis of size 1, and views multiply it.
  Layout within = row_major(layout.shape);
  for (int axis = 0; axis < within.rank(); ++axis) {
    if (within.shape[axis] > 1) within.strides[axis] = layout.strides[axis];
  }
  return tensor_over(stored_block(reached, dtype, encoding), within, dtype);
}

Entry damaged_entry(std::string name, const FileError& error) {
  return {{.name = std::move(name), .has_shape = false, .stored_type = "damaged", .damaged = true},
          [error]() -> AnyTensor { throw FileError(error); }};
}

Entry refused_entry(TensorInfo info, const Source& source, std::string cause) {
  info.dtype.reset();
  auto make = [source, name = info.name, cause = std::move(cause)]() -> AnyTensor {
    fail_load(source.path(), "tensor {}: {}", in_quotes(name), cause);
  };
  return {std::move(info), std::move(make)};
}

Entry row_major_entry(TensorInfo info, const Source& data, std::span<const std::int64_t> sizes,
                      const Encoding& encoding) {
  checked_bytes(data, info.name, sizes, info.dtype ? element_size(*info.dtype) : 1);
  info.stored_bytes = static_cast<std::int64_t>(data.size());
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
  auto make = [data, name = info.name, shape = info.shape, dtype = *info.dtype, encoding] {
    return stored_tensor(data, name, row_major(shape), dtype, encoding);
  };
  return {std::move(info), std::move(make)};
}

void swap_bytes(std::span<std::byte> items, std::size_t item_size) {
  if (item_size == 2) reverse_each<2>(items);
  if (item_size == 4) reverse_each<4>(items);
  if (item_size == 8) reverse_each<8>(items);
}

}  // namespace kiln::detail::io
