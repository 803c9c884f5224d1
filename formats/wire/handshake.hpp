/// How a job finds its collector and hands it a ring: one connection and one message a ring.
/// The job keeps no descriptor afterwards and never waits for an answer.
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "formats/wire/records.hpp"
#include "formats/wire/sources.hpp"

namespace optap::wire {

inline constexpr std::uint32_t kProtocolVersion = 1;

/// What the launcher tells every process of a job, through `kSessionVariable`.
struct Session {
  FixedText<48> socket_name;
  TickSource tick_source = TickSource::monotonic;
  Sources sources;
};

inline constexpr const char* kSessionVariable = "OPTAP_SESSION";

std::string format_session(const Session& session);
std::optional<Session> parse_session(std::string_view text);

/// An address in the abstract namespace, so that a kill leaves no file behind.
struct SocketAddress {
  explicit SocketAddress(const Session& session);

  [[nodiscard]] const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address); }

  sockaddr_un address{};
  socklen_t length = 0;
};

/// The other end of a connection, if it belongs to this user or to root. Abstract sockets have
/// no permissions, so both sides ask.
std::optional<ucred> trusted_peer(int socket);

enum class Enclosure : std::uint32_t { ring, cubin };

/// Sent with the descriptor of a new ring, or of a file for the capture to keep.
struct Hello {
  std::uint32_t version = kProtocolVersion;
  Enclosure enclosure = Enclosure::ring;
  std::int32_t ring_error = 0;  ///< The errno that kept the thread from making a ring, or 0.
  Ticks process_start;          ///< Tells apart the programs that run under one pid.
  std::int32_t pid = 0;
  std::int32_t parent_pid = 0;
  std::int32_t tid = 0;
  std::uint32_t ring = 0;  ///< Unique in the process and its forked ancestors.
  FixedText<16> thread_name;
  FixedText<64> program;
};

/// Room for one descriptor beside a `Hello`, laid out for sendmsg and recvmsg.
struct HelloEnvelope {
  explicit HelloEnvelope(Hello& hello);
  HelloEnvelope(const HelloEnvelope&) = delete;
  HelloEnvelope& operator=(const HelloEnvelope&) = delete;
  ~HelloEnvelope() = default;

  iovec payload{};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr message{};
};

}  // namespace optap::wire
