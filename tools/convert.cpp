#include <fmt/format.h>

#include <algorithm>

#include "commands.h"
#include "kiln/comparison.h"
#include "kiln/error.h"
#include "kiln/files.h"
#include "kiln/quantization.h"
#include "kiln/reduction.h"
#include "quantizer.h"
#include "text.h"

namespace kiln::command {
namespace {

using Notes = std::vector<std::string>;

FileFormat format_to_write(const std::string& path) {
  const std::string lower = lower_case(path);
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

/// What `format` can hold of `metadata`.
Metadata metadata_for(FileFormat format, const Metadata& metadata, Notes& notes) {
  Metadata kept;
  std::vector<std::string> as_text;
  std::vector<std::string> dropped;
  for (const auto& [key, value] : metadata) {
    if (can_store(format, key, value)) {
      kept.emplace(key, value);
    } else if (const MetadataValue text = to_string(value); can_store(format, key, text)) {
      kept.emplace(key, text);
      as_text.push_back(key);
    } else {
      dropped.push_back(key);
    }
  }
  note_keys(notes, "metadata written as strings", as_text);
  note_keys(notes,
            format == FileFormat::gguf ? "metadata left out, which ggml would not accept"
                                       : fmt::format("metadata left out, which {} cannot hold", to_string(format)),
            dropped);
  return kept;
}

/// The number by which GGUF's `general.file_type` names the dtype or scheme of most tensors, if it has one.
std::optional<std::uint32_t> gguf_file_type(const std::string& type) {
  static const std::map<std::string, std::uint32_t> numbers = {{"f32", 0},   {"f16", 1},   {"bf16", 32}, {"q4_0", 2},
                                                               {"q4_1", 3},  {"q8_0", 7},  {"q5_0", 8},  {"q5_1", 9},
                                                               {"q4_k", 14}, {"q5_k", 16}, {"q6_k", 18}};
  const auto found = numbers.find(type);
  return found == numbers.end() ? std::nullopt : std::optional(found->second);
}

void update_file_type(Metadata& metadata, const std::string& type, Notes& notes) {
  const auto entry = metadata.find("general.file_type");
  if (entry == metadata.end()) return;
  if (const std::optional<std::uint32_t> number = gguf_file_type(type)) {
    entry->second = *number;
  } else {
    notes.push_back(fmt::format("metadata left out, which has no value for {}: general.file_type", type));
    metadata.erase(entry);
  }
}

/// Whether llama.cpp takes this tensor of a model only in f32, since it is no operand of a matrix product, or like the
/// router of a mixture of experts is too sensitive.
bool llama_needs_f32(const std::string& name, const AnyTensor& x) {
  constexpr std::string_view parts[] = {"_norm.",     "token_types.",    "position_embd.", "ffn_gate_inp.",
                                        "ssm_conv1d", "shortconv.conv.", "time_mix_lerp",  "time_mix_first."};
  return x.rank() < 2 || !name.ends_with("weight") ||
         std::ranges::any_of(parts, [&](std::string_view part) { return name.find(part) != std::string::npos; });
}

}  // namespace

int convert(const ConvertRequest& request, const Console& console) {
  const FileFormat format = format_to_write(request.output);
  std::optional<Quantizer> quantizer;
  if (request.scheme) {
    if (!can_store(format, *request.scheme)) {
      throw FileError(
          fmt::format("{} cannot hold {}; write a .safetensors file", to_string(format), to_string(*request.scheme)));
    }
    quantizer.emplace(*request.scheme);
  }
  const TensorFile file = load(request.input);

  // The tensors stay in the file's pages and their conversions stay pending, until `save` takes them piece by piece.
  NamedTensors tensors;
  tensors.reserve(file.names().size());
  Notes notes;
  const bool is_llama_model = format == FileFormat::gguf && file.metadata().contains("general.architecture");
  const bool narrows = request.dtype == DType::f16 || request.dtype == DType::bf16;
  std::vector<std::string> kept_wide;
  bool overflows = false;
  bool has_expanded = false;
  std::vector<std::string> were_quantized;
  Progress progress(console, file.names().size());
  const auto in_requested_dtype = [&](const std::string& name, const AnyTensor& x) {
    if (!request.dtype || x.kind() != Float || x.dtype() == DType::qfloat) return x;
    const bool stays_wide = is_llama_model && narrows && llama_needs_f32(name, x);
    if (stays_wide) kept_wide.push_back(name);
    const DType dtype = stays_wide ? DType::f32 : *request.dtype;
    if (const std::int64_t count = overflow_count(x, dtype); count > 0) {
      progress.clear();
      console.report(fmt::format("{}: {} too large for {}", escaped(name),
                                 counted(static_cast<std::uint64_t>(count), "finite value"), to_string(dtype)));
      overflows = true;
    }
    return x.dtype() == dtype ? x : x.to(dtype);
  };
  for (const std::string& name : file.names()) {
    progress.start(name);
    const AnyTensor stored = file.at(name);
    const bool expands = request.dequantize && stored.dtype() == DType::qfloat;
    has_expanded = has_expanded || expands;
    const AnyTensor x = expands ? AnyTensor(dequantize(stored.as<dynamic>())) : stored;
    if (x.dtype() == DType::qfloat) {
      if (!can_store(format, scheme_of(x))) {
        throw FileError(
            fmt::format("{} cannot hold {}, which is quantized to {}; write a .safetensors file, or add --dequantize",
                        to_string(format), escaped(name), to_string(scheme_of(x))));
      }
      were_quantized.push_back(name);
    }
    Quantizer::Attempt result =
        quantizer ? quantizer->attempt(x, is_llama_model && llama_needs_f32(name, x)) : Quantizer::Attempt{x};
    result.tensor = in_requested_dtype(name, result.tensor);
    if (quantizer) quantizer->record(name, stored, result);
    tensors.emplace_back(name, std::move(result.tensor));
  }
  if (overflows && !request.allow_overflow) {
    throw ValueError("nothing was written; --allow-overflow writes such values as infinities");
  }

  Metadata metadata = file.metadata();
  const bool has_quantized = quantizer && quantizer->quantized_count() > 0;
  note_keys(notes, "written as f32, which llama.cpp needs", kept_wide);
  if (request.dtype && !quantizer) note_keys(notes, "left quantized", were_quantized);
  if (file.format() == FileFormat::gguf && were_quantized.empty() && (has_quantized || request.dtype || has_expanded)) {
    update_file_type(metadata,
                     has_quantized ? to_string(*request.scheme) : to_string(request.dtype.value_or(DType::f32)), notes);
  }
  // `save` gives the blocks their version, which safetensors would have turned into a string.
  if (format == FileFormat::gguf && (has_quantized || !were_quantized.empty()))
    metadata.erase("general.quantization_version");
  progress.draw(fmt::format("writing {} to {}", counted(tensors.size(), "tensor"), printable(request.output)));
  save(request.output, tensors, {.metadata = metadata_for(format, metadata, notes), .compress = request.compress});
  progress.clear();

  if (load(request.output).names() != file.names()) {
    notes.push_back(format == FileFormat::npy ? "name left out, which npy cannot hold: " + escaped(file.names()[0])
                                              : fmt::format("{} puts the tensors in another order", to_string(format)));
  }
  if (quantizer) quantizer->write_report(console.out);
  for (const std::string& note : notes) console.report(note);
  return 0;
}

}  // namespace kiln::command
