#include "formats/trace/collective.hpp"

#include <algorithm>

namespace optap::trace {

std::string_view Collective::scalar_type() const {
  constexpr std::pair<std::string_view, std::string_view> kNames[] = {
      {"", "Byte"},
      {"unsigned char", "Byte"},
      {"signed char", "Char"},
      {"short int", "Short"},
      {"int", "Int"},
      {"long int", "Long"},
      {"float", "Float"},
      {"double", "Double"},
      {"bool", "Bool"},
      {"short unsigned int", "UInt16"},
      {"unsigned int", "UInt32"},
      {"long unsigned int", "UInt64"},
      {"c10::complex<c10::Half>", "ComplexHalf"},
      {"c10::complex<float>", "ComplexFloat"},
      {"c10::complex<double>", "ComplexDouble"}};
  for (const auto& [type, scalar] : kNames) {
    if (type == dtype) return scalar;
  }
  return std::string_view(dtype).substr(dtype.starts_with("c10::") ? 5 : 0);
}

std::optional<std::int64_t> Collective::rank_stride() const {
  if (group_ranks.empty()) return std::nullopt;
  if (group_ranks.size() == 1) return 0;
  const auto step = [](std::int64_t from, std::int64_t to) { return to - from; };
  const std::int64_t stride = step(group_ranks[0], group_ranks[1]);
  const auto is_uneven = [&](std::int64_t from, std::int64_t to) {
    return step(from, to) != stride;
  };
  if (std::ranges::adjacent_find(group_ranks, is_uneven) != group_ranks.end()) return std::nullopt;
  return stride;
}

}  // namespace optap::trace
