// Operators that repeat, reorder or blank the elements of one tensor by a fixed rule.
#include "kiln/arithmetic.h"
#include "kiln/comparison.h"
#include "kiln/creation.h"
#include "kiln/indexing.h"
#include "kiln/repetition.h"
#include "kiln/triangles.h"
#include "onnx/operators/elementwise.h"
#include "onnx/operators/families.h"

namespace kiln::onnx {
namespace {

Outputs run_tile(const Call& c) {
  const AnyTensor& x = c.tensor(0);
  const Shape counts = c.integers(1);
  if (counts.rank() != x.rank()) fail<ShapeError>("repeats {} for {}: each axis needs one", counts, x.shape());
  return tile(x, counts);
}

/// Whether the channels of one place in a block are neighbours.
bool is_depth_column_row(const Attributes& attributes) {
  return attributes.choice<bool>("mode", "DCR", {{"DCR", true}, {"CRD", false}});
}

std::string refusal_of_blocks(const Node& node) {
  is_depth_column_row(node.attributes);
  const std::int64_t block = node.attributes.integer("blocksize");
  return block >= 1 ? std::string() : fmt::format("a blocksize of {}", block);
}

Outputs run_depth_to_space(const Call& c) {
  const AnyTensor& x = c.tensor(0);
  const std::int64_t block = c.attributes.integer("blocksize");
  const std::int64_t area = element_count({block, block});
  if (x.rank() != 4 || x.dim(1) % area != 0)
    fail<ShapeError>("{} is no batch of images whose channels are a multiple of {}", x.shape(), area);
  const std::int64_t batch = x.dim(0);
  const std::int64_t channels = x.dim(1) / area;
  const AnyTensor blocks =
      is_depth_column_row(c.attributes)
          ? x.reshape({batch, block, block, channels, x.dim(2), x.dim(3)}).permute({0, 3, 4, 1, 5, 2})
          : x.reshape({batch, channels, block, block, x.dim(2), x.dim(3)}).permute({0, 1, 4, 2, 5, 3});
  return blocks.reshape({batch, channels, element_count({x.dim(2), block}), element_count({x.dim(3), block})});
}

Outputs run_space_to_depth(const Call& c) {
  const AnyTensor& x = c.tensor(0);
  const std::int64_t block = c.attributes.integer("blocksize");
  if (x.rank() != 4 || x.dim(2) % block != 0 || x.dim(3) % block != 0)
    fail<ShapeError>("{} is no batch of images whose sides are multiples of {}", x.shape(), block);
  const std::int64_t height = x.dim(2) / block;
  const std::int64_t width = x.dim(3) / block;
  return x.reshape({x.dim(0), x.dim(1), height, block, width, block})
      .permute(is_depth_column_row(c.attributes) ? Axes{0, 3, 5, 1, 2, 4} : Axes{0, 1, 3, 5, 2, 4})
      .reshape({x.dim(0), element_count({x.dim(1), block, block}), height, width});
}

Outputs run_trilu(const Call& c) {
  const std::int64_t offset = c.has(1) ? c.integer(1) : 0;
  return c.attributes.flag("upper", true) ? triu(c.tensor(0), offset) : tril(c.tensor(0), offset);
}

Outputs run_reverse_sequence(const Call& c) {
  const AnyTensor x = c[0];
  const std::int64_t time = c.attributes.integer("time_axis", 0);
  const std::int64_t batch = c.attributes.integer("batch_axis", 1);
  if ((time != 0 && time != 1) || batch != 1 - time)
    fail<ValueError>("time_axis is {} and batch_axis is {}: one must be 0, and the other 1", time, batch);
  if (x.rank() < 2 || c.tensor(1).shape() != Shape{x.dim(batch)})
    fail<ShapeError>("lengths {} for {}: each sequence needs one", c.tensor(1).shape(), x.shape());
  if (x.size() == 0) return x;
  const AnyTensor lengths = c[1].to(DType::i64).unsqueeze(time);
  const AnyTensor steps = arange(x.dim(time), c.options(DType::i64)).unsqueeze(batch);
  // A length that is negative or too great leads to an index that is out of range.
  const AnyTensor sources = where(lengths < 0, x.dim(time), where(steps < lengths, lengths - 1 - steps, steps));
  return take_along_axis(x, time, unsqueezed_to_rank(sources, x.rank()));
}

constexpr Operator block_operator(std::string_view type, Outputs (*run)(const Call&)) {
  return {.type = type, .since = 1, .run = run, .attributes = "blocksize mode", .refusal = refusal_of_blocks};
}

}  // namespace

Family rearranging_operators() {
  static constexpr Operator rows[] = {
      {"Tile", 6, run_tile, "", {1}, {}, Folding::if_values_are_small},
      block_operator("DepthToSpace", run_depth_to_space),
      block_operator("SpaceToDepth", run_space_to_depth),
      {"Trilu", 14, run_trilu, "upper", {1}, {}, Folding::always},
      {"ReverseSequence", 10, run_reverse_sequence, "batch_axis time_axis", {}, {}, Folding::always},
  };
  return rows;
}

}  // namespace kiln::onnx
