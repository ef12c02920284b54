// The options that the examples gpt2 and llama share.
#pragma once

#include <kiln/kiln.h>

#include <CLI/CLI.hpp>
#include <cstdint>
#include <optional>
#include <string>

#include "text/generation.h"

inline void add_generation_options(CLI::App& app, text::Generation& settings) {
  constexpr int most = 1 << 30;
  app.add_option("--tokens", settings.tokens, "The most tokens to add")
      ->check(CLI::Range(0, most))
      ->capture_default_str();
  app.add_option("--temperature", settings.temperature, "Above 0, sample rather than take the likeliest token")
      ->check(CLI::Range(0.0, 100.0));
  app.add_option("--top-k", settings.top_k, "Sample among this many")
      ->check(CLI::Range(1, most))
      ->capture_default_str();
  app.add_option_function<std::uint64_t>(
      "--seed", [&](std::uint64_t seed) { settings.generator = kiln::Generator(seed); },
      "The seed of the samples; 0 by default");
  app.add_flag("--ids", settings.print_ids, "Print the numbers of the tokens rather than their text");
}

inline void add_quantization_options(CLI::App& app, std::optional<kiln::Scheme>& scheme,
                                     std::optional<kiln::FloatActivations>& float_activations) {
  app.add_option_function<std::string>(
         "--quantize", [&](const std::string& name) { scheme = kiln::Scheme::parse(name); },
         "Quantize the weights, such as to q8_0 or q4_0")
      ->type_name("SCHEME");
  app.add_flag_callback(
      "--float-activations", [&] { float_activations.emplace(); },
      "Multiply quantized weights by f32 activations rather than by int8 ones");
}
