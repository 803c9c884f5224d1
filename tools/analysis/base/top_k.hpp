#pragma once

#include <algorithm>
#include <functional>
#include <vector>

namespace optap::tools {

/// Keeps the `count` rows with the most `weight`, the heaviest first.
template <class Row, class Weight>
void keep_top(std::vector<Row>& rows, std::size_t count, const Weight& weight) {
  std::ranges::stable_sort(rows, std::greater(), weight);
  rows.resize(std::min(count, rows.size()));
}

}  // namespace optap::tools
