/// Writes the self time of ops by stack for flame graph tools, with a file for each rank.
#pragma once

#include "formats/export/format.hpp"

namespace optap::folded {

exports::MakeWriter make_writer;
exports::ExistingFiles existing_files;

}  // namespace optap::folded
