// Kiln's side of scripts/check-formats: it writes the files that scripts/formats/ reads with the real readers.
#include <iostream>
#include <span>
#include <string>
#include <vector>

#include "io/pattern.h"
#include "kiln/kiln.h"
#include "support/random_blocks.h"
#include "support/schemes.h"

namespace {

using kiln::AnyTensor;
using kiln::FileFormat;
using kiln::test::file_pattern;

constexpr std::int64_t large_rows = 65'600;
constexpr std::int64_t large_columns = 65'537;

kiln::NamedTensors tensors_to_write(FileFormat format) {
  kiln::NamedTensors tensors = kiln::test::assorted_tensors(format);
  tensors.emplace_back("transposed", file_pattern({300, 70}).transpose());
  return tensors;
}

void write_every_format(const std::string& folder) {
  kiln::save(folder + "/model.safetensors", tensors_to_write(FileFormat::safetensors),
             {.metadata = {{"format", "pt"}, {"note", "a \"層\"\n"}}});
  kiln::save(folder + "/model.gguf", tensors_to_write(FileFormat::gguf),
             {.metadata = kiln::test::assorted_gguf_metadata()});
  kiln::save(folder + "/stored.npz", tensors_to_write(FileFormat::npz));
  kiln::save(folder + "/deflated.npz", tensors_to_write(FileFormat::npz), {.compress = true});
  kiln::save(folder + "/no_members.npz", kiln::NamedTensors());
  kiln::save_npy(folder + "/vector.npy", file_pattern({5}));
  for (const auto& [name, tensor] : tensors_to_write(FileFormat::npy)) {
    if (name != kiln::test::non_ascii_name) kiln::save_npy((folder + '/').append(name).append(".npy"), tensor);
  }
}

void write_complex(const std::string& folder) {
  const auto transposed = [](kiln::DType dtype) { return file_pattern({300, 70}, dtype).transpose(); };
  kiln::save(folder + "/complex.npz", {{"c64", transposed(kiln::DType::c64)}, {"c128", transposed(kiln::DType::c128)}});
  kiln::save(folder + "/complex.safetensors",
             {{"u8", file_pattern({3}, kiln::DType::u8)}, {"c64", transposed(kiln::DType::c64)}});
}

/// Each quantized tensor is followed by its values.
void write_quantized(const std::string& path, const kiln::Tensor<2>& input, std::span<const kiln::Scheme> schemes) {
  kiln::NamedTensors tensors = {{"input", input}};
  for (const kiln::Scheme& scheme : schemes) {
    const kiln::Tensor<2> quantized = quantize(input, scheme);
    tensors.emplace_back(to_string(scheme), quantized);
    tensors.emplace_back(to_string(scheme) + ".values", dequantize(quantized));
  }
  kiln::save(path, tensors);
}

void write_every_scheme(const std::string& folder) {
  kiln::seed(1);
  // Rows from denormal to large, of which half are as coarse as bf16, and so are full of ties.
  const kiln::Tensor<2> fine = kiln::randn({1000, 512}) * exp(kiln::linspace(-100, 8, 1000)).unsqueeze(1);
  const kiln::Tensor<2> both = kiln::cat({fine, fine.to(kiln::DType::bf16).to(kiln::DType::f32)}, 0);
  // Which of 0 and -0 is NumPy's minimum, and so the offset of a block, depends on the processor.
  const kiln::Tensor<2> input = where(both == 0, 0.0, both);
  write_quantized(folder + "/quantized.gguf", input, kiln::test::gguf_schemes);
  write_quantized(folder + "/quantized.safetensors", input.slice(kiln::Range{0, 2000, 21}),
                  kiln::test::assorted_schemes());
}

/// There are enough blocks to meet every entry of the grids, and scales of every kind.
void write_random_blocks(const std::string& folder) {
  kiln::NamedTensors tensors;
  for (const kiln::Scheme& scheme : kiln::test::every_gguf_scheme()) {
    const kiln::Tensor<2> blocks = kiln::test::random_blocks(scheme, 1000, 512, 1, true);
    tensors.emplace_back(to_string(scheme), blocks);
    tensors.emplace_back(to_string(scheme) + ".values", dequantize(blocks));
  }
  kiln::save(folder + "/random_blocks.gguf", tensors);
  kiln::save(folder + "/random_blocks.safetensors", tensors);
}

void write_large_archive(const std::string& path) {
  const AnyTensor row = file_pattern({large_columns}, kiln::DType::u8);
  kiln::save(path, {{"large", row.expand({large_rows, large_columns})}, {"after", file_pattern({2, 3})}});
}

void read_large_archive(const std::string& path) {
  const kiln::TensorFile file = kiln::load(path);
  const AnyTensor large = file.at("large");
  const auto row = file_pattern({large_columns}, kiln::DType::u8).to_vector<std::uint8_t>();
  bool same = large.shape() == kiln::Shape{large_rows, large_columns} &&
              file.at("after").to_vector<float>() == file_pattern({2, 3}).to_vector<float>();
  for (std::int64_t i = 0; same && i < large_rows; ++i) same = large.slice(i).to_vector<std::uint8_t>() == row;
  if (!same) throw kiln::ValueError(path + " does not hold the expected elements");
}

}  // namespace

int main(int argc, char** argv) {
  const std::string action = argc == 3 ? argv[1] : "";
  try {
    if (action == "write") {
      write_every_format(argv[2]);
      write_complex(argv[2]);
      write_every_scheme(argv[2]);
      write_random_blocks(argv[2]);
    } else if (action == "write-large") {
      write_large_archive(argv[2]);
    } else if (action == "read-large") {
      read_large_archive(argv[2]);
    } else {
      std::cerr << "Usage: kiln_formats write FOLDER | write-large FILE | read-large FILE\n";
      return 2;
    }
  } catch (const kiln::Error& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}
