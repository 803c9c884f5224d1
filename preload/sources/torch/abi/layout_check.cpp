#include "preload/sources/torch/abi/layout_check.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <string_view>

namespace optap::preload {
namespace {

using wire::kUserScope;
using wire::ValueKind;

constexpr std::int8_t kFloat = 6;
constexpr std::int8_t kDouble = 7;
constexpr RawDevice kMeta{fixed::kMetaDevice, -1};
constexpr std::int64_t kOffset = 37;
constexpr std::int64_t kSizes[] = {2, 3, 5, 7, 11, 13};
constexpr std::int64_t kStrides[] = {17, 19, 23, 29, 31, 41};
constexpr std::string_view kProbeOp = "aten::empty_strided";

/// A wrong row turns any field into a pointer, so each is tried before it is followed.
bool is_mapped(const void* address) {
  const auto page = static_cast<std::uintptr_t>(getpagesize());
  const auto number = reinterpret_cast<std::uintptr_t>(address);
  unsigned char resident = 0;
  void* const start = const_cast<char*>(static_cast<const char*>(address) - (number % page));
  return number >= page && (mincore(start, 1, &resident) == 0 || errno != ENOMEM);
}

bool reads_as(std::string_view text, std::string_view expected) {
  return text.size() == expected.size() && is_mapped(text.data()) && text == expected;
}

template <class Row, class Predicate>
bool pick(std::span<const Row> rows, Row& chosen, const Predicate& fits) {
  const auto found = std::ranges::find_if(rows, fits);
  if (found != rows.end()) chosen = *found;
  return found != rows.end();
}

bool tensor_fits(const TorchApi& api, const TensorLayout& row, std::size_t rank, Layout& layout) {
  double never_read = 0;
  Handle* handle = nullptr;
  if (api.tensor_from_blob(&never_read, static_cast<std::int64_t>(rank), kSizes, kStrides, kOffset,
                           kDouble, fixed::kCpuDevice, -1, &handle) != 0) {
    return false;
  }
  const TensorView tensor(handle->target, row);
  const std::size_t bytes = rank * sizeof(std::int64_t);
  const bool fits = tensor.rank() == rank && tensor.offset() == kOffset &&
                    tensor.dtype() == kDouble && tensor.device().type == fixed::kCpuDevice &&
                    tensor.device().index == -1 && tensor.is_plain() && tensor.absent() == 0 &&
                    (tensor.flags() & fixed::kContiguous) == 0 && is_mapped(tensor.sizes()) &&
                    std::memcmp(tensor.sizes(), kSizes, bytes) == 0 &&
                    std::memcmp(tensor.strides(), kStrides, bytes) == 0 &&
                    is_mapped(tensor.storage().address()) &&
                    tensor.storage().data() == reinterpret_cast<std::byte*>(&never_read);
  if (fits) {
    layout.tensor_table = tensor.class_table();
    layout.storage_table = tensor.storage().class_table();
  }
  api.delete_tensor(handle);
  return fits;
}

bool read_dtypes(const TorchApi& api, wire::TorchFacts& facts) {
  const DtypeView known(api.dtype_table(), kFloat);
  if (known.item_size() != sizeof(float) || !reads_as(known.name(), "float")) return false;
  for (std::size_t index = 0; index < facts.dtypes.size(); ++index) {
    const DtypeView dtype(api.dtype_table(), index);
    if (dtype.name().size() >= DtypeView::kLongestName || !is_mapped(dtype.name().data())) {
      return false;
    }
    facts.dtypes[index].item_size = static_cast<std::uint8_t>(dtype.item_size());
    facts.dtypes[index].name.assign(dtype.name());
    if (dtype.item_size() == 0) break;  // The undefined dtype ends the scalar types.
  }
  return true;
}

/// `record` is a user range with no name, just made asynchronous.
bool range_fits(const TorchApi& api, const void* record, const RecordLayout& row) {
  const RecordView range(record, row);
  // The empty string of the new ABI lies inside the record; that of the old one does not.
  const auto* const name = reinterpret_cast<const std::byte*>(api.name(record));
  const bool inside = name == range.address() + row.function + 16;
  return inside != row.old_string_abi && range.function_address() == name && !range.has_schema() &&
         range.scope() == kUserScope && range.sequence() == -1 && range.forward_thread() == 0 &&
         range.async() == 1 && range.inputs().size() == 0 && range.outputs().size() == 0;
}

bool schema_fits(const RecordView& op) {
  if (!op.has_schema() || !is_mapped(op.function_address())) return false;
  const SchemaView schema = op.schema();
  return reads_as(schema.name(), kProbeOp) && schema.overload().empty() &&
         !schema.returns().empty() && schema.arguments().size() == 6 * schema.returns().size();
}

bool tags_fit(ValuesView inputs, TagLayout row) {
  constexpr ValueKind kKinds[] = {ValueKind::list, ValueKind::list,   ValueKind::small_int,
                                  ValueKind::none, ValueKind::device, ValueKind::boolean};
  const TagTable tags = make_tag_table(row);
  if (inputs.size() != std::size(kKinds) || !is_mapped(inputs[0].address())) return false;
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    if (wire::kind_of(inputs[index].head(tags)) != kKinds[index]) return false;
  }
  if (inputs[2].bits() != kDouble || !is_mapped(inputs[0].box().address())) return false;
  const ValuesView sizes = inputs[0].box().list();
  return sizes.size() == 2 && is_mapped(sizes[0].address()) &&
         static_cast<std::int64_t>(sizes[1].bits()) == kSizes[1];
}

/// Holds what the probe's callbacks share, since they take no argument of ours.
struct Probe {
  const TorchApi* api = nullptr;
  Layout* layout = nullptr;
  bool inside = false;
  bool inputs_fit = false;
  bool outputs_fit = false;
  Handle tensor;
  Handle string;
};
constinit Probe probe;

// The op runs inside a start callback because torch catches what those throw. We cannot catch
// it: the exception belongs to another copy of the C++ runtime.
std::unique_ptr<ObserverContext> on_probe_start(const void* record) {
  const RecordView op(record, probe.layout->record);
  if (!probe.inside) {
    probe.inside = true;
    probe.tensor =
        probe.api->empty_strided({kSizes, 2}, {kStrides, 2}, kDouble, std::nullopt, kMeta, false);
  } else if (probe.api->name(record) == kProbeOp && schema_fits(op)) {
    TagLayout tags{};
    probe.inputs_fit =
        pick(kTagLayouts, tags, [&](auto row) { return tags_fit(op.inputs(), row); });
    probe.layout->tags = make_tag_table(tags);
  }
  return nullptr;
}

void on_probe_end(const void* record, ObserverContext* /*unused*/) {
  if (!probe.inputs_fit || probe.api->name(record) != kProbeOp) return;
  const ValuesView outputs = RecordView(record, probe.layout->record).outputs();
  probe.outputs_fit = outputs.size() == 1 && is_mapped(outputs[0].address()) &&
                      wire::kind_of(outputs[0].head(probe.layout->tags)) == ValueKind::tensor;
}

bool records_fit(const TorchApi& api, Layout& layout) {
  probe.api = &api;
  probe.layout = &layout;
  const std::uint64_t handle = api.add_thread_callback(
      {.start = on_probe_start, .end = on_probe_end, .needs_inputs = true, .needs_outputs = true});
  alignas(64) std::array<std::byte, 4096> range{};
  api.construct_record(range.data(), kUserScope);
  api.set_async(range.data());
  const bool fits = pick(kRecordLayouts, layout.record,
                         [&](const auto& row) { return range_fits(api, range.data(), row); });
  if (fits) api.start_record(range.data());
  api.destroy_record(range.data());
  api.remove_callback(handle);
  return fits;
}

bool strings_fit(const TorchApi& api, const Layout& layout) {
  probe.string = api.make_string(kProbeOp.data());  // A literal is terminated.
  return reads_as(BoxView(probe.string.target).text(layout.record), kProbeOp);
}

/// Returns the first part of torch that no row describes, or "".
std::string_view find_mismatch(const TorchApi& api, Layout& layout, wire::TorchFacts& facts) {
  if (api.missing != nullptr) return api.missing;
  layout.undefined_tensor = api.undefined_tensor;
  if (!records_fit(api, layout)) return "RecordFunction";
  if (!probe.inputs_fit || !probe.outputs_fit || !strings_fit(api, layout)) return "IValue";
  const bool tensors_fit = pick(kTensorLayouts, layout.tensor, [&](const auto& row) {
    // An undefined tensor shows where the bits that mark an odd tensor are.
    const std::uint8_t absent = TensorView(api.undefined_tensor, row).absent();
    return tensor_fits(api, row, 3, layout) && tensor_fits(api, row, std::size(kSizes), layout) &&
           absent == (wire::kNoStrides | wire::kNoStorage | wire::kNoDevice);
  });
  if (!tensors_fit) return "TensorImpl";
  return read_dtypes(api, facts) ? "" : "TypeMeta";
}

}  // namespace

void check_layout(const TorchApi& api, Layout& layout, wire::TorchFacts& facts) {
  facts.degraded.assign(find_mismatch(api, layout, facts));
}

}  // namespace optap::preload
