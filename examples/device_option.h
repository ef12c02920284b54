// The option --device, which every example takes.
#pragma once

#include <kiln/device.h>

#include <CLI/CLI.hpp>
#include <string>

/// From then on, tensors are made on the device that is named.
inline void add_device_option(CLI::App& app) {
  app.add_option_function<std::string>(
         "--device", [](const std::string& name) { kiln::set_default_device(kiln::Device::parse(name)); },
         "cpu, cuda:0, opencl:0, ...; `kiln info` lists those that are present")
      ->type_name("DEVICE");
}
