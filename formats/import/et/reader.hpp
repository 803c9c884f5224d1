#pragma once

#include <filesystem>
#include <string>

#include "formats/import/staging/event_sorter.hpp"
#include "formats/import/staging/header.hpp"
#include "formats/import/staging/kineto_et_linker.hpp"

namespace optap::imports {

/// Reads the nodes of an execution trace into an `EventSorter`, with their ids as their times.
class EtReader {
 public:
  /// Nodes go to `linker` instead, unless that is null.
  EtReader(TraceHeader& header, EventSorter& events, TraceLinker* linker,
           const std::filesystem::path& scratch)
      : header_(header), events_(events), linker_(linker), nodes_(scratch) {}

  void add(const Field& node);
  void finish();

 private:
  void add_groups(const Values& inputs);

  TraceHeader& header_;
  EventSorter& events_;
  TraceLinker* linker_;
  io::ExternalSorter nodes_;  ///< The highest id comes first.
  std::string record_;
};

}  // namespace optap::imports
