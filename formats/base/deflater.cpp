#include "formats/base/deflater.hpp"

#include <zlib.h>

#include <algorithm>
#include <new>

namespace optap::io {

Deflater::Deflater(Wrapper wrapper) : stream_(std::make_unique<z_stream>()) {
  // Traces repeat themselves so much that higher levels gain little for their time. That holds even
  // more for the binary packets that get zlib's wrapper.
  const int level = wrapper == Wrapper::gzip ? 4 : 2;
  const int window_bits = MAX_WBITS + (wrapper == Wrapper::gzip ? 16 : 0);
  if (deflateInit2(stream_.get(), level, Z_DEFLATED, window_bits, 8, Z_DEFAULT_STRATEGY) != Z_OK)
    throw std::bad_alloc();
}

Deflater::~Deflater() {
  deflateEnd(stream_.get());
}

std::string_view Deflater::compress(std::string_view bytes, bool last) {
  constexpr std::size_t kPiece = 1 << 16;
  z_stream& stream = *stream_;
  compressed_.clear();
  do {
    const std::size_t taken = std::min(bytes.size(), kPiece * 16);
    // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): zlib only reads it.
    stream.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(bytes.data()));
    stream.avail_in = static_cast<uInt>(taken);
    const std::size_t used = compressed_.size();
    compressed_.resize(used + kPiece);
    stream.next_out = reinterpret_cast<Bytef*>(&compressed_[used]);
    stream.avail_out = kPiece;
    deflate(&stream, last && taken == bytes.size() ? Z_FINISH : Z_NO_FLUSH);
    bytes.remove_prefix(taken - stream.avail_in);
    compressed_.erase(used + kPiece - stream.avail_out);
  } while (!bytes.empty() || stream.avail_out == 0);
  if (last) deflateReset(&stream);
  return compressed_;
}

}  // namespace optap::io
