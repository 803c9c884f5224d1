/// Stands in for the layout table, so that the real torch is one that optap does not know.
#include "preload/sources/torch/abi/layout.hpp"

namespace optap::preload {
namespace {

constexpr RecordLayout kRecordRows[] = {{.old_string_abi = false,
                                         .scope = 104,
                                         .function = 168,
                                         .function_kind = 200,
                                         .sequence = 208,
                                         .inputs = 216,
                                         .outputs = 288,
                                         .forward_thread = 312,
                                         .async = 328}};

}  // namespace

constinit const std::span<const RecordLayout> kRecordLayouts = kRecordRows;
constinit const std::span<const TensorLayout> kTensorLayouts;
constinit const std::span<const TagLayout> kTagLayouts;

}  // namespace optap::preload
