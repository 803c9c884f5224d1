#pragma once

#include <span>
#include <vector>

#include "collector/ingest/ring_reader.hpp"
#include "formats/trace/values.hpp"
#include "formats/wire/metadata_records.hpp"
#include "formats/wire/records.hpp"

namespace optap::collector {

/// Reads the values of a record in full. Throws `CorruptRing` rather than read out of bounds.
std::vector<trace::Value> parse_values(std::span<const Word> values, const wire::TorchFacts& torch);

/// Reads one string value, and throws likewise.
std::string parse_string(std::span<const Word> value);

/// Reads a metadata record of the kind at `position`, and throws likewise.
wire::MetadataRecord parse_metadata(std::uint64_t position, std::span<const Word> members);

}  // namespace optap::collector
