/// \file
/// Batches of data for a training loop: shuffled, sharded, padded, loaded ahead, and resumed from a checkpoint.
#pragma once

#include "kiln/data/batches.h"
#include "kiln/data/collate.h"
#include "kiln/data/options.h"
#include "kiln/data/position.h"
