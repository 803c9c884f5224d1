/// Writes Perfetto's own format. The file of each rank is a whole trace, and so are several of them
/// end to end.
#pragma once

#include "formats/export/format.hpp"

namespace optap::perfetto {

exports::MakeWriter make_writer;
exports::ExistingFiles existing_files;

/// Replaces the files of the ranks with one. Where several processes write them, each calls this
/// after its own, and the first to find them all joins them.
void join_ranks(const exports::WrittenRanks& written);

}  // namespace optap::perfetto
