// Copies of transposed tensors, for each element size and each shape of tile.
#include <gtest/gtest.h>

#include <cstdint>

#include "support/data.h"
#include "support/engine.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

TEST(TransposedCopy, IsRightForNarrowAndWideMatricesOnEveryTarget) {
  constexpr std::int64_t length = 1031;
  for (const std::int64_t channels : {2, 3, 4, 5, 9, 17, 70}) {
    const Values planes = whole_numbers(2 * channels * length, 1, 0, 127);
    Values pixels;
    for (std::int64_t i = 0; i < 2 * length; ++i) {
      for (std::int64_t c = 0; c < channels; ++c) {
        pixels.push_back(planes[static_cast<std::size_t>((i / length * channels + c) * length + i % length)]);
      }
    }
    for (const DType dtype : {DType::u8, DType::i16, DType::i32, DType::i64}) {
      const auto by_plane = ints(planes, {2, channels, length}, dtype);
      const auto by_pixel = ints(pixels, {2, length, channels}, dtype);
      on_every_target([&] {
        expect_identical(by_plane.transpose().contiguous().eval(), by_pixel);
        expect_identical(by_pixel.transpose().contiguous().eval(), by_plane);
        expect_identical(by_plane.flip(1).transpose().contiguous().eval(), by_pixel.flip(2));
        expect_identical(by_pixel.slice(Range{}, Range{}, Range{1}).transpose().contiguous().eval(),
                         by_plane.slice(Range{}, Range{1}));
      });
    }
  }
}

}  // namespace
}  // namespace kiln::test
