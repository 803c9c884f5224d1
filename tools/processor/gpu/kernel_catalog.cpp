#include "tools/processor/gpu/kernel_catalog.hpp"

#include <algorithm>

#include "formats/base/demangle.hpp"

namespace optap::tools {
namespace {

/// CUPTI reports this many for a kernel that uses fewer.
constexpr std::uint32_t kMinRegisters = 16;

using Candidates = std::vector<const collector::CubinIndex::Entry*>;

/// Returns a member of the candidates' kernels, if they all agree on it.
std::optional<std::uint32_t> common_value(const Candidates& candidates,
                                          std::uint32_t cubin::Kernel::* member) {
  if (candidates.empty()) return std::nullopt;
  const std::uint32_t first = candidates.front()->kernel.*member;
  const bool all = std::ranges::all_of(
      candidates, [&](const auto* one) { return one->kernel.*member == first; });
  return all ? std::optional(first) : std::nullopt;
}

/// Keeps those that `fit`. If none does, the driver may have changed what it reports: all stay,
/// unless the true one may be a cubin that we lack.
template <class Predicate>
void narrow(Candidates& candidates, bool has_all_cubins, const Predicate& fits) {
  const auto misfit = [&](const collector::CubinIndex::Entry* entry) {
    return !fits(entry->kernel);
  };
  if (!has_all_cubins || !std::ranges::all_of(candidates, misfit))
    std::erase_if(candidates, misfit);
}

bool names_product(std::string_view kernel) {
  constexpr std::string_view kWords[] = {
      "gemm",      "Gemm",      "gemv",      "nvjet", "xmma",      "matmul",     "_mm_kernel",
      "marlin",    "fused_moe", "fprop",     "dgrad", "wgrad",     "convolve",   "fmha",
      "flash_fwd", "flash_bwd", "FlashAttn", "_attn", "attention", "flashinfer", "triton_tem"};
  // Inductor names its other kernels after the ops around them.
  const bool is_pointwise = kernel.starts_with("triton_") && !kernel.starts_with("triton_tem");
  return !is_pointwise && std::ranges::any_of(kWords, [&](std::string_view word) {
    return kernel.find(word) != std::string_view::npos;
  });
}

}  // namespace

KernelCatalog::KernelCatalog(const collector::CubinIndex& cubins,
                             const collector::ProcessStats& process)
    : cubins_(cubins), process_(process.gpu) {
  for (const auto& [number, file] : process.replay.files) {
    if (!file.kernel.empty()) sources_by_kernel_[file.kernel].insert(file.name);
  }
}

trace::GpuShapePtr KernelCatalog::shape_from(const trace::GpuShapePtr& shape,
                                             const trace::GeneratedFile* source) {
  if (source == nullptr) return shape;
  trace::GpuShapePtr& copy = copies_.get(shape, [] { return Copies(); })[source];
  if (!copy) copy = std::make_shared<trace::GpuShape>(*shape);
  return copy;
}

trace::KernelFacts KernelCatalog::compute_facts(const trace::GpuShape& shape,
                                                const trace::GeneratedFile* source) const {
  Candidates candidates = cubins_.named(shape.name);
  std::erase_if(candidates, [&](const collector::CubinIndex::Entry* entry) {
    const auto& required = entry->kernel.required_block;
    return !process_.cubins.contains(*entry->cubin) || (required && *required != shape.block);
  });
  narrow(candidates, cubins_.is_whole(), [&](const cubin::Kernel& kernel) {
    return std::max(kernel.registers, kMinRegisters) == std::max(shape.registers, kMinRegisters);
  });
  narrow(candidates, cubins_.is_whole(),
         [&](const cubin::Kernel& kernel) { return kernel.static_shared == shape.static_shared; });

  cubins_.mark_matched(candidates);

  trace::KernelFacts facts{.name = text::demangled(shape.name),
                           .stack_bytes = common_value(candidates, &cubin::Kernel::stack_bytes)};
  facts.multiplies = names_product(facts.name);
  for (const collector::CubinIndex::Entry* entry : candidates) {
    facts.cubins.push_back(*entry->cubin);
    if (entry->kernel.stack_unknown) facts.stack_bytes.reset();
  }
  std::ranges::sort(facts.cubins);
  // A launch that autotunes runs other kernels too.
  if (source != nullptr && source->kernel == shape.name) {
    facts.sources = {source->name};
  } else if (const auto named = sources_by_kernel_.find(shape.name);
             named != sources_by_kernel_.end()) {
    facts.sources.assign(named->second.begin(), named->second.end());
  }
  if (const auto device = process_.devices.find(shape.device); device != process_.devices.end()) {
    facts.occupancy = occupancy_of(shape, device->second,
                                   common_value(candidates, &cubin::Kernel::barriers).value_or(1));
  }
  return facts;
}

}  // namespace optap::tools
