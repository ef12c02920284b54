// The parts that the rules of several optimizers share.
#pragma once

#include "kiln/optimizers.h"

namespace kiln::detail {

/// The next value of an exponential moving average.
AnyTensor moving_average(const AnyTensor& average, const AnyTensor& latest, double decay);

/// The rule of `AdamW`, for any optimizer whose options come down to these.
void check_adamw(const char* optimizer, const AdamWOptions& options);
ParameterState adamw_state(const AnyTensor& weights, bool amsgrad);
AnyTensor adamw_update(ParameterStep& step, const AdamWOptions& options);

}  // namespace kiln::detail
