#include "formats/base/decompressing_reader.hpp"

#include <fmt/format.h>
#include <zlib.h>
#include <zstd.h>
#include <zstd_errors.h>

#include <algorithm>
#include <array>
#include <new>
#include <stdexcept>

namespace optap::io {

class DecompressingReader::Codec {
 public:
  struct Error {
    const char* message = nullptr;
    bool is_damage =
        true;  ///< If it is false, the data may be sound, and `message` is a whole clause.
  };

  Codec() = default;
  Codec(const Codec&) = delete;
  Codec& operator=(const Codec&) = delete;
  virtual ~Codec() = default;

  /// Takes what it uses off the front of both. Returns what is wrong, or nothing.
  virtual Error decompress(std::span<char>& in, std::span<char>& out) = 0;
};

namespace {

constexpr std::string_view kZstdMagic = "\x28\xb5\x2f\xfd";
constexpr std::size_t kInputBlock = std::size_t{1} << 16;
/// Past its first `kFreeBytes`, a file may unpack to this many times its size. More would only
/// take hours, or fill the disk with what waits to be sorted.
constexpr std::uint64_t kMaxExpansion = 500;
constexpr std::uint64_t kFreeBytes = std::uint64_t{64} << 20;

class GzipCodec final : public DecompressingReader::Codec {
 public:
  GzipCodec() {
    constexpr int kGzipWrapper = 16;
    if (inflateInit2(&stream_, MAX_WBITS + kGzipWrapper) != Z_OK) throw std::bad_alloc();
  }
  ~GzipCodec() override { inflateEnd(&stream_); }

  Error decompress(std::span<char>& in, std::span<char>& out) override {
    // Members may follow one another, and zeros may pad the last.
    while (stream_.total_in == 0 && !in.empty() && in.front() == 0) in = in.subspan(1);
    stream_.next_in = reinterpret_cast<Bytef*>(in.data());
    stream_.avail_in = static_cast<uInt>(in.size());
    stream_.next_out = reinterpret_cast<Bytef*>(out.data());
    stream_.avail_out = static_cast<uInt>(out.size());
    const int status = inflate(&stream_, Z_NO_FLUSH);
    in = in.last(stream_.avail_in);
    out = out.last(stream_.avail_out);
    if (status == Z_STREAM_END) inflateReset(&stream_);
    if (status == Z_OK || status == Z_STREAM_END || status == Z_BUF_ERROR) return {};
    return {stream_.msg != nullptr ? stream_.msg : zError(status)};
  }

 private:
  z_stream stream_{};
};

class ZstdCodec final : public DecompressingReader::Codec {
 public:
  ZstdCodec() {
    if (context_ == nullptr) throw std::bad_alloc();
  }
  ~ZstdCodec() override { ZSTD_freeDCtx(context_); }

  Error decompress(std::span<char>& in, std::span<char>& out) override {
    narrow_window(in);
    ZSTD_inBuffer from{in.data(), in.size(), 0};
    ZSTD_outBuffer to{out.data(), out.size(), 0};
    const std::size_t status = ZSTD_decompressStream(context_, &to, &from);
    in = in.subspan(from.pos);
    out = out.subspan(to.pos);
    frame_.read += from.pos;
    frame_.decompressed += to.pos;
    const ZSTD_ErrorCode error = ZSTD_getErrorCode(status);
    // A call that fails does not tell how much it has written.
    const std::uint64_t reach =
        frame_.decompressed + (error != ZSTD_error_no_error ? out.size() : 0);
    if (error == ZSTD_error_frameParameter_windowTooLarge ||
        (frame_.is_narrowed && reach > std::uint64_t{1} << kWindowBits)) {
      return {
          "it needs a zstd window of more than 128 MiB, which is the limit; unpack it first, "
          "with zstd -d --long=31",
          false};
    }
    if (error == ZSTD_error_dictionary_wrong)
      return {"it was compressed with a zstd dictionary; unpack it first, with zstd -d -D", false};
    if (error == ZSTD_error_memory_allocation) throw std::bad_alloc();
    if (status == 0) frame_ = {};
    return {error != ZSTD_error_no_error ? ZSTD_getErrorName(status) : nullptr};
  }

