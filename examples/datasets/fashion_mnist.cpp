#include "datasets/fashion_mnist.h"

#include <fmt/core.h>
#include <kiln/error.h>
#include <kiln/reduction.h>

#include <string>

#include "datasets/idx.h"

namespace datasets {
namespace {

std::string gzipped_or_plain(const std::filesystem::path& plain) {
  const std::string gzipped = plain.string() + ".gz";
  std::error_code ignored;  // Reading the file reports it.
  return exists(plain, ignored) && !std::filesystem::exists(gzipped, ignored) ? plain.string() : gzipped;
}

LabelledImages load_split(const std::filesystem::path& folder, const std::string& split) {
  constexpr int side = FashionMnist::side;
  const std::string images_file = gzipped_or_plain(folder / (split + "-images-idx3-ubyte"));
  const std::string labels_file = gzipped_or_plain(folder / (split + "-labels-idx1-ubyte"));

  const auto images = read_idx(images_file);
  if (images.rank() != 3 || images.dim(1) != side || images.dim(2) != side) {
    throw kiln::FileError(fmt::format("{}: expected images of {} x {} pixels, but the shape is {}", images_file, side,
                                      side, to_string(images.shape())));
  }

  const auto labels = read_idx(labels_file);
  if (labels.shape() != kiln::Shape{images.dim(0)}) {
    throw kiln::FileError(fmt::format("{}: expected one label for each of the {} images in {}, but the shape is {}",
                                      labels_file, images.dim(0), images_file, to_string(labels.shape())));
  }
  if (const int largest = max(labels).item<int>(); largest >= FashionMnist::classes) {
    throw kiln::FileError(
        fmt::format("{}: the label {} is not one of the {} classes", labels_file, largest, FashionMnist::classes));
  }
  return {.images = images.as<3>(), .labels = labels.as<1>().to(kiln::DType::i64)};
}

}  // namespace

FashionMnist FashionMnist::load(const std::filesystem::path& folder) {
  return {.train = load_split(folder, "train"), .test = load_split(folder, "t10k")};
}

}  // namespace datasets
