// The places of the fields in an envring._pool.protocol.Results, which describes them.
#pragma once

#include <cstddef>

namespace envring::python {

inline constexpr size_t kEnvs = 0, kLeaves = 1, kRewards = 2, kRewardDtype = 3, kTerminated = 4,
                        kTruncated = 5, kInfos = 6, kResets = 7, kOutcomes = 8, kRewardDtypes = 9,
                        kColumns = 10;
inline constexpr size_t kResultsFields = 11;

}  // namespace envring::python
