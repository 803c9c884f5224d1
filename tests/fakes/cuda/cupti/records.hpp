#pragma once

#include "tests/fakes/cuda/cupti/release.hpp"
#include "tests/fakes/cuda/link.hpp"

namespace standin {

/// An incomplete record has the invalid kind, and takes the room of a kernel.
std::size_t record_size(std::uint32_t kind);

void write_record(const Activity& activity, std::uint8_t* target);

/// Acts as cuptiActivityGetNextRecord. The last record is a copy that an unreadable page follows.
CUptiResult next_record(std::uint8_t* buffer, std::size_t size, CUpti_Activity** record);

}  // namespace standin
