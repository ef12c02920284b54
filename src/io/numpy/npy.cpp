// NumPy's dtypes and layouts, and the .npy file.
#include "io/numpy/npy.h"

#include <fmt/format.h>

#include <charconv>

#include "core/dtype/dtype.h"
#include "io/common/errors.h"

namespace kiln::detail::io {
namespace {

constexpr std::pair<std::string_view, DType> numpy_codes[] = {
    {"f2", DType::f16}, {"f4", DType::f32},     {"f8", DType::f64}, {"i1", DType::i8},    {"i2", DType::i16},
    {"i4", DType::i32}, {"i8", DType::i64},     {"u1", DType::u8},  {"u2", DType::u16},   {"u4", DType::u32},
    {"u8", DType::u64}, {"b1", DType::boolean}, {"c8", DType::c64}, {"c16", DType::c128},
};

std::string_view without_byte_order(std::string_view descr) {
  return descr.substr(descr.find_first_of("<>|=") == 0 ? 1 : 0);
}

/// Strings, Python objects, dates and records are not numbers. Opaque bytes may be, as bfloat16 is.
bool is_numeric_descr(std::string_view descr) {
  return descr != "structured" && without_byte_order(descr).find_first_of("SUOMm") != 0;
}

std::string why_no_numpy_dtype(std::string_view descr) {
  if (descr == "structured") return "Kiln has no structured dtypes; save each field as an array of its own";
  const std::string_view code = without_byte_order(descr);
  const auto because = [&](std::string_view cause) { return fmt::format("dtype {} {}", in_quotes(descr), cause); };
  if (code == "V2") {
    return because("is opaque bytes, which is how NumPy saves bfloat16; save it as safetensors, which keeps the type");
  }
  switch (code.empty() ? '\0' : code[0]) {
    case 'V':
      return because("is opaque bytes or a structure, which Kiln does not load");
    case 'O':
      return because("is pickled Python objects, which Kiln does not load");
    case 'S':
    case 'U':
      return because("is strings, which Kiln lacks");
    case 'c':
      return because("is complex, but neither complex64 nor complex128; convert it to one of them");
    case 'M':
    case 'm':
      return because("is dates or durations, which Kiln lacks");
    default:
      return because("is not one that Kiln has");
  }
}

Layout column_major_layout(Shape shape) {
  std::ranges::reverse(shape);
  Layout layout = row_major(shape);
  std::ranges::reverse(layout.shape);
  std::ranges::reverse(layout.strides);
  return layout;
}

}  // namespace

std::optional<DType> numpy_dtype(std::string_view descr) {
  for (const auto& [code, dtype] : numpy_codes) {
    if (code == without_byte_order(descr)) return dtype;
  }
  return std::nullopt;
}

std::optional<std::size_t> numpy_string_width(std::string_view descr) {
  const std::string_view code = without_byte_order(descr);
  if (!code.starts_with('S') && !code.starts_with('U')) return std::nullopt;
  std::uint32_t characters = 0;
  const auto [end, error] = std::from_chars(code.data() + 1, code.data() + code.size(), characters);
  if (error != std::errc{} || end != code.data() + code.size()) return std::nullopt;
  return std::size_t{characters} * (code[0] == 'U' ? 4 : 1);
}

Entry numpy_entry(const Source& data, const std::string& name, const NpyHeader& header) {
  const std::optional<DType> dtype = numpy_dtype(header.descr);
  TensorInfo info = {.name = name,
                     .stored_type = header.descr,
                     .stored_bytes = static_cast<std::int64_t>(data.size()),
                     .numeric = is_numeric_descr(header.descr)};
  if (header.sizes.size() > max_rank) {
    info.has_shape = false;
    return refused_entry(info, data, fmt::format("it has {} axes, and the most is {}", header.sizes.size(), max_rank));
  }
  const std::int64_t bytes = checked_bytes(data, name, header.sizes, dtype ? element_size(*dtype) : 1);
  info.shape = header.sizes;
  if (!dtype) return refused_entry(info, data, why_no_numpy_dtype(header.descr));
  if (static_cast<std::uint64_t>(bytes) > data.size()) {
    fail_load(data.path(), "tensor {}: it is cut off: {} of {} takes {} bytes, and there are {}", in_quotes(name),
              info.shape, *dtype, bytes, data.size());
  }
  info.stored_bytes = bytes;
  info.dtype = dtype;
  const Layout layout = header.fortran_order ? column_major_layout(info.shape) : row_major(info.shape);
  return {info, [data, name, layout, dtype, order = header.order()] {
            return stored_tensor(data, name, layout, *dtype, {order});
          }};
}

std::string npy_header_of(const std::string& path, const LazyTensor& tensor) {
  const auto* row = std::ranges::find(numpy_codes, tensor.dtype, &std::pair<std::string_view, DType>::second);
  if (row == std::end(numpy_codes)) {
    fail_save(path, "tensor {}: NumPy has no {}; save it as safetensors, or convert it to f32", in_quotes(tensor.name),
              tensor.dtype);
  }
  std::string text = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                                 element_size(tensor.dtype) == 1 ? '|' : '<', row->first, fmt::join(tensor.shape, ", "),
                                 tensor.shape.rank() == 1 ? "," : "");
  // Version 1.0, whose two bytes of length hold any shape, with the elements on a multiple of 64 bytes.
  constexpr std::size_t preamble = npy_magic.size() + 4;
  text.append(63 - (preamble + text.size()) % 64, ' ').push_back('\n');
  const char version_and_length[] = {1, 0, static_cast<char>(text.size() & 0xff), static_cast<char>(text.size() >> 8)};
  return std::string(npy_magic).append(version_and_length, sizeof(version_and_length)).append(text);
}

Contents read_npy(const Source& source) {
  const NpyHeader header = parse_npy_header(source, npy_tensor_name);
  const std::uint64_t offset = npy_data_offset(source, npy_tensor_name);
  const Source data = source.part(offset, source.size() - offset, "the elements");
  Entry entry = numpy_entry(data, npy_tensor_name, header);
  // The array is all that the file has, so `tensors` should say what it is rather than leave it out.
  entry.info.numeric = true;
  const auto used = static_cast<std::uint64_t>(entry.info.stored_bytes);
  if (data.part(used, data.size() - used, "the elements").start(npy_magic.size()) == npy_magic) {
    fail_load(source.path(), "it holds several arrays, one after another; save them with numpy.savez");
  }
  return {FileFormat::npy, {std::move(entry)}};
}

void write_npy(Sink& sink, const LazyTensor& tensor) {
  sink.write(npy_header_of(sink.path(), tensor));
  sink.write_elements(tensor.make());
}

}  // namespace kiln::detail::io
