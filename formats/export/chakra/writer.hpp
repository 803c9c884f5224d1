/// Writes the main process of a rank as a graph in MLCommons' Chakra format.
#pragma once

#include "formats/export/format.hpp"

namespace optap::chakra {

exports::MakeWriter make_writer;
exports::ExistingFiles existing_files;

}  // namespace optap::chakra
