// A mutator for libFuzzer that changes one field deep in a protobuf message, and mends the lengths around it. Changes
// of bytes alone seldom get past the reader.
#include <algorithm>
#include <cstdint>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>
#include <random>
#include <string>
#include <string_view>
#include <vector>

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t max_size);

namespace {

/// Each with its key. There are none if the bytes are not a message.
std::vector<std::string> fields_of(std::string_view bytes) {
  std::vector<std::string> fields;
  try {
    for (protozero::pbf_reader message(bytes.data(), bytes.size()); message.next();) {
      message.skip();
      const std::size_t size = bytes.size() - message.length();
      fields.emplace_back(bytes.substr(0, size));
      bytes.remove_prefix(size);
    }
  } catch (const protozero::exception&) {
    fields.clear();
  }
  return fields;
}

std::string with_mutated_bytes(std::string bytes, std::size_t growth) {
  const std::size_t size = bytes.size();
  bytes.resize(std::max<std::size_t>(size + growth, 1));
  bytes.resize(LLVMFuzzerMutate(reinterpret_cast<std::uint8_t*>(bytes.data()), size, bytes.size()));
  return bytes;
}

std::string mutated(const std::string& bytes, std::minstd_rand& random) {
  std::vector<std::string> fields = fields_of(bytes);
  if (fields.empty() || random() % 16 == 0) return with_mutated_bytes(bytes, random() % 2 * 8);

  // The larger of two draws is more often a message.
  std::string& field = *std::max(&fields[random() % fields.size()], &fields[random() % fields.size()],
                                 [](const std::string* a, const std::string* b) { return a->size() < b->size(); });
  protozero::pbf_reader reader(field);
  reader.next();
  std::string changed;
  if (const auto choice = random() % 16; choice < 2) {
    changed = choice == 0 ? "" : field + fields[random() % fields.size()];
  } else if (reader.wire_type() == protozero::pbf_wire_type::length_delimited) {
    const protozero::pbf_tag_type tag = reader.tag();
    protozero::pbf_writer(changed).add_string(tag, mutated(reader.get_string(), random));
  } else if (reader.wire_type() == protozero::pbf_wire_type::varint) {
    constexpr std::int64_t extremes[] = {INT64_MIN, INT64_MAX, INT32_MIN, INT32_MAX, std::int64_t{1} << 32, 1 << 20};
    const std::int64_t small = static_cast<std::int64_t>(random() % (choice < 10 ? 8 : 36)) - 3;
    protozero::pbf_writer(changed).add_int64(reader.tag(), choice < 5 ? extremes[random() % 6] : small);
  } else {
    changed = with_mutated_bytes(field, 0);
  }
  field = changed;

  std::string result;
  for (const std::string& each : fields) result += each;
  return result;
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t max_size,
                                               unsigned seed) {
  std::minstd_rand random(seed);
  const std::string result = mutated({data, data + size}, random);
  if (result.size() > max_size) return LLVMFuzzerMutate(data, size, max_size);
  std::ranges::copy(result, data);
  return result.size();
}
