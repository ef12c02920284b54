// Judging one trial.
#pragma once

#include <string>

#include "differential/sides.h"

namespace kiln::differential {

/// The first thing that is wrong with Kiln's answers, or nothing. The cotangents and directions are drawn here.
std::string verdict_on(Problem problem, at::Generator& generator);

}  // namespace kiln::differential
