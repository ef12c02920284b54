// Checkpoints that torch.save would not write, or not readily: damage, limits and clashing names.
#include <gtest/gtest.h>

#include <random>

#include "io/zip_bytes.h"
#include "support/engine.h"
#include "support/expect.h"
#include "support/fixtures.h"

namespace kiln::test {
namespace {

std::string pickled_text(const std::string& text) { return '\x8c' + (static_cast<char>(text.size()) + text); }
std::string pickled_integer(std::int64_t value) { return "\x8a\x08" + little_endian_bytes(value); }

std::string pickled_tuple(const std::vector<std::int64_t>& values) {
  std::string tuple = "(";
  for (const std::int64_t value : values) tuple += pickled_integer(value);
  return tuple + 't';
}

/// A view of the storage "0", which is said to have `count` bytes.
std::string pickled_view(std::int64_t count, std::int64_t offset, const std::vector<std::int64_t>& sizes,
                         const std::vector<std::int64_t>& strides) {
  return "ctorch._utils\n_rebuild_tensor_v2\n((" + pickled_text("storage") + "ctorch\nByteStorage\n" +
         pickled_text("0") + pickled_text("cpu") + pickled_integer(count) + "tQ" + pickled_integer(offset) +
         pickled_tuple(sizes) + pickled_tuple(strides) + "\x89}tR";
}

/// A NumPy array of rank 0. `fields` is None unless its dtype is a record.
std::string pickled_numpy_array(const std::string& code, const std::string& fields, const std::string& elements) {
  return "cnumpy.core.multiarray\n_reconstruct\n)R(K\1)cnumpy\ndtype\n" + pickled_text(code) + "\x85R(K\3" +
         pickled_text("|") + 'N' + fields + "tb\x89" + elements + "tb";
}

/// A module with the parameter "w". Both arguments are keys followed by their values.
std::string pickled_module(const std::string& submodules = "", const std::string& attributes = "") {
  return "ca\nB\n)\x81}(" + pickled_text("_parameters") + '}' + pickled_text("w") + pickled_view(6, 0, {}, {}) + 's' +
         pickled_text("_buffers") + '}' + pickled_text("_modules") + "}(" + submodules + 'u' + attributes + "ub";
}

/// Sixty levels above a number, each a pair of the one below.
std::string pickled_doubling() {
  std::string opcodes = "K\7";
  for (int level = 0; level < 60; ++level) opcodes += "q\1h\1\x86";
  return opcodes;
}

std::string checkpoint_bytes(const std::string& opcodes, const std::string& storage) {
  return zip_bytes({{"top/data.pkl", "\x80\4" + opcodes + '.'}, {"top/data/0", storage}});
}

TensorFile checkpoint_of(const std::string& opcodes, const std::string& storage = "abcdef") {
  return opened_with(detail::io::read_zip, checkpoint_bytes(opcodes, storage));
}

TEST(PyTorchFile, ChecksTheFurthestElementAgainstTheStorage) {
  expect_tensor(checkpoint_of(pickled_view(6, 1, {2, 2}, {1, 3})).at("arr_0"), {2, 2}, {'b', 'e', 'c', 'f'});
  expect_type(checkpoint_of(pickled_view(6, 99, {0, 2}, {7, 7})).at("arr_0"), DType::u8, {0, 2});
  EXPECT_ERROR(FileError, "outside its storage of 6", checkpoint_of(pickled_view(6, 2, {2, 2}, {1, 3})));
  EXPECT_ERROR(FileError, "outside its storage", checkpoint_of(pickled_view(6, 0, {5}, {std::int64_t{1} << 62})));
  EXPECT_ERROR(FileError, "description is damaged", checkpoint_of(pickled_view(6, 5, {2}, {-1})));
  EXPECT_ERROR(FileError, "description is damaged", checkpoint_of(pickled_view(6, -1, {2}, {1})));
  EXPECT_ERROR(FileError, "description is damaged", checkpoint_of(pickled_view(6, 0, {2, 2}, {1})));
  EXPECT_ERROR(FileError, "has 6 bytes, but the pickle gives it 7", checkpoint_of(pickled_view(7, 0, {7}, {1})));
  EXPECT_ERROR(FileError, "two sizes", checkpoint_of(pickled_view(6, 0, {}, {}) + pickled_view(7, 6, {}, {}) + '\x86'));
}

TEST(PyTorchFile, ReportsAStorageThatFailsItsChecksum) {
  std::string bytes = checkpoint_bytes(pickled_view(6, 0, {6}, {1}), "uvwxyz");
  bytes[bytes.find("uvwxyz")] = 'U';
  const TensorFile file = opened_with(detail::io::read_zip, bytes);
  EXPECT_ERROR(FileError, "CRC error", file.at("arr_0"));
}

TEST(PyTorchFile, ReadsASharedStorageOnceAndKeepsNoOther) {
  constexpr std::int64_t size = 1 << 16;
  const std::string storage(size, 'a');
  std::string views = "(";
  for (int i = 0; i < 50; ++i) views += pickled_view(size, i, {2}, {50'000});
  const TensorFile shared = checkpoint_of(views + 't', storage);
  const TensorFile single = checkpoint_of(pickled_view(size, 0, {2}, {1}), storage);
  const Meter meter;
  in_parallel(4, [&](int thread) { expect_all(shared.at(std::to_string(thread)), 'a'); });
  const auto tensors = shared.tensors();
  expect_all(single.at("arr_0"), 'a');
  EXPECT_EQ(tensors.size(), 50);
  EXPECT_EQ(meter.live_bytes() / size, 1);
}

TEST(PyTorchFile, ReadsOnlyItsPartOfAStorageAndSharesTiedWeights) {
  constexpr std::int64_t size = 1 << 16;
  const std::string whole = pickled_view(size, 0, {size}, {1});
  const TensorFile file = checkpoint_of('(' + pickled_view(size, size - 2, {2}, {1}) + whole + whole + 't',
                                        std::string(size - 1, 'a') + 'z');
  const Meter meter;
  for (int time = 0; time < 2; ++time) {
    const AnyTensor part = file.at("0");
    EXPECT_EQ(meter.live_bytes(), 2);
    expect_values(part, {'a', 'z'});
  }
  {
    const auto tensors = file.tensors();
    EXPECT_EQ(meter.live_bytes(), size + 2);
  }
  EXPECT_EQ(meter.live_bytes(), 0);
}

TEST(PyTorchFile, NamesThatCollideHideNothing) {
  const auto file_of = [](const auto& value) {
    return checkpoint_of("}(" + pickled_text("a.0") + value(0) + pickled_text("a") + value(1) + "N\x86" +
                         pickled_text("a.0#2") + value(2) + 'u');
  };
  const TensorFile file = file_of([](int i) { return pickled_view(6, i, {}, {}); });
  EXPECT_EQ(file.names(), (std::vector<std::string>{"a.0", "a.0#3", "a.0#2"}));
  expect_values(file.at("a.0#3"), {'b'});
  EXPECT_EQ(file_of(pickled_integer).metadata(),
            (Metadata{{"a.0", std::int64_t{0}}, {"a.0#3", std::int64_t{1}}, {"a.0#2", std::int64_t{2}}}));
}

TEST(PyTorchFile, AnEntryThatCannotBeReadBlocksOnlyItself) {
  std::string missing = pickled_view(6, 0, {}, {});
  missing.replace(missing.find(pickled_text("0")), 3, pickled_text("1"));
  const TensorFile file = checkpoint_of('(' + pickled_view(6, 1, {}, {}) + pickled_view(6, 9, {}, {}) + missing +
                                        "NQN" + std::string(100, '\x85') + 't');
  expect_values(file.at("0"), {'b'});
  EXPECT_ERROR(FileError, "outside its storage", file.at("1"));
  EXPECT_ERROR(FileError, "storage \"1\" is missing", file.at("2"));
  EXPECT_TRUE(file.info("3").damaged);
  EXPECT_ERROR(FileError, "nested deeper", file.at(file.names().at(4)));
  EXPECT_ERROR(FileError, "outside its storage", file.tensors());
}

TEST(PyTorchFile, ObjectsThatAllReferToEachOtherDoNotMultiply) {
  constexpr char count = 40;
  std::string opcodes;
  for (char i = 0; i < count; ++i) opcodes += std::string("ca\nB\n)\x81q") + i + '0';
  for (char i = 0; i < count; ++i) {
    opcodes += std::string("h") + i + "(K\7";
    for (char other = 0; other < count; ++other) opcodes += std::string("h") + other;
    opcodes += "tb0";
  }
  const TensorFile file = checkpoint_of(opcodes + "h\1" + pickled_view(6, 2, {}, {}) + '\x86');
  expect_values(file.at("1"), {'c'});
  EXPECT_LT(file.metadata().size(), count * count);
}

TEST(PyTorchFile, AGraphHidesNoSubmodule) {
  const std::string others = pickled_text("graph") + pickled_doubling() + pickled_text("layers") + "h\2\x85";
  const std::string model =
      pickled_module(pickled_text("a") + pickled_module() + "q\2" + pickled_text("b") + "h\2", others);
  EXPECT_EQ(checkpoint_of(model + '\x85').names(), (std::vector<std::string>{"0.w", "0.a.w", "0.b.w"}));
}

TEST(PyTorchFile, NamesACompiledModuleAsItsStateDictDoes) {
  const std::string module = pickled_module();
  EXPECT_EQ(checkpoint_of("ctorch._dynamo.eval_frame\nOptimizedModule\n" + module + "N\x86R").names(),
            std::vector<std::string>{"_orig_mod.w"});
}

TEST(PyTorchFile, GivesTheValuesOfOmegaConfsNodes) {
  const auto node = [](const std::string& field, const std::string& value) {
    return "comegaconf.nodes\nNode\n)\x81}(" + pickled_text("_flags") + "K\1" + pickled_text(field) + value + "ub";
  };
  const std::string config = node("_content", '}' + pickled_text("layers") + node("_val", "K\7") + 's');
  EXPECT_EQ(checkpoint_of(config).metadata(), (Metadata{{"layers", std::int64_t{7}}}));
}

TEST(PyTorchFile, BoundsCyclesSharingAndNesting) {
  EXPECT_EQ(checkpoint_of("]q\1(h\1K\7e").metadata(), (Metadata{{"1", std::int64_t{7}}}));
  EXPECT_EQ(checkpoint_of("K\7" + std::string(64, '\x85')).metadata().size(), 1);
  EXPECT_ERROR(FileError, "nested deeper", checkpoint_of("N" + std::string(100'000, '\x85')));

  const TensorFile file = checkpoint_of('(' + pickled_doubling() + pickled_view(6, 2, {}, {}) + "\x85q\2h\2t");
  EXPECT_EQ(file.names(), (std::vector<std::string>{"1.0", "2.0"}));
  EXPECT_EQ(file.metadata().size(), 1);
  EXPECT_EQ(checkpoint_of(pickled_view(6, 0, {}, {}) + "\x85q\1h\1\x86").names(),
            (std::vector<std::string>{"0.0", "1.0"}));
}

TEST(PyTorchFile, TooManyValuesBlockOnlyTheirContainer) {
  std::string history = "(";
  for (int i = 0; i <= 500'000; ++i) history += "K\1\x88";
  const TensorFile file = checkpoint_of('(' + history + pickled_view(6, 2, {}, {}) + "tK\7t");
  EXPECT_EQ(file.metadata(), (Metadata{{"1", std::int64_t{7}}}));
  expect_values(file.tensors().at("0.1000002"), {'c'});
  EXPECT_ERROR(FileError, "past the limit of 1000000", file.at("0"));
}

TEST(PyTorchFile, CountsEachAttemptToDecodeADamagedArray) {
  // The last character is not in Latin-1.
  const std::string text = std::string(1 << 16, 'a') + "\xe2\x82\xac";
  const std::string elements =
      "c_codecs\nencode\n\x8d" + little_endian_bytes(std::ssize(text)) + text + pickled_text("latin1") + "\x86R";
  std::string arrays = '(' + pickled_numpy_array("u1", "N", elements) + "q\1";
  for (int i = 0; i < 1000; ++i) arrays += "h\1";
  EXPECT_ERROR(FileError, "come to more than the limit", checkpoint_of(arrays + "t\x85"));
}

TEST(PyTorchFile, NumpysRecordsAreNotNumbers) {
  const auto beside = [](const std::string& fields) {
    return checkpoint_of(pickled_numpy_array("V2", fields, "C\2xy") + pickled_view(6, 2, {}, {}) + '\x86');
  };
  EXPECT_EQ(beside(pickled_text("x") + '\x85').tensors().size(), 1);
  EXPECT_ERROR(FileError, "bfloat16", beside("N").tensors());
}

TEST(PyTorchFile, ReadsPython2sOrderedDict) {
  const TensorFile file = checkpoint_of("ccollections\nOrderedDict\n]](U\1w" + pickled_view(6, 2, {}, {}) + "ea\x85R");
  expect_tensor(file.at("w"), Shape{}, {'c'});
}

TEST(PyTorchFile, ACallOfAnyKindIsOnlyData) {
  const std::string argument = pickled_view(6, 3, {}, {});
  for (const std::string& call :
       {"c__builtin__\nprint\n" + argument + "\x85R",
        pickled_text("torch") + pickled_text("load") + '\x93' + argument + "\x85\x81", "ca\nB\n)R" + argument + "\x85R",
        "\x82\1" + argument + "\x85}\x92", "(ca\nB\n" + argument + 'o', "ca\nB\n)R20" + argument + 'b'}) {
    expect_values(checkpoint_of(call).at("arr_0"), {'d'});
  }
}

TEST(PyTorchFile, RefusesDamagedPickles) {
  const std::pair<const char*, const char*> cases[] = {
      {"", "lacks its operands"},
      {"N(\x85", "lacks its operands"},
      {"Nt", "lacks its mark"},
      {"NN", "left over"},
      {"h\1", "has not defined"},
      {"Nr\xff\xff\xff\x7f", "out of sequence"},
      {")Na", "do not fit"},
      {"}(Nu", "do not fit"},
      {"N)R", "lacks a function"},
      {"NNb", "given a state"},
      {"NQ", "refers to a storage"},
      {"I1\n", "opcode 0x49"},
      {"X\xff\xff\xff\xff", "cut off"},
      {"ca\nB\n)N\x92", "lacks a dictionary"},
  };
  for (const auto& [opcodes, cause] : cases) EXPECT_ERROR(FileError, cause, checkpoint_of(opcodes));
}

TEST(PyTorchFile, ChangedBytesGiveTensorsOrAFileError) {
  const auto source = detail::io::Source::open(fixture_path("legacy.pth"), {.map = false});
  std::mt19937 random(1);
  int refused = 0;
  constexpr int trials = 200;
  for (int trial = 0; trial < trials; ++trial) {
    std::string bytes(detail::io::as_text(source.bytes()));
    const std::size_t position = random() % bytes.size();
    bytes[position] = static_cast<char>(random());
    try {
      static_cast<void>(opened_with(detail::io::read_any, bytes).tensors());
    } catch (const FileError&) {
      ++refused;
    }
  }
  EXPECT_TRUE(refused > 0 && refused < trials);
}

TEST(PyTorchFile, LimitsAViewThatRepeatsItsStorage) {
  const TensorFile file = checkpoint_of(pickled_view(6, 0, {1 << 30, 1 << 30}, {0, 0}));
  EXPECT_ERROR(FileError, "expands a storage of 6 bytes", file.at("arr_0"));
}

TEST(PyTorchFile, ReadsTorchsVersionAndTensorsFromOtherDevices) {
  const std::string version = "ctorch.torch_version\nTorchVersion\n" + pickled_text("2.1") + "\x85\x81";
  const std::string tensor =
      "ctorch._utils\n_rebuild_device_tensor_from_cpu_tensor\n(" + pickled_view(6, 1, {1}, {1}) + "NN\x89tR";
  const TensorFile file = checkpoint_of(version + tensor + '\x86');
  EXPECT_EQ(file.metadata().at("0"), MetadataValue("2.1"));
  expect_values(file.at("1"), {'b'});
  EXPECT_ERROR(ValueError, "does not fit", MetadataValue(1e300).as<float>());
}

}  // namespace
}  // namespace kiln::test
