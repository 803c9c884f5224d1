/// Writes the Chrome trace JSON of torch.profiler, with all processes of a rank in one file.
#pragma once

#include "formats/export/format.hpp"

namespace optap::kineto {

exports::MakeWriter make_writer;
exports::ExistingFiles existing_files;

}  // namespace optap::kineto
