// Levels the disks: first their bytes, and then, by moving light chains, their counts of each
// table's chains, so that what is written later is level too. Both are taken in proportion to
// capacity.
//
// It ends. Call the amount by which disks lie outside a band around the mean their strain. A move
// for bytes lowers the strain. A move for counts does not raise it, and narrows the counts. And a
// move for bytes needs a gap wider than the band, so a few writes do not start it again.
#pragma once

#include "cluster/ledger.h"

namespace spate::cluster {

// Adds its moves to the ledger.
void balance(Ledger& ledger, const PlanOptions& options);

}  // namespace spate::cluster
