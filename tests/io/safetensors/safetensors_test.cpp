// Reading and writing safetensors files.
#include "io/scratch_files.h"
#include "kiln/files.h"
#include "support/data.h"

namespace kiln::test {
namespace {

class Safetensors : public ScratchFiles {
 protected:
  TensorFile load_header(const std::string& header, const std::string& data = "") const {
    return load(file_of(safetensors_bytes(header, data)));
  }
  static std::string member(const std::string& name, const std::string& type, const std::string& shape, int begin,
                            int end) {
    return '"' + name + R"(":{"dtype":")" + type + R"(","shape":[)" + shape + R"(],"data_offsets":[)" +
           std::to_string(begin) + ',' + std::to_string(end) + "]}";
  }
};

TEST_F(Safetensors, WritesTheWidestFirstBehindAPaddedHeader) {
  save(path("a.safetensors"), {{"b", ints({7}, {1}, DType::u8)}, {"a", floats({1.5}, {})}}, {.metadata = {{"k", "v"}}});
  std::string header =
      R"({"__metadata__":{"k":"v"},)" + member("b", "U8", "1", 4, 5) + ',' + member("a", "F32", "", 0, 4) + '}';
  header.resize((header.size() + 7) / 8 * 8, ' ');
  EXPECT_EQ(bytes_in(path("a.safetensors")), safetensors_bytes(header, raw(1.5F, '\7')));
}

TEST_F(Safetensors, KeepsEveryDtypeNameAndOrder) {
  NamedTensors saved = {{std::string("q\"/\\\n\0é", 8), counting({0, 3})},
                        {"", AnyTensor(counting({3})).to(DType::boolean)}};
  for (const DType dtype : int_dtypes) saved.emplace_back(to_string(dtype), ints({1, 2, 127}, {3}, dtype));
  for (const DType dtype : float_dtypes) saved.emplace_back(to_string(dtype), floats({-0.0, inf, 0.1}, {3}, dtype));
  save(path("a.SafeTensors"), saved, {.metadata = {{"ключ", "\"\t"}}});
  const TensorFile file = load(path("a.SafeTensors"));
  ASSERT_EQ(file.names().size(), saved.size());
  for (std::size_t i = 0; i < saved.size(); ++i) {
    EXPECT_EQ(file.names()[i], saved[i].first);
    expect_identical(file.at(saved[i].first), saved[i].second);
  }
  EXPECT_EQ(file.metadata(), (Metadata{{"ключ", "\"\t"}}));
}

TEST_F(Safetensors, ReadsAtAnyAlignmentAndHeaderLength) {
  // These lengths start as JSON, a pickle and gzip do.
  for (const std::size_t length : {121U, 122U, 123U, 124U, 0x280U, 0x8B1FU}) {
    std::string header = R"({"__metadata__":null,"x":{"data_offsets":[0,16],"more":[{}],"shape":[2],"dtype":"F64"}})";
    header.resize(length, ' ');
    expect_values(load_header(header, raw(1.5, -2.0)).at("x"), {1.5, -2});
  }
}

TEST_F(Safetensors, AnUnsupportedTensorBlocksOnlyItself) {
  const TensorFile file =
      load_header('{' + member("f4", "F4", "2,2", 0, 2) + ',' + member("new", "Z9", "5", 2, 3) + ',' +
                      member("deep", "U8", "1,1,1,1,1,1,1,1,1", 3, 4) + ',' + member("flags", "BOOL", "3", 4, 7) + '}',
                  std::string("....\0\2\xff", 7));
  EXPECT_ERROR(FileError, "no dtype for its type \"F4\"", file.at("f4"));
  EXPECT_ERROR(FileError, "\"Z9\"", file.at("new"));
  EXPECT_ERROR(FileError, "9 axes", file.at("deep"));
  const TensorInfo info = file.info("f4");
  EXPECT_TRUE(info.shape == Shape({2, 2}) && info.stored_bytes == 2 && !info.dtype);
  expect_values(file.at("flags").to(DType::u8), {0, 1, 1});
}

TEST_F(Safetensors, RefusesDamage) {
  const std::string first = '{' + member("a", "U8", "2", 0, 2);
  EXPECT_ERROR(FileError, "gaps", load_header(first + ',' + member("b", "U8", "1", 3, 4) + '}', "1234"));
  EXPECT_ERROR(FileError, "overlap", load_header(first + ',' + member("b", "U8", "2", 1, 3) + '}', "123"));
  EXPECT_ERROR(FileError, "two tensors are named \"a\"",
               load_header(first + ',' + member("a", "U8", "1", 2, 3) + '}', "123"));
  EXPECT_ERROR(FileError, "follow the last", load_header(first + '}', "123"));
  EXPECT_ERROR(FileError, "cut off", load_header(first + '}', "1"));
  EXPECT_ERROR(FileError, "not valid JSON", load_header(first + "}}", "12"));
  EXPECT_ERROR(FileError, "3 elements of F4", load_header('{' + member("a", "F4", "3", 0, 1) + '}', "1"));
  EXPECT_ERROR(FileError, "1 elements of F32", load_header('{' + member("a", "F32", "", 0, 1) + '}', "1"));
  EXPECT_ERROR(FileError, "whole numbers", load_header('{' + member("a", "U8", "-1", 0, 1) + '}', "1"));
  EXPECT_ERROR(FileError, "overflows", load_header('{' + member("a", "U8", "0,4294967296,4294967296", 0, 0) + '}'));
  EXPECT_ERROR(FileError, "tensor \"\\x1b\": it needs a dtype", load_header(R"({"\u001b":3})"));
  EXPECT_ERROR(FileError, "not a string", load_header(R"({"__metadata__":{"a":1}})"));
}

TEST_F(Safetensors, RefusesPastTheLimits) {
  EXPECT_ERROR(FileError, "limit of 100000000", load(file_of(raw(std::uint64_t{100'000'001}) + "{}")));
  EXPECT_ERROR(FileError, "limit of 64", load_header(R"({"a":{"b":)" + std::string(100'000, '[')));
}

TEST_F(Safetensors, RefusesWhatItCannotHold) {
  const std::string file = path("a.safetensors");
  EXPECT_ERROR(FileError, "reserves", save(file, {{"__metadata__", counting({1})}}));
  EXPECT_ERROR(FileError, "\"\\xff\" is not UTF-8", save(file, {{"\xff", counting({1})}}));
  EXPECT_ERROR(FileError, "only strings", save(file, {}, {.metadata = {{"epoch", 3}}}));
  EXPECT_EQ(file_count(), 0);
}

}  // namespace
}  // namespace kiln::test
