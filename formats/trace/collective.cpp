#include "formats/trace/collective.hpp"

#include <algorithm>

namespace optap::trace {
namespace {

struct Dtype {
  std::string_view name;
  std::string_view scalar_type;
  std::uint8_t size;
};

/// Any other is named "c10::" and its scalar type, and takes a byte.
constexpr Dtype kDtypes[] = {{"unsigned char", "Byte", 1},
                             {"signed char", "Char", 1},
                             {"short int", "Short", 2},
                             {"int", "Int", 4},
                             {"long int", "Long", 8},
                             {"float", "Float", 4},
                             {"double", "Double", 8},
                             {"bool", "Bool", 1},
                             {"short unsigned int", "UInt16", 2},
                             {"unsigned int", "UInt32", 4},
                             {"long unsigned int", "UInt64", 8},
                             {"c10::Half", "Half", 2},
                             {"c10::BFloat16", "BFloat16", 2},
                             {"c10::qint32", "QInt32", 4},
                             {"c10::complex<c10::Half>", "ComplexHalf", 4},
                             {"c10::complex<float>", "ComplexFloat", 8},
                             {"c10::complex<double>", "ComplexDouble", 16},
                             // A torch that Clang has built spells them so.
                             {"short", "Short", 2},
                             {"long", "Long", 8},
                             {"unsigned short", "UInt16", 2},
                             {"unsigned long", "UInt64", 8}};

}  // namespace

std::string_view CommArguments::scalar_type() const {
  if (dtype.empty()) return "Byte";
  const auto* const known = std::ranges::find(kDtypes, dtype, &Dtype::name);
  if (known != std::end(kDtypes)) return known->scalar_type;
  return std::string_view(dtype).substr(dtype.starts_with("c10::") ? 5 : 0);
}

std::string dtype_of_scalar_type(std::string_view scalar_type) {
  const auto* const known = std::ranges::find(kDtypes, scalar_type, &Dtype::scalar_type);
  if (known != std::end(kDtypes)) return std::string(known->name);
  return scalar_type.empty() ? "" : "c10::" + std::string(scalar_type);
}

std::uint8_t item_size_of(std::string_view dtype) {
  const auto* const known = std::ranges::find(kDtypes, dtype, &Dtype::name);
  if (known != std::end(kDtypes)) return known->size;
  return dtype.starts_with("c10::") ? 1 : 0;
}

std::optional<std::int64_t> CommArguments::rank_stride() const {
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
