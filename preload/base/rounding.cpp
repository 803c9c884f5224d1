/// The hash tables round their sizes up, which the compiler may leave to libm. This copy, which is
/// not exported, keeps that library out of jobs that do not have it.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's is reserved.
extern "C" float ceilf(float value) noexcept {
  constexpr float kAllAreWhole = 0x1p23F;
  if (!(value > -kAllAreWhole && value < kAllAreWhole)) return value;
  const auto whole = static_cast<float>(static_cast<int>(value));
  return whole < value ? whole + 1 : whole;
}
