#include "tests/fakes/cuda/cupti/names.hpp"

#include <fstream>
#include <vector>

#include "tests/fakes/cuda/cupti/release.hpp"
#include "tests/fakes/cuda/link.hpp"

namespace standin {
namespace {

/// The enumerators of one header that start with `prefix`, by value and without it.
class Names {
 public:
  Names(const std::string& header, const std::string& prefix) {
    std::ifstream file(CUPTI_HEADERS "/" + header);
    if (!file) refuse(header, "the header has gone");
    const std::string form = " " + prefix + "%127[A-Za-z0-9_] = %7[0-9]";
    for (std::string line; std::getline(file, line);) {
      std::array<char, 128> name{};
      std::array<char, 8> digits{};
      if (std::sscanf(line.c_str(), form.c_str(), name.data(), digits.data()) != 2) continue;
      const std::string_view found = name.data();
      if (found == "SIZE" || found.ends_with("FORCE_INT")) continue;
      const std::size_t value = std::stoul(digits.data());
      if (value >= names_.size()) names_.resize(value + 1);
      names_[value] = found;
    }
  }

  const char* operator[](std::size_t value) const {
    return value < names_.size() && !names_[value].empty() ? names_[value].c_str() : nullptr;
  }

 private:
  std::vector<std::string> names_;
};

}  // namespace

const char* callback_name(std::uint32_t domain, std::uint32_t cbid) {
  static const auto* driver = new Names("cupti_driver_cbid.h", "CUPTI_DRIVER_TRACE_CBID_");
  static const auto* runtime = new Names("cupti_runtime_cbid.h", "CUPTI_RUNTIME_TRACE_CBID_");
  if (domain == CUPTI_CB_DOMAIN_DRIVER_API) return (*driver)[cbid];
  return domain == CUPTI_CB_DOMAIN_RUNTIME_API ? (*runtime)[cbid] : nullptr;
}

const char* result_name(std::uint32_t result) {
  static const auto* results = new Names("cupti_result.h", "");
  return (*results)[result];
}

}  // namespace standin
