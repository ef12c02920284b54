// Fashion-MNIST: Zalando's greyscale pictures of ten kinds of clothing, 60,000 to train on and 10,000 to test with.
#pragma once

#include <kiln/tensor.h>

#include <filesystem>

namespace datasets {

struct LabelledImages {
  /// [count, 28, 28], u8.
  kiln::Tensor<3, kiln::Int> images;
  /// [count], i64, from 0 to 9.
  kiln::Tensor<1, kiln::Int> labels;
};

struct FashionMnist {
  /// Where Debian's package dataset-fashion-mnist puts the files.
  static constexpr const char* default_folder = "/usr/share/datasets/fashion-mnist";
  static constexpr int side = 28;
  static constexpr int classes = 10;

  /// Reads the four files under their published names, with or without ".gz". Throws `kiln::FileError`, which names
  /// the file, if one cannot be read or does not fit the others.
  static FashionMnist load(const std::filesystem::path& folder);

  LabelledImages train;
  LabelledImages test;
};

}  // namespace datasets
