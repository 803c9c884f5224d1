#include "formats/capture/resources.hpp"

#include <zstd.h>

#include "formats/base/file.hpp"
#include "formats/capture/codec/varint_io.hpp"
#include "formats/wire/sealed_memfd.hpp"

namespace optap::capture {

std::string pack_resource(std::string_view bytes) {
  std::string packed(ZSTD_compressBound(bytes.size()), '\0');
  const std::size_t size =
      ZSTD_compress(packed.data(), packed.size(), bytes.data(), bytes.size(), 1);
  if (ZSTD_isError(size) != 0)
    throw std::runtime_error(std::string("zstd: ") + ZSTD_getErrorName(size));
  packed.resize(size);
  return packed;
}

std::string read_resource(const StoredFile& file) {
  if (file.bytes > ZSTD_compressBound(wire::kMaxMemfdBytes))
    throw CorruptionError("it is too large");
  const std::string packed = io::File::open_to_read(file.path).read(file.bytes);
  const auto size = ZSTD_getFrameContentSize(packed.data(), packed.size());
  if (size > wire::kMaxMemfdBytes) throw CorruptionError("its header is wrong");
  std::string bytes(size, '\0');
  if (ZSTD_decompress(bytes.data(), bytes.size(), packed.data(), packed.size()) != size ||
      !file.path.filename().string().starts_with(wire::content_name(bytes))) {
    throw CorruptionError("it does not hold what its name says");
  }
  return bytes;
}

}  // namespace optap::capture
