/// A job hands each ring to its collector with one connection and one message. The job keeps no
/// descriptor afterwards and never waits for an answer.
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "formats/wire/control_block.hpp"
#include "formats/wire/records.hpp"
#include "formats/wire/trace_config.hpp"
#include "formats/wire/unique_fd.hpp"

namespace optap::wire {

inline constexpr std::uint32_t kProtocolVersion = 6;

/// Says who starts the collector.
enum class Starter : std::uint8_t { launcher, job, attacher };

/// Every process of a job gets this, through `kSessionVariable` or as it is attached to.
struct Session {
  using Name = FixedText<48>;

  Name socket_name;
  pid_t listener = 0;  ///< This process has the socket. It is 0 if unknown.
  TickSource tick_source = TickSource::monotonic;
  Starter starter = Starter::launcher;
  /// Each process takes commands through a control block. Otherwise it records `sources`
  /// throughout.
  bool has_windows = false;
  bool follows_forks = true;
  bool keeps_history = false;    ///< Only the collector's own copy has this.
  bool answers_dynolog = false;  ///< Kineto's own client must then keep quiet.
  TraceConfig sources;
  /// Only a session without windows uses it. It is empty for optimizer steps.
  FixedText<kMaxMarkerBytes> step_marker;
};

inline constexpr const char* kSessionVariable = "OPTAP_SESSION";
/// These two stand in for the launcher's command line.
inline constexpr const char* kOutputVariable = "OPTAP_OUTPUT";
inline constexpr const char* kOptionsVariable = "OPTAP_OPTIONS";
/// A job without a launcher looks for this among its options.
inline constexpr const char* kDynologOption = "--dynolog";

/// Chooses the cycle counter where the kernel keeps time by it.
TickSource best_tick_source();

/// Returns "optap-UID-" and then a hash of `seed`.
Session::Name socket_name_from(std::string_view seed);

/// The session has a unique name, and the best clock.
Session new_session();

std::string format_session(const Session& session);
std::optional<Session> parse_session(std::string_view text);

/// The address is in the abstract namespace, so that a kill leaves no file behind.
struct SocketAddress {
  explicit SocketAddress(std::string_view name);

  [[nodiscard]] const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address); }

  sockaddr_un address{};
  socklen_t length = 0;
};

/// Neither of these two sockets ever blocks. On failure it is empty and errno says why.
UniqueFd listen_at(std::string_view name);
UniqueFd call(std::string_view name);

/// Returns the other end of a connection, if it belongs to this user, to root or to `also`.
/// Abstract sockets have no permissions, so both sides ask.
std::optional<ucred> trusted_peer(int socket, uid_t also = 0);

enum class PayloadKind : std::uint32_t {
  ring,
  control,
  cubin,
  content,
  token,
  memory,    ///< This is /proc/self/mem, open to be read.
  sampling,  ///< This is a `SamplingBlock`, and follows any `memory`.
  // These come without a descriptor.
  out_of_memory,   ///< The process records nothing more.
  inner_launcher,  ///< The process is another `optap run`, which takes its descendants over.
};

/// This message goes with the descriptor of each payload.
struct Hello {
  std::uint32_t version = kProtocolVersion;
  PayloadKind payload_kind = PayloadKind::ring;
  std::int32_t ring_error = 0;  ///< If not 0, this errno kept the thread from making a ring.
  Ticks process_start;          ///< It tells apart the programs that run under one pid.
  std::int32_t pid = 0;
  std::int32_t parent_pid = 0;
  std::int32_t tid = 0;
  std::uint32_t ring = 0;  ///< It is unique in the process and its forked ancestors.
  FixedText<16> thread_name;
  FixedText<64> program;
};

/// Holds room for one descriptor beside a `Hello`, laid out for sendmsg and recvmsg.
struct HelloEnvelope {
  explicit HelloEnvelope(Hello& hello);
  HelloEnvelope(const HelloEnvelope&) = delete;
  HelloEnvelope& operator=(const HelloEnvelope&) = delete;
  ~HelloEnvelope() = default;

  iovec payload{};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr message{};
};

/// `file` may be empty. Returns 0, or the errno of the step that failed. With `listener`, it sends
/// only to the process of that pid, or to one outside this pid namespace. If that pid is 0, it
/// sends to any, and stores the pid there.
int send_hello(const Session& session, Hello hello, const UniqueFd& file,
               pid_t* listener = nullptr);

}  // namespace optap::wire
