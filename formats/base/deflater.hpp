#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

struct z_stream_s;  // NOLINT(readability-identifier-naming): it is zlib's.

namespace optap::io {

/// Compresses one stream after another.
class Deflater {
 public:
  enum class Wrapper : std::uint8_t { zlib, gzip };

  explicit Deflater(Wrapper wrapper);
  Deflater(const Deflater&) = delete;
  Deflater& operator=(const Deflater&) = delete;
  ~Deflater();

  /// Each returns the next bytes of the stream, which last until the next call.
  std::string_view add(std::string_view bytes) { return compress(bytes, false); }
  std::string_view finish(std::string_view bytes) { return compress(bytes, true); }

 private:
  std::string_view compress(std::string_view bytes, bool last);

  std::unique_ptr<z_stream_s> stream_;
  std::string compressed_;
};

}  // namespace optap::io
