// Emits what ProcessGroupNCCL does around a collective, through torch's own macros.
#include <ATen/ops/empty.h>

#include <torch/csrc/api/include/torch/version.h>
#include <torch/csrc/distributed/c10d/ParamCommsUtils.hpp>

namespace {

auto sequence_of(int number, bool is_message) {
#if TORCH_VERSION_MAJOR == 2 && TORCH_VERSION_MINOR < 6
  return number;
#else
  return std::make_tuple(std::int64_t{number}, is_message);
#endif
}

}  // namespace

extern "C" void record(const char* kind, int number, int rank, const char* dtype,
                       std::int64_t in_elements, std::int64_t out_elements, void (*inside)()) {
  const std::string_view name = kind;
  const auto sequence = sequence_of(number, name == "send" || name == "recv");
  const auto group = std::make_tuple(std::string("0"), std::string("default_pg"));
  const std::vector<std::int64_t> no_splits;
  if (name == "wait") {
    RECORD_PARAM_COMMS(sequence, group, rank, kind, 0, 0, at::kByte, no_splits, no_splits, -1, -1,
                       1);
    return;
  }
  if (in_elements == 0) {
    RECORD_PARAM_COMMS(sequence, group, rank, kind, 0, 0, at::kByte, no_splits, no_splits, 0, 1, 2);
    return inside();
  }
  const at::ScalarType type = std::string(dtype) == "Long" ? at::kLong : at::kFloat;
  const std::vector<at::Tensor> inputs{at::empty({in_elements}, type)};
  const std::vector<at::Tensor> outputs{at::empty({out_elements}, type)};
  RECORD_PARAM_COMMS_DATA(sequence, group, inputs, outputs, rank, kind, in_elements, out_elements,
                          type, no_splits, no_splits, 0, 1, 2);
  inside();
}
