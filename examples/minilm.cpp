// Ranks the lines of a file by how near their meaning is to a query's. The network is in models/minilm.cpp.
#include "models/minilm.h"

#include <fmt/core.h>
#include <kiln/kiln.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdio>
#include <limits>
#include <sstream>
#include <string>
#include <vector>

#include "device_option.h"
#include "text/word_pieces.h"

using namespace kiln;

namespace {

// Where sentence-transformers cuts a text for this model.
constexpr std::size_t most_tokens = 256;

struct Line {
  std::int64_t number;
  std::string content;
};

std::vector<Line> lines_with_text(const std::string& path) {
  const text::Pattern nonblank(R"(^\s*+\S)");
  std::istringstream stream(text::read_text(path));
  std::vector<Line> lines;
  for (Line line = {1, ""}; std::getline(stream, line.content); ++line.number) {
    if (!nonblank.matches(line.content).empty()) lines.push_back(line);
  }
  if (lines.empty()) throw ValueError(fmt::format("{} holds no text", path));
  return lines;
}

}  // namespace

int main(int argc, char** argv) try {
  std::string query;
  std::string path;
  std::string folder;
  std::string destination;
  int top = std::numeric_limits<int>::max();

  CLI::App app("Prints the lines of a file, nearest in meaning to a query first, each after its cosine and number.");
  app.add_option("query", query, "The text to look for")->required();
  app.add_option("file", path, "The lines to rank, or - for the standard input")->required();
  app.add_option("--model", folder, "The folder with config.json, tokenizer.json and model.safetensors")
      ->type_name("DIR")
      ->required();
  app.add_option("--top", top, "Print only this many lines")->check(CLI::Range(1, top));
  app.add_option("--save", destination, "Write the vectors \"query\" and \"lines\" to a .safetensors or .npz")
      ->type_name("FILE");
  add_device_option(app);
  CLI11_PARSE(app, argc, argv);

  const std::vector<Line> lines = lines_with_text(path);
  const text::WordPieces tokenizer(models::Config(folder + "/tokenizer.json"));
  const models::MiniLm model(folder);

  std::vector<text::Tokens> texts(lines.size());
  std::ranges::transform(lines, texts.begin(),
                         [&](const Line& line) { return tokenizer.encode(line.content, most_tokens); });
  const Tensor<2> vectors = model.embed(texts);
  const Tensor<1> wanted = model.embed({tokenizer.encode(query, most_tokens)}).squeeze(0);
  assert_tensor(vectors).has_named_dims({{"lines", std::ssize(lines)}, {"width", wanted.size()}}).is_finite();
  if (!destination.empty()) save(destination, {{"query", wanted}, {"lines", vectors}});

  // The vectors are of length 1, so their dot products are cosines.
  const auto [cosines, order] = topk(matmul(vectors, wanted), std::min<std::int64_t>(top, std::ssize(lines)));
  for (std::int64_t i = 0; i < order.size(); ++i) {
    const Line& line = lines[static_cast<std::int64_t>(order(i))];
    fmt::print("{:7.4f}\t{}\t{}\n", static_cast<double>(cosines(i)), line.number, line.content);
  }
  return 0;
} catch (const std::exception& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  return 1;
}