 private:
  /// This is the largest window that zstd accepts by default.
  static constexpr int kWindowBits = 27;

  struct Frame {
    std::array<char, 5> start{};  ///< The magic number and the flags come before the window.
    std::uint64_t read = 0;
    std::uint64_t decompressed = 0;
    bool is_narrowed = false;
  };

  /// `zstd --long=31` asks for 2 GiB whenever it reads a pipe. No frame needs a window larger than
  /// its content, so this lowers the request, and `decompress` stops where the content outgrows it.
  void narrow_window(std::span<char> in) {
    constexpr unsigned kSingleSegment = 0x20;
    constexpr unsigned char kLargest = (kWindowBits - 10) << 3;
    if (frame_.read > frame_.start.size()) return;
    const std::size_t before = std::min(frame_.start.size() - frame_.read, in.size());
    std::ranges::copy(in.first(before), frame_.start.begin() + frame_.read);
    if (before == in.size() ||
        std::string_view(frame_.start.data(), kZstdMagic.size()) != kZstdMagic)
      return;
    if ((static_cast<unsigned char>(frame_.start.back()) & kSingleSegment) != 0 ||
        static_cast<unsigned char>(in[before]) <= kLargest)
      return;
    in[before] = static_cast<char>(kLargest);
    frame_.is_narrowed = true;
  }

  ZSTD_DCtx* context_ = ZSTD_createDCtx();
  Frame frame_;
};

std::unique_ptr<DecompressingReader::Codec> codec_for(std::string_view start) {
  if (start.starts_with("\x1f\x8b")) return std::make_unique<GzipCodec>();
  // pzstd begins with a frame that readers skip.
  if (start.starts_with(kZstdMagic) || start.starts_with("\x50\x2a\x4d\x18"))
    return std::make_unique<ZstdCodec>();
  return nullptr;
}

}  // namespace

DecompressingReader::DecompressingReader(const std::filesystem::path& path)
    : path_(path),
      file_(File::open_to_read(path)),
      input_(file_.read(kInputBlock)),
      unread_(input_),
      bytes_read_(input_.size()),
      codec_(codec_for(input_)) {}

DecompressingReader::~DecompressingReader() = default;

std::size_t DecompressingReader::read(std::span<char> out) {
  if (!codec_) {
    const std::size_t buffered = std::min(unread_.size(), out.size());
    std::ranges::copy(unread_.first(buffered), out.begin());
    unread_ = unread_.subspan(buffered);
    const std::size_t more = file_.read_into(out.subspan(buffered));
    bytes_read_ += more;
    return buffered + more;
  }
  std::span<char> free = out;
  while (!free.empty()) {
    if (unread_.empty()) {
      unread_ = std::span(input_).first(file_.read_into(input_));
      bytes_read_ += unread_.size();
    }
    const bool is_drained = unread_.empty();
    const std::size_t before = free.size();
    if (const auto [message, is_damage] = codec_->decompress(unread_, free); message != nullptr) {
      if (!is_damage) throw std::runtime_error(fmt::format("{}: {}", path_.string(), message));
      throw std::runtime_error(fmt::format("{}: the compressed data is damaged near byte {} ({})",
                                           path_.string(), bytes_read_ - unread_.size(), message));
    }
    bytes_decompressed_ += before - free.size();
    if (bytes_decompressed_ > kFreeBytes + (kMaxExpansion * (bytes_read_ - unread_.size()))) {
      throw std::runtime_error(
          fmt::format("{} unpacks to more than {} times its size, which is the limit; if it is a "
                      "trace, unpack it first",
                      path_.string(), kMaxExpansion));
    }
    if (is_drained && free.size() == before) break;
  }
  return out.size() - free.size();
}

}  // namespace optap::io
