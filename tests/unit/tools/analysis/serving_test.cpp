#include <doctest/doctest.h>

#include <algorithm>
#include <random>
#include <string>
#include <vector>

#include "tools/analysis/base/duration_histogram.hpp"
#include "tools/analysis/ops/device_peaks.hpp"
#include "tools/analysis/totals/range_names.hpp"

namespace optap::tools {
namespace {

TEST_CASE("ids are taken out of the names of ranges") {
  CHECK(NamePattern("request id=1234").text == "request id=*");
  CHECK(NamePattern("req-0f8fad5b-d9cb-469f-a165-70867728950e done").text == "req-* done");
  CHECK(NamePattern("chatcmpl-9a1F3kQ7zB2xY8mN4pL6").text == "chatcmpl-*");
  CHECK(NamePattern("buffer 0x7f3a").text == "buffer *");
  CHECK(NamePattern("LlamaForCausalLanguageModel").text == "LlamaForCausalLanguageModel");
  CHECK(NamePattern("request 123").has_long_id);
  CHECK_FALSE(NamePattern("layer 12").has_long_id);
}

TEST_CASE("a percentile is a duration that occurred, within 0.4% above the exact one") {
  std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed)
  std::vector<trace::Time> times;
  DurationHistogram histogram;
  for (int count = 0; count < 100'000; ++count)
    histogram.add(times.emplace_back(random() >> (24 + (random() % 32))));
  std::ranges::sort(times);
  for (const std::uint64_t percent : {50, 90, 99, 100}) {
    const trace::Time exact = times[(percent * times.size() / 100) - 1];
    const trace::Time found = histogram.percentile(percent);
    CHECK(std::ranges::binary_search(times, found));
    CHECK(found >= exact);
    CHECK(found <= exact + (exact / 250));
  }
}

TEST_CASE("peaks are known only of whole GPUs of one listed model") {
  const auto bandwidth_of = [](const std::vector<std::string>& names) {
    std::vector<trace::GpuDevice> devices(names.size());
    for (std::size_t index = 0; index < names.size(); ++index) devices[index].name = names[index];
    const DevicePeaks* const peaks = peaks_of(devices);
    return peaks != nullptr ? peaks->bandwidth : 0;
  };
  CHECK(bandwidth_of({"NVIDIA A100-SXM4-80GB", "NVIDIA A100-SXM4-80GB"}) == 2039);
  CHECK(bandwidth_of({"NVIDIA A10"}) == 600);
  CHECK(bandwidth_of({"NVIDIA A10G"}) == 0);
  CHECK(bandwidth_of({"NVIDIA L40"}) == 0);
  CHECK(bandwidth_of({"NVIDIA A100-SXM4-80GB MIG 1g.10gb"}) == 0);
  CHECK(bandwidth_of({"NVIDIA A10", "Tesla T4"}) == 0);
  CHECK(bandwidth_of({}) == 0);
}

}  // namespace
}  // namespace optap::tools
