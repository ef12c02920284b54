// What NumPy's own files do not show: other writers' spellings, damage, limits, and saving.
#include <gtest/gtest.h>

#include <sys/resource.h>
#include <csignal>

#include "io/numpy/npy.h"
#include "io/numpy/npz.h"
#include "io/pattern.h"
#include "io/zip_bytes.h"
#include "support/data.h"
#include "support/engine.h"

namespace kiln::test {
namespace {

std::string npy_bytes(const std::string& header, const std::string& elements = "") {
  return std::string("\x93NUMPY\1") + '\0' + little_endian_bytes(static_cast<std::uint16_t>(header.size())) + header +
         elements;
}

std::string npy_of_shape(const std::string& shape, const std::string& elements = "") {
  return npy_bytes("{'descr': '<i2', 'fortran_order': False, 'shape': " + shape + "}", elements);
}

AnyTensor npy_tensor(const std::string& bytes) { return opened_with(detail::io::read_npy, bytes).at("arr_0"); }
TensorFile npz_file(const std::string& bytes) { return opened_with(detail::io::read_zip, bytes); }

LazyTensor made_already(const std::string& name, const AnyTensor& x) {
  return {name, x.shape(), x.dtype(), {}, [x] { return x; }};
}

std::string npz_bytes(const NamedTensors& tensors, bool compress = false) {
  detail::io::LazyTensors lazy;
  for (const auto& [name, x] : tensors) lazy.push_back(made_already(name, x));
  return sunk_bytes([&](detail::io::Sink& sink) { write_npz(sink, lazy, compress); });
}

std::string npy_bytes_of(const AnyTensor& x) {
  return sunk_bytes([&](detail::io::Sink& sink) { write_npy(sink, made_already("arr_0", x)); });
}

/// Overwrites a field of the directory's last entry.
std::string with_zip_field(std::string archive, std::size_t offset, std::uint32_t value) {
  return archive.replace(archive.rfind("PK\1\2") + offset, sizeof(value), little_endian_bytes(value));
}

TEST(Npy, ReadsAnySpellingOfTheHeaderAtAnyAlignment) {
  for (const std::string header : {"{'descr': '>i2', 'fortran_order': False, 'shape': (1L, 2L), }\n",
                                   R"({"shape":(1,2,),"fortran_order":True,"descr":">i2"})",
                                   " { u'fortran_order' : False , u'descr' : u'>i2' , u'shape' : ( 1 , 2 ) } "}) {
    for (const char* padding : {"", " "}) {
      expect_tensor(npy_tensor(npy_bytes(header + padding, "\1\2\xff\xfe")), {1, 2}, {258, -2});
    }
  }
}

TEST(Npy, RefusesDamagedHeaders) {
  EXPECT_ERROR(FileError, "lacks one of", npy_tensor(npy_bytes("{'descr': '<f4', 'shape': ()}")));
  EXPECT_ERROR(FileError, "occurs twice", npy_tensor(npy_of_shape("(), 'shape': ()")));
  EXPECT_ERROR(FileError, "\"other\" is unknown", npy_tensor(npy_of_shape("(), 'other': 1")));
  EXPECT_ERROR(FileError, "expected a size", npy_tensor(npy_of_shape("(-1,)")));
  EXPECT_ERROR(FileError, "expected a size", npy_tensor(npy_of_shape("(9223372036854775808,)")));
  EXPECT_ERROR(FileError, "arr_0", npy_tensor(npy_of_shape("(4294967296, 4294967296, 0)")));
  EXPECT_ERROR(FileError, "string has no end", npy_tensor(npy_bytes("{'descr\\")));
  EXPECT_ERROR(FileError, "list has no end", npy_tensor(npy_bytes("{'descr': " + std::string(60'000, '['))));
  EXPECT_ERROR(FileError, "version 4.1", npy_tensor("\x93NUMPY\4\1    "));
  EXPECT_ERROR(FileError, "past the limit", npy_tensor(std::string("\x93NUMPY\2") + '\0' + "\xff\xff\xff\xff"));
}

TEST(Npy, RefusesAFileCutOffAnywhere) {
  const std::string whole = npy_of_shape("(2,)", "abcd");
  for (std::size_t length = 0; length < whole.size(); ++length) {
    EXPECT_ERROR(FileError, "cut off", npy_tensor(whole.substr(0, length)));
  }
}

TEST(Npy, ViewsElementsThatAreInMemory) {
  const AnyTensor x = counting({256, 256});
  const TensorFile file = opened_with(detail::io::read_npy, npy_bytes_of(x));
  const Meter meter;
  const AnyTensor loaded = file.at("arr_0");
  EXPECT_EQ(meter.live_bytes(), 0);
  expect_identical(loaded, x);
}

TEST(Npy, WritesNumPysHeader) {
  const std::string bytes = npy_bytes_of(ints({97, 98}, {2}, DType::u8));
  std::string header = "{'descr': '|u1', 'fortran_order': False, 'shape': (2,), }";
  header.resize(117, ' ');
  EXPECT_EQ(bytes, npy_bytes(header + '\n', "ab"));
}

TEST(Npz, RoundTripsStoredAndDeflated) {
  NamedTensors tensors = assorted_tensors(FileFormat::npz);
  for (const char* name : {"", "a/", "../b", "c.npy", "x/data.pkl", "'\"\\\n"}) {
    tensors.emplace_back(name, counting({2}));
  }
  // Several pieces, none of them in row-major order.
  tensors.emplace_back("long", counting({40, 30}).transpose().expand({1000, 30, 40}));
  for (const bool compress : {false, true}) {
    const std::string bytes = npz_bytes(tensors, compress);
    EXPECT_EQ(bytes.size() < 1'000'000, compress);
    const TensorFile file = npz_file(bytes);
    ASSERT_EQ(file.names().size(), tensors.size());
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      EXPECT_EQ(file.names()[i], tensors[i].first);
      expect_identical(file.at(tensors[i].first), tensors[i].second);
    }
  }
  EXPECT_TRUE(npz_file(npz_bytes({})).names().empty());
}

TEST(Npz, RefusesToSaveWhatNumPyCouldNotRead) {
  EXPECT_ERROR(FileError, "\"w\": NumPy has no bf16; save it as safetensors",
               npz_bytes({{"w", counting({2}, DType::bf16)}}));
  for (const std::string& name : {std::string("a\0b", 3), std::string("\xff"), std::string(65'532, 'a')}) {
    EXPECT_ERROR(FileError, "UTF-8 without control characters", npz_bytes({{name, counting({2})}}));
  }
}

TEST(Npz, AFailedWriteComesThroughLibzip) {
  rlimit before{};
  ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &before), 0);
  const rlimit small = {1000, before.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  EXPECT_ERROR(FileError, "File too large", npz_bytes({{"w", counting({1}).expand({1 << 20})}}));
  setrlimit(RLIMIT_FSIZE, &before);
  std::signal(SIGXFSZ, handler);
}

TEST(Npz, ReadsMembersOnlyWhenAskedAndOnAnyThread) {
  const AnyTensor x = counting({100'000});
  const std::string bytes = npz_bytes({{"a", x}, {"b", x}}, /*compress=*/true);
  const Meter meter;
  const TensorFile file = npz_file(bytes);
  EXPECT_LT(meter.live_bytes(), std::ssize(bytes) + x.byte_size() / 2);
  in_parallel(4, [&](int thread) { expect_identical(file.at(thread % 2 == 0 ? "a" : "b"), x); });
}

TEST(Npz, DamageBlocksOnlyItsMember) {
  std::string bytes = zip_bytes({{"good.npy", npy_of_shape("()", "\1\1")},
                                 {"folder/", ""},
                                 {"notes.txt", "text"},
                                 {"short.npy", npy_of_shape("(2,)", "ab")},
                                 {"other.npy", "something else"},
                                 {"flipped.npy", npy_of_shape("(2,)", "wxyz")}});
  bytes[bytes.find("wxyz")] = 'W';
  const TensorFile file = npz_file(bytes);
  EXPECT_EQ(file.names().size(), 5);
  expect_values(file.at("good"), {257});
  EXPECT_ERROR(FileError, "not an .npy array", file.at("notes.txt"));
  EXPECT_ERROR(FileError, "\"short\": it is cut off", file.at("short"));
  EXPECT_ERROR(FileError, "does not start as an .npy", file.at("other"));
  EXPECT_ERROR(FileError, "\"flipped.npy\": it is damaged: CRC error", file.at("flipped"));
}

TEST(Npz, StringsAreBoundedAndTheirDamageIsAnError) {
  const auto strings = [](const std::string& descr, const std::string& shape, const std::string& elements) {
    const std::string header = "{'descr': '" + descr + "', 'fortran_order': False, 'shape': " + shape + "}";
    return npz_file(zip_bytes({{"s.npy", npy_bytes(header, elements)}}));
  };
  EXPECT_EQ(strings("|S2", "(2,)", "abcd").metadata().at("s"), (std::vector<std::string>{"ab", "cd"}));
  EXPECT_ERROR(FileError, "cut off", strings("|S2", "(2,)", "abc").tensors());
  for (const char* shape : {"(1000000000000,)", "(1000000000000, 0)"}) {
    const TensorFile file = strings("<U0", shape, "");
    EXPECT_TRUE(file.metadata().empty() && !file.info("s").numeric && file.tensors().empty());
  }
}

TEST(Npz, RefusesADirectoryThatCannotBeTrue) {
  constexpr std::size_t compressed_size = 20;
  constexpr std::size_t inflated_size = 24;
  const std::string bytes = zip_bytes({{"a.npy", npy_of_shape("(1000,)", "ab")}}, /*compress=*/true);
  EXPECT_ERROR(FileError, "past the limit of 1032 times",
               npz_file(with_zip_field(bytes, inflated_size, 4'000'000'000)).at("a"));
  EXPECT_ERROR(FileError, "cut off", npz_file(with_zip_field(bytes, inflated_size, 3000)).at("a"));
  EXPECT_ERROR(FileError, "more bytes than it has", npz_file(with_zip_field(bytes, compressed_size, 3000)));
  EXPECT_ERROR(FileError, "cut off", npz_file(bytes.substr(0, bytes.size() - 1)));
  EXPECT_ERROR(FileError, "neither", npz_file(zip_bytes({{"notes.txt", "text"}})));
}

TEST(Npy, DoesNotDropASecondArray) {
  const std::string array = npy_of_shape("(1,)", "ab");
  EXPECT_ERROR(FileError, "several arrays", npy_tensor(array + array));
}

}  // namespace
}  // namespace kiln::test
