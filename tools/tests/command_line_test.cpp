#include <sys/wait.h>

#include <cstdlib>

#include "command_test.h"
#include "kiln/about.h"
#include "kiln/threads.h"
#include "text.h"

namespace kiln::command {
namespace {

/// Runs the real program through the shell.
Outcome shell(const std::string& arguments) {
  const int status = std::system((KILN_COMMAND " >out.txt 2>err.txt " + arguments).c_str());
  const auto text = [](const char* path) { return (std::ostringstream() << std::ifstream(path).rdbuf()).str(); };
  return {WEXITSTATUS(status), text("out.txt"), text("err.txt")};
}

TEST_F(Command, MisuseExitsWithTwo) {
  expect_failure({}, 2, "Usage: kiln");
  expect_failure({"melt"}, 2, "melt\nTry 'kiln --help'.");
  expect_failure({"inspect"}, 2, "FILE is required\nTry 'kiln inspect --help'.");
  expect_failure({"convert", "a", "b", "--dtype", "i8"}, 2, "bf16");
  expect_failure({"show", "a", "b", "--precision", "-1"}, 2, "--precision");
  for (const char* bad : {"-1", "nan", "inf", "x"}) expect_failure({"diff", "a", "b", "--atol", bad}, 2, "--atol");
}

TEST_F(Command, HelpVersionAndInfo) {
  const Outcome help = kiln({"diff", "--help"});
  EXPECT_TRUE(help.status == 0 && help.out.find("--rtol") != std::string::npos) << help;
  EXPECT_EQ(kiln({"--version"}), (Outcome{0, "kiln " KILN_PROJECT_VERSION "\n", ""}));
  EXPECT_FALSE(instruction_set().empty());
  std::string gpus;
  for (const Device device : devices()) gpus += device == Device::cpu() ? "" : ", " + to_string(device);
  EXPECT_EQ(kiln({"info"}).out, "version          " KILN_PROJECT_VERSION "\ninstruction set  " + instruction_set() +
                                    "\ncompiler         " + compiler_status() + "\nthreads          " +
                                    std::to_string(thread_count()) + "\ndevices          cpu" + gpus + "\n");
}

TEST_F(Command, ProgressIsOnlyOnATerminalAndFitsIt) {
  save("a.gguf", {{"a\x1b[2Jvery long name", ones({2})}});
  const Outcome piped = kiln({"inspect", "--stats", "a.gguf"});
  EXPECT_EQ(piped.err, "");
  EXPECT_EQ(kiln({"inspect", "--stats", "a.gguf"}, 20),
            (Outcome{0, piped.out, "\r\x1b[K[1/1] a\\x1b[2Jve...\r\x1b[K"}));
}

TEST_F(Command, TheRealProgram) {
  save("a.safetensors", {{"w", ones({2})}});
  save("b.gguf", {{"w", zeros({2})}});
  EXPECT_EQ(shell("inspect --stats a.safetensors"), kiln({"inspect", "--stats", "a.safetensors"}));
  EXPECT_EQ(shell("diff a.safetensors b.gguf").status, 1);
  EXPECT_EQ(shell("diff a.safetensors absent").status, 2);
  EXPECT_EQ(shell("info >&-"), (Outcome{1, "", "kiln: cannot write to standard output\n"}));
  EXPECT_EQ(shell("diff a.safetensors b.gguf >&-").status, 2);
}

TEST(CommandText, EscapesWhatATerminalWouldObey) {
  EXPECT_EQ(escaped(std::string("a\0\n\x7f\\", 5)), R"(a\x00\n\x7f\\)");
  EXPECT_EQ(escaped("\xc2\x9b \xe2\x80\x8f \xe2\x81\xa9 é 重 🔥"), R"(\u{9b} \u{200f} \u{2069} é 重 🔥)");
  // A soft hyphen, a line separator, a byte-order mark, a tag, and two codes that are unassigned but invisible.
  EXPECT_EQ(escaped("\u00ad\u2028\ufeff\U000e0041\u2065\U000e0000"),
            R"(\u{ad}\u{2028}\u{feff}\u{e0041}\u{2065}\u{e0000})");
  // Stray, overlong, a surrogate, past U+10FFFF, and cut off.
  EXPECT_EQ(escaped("\x9b \xc0\x9b \xed\xa0\x80 \xf4\x90\x80\x80 \xe2\x80"),
            R"(\x9b \xc0\x9b \xed\xa0\x80 \xf4\x90\x80\x80 \xe2\x80)");
}

TEST(CommandText, LeavesVisibleCharactersAsTheyAre) {
  // An emoji and an ideograph newer than Unicode 15.0, the Arabic end of a verse, and a heart with its emoji selector.
  for (const char* text : {"\U0001fae9", "\U0002ebf0", "\u06dd", "\u2764\ufe0f"}) EXPECT_EQ(escaped(text), text);
}

TEST(CommandText, SizesAndWidths) {
  EXPECT_EQ(grouped(1002003), "1,002,003");
  EXPECT_EQ(byte_text(1023), "1023 B");
  EXPECT_EQ(byte_text((1 << 20) - 1), "1.0 MiB");
  EXPECT_EQ(byte_text(largest_u64), "16.0 EiB");
  EXPECT_EQ(display_width("e\xcc\x81重"), 3U);
  EXPECT_EQ(display_width("\u092d\u093e\u0930"), 3U);  // Hindi, with a spacing vowel sign
  EXPECT_EQ(display_width("\u1112\u1161\u11ab"), 2U);  // one Korean syllable, decomposed
  EXPECT_EQ(shortened("重重重重", 6), "重...");
}

}  // namespace
}  // namespace kiln::command
