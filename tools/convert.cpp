#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cctype>

#include "commands.h"
#include "kiln/comparison.h"
#include "kiln/error.h"
#include "kiln/files.h"
#include "kiln/reduction.h"
#include "text.h"

namespace kiln::command {
namespace {

using Notes = std::vector<std::string>;

FileFormat format_to_write(const std::string& path) {
  std::string lower = path;
  for (char& c : lower) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  for (const FileFormat format : {FileFormat::safetensors, FileFormat::gguf, FileFormat::npz, FileFormat::npy}) {
    if (lower.ends_with(fmt::format(".{}", to_string(format)))) return format;
  }
  throw FileError(fmt::format("{}: the name must end in .safetensors, .gguf, .npz or .npy", path));
}

/// How many finite elements of `x` are infinite in `dtype`.
std::int64_t overflow_count(const AnyTensor& x, DType dtype) {
  if (x.dtype() == dtype || x.dtype() == DType::f16 || dtype == DType::f64) return 0;
  const Tensor<dynamic> values = x.as<dynamic>();
  return sum((is_inf(values.to(dtype)) & is_finite(values)).to<Int>()).item<std::int64_t>();
}

void note_keys(Notes& notes, std::string_view what, const std::vector<std::string>& keys) {
  if (keys.empty()) return;
  constexpr std::size_t most = 8;
  std::string list;
  for (std::size_t i = 0; i < std::min(keys.size(), most); ++i)
    list.append(i == 0 ? "" : ", ").append(escaped(keys[i]));
  if (keys.size() > most) list += fmt::format(" and {} more", grouped(keys.size() - most));
  notes.push_back(fmt::format("{}: {}", what, list));
}

bool is_writable_alignment(const MetadataValue& value) {
  if (value.type() != MetadataType::u32) return false;
  const auto bytes = value.as<std::uint32_t>();
  return std::has_single_bit(bytes) && bytes >= 8 && bytes <= 2U << 20U;
}

/// What `format` can hold of `metadata`.
Metadata metadata_for(FileFormat format, const Metadata& metadata, Notes& notes) {
  Metadata kept;
  if (format == FileFormat::gguf) {
    kept = metadata;
    const auto alignment = kept.find("general.alignment");
    if (alignment != kept.end() && !is_writable_alignment(alignment->second)) {
      notes.emplace_back("metadata left out, which ggml would not accept: general.alignment");
      kept.erase(alignment);
    }
    return kept;
  }
  std::vector<std::string> as_text;
  std::vector<std::string> dropped;
  for (const auto& [key, value] : metadata) {
    const std::string text = to_string(value);
    if (format == FileFormat::safetensors && is_utf8(key) && is_utf8(text)) {
      kept.emplace(key, text);
      if (value.type() != MetadataType::string) as_text.push_back(key);
    } else {
      dropped.push_back(key);
    }
  }
  note_keys(notes, "metadata written as strings", as_text);
  note_keys(notes, fmt::format("metadata left out, which {} cannot hold", to_string(format)), dropped);
  return kept;
}

/// GGUF names the dtype of most tensors by a number, which has to follow a conversion. There is none for f64.
void update_file_type(Metadata& metadata, DType dtype, Notes& notes) {
  const auto entry = metadata.find("general.file_type");
  if (entry == metadata.end()) return;
  if (dtype == DType::f64) {
    notes.emplace_back("metadata left out, which has no value for f64: general.file_type");
    metadata.erase(entry);
  } else {
    entry->second = std::uint32_t{dtype == DType::f32 ? 0U : dtype == DType::f16 ? 1U : 32U};
  }
}

}  // namespace

int convert(const ConvertRequest& request, const Console& console) {
  const FileFormat format = format_to_write(request.output);
  const TensorFile file = load(request.input);

  // The tensors stay in the file's pages and their conversions stay pending, until `save` takes them piece by piece.
  NamedTensors tensors;
  tensors.reserve(file.names().size());
  Notes notes;
  // llama.cpp takes a model's norms and biases only in f32.
  const bool keeps_vectors = format == FileFormat::gguf && file.metadata().contains("general.architecture") &&
                             (request.dtype == DType::f16 || request.dtype == DType::bf16);
  if (keeps_vectors) notes.emplace_back("vectors written as f32, which llama.cpp needs");
  bool overflows = false;
  Progress progress(console, file.names().size());
  for (const std::string& name : file.names()) {
    progress.start(name);
    AnyTensor x = file.at(name);
    if (keeps_vectors && x.kind() == Float && x.rank() < 2 && x.dtype() != DType::f64) {
      x = x.to(DType::f32);
    } else if (request.dtype && x.kind() == Float) {
      if (const std::int64_t count = overflow_count(x, *request.dtype); count > 0) {
        progress.clear();
        console.report(fmt::format("{}: {} too large for {}", escaped(name),
                                   counted(static_cast<std::uint64_t>(count), "finite value"),
                                   to_string(*request.dtype)));
        overflows = true;
      }
      if (x.dtype() != *request.dtype) x = x.to(*request.dtype);
    }
    tensors.emplace_back(name, std::move(x));
  }
  if (overflows && !request.allow_overflow) {
    throw ValueError("nothing was written; --allow-overflow writes such values as infinities");
  }

  Metadata metadata = file.metadata();
  if (request.dtype && file.format() == FileFormat::gguf) update_file_type(metadata, *request.dtype, notes);
  progress.draw(fmt::format("writing {} to {}", counted(tensors.size(), "tensor"), printable(request.output)));
  save(request.output, tensors, {.metadata = metadata_for(format, metadata, notes), .compress = request.compress});
  progress.clear();

  if (load(request.output).names() != file.names()) {
    notes.push_back(format == FileFormat::npy ? "name left out, which npy cannot hold: " + escaped(file.names()[0])
                                              : fmt::format("{} puts the tensors in another order", to_string(format)));
  }
  for (const std::string& note : notes) console.report(note);
  return 0;
}

}  // namespace kiln::command
