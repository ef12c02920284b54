// `kiln convert` writes a file's tensors in another format, dtype or quantization scheme.
#include <fmt/format.h>

#include <algorithm>

#include "commands.h"
#include "file_access.h"
#include "kiln/comparison.h"
#include "kiln/complex.h"
#include "kiln/error.h"
#include "kiln/files.h"
#include "kiln/quantization.h"
#include "kiln/reduction.h"
#include "quantizer.h"
#include "text.h"

namespace kiln::command {
namespace {

using Notes = std::vector<std::string>;

/// How many finite elements of `x`, or parts of complex ones, are infinite in `dtype`.
std::int64_t overflow_count(const AnyTensor& x, DType dtype) {
  if (x.dtype() == dtype || x.dtype() == DType::f16 || dtype == DType::f64 || dtype == DType::c128) return 0;
  if (dtype == DType::c64) return overflow_count(real(x), DType::f32) + overflow_count(imag(x), DType::f32);
  const Tensor<dynamic> values = x.as<dynamic>();
  return sum((is_inf(values.to(dtype)) & is_finite(values)).to<Int>()).item<std::int64_t>();
}

void note_keys(Notes& notes, std::string_view what, const std::vector<std::string>& keys) {
  if (!keys.empty()) notes.push_back(fmt::format("{}: {}", what, brief_list(keys)));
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
  static const std::map<std::string, std::uint32_t> numbers = {
      {"f32", 0},   {"f16", 1},     {"bf16", 32},   {"q4_0", 2},   {"q4_1", 3},   {"q8_0", 7},
      {"q5_0", 8},  {"q5_1", 9},    {"q4_k", 14},   {"q5_k", 16},  {"q6_k", 18},  {"q2_k", 10},
      {"q3_k", 11}, {"iq4_nl", 25}, {"iq4_xs", 30}, {"tq1_0", 36}, {"tq2_0", 37}, {"mxfp4", 38}};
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
bool llama_needs_f32(const std::string& name, int rank) {
  constexpr std::string_view parts[] = {"_norm.",     "token_types.",    "position_embd.", "ffn_gate_inp.",
                                        "ssm_conv1d", "shortconv.conv.", "time_mix_lerp",  "time_mix_first."};
  return rank < 2 || !name.ends_with("weight") ||
         std::ranges::any_of(parts, [&](std::string_view part) { return name.find(part) != std::string::npos; });
}

/// A conversion is planned from the descriptions of the tensors, and then makes each of them while it is written.
class Conversion {
 public:
  Conversion(const ConvertRequest& request, const TensorFile& file, FileFormat format, const Console& console)
      : request_(request), format_(format), console_(console), file_(file), progress_(console, file_.names().size()) {
    if (request.scheme) quantizer_.emplace(*request.scheme);
  }

  void run() {
    std::vector<LazyTensor> tensors;
    std::vector<std::string> not_numbers;
    std::vector<std::string> unsupported;
    Progress planning(console_, file_.names().size());
    for (const std::string& name : file_.names()) {
      const TensorInfo info = file_.info(name);
      if (quantizer_) planning.start(name);
      if (!info.numeric) {
        not_numbers.push_back(name);
      } else if (!info.dtype && !info.damaged && request_.skip_unsupported) {
        unsupported.push_back(name);
      } else {
        tensors.push_back(planned(info));
      }
    }
    planning.clear();
    unmade_ = tensors.size();

    Notes notes;
    note_keys(notes, "left out, which are not numbers", not_numbers);
    note_keys(notes, "left out, which Kiln cannot load", unsupported);
    note_keys(notes, "written as f32, which llama.cpp needs", kept_wide_);
    if (!fell_back_.empty()) {
      note_keys(
          notes,
          fmt::format("quantized to {}, since their rows are not whole {} blocks of {}",
                      to_string(quantizer_->fallback()), to_string(*request_.scheme), *request_.scheme->block_size()),
          fell_back_);
    }
    if (float_dtype() && !quantizer_) note_keys(notes, "left quantized", were_quantized_);
    const Metadata metadata = metadata_for(format_, updated_metadata(notes), notes);
    save_streamed(request_.output, tensors, {.metadata = metadata, .compress = request_.compress});
    progress_.clear();

    if (format_ == FileFormat::npy && tensors[0].name != "arr_0") {
      notes.push_back("name left out, which npy cannot hold: " + escaped(tensors[0].name));
    }
    if (quantizer_) quantizer_->write_report(console_.out);
    for (const std::string& note : notes) console_.report(note);
  }

 private:
  /// The requested dtype, unless it is for the complex tensors.
  std::optional<DType> float_dtype() const {
    return request_.dtype && kind_of(*request_.dtype) == Float ? request_.dtype : std::nullopt;
  }

  /// Asking for a tensor that cannot be loaded gives the cause.
  void check_loadable(const TensorInfo& info) const {
    try {
      if (!info.dtype) static_cast<void>(file_.at(info.name));
    } catch (const FileError& error) {
      if (info.damaged) throw;
      throw FileError(fmt::format("{}; --skip-unsupported leaves such tensors out", error.what()));
    }
  }

  /// The tensor as it is read, or as f32 if it is to be dequantized.
  LazyTensor input(const TensorInfo& info) {
    check_loadable(info);
    LazyTensor x = {info.name, info.shape, info.dtype.value(), info.scheme,
                    [this, name = info.name] { return file_.at(name); }};
    if (!x.scheme) return x;
    if (request_.dequantize) {
      has_expanded_ = true;
      return {x.name, x.shape, DType::f32, {}, [read = x.make] { return dequantize(read().as<dynamic>()); }};
    }
    if (!can_store(format_, *x.scheme)) {
      throw FileError(
          fmt::format("{} cannot hold {}, which is quantized to {}; write a .safetensors file, or add --dequantize",
                      to_string(format_), escaped(x.name), to_string(*x.scheme)));
    }
    were_quantized_.push_back(x.name);
    return x;
  }

  LazyTensor planned(const TensorInfo& info) {
    LazyTensor x = input(info);
    const bool needs_f32 = format_ == FileFormat::gguf && file_.metadata().contains("general.architecture") &&
                           llama_needs_f32(x.name, x.shape.rank());
    const std::string objection = quantizer_ ? quantizer_->objection(x, needs_f32) : "";
    if (quantizer_ && objection.empty()) {
      has_quantized_ = true;
      x.dtype = DType::qfloat;
      x.scheme = quantizer_->scheme_for(x.shape);
      if (x.scheme != request_.scheme) fell_back_.push_back(x.name);
    } else if (request_.dtype && kind_of(x.dtype) == kind_of(*request_.dtype) && !x.scheme) {
      const bool stays_wide = needs_f32 && (request_.dtype == DType::f16 || request_.dtype == DType::bf16);
      if (stays_wide) kept_wide_.push_back(x.name);
      x.dtype = stays_wide ? DType::f32 : *request_.dtype;
    }
    x.make = [this, name = x.name, dtype = x.dtype, objection] { return made(name, dtype, objection); };
    return x;
  }

  /// A change of dtype stays pending, until `save_streamed` takes it piece by piece.
  AnyTensor made(const std::string& name, DType dtype, const std::string& objection) {
    progress_.start(name);
    const AnyTensor stored = file_.at(name);
    const bool expands = request_.dequantize && stored.dtype() == DType::qfloat;
    AnyTensor x = expands ? AnyTensor(dequantize(stored.as<dynamic>())) : stored;
    if (x.dtype() != dtype && dtype == DType::qfloat) {
      x = quantize(x.as<dynamic>(), quantizer_->scheme_for(x.shape()));
    } else if (x.dtype() != dtype) {
      report_overflow(name, x, dtype);
      x = x.to(dtype);
    }
    if (quantizer_) quantizer_->record(name, stored, x, objection);
    // This waits for the last tensor, so that all that overflow have been reported.
    if (--unmade_ == 0 && overflows_ && !request_.allow_overflow) {
      throw ValueError("nothing was written; --allow-overflow writes such values as infinities");
    }
    return x;
  }

  void report_overflow(const std::string& name, const AnyTensor& x, DType dtype) {
    const std::int64_t count = overflow_count(x, dtype);
    if (count == 0) return;
    progress_.clear();
    console_.report(fmt::format("{}: {} too large for {}", escaped(name),
                                counted(static_cast<std::uint64_t>(count), "finite value"), to_string(dtype)));
    overflows_ = true;
  }

  Metadata updated_metadata(Notes& notes) const {
    Metadata metadata = file_.metadata();
    const bool retyped = has_quantized_ || float_dtype() || has_expanded_;
    if (file_.format() == FileFormat::gguf && were_quantized_.empty() && retyped) {
      const DType dtype = float_dtype().value_or(DType::f32);
      update_file_type(metadata, has_quantized_ ? to_string(*request_.scheme) : to_string(dtype), notes);
    }
    // Saving gives the blocks their version, which safetensors would have turned into a string.
    if (format_ == FileFormat::gguf && (has_quantized_ || !were_quantized_.empty())) {
      metadata.erase("general.quantization_version");
    }
    return metadata;
  }

  const ConvertRequest& request_;
  FileFormat format_;
  const Console& console_;
  TensorFile file_;
  Progress progress_;
  std::optional<Quantizer> quantizer_;
  std::vector<std::string> kept_wide_;
  std::vector<std::string> were_quantized_;
  std::vector<std::string> fell_back_;
  bool has_quantized_ = false;
  bool has_expanded_ = false;
  bool overflows_ = false;
  std::size_t unmade_ = 0;
};

}  // namespace

int convert(const ConvertRequest& request, const Console& console) {
  const FileFormat format = format_to_write(request.output);
  if (request.scheme && !can_store(format, *request.scheme)) {
    throw FileError(
        fmt::format("{} cannot hold {}; write a .safetensors file", to_string(format), to_string(*request.scheme)));
  }
  const OpenedFile input = open_file(request.input);
  if (input.model) {
    check_not_overwritten(request.output, request.input, "the model");
    check_data_not_overwritten(request.output, *input.model);
  }
  Conversion(request, input.tensors, format, console).run();
  return 0;
}

}  // namespace kiln::command
