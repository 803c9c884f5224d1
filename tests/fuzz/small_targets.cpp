#include "formats/base/escape.hpp"
#include "formats/cubin/reader.hpp"
#include "formats/kineto_config/config.hpp"
#include "tests/fuzz/target.hpp"

namespace optap::fuzz {
namespace {

void run_cubin(std::string_view input) {
  try {
    const cubin::Cubin cubin = cubin::read(input);
    std::size_t bytes = cubin.ptx.size();
    for (const cubin::Kernel& kernel : cubin.kernels) bytes += kernel.name.size();
    require(bytes <= 4 * input.size(), "a cubin gives far more than it holds");
  } catch (const cubin::Unreadable& cause) {
    require(*cause.what() != '\0', "a refusal names no cause");
  }
}

/// `fuzz.py` has nvcc make them.
std::vector<std::string> cubin_seeds(const fs::path& /*tests*/) {
  return {};
}

void require_safe(const std::string& message) {
  require(text::terminal_safe(message) == message, "a message is not safe on a terminal");
}

void run_config(std::string_view input) {
  try {
    for (const std::string& warning : kineto::parse_config(input).warnings) require_safe(warning);
  } catch (const std::runtime_error& error) {
    require_safe(error.what());
  }
}

std::vector<std::string> config_seeds(const fs::path& tests) {
  const std::string text = read_file(tests / "fuzz/kineto.conf");
  std::string little = "\xff\xfe";
  std::string big("\xfe\xff\0#\xd8\x3d\xde\0\0\n", 10);
  for (const char letter : text) {
    little += {letter, '\0'};
    big += {'\0', letter};
  }
  return {text, little, big};
}

}  // namespace

const Target kCubin{"cubin", run_cubin, cubin_seeds, Numbers::words};
const Target kConfig{"config", run_config, config_seeds, Numbers::text};

}  // namespace optap::fuzz
