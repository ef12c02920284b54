// The default print options of the process.
#include "print/options.h"

#include <mutex>

#include "core/dtype/element_text.h"
#include "core/fail.h"
#include "platform/fork.h"

namespace kiln {

namespace detail {
namespace {

constinit ForkSafeMutex defaults_mutex;
constinit PrintSettings defaults;

PrintSettings current_defaults() {
  const std::lock_guard lock(defaults_mutex);
  return defaults;
}

PrintSettings overridden(const char* operation, const PrintSettings& base, const PrintOptions& options) {
  const PrintSettings settings = {.threshold = options.threshold.value_or(base.threshold),
                                  .edge_items = options.edge_items.value_or(base.edge_items),
                                  .precision = options.precision ? options.precision : base.precision};
  if (settings.threshold < 0) fail<ValueError>("{}: threshold {} is negative", operation, settings.threshold);
  if (settings.edge_items < 0) fail<ValueError>("{}: edge_items {} is negative", operation, settings.edge_items);
  if (const int precision = settings.precision.value_or(0); precision < 0 || precision > max_precision) {
    fail<ValueError>("{}: precision {} is not between 0 and {}", operation, precision, max_precision);
  }
  return settings;
}

}  // namespace

PrintSettings print_settings(const char* operation, const PrintOptions& options) {
  return overridden(operation, current_defaults(), options);
}

}  // namespace detail

void set_print_options(const PrintOptions& options) {
  const detail::PrintSettings settings = detail::overridden("set_print_options", {}, options);
  const std::lock_guard lock(detail::defaults_mutex);
  detail::defaults = settings;
}

PrintOptions print_options() {
  const detail::PrintSettings settings = detail::current_defaults();
  return {.threshold = settings.threshold, .edge_items = settings.edge_items, .precision = settings.precision};
}

}  // namespace kiln
