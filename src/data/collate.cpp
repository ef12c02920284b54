// Stacking and padding the tensors of a batch.
#include "kiln/data/collate.h"

#include <algorithm>

#include "core/same_device.h"
#include "kiln/creation.h"
#include "kiln/joining.h"
#include "ops/checks.h"
#include "ops/operators.h"
#include "ops/transfer.h"

namespace kiln::detail {
namespace {

/// The shape of an item of a padded batch, and the dtype that the items promote to.
std::pair<Shape, DType> padded_item_type(const TensorList& items, std::int64_t multiple) {
  if (items.empty()) fail<ValueError>("pad_sequence: there are no items");
  if (multiple < 1) fail<ValueError>("pad_sequence: the multiple {} is not positive", multiple);
  const AnyTensor& first = items[0];
  if (first.rank() == 0) fail<ShapeError>("pad_sequence: item 0 is []: it has no axis to pad");
  require_rank_change("pad_sequence", first, 1);
  Shape shape = first.shape();
  DType dtype = plain_dtype(first.dtype());
  for (std::size_t i = 1; i < items.size(); ++i) {
    const Shape& own = items[i].shape();
    if (own.rank() != shape.rank() || !std::equal(own.begin() + 1, own.end(), shape.begin() + 1)) {
      fail<ShapeError>("pad_sequence: item 0 is {} and item {} is {}: only their first sizes may differ", first.shape(),
                       i, own);
    }
    check_same_device("pad_sequence", first.device(), items[i].device());
    dtype = promoted_dtype("pad_sequence", dtype, items[i].dtype());
    shape[0] = std::max(shape[0], own[0]);
  }
  if (__builtin_add_overflow(shape[0], (multiple - shape[0] % multiple) % multiple, &shape[0])) {
    fail<ShapeError>("pad_sequence: the next multiple of {} is more than 64 bits hold", multiple);
  }
  return {shape, dtype};
}

}  // namespace

AnyTensor stack_items(const TensorList& items) {
  if (items.empty()) fail<ValueError>("collate: there are no items");
  for (std::size_t i = 1; i < items.size(); ++i) {
    if (items[i].shape() == items[0].shape()) continue;
    fail<ShapeError>("collate: item 0 of the batch is {} and item {} is {}: give them one shape, or use data::pad",
                     items[0].shape(), i, items[i].shape());
  }
  return stack(items, 0);
}

data::Padded<AnyTensor> pad_sequence(const TensorList& items, const data::Padding& padding) {
  const auto [item_shape, dtype] = padded_item_type(items, padding.multiple);
  const Device device = items[0].device();
  const std::int64_t width = item_shape[0];
  Shape shape = {items.size()};
  for (const std::int64_t size : item_shape) shape.push_back(size);
  checked_count("pad_sequence", shape);

  // The items and their padding are joined in one pass, which also gives tracked items their gradients.
  const AnyTensor filler = full("pad_sequence", {}, padding.value, kind_of(dtype), {dtype, device}).expand(item_shape);
  TensorList pieces;
  std::vector<std::int64_t> host_lengths;
  for (const AnyTensor& item : items) {
    host_lengths.push_back(item.dim(0));
    pieces.push_back(item);
    pieces.insert(padding.left ? pieces.end() - 1 : pieces.end(), filler.narrow(0, 0, width - item.dim(0)));
  }
  const AnyTensor lengths =
      on_device(borrow(host_lengths.data(), {items.size()}, DType::i64, true, {}).clone(), device);
  const AnyTensor places = kiln::arange(width, {.device = device});
  const AnyTensor mask = (padding.left ? places.flip(0) : places) < lengths.unsqueeze(1);
  return {cat(pieces, 0).reshape(shape), lengths.as<1, Int>(), mask.eval().as<2, Bool>()};
}

}  // namespace kiln::detail
