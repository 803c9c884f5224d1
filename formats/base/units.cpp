#include "formats/base/units.hpp"

#include <fmt/format.h>

#include <initializer_list>

namespace optap::text {
namespace {

/// Returns three digits of `amount`, in the first unit in which it is less than `step`.
std::string scaled(double amount, double step, std::initializer_list<std::string_view> units) {
  const std::string_view* unit = units.begin();
  for (; amount >= step - 0.5 && unit + 1 != units.end(); ++unit) amount /= step;
  int decimals = 0;
  if (unit != units.begin() && amount < 99.95) decimals = amount < 9.995 ? 2 : 1;
  return fmt::format("{:.{}f} {}", amount, decimals, *unit);
}

}  // namespace

std::string grouped(std::uint64_t number) {
  if (number < 1000) return std::to_string(number);
  return fmt::format("{},{:03}", grouped(number / 1000), number % 1000);
}

std::string counted(std::uint64_t number, std::string_view noun) {
  std::string_view ending;
  if (number != 1) ending = noun.ends_with('s') || noun.ends_with("ch") ? "es" : "s";
  return fmt::format("{} {}{}", grouped(number), noun, ending);
}

std::string duration(std::chrono::nanoseconds time) {
  return scaled(static_cast<double>(time.count()), 1000, {"ns", "us", "ms", "s"});
}

std::string flop_rate(double flops_per_second) {
  return scaled(flops_per_second, 1000,
                {"FLOP/s", "kFLOP/s", "MFLOP/s", "GFLOP/s", "TFLOP/s", "PFLOP/s"});
}

std::string byte_size(std::uint64_t bytes) {
  return scaled(static_cast<double>(bytes), 1024, {"B", "KiB", "MiB", "GiB", "TiB"});
}

}  // namespace optap::text
