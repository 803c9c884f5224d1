#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "formats/capture/addresses.hpp"
#include "formats/capture/columns.hpp"
#include "formats/capture/gpu_codec.hpp"
#include "formats/capture/limits.hpp"
#include "formats/capture/origin_codec.hpp"
#include "formats/capture/stitcher.hpp"

namespace optap::capture {

/// Turns the chunks of one segment back into records. `SegmentEncoder` is its mirror.
class SegmentDecoder {
 public:
  /// Without `with_addresses`, those of all tensors are zeros.
  SegmentDecoder(Stitcher& out, bool with_addresses);

  /// Throws `Damage` or `PastLimit`, after which the rest of the segment cannot be read.
  void decode(std::string_view chunk);

 private:
  struct ThreadState {
    ThreadIndex index = 0;
    std::uint64_t ticks = 0;
    std::uint64_t sequence = 0;
  };

  template <class Key>
  struct Definition {
    std::shared_ptr<const Key> key;
    std::vector<std::uint64_t> last_numbers;
  };

  struct Place {
    ThreadIndex thread = 0;
    std::uint32_t above = 0;
  };

  void read_begin(std::uint64_t code, bool has_sequence);
  void read_end(std::uint64_t code);
  void read_rare(std::uint64_t kind);
  trace::CallPtr read_call();
  trace::Signature define_signature();
  wire::Note define_note();
  RawOperands read_operands(std::uint64_t code, const trace::Signature& signature,
                            std::vector<std::uint64_t>& numbers);
  Ticks read_ticks();
  ThreadState& read_known_thread();
  ThreadState& current();

  Stitcher& out_;
  bool with_addresses_;
  Columns<ByteReader> in_;
  ChunkDecompressor decompressor_;
  AddressReader addresses_;
  DefinedMemory memory_;
  GpuReader gpu_{memory_};
  OriginReader origins_{memory_};
  std::map<std::uint64_t, ThreadState> threads_;
  ThreadState* current_ = nullptr;
  std::optional<Place> next_end_;
  std::vector<trace::OperatorPtr> operators_;
  std::vector<Definition<trace::Call>> calls_;
  std::vector<Definition<trace::Signature>> results_;
  std::vector<TensorAddress> no_addresses_;
};

}  // namespace optap::capture
