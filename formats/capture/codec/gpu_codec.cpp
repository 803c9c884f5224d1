#include "formats/capture/codec/gpu_codec.hpp"

#include "formats/capture/codec/dictionary.hpp"

namespace optap::capture {

void GpuWriter::launch(std::uint32_t correlation, Columns<ByteWriter>& out) {
  out.gpu_codes.delta(correlation, last_.launch);
}

std::uint32_t GpuReader::launch(Columns<ByteReader>& in) {
  return static_cast<std::uint32_t>(in.gpu_codes.delta(last_.launch));
}

std::size_t GpuWriter::activity(const GpuActivity& activity, Columns<ByteWriter>& out) {
  const std::size_t before = out.details.size();
  write_number(shapes_, activity.shape, out.gpu_codes,
               [&] { write_gpu_shape(*activity.shape, out.details); });
  const wire::GpuInstance& instance = activity.instance;
  GpuHistory::Run& last = last_.of(*activity.shape);
  out.gpu_codes.delta(instance.correlation, last.correlation);
  out.gpu_codes.varint(instance.amount);
  out.gpu_codes.delta(instance.graph_node, last.graph_node);
  out.gpu_times.delta(instance.begin, last.end);
  out.gpu_times.delta(instance.end, last.end);
  return out.details.size() - before;
}

GpuActivity GpuReader::activity(Columns<ByteReader>& in) {
  const trace::GpuShapePtr& shape = find_or_define(shapes_, in.gpu_codes.varint(), [&] {
    auto defined = std::make_shared<const trace::GpuShape>(read_gpu_shape(in.details));
    memory_.spend(defined->name.size());
    return defined;
  });
  GpuHistory::Run& last = last_.of(*shape);
  wire::GpuInstance instance;
  instance.correlation = static_cast<std::uint32_t>(in.gpu_codes.delta(last.correlation));
  instance.amount = in.gpu_codes.varint();
  instance.graph_node = in.gpu_codes.delta(last.graph_node);
  instance.begin = in.gpu_times.delta(last.end);
  instance.end = in.gpu_times.delta(last.end);
  return {shape, instance};
}

}  // namespace optap::capture
