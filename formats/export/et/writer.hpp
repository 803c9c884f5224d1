/// Writes PyTorch's execution trace JSON, with a file for each process.
#pragma once

#include "formats/export/format.hpp"

namespace optap::et {

exports::MakeWriter make_writer;
exports::ExistingFiles existing_files;

}  // namespace optap::et
