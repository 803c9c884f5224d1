#pragma once

#include "formats/import/event_sorter.hpp"
#include "formats/import/json/fields.hpp"

namespace optap::imports {

/// Holds the lists in which a node of an execution trace has its inputs or its outputs.
struct NodeLists {
  Field values;
  Field types;
  Field shapes;
  Field strides;
};

/// The trace's ids of tensors and storages stand in for their addresses.
Values values_of(const NodeLists& lists);

}  // namespace optap::imports
