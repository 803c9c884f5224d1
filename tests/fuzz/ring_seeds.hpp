#pragma once

#include "formats/capture/process_reader.hpp"
#include "tests/fuzz/parts.hpp"

namespace optap::fuzz {

inline constexpr std::size_t kRings = 4;

/// The records that a job would have written for a stored process, each a part whose kind is the
/// digit of its ring. Stored rings would go stale with each change of their layout.
Parts ring_records_of(const capture::ProcessFiles& process);

}  // namespace optap::fuzz
