#include "preload/sources/torch/index_data/op_list.hpp"

#include <algorithm>

namespace optap::preload::index {
namespace {

constexpr std::string_view kAten = "aten::";

/// How the names start of the ops that fail on other values, give other shapes, or touch other
/// memory. "aten::" and underscores go before.
constexpr std::string_view kIndexing[] = {"bincount",
                                          "cross_entropy_loss",
                                          "ctc_loss",
                                          "embedding",
                                          "gather",
                                          "index",
                                          "max_unpool",
                                          "multi_margin_loss",
                                          "multilabel_margin_loss",
                                          "nll_loss",
                                          "one_hot",
                                          "pack_padded_sequence",
                                          "put",
                                          "repeat_interleave",
                                          "scatter",
                                          "segment_reduce",
                                          "sparse_coo_tensor",
                                          "take",
                                          "tensor_split",
                                          "unique",
                                          "unsafe_index",
                                          "unsafe_masked_index"};

bool has_entry(std::string_view list, std::string_view name) {
  while (!list.empty()) {
    const std::size_t length = std::min(list.find(','), list.size());
    if (std::string_view(list.data(), length) == name) return true;
    list.remove_prefix(std::min(length + 1, list.size()));
  }
  return false;
}

}  // namespace

bool has_defaults(std::string_view list) {
  return list.empty() || has_entry(list, "default");
}

bool has_op(std::string_view list, std::string_view op) {
  if (has_entry(list, op)) return true;
  if (!op.starts_with(kAten)) return false;
  op.remove_prefix(kAten.size());
  if (has_entry(list, op)) return true;
  while (op.starts_with('_')) op.remove_prefix(1);
  return has_defaults(list) &&
         std::ranges::any_of(kIndexing, [op](auto start) { return op.starts_with(start); });
}

}  // namespace optap::preload::index
