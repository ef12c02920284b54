// The steps that recording any kind of expression shares.
#pragma once

#include "fusion/expression.h"
#include "fusion/fusion.h"

namespace kiln::detail::fusion {

/// An expression that has no arguments yet.
Ref<Expression> new_expression(const Signature& signature);

/// Returns the row-major result of an expression, which stays pending only if it `may_defer` and that is worthwhile.
AnyTensor defer_or_run(Ref<Expression> owned, bool may_defer);

}  // namespace kiln::detail::fusion
