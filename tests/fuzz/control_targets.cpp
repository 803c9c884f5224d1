#include <sys/eventfd.h>
#include <sys/socket.h>

#include <cstring>

#include "collector/collector.hpp"
#include "collector/host/rank_env.hpp"
#include "formats/control/messages.hpp"
#include "formats/wire/rank_list.hpp"
#include "formats/wire/sealed_memfd.hpp"
#include "tests/fuzz/target.hpp"

namespace optap::fuzz {
namespace {

/// What is read must be written as something that reads the same.
template <class Decode, class Encode>
void require_round_trip(std::string_view input, const Decode& decode, const Encode& encode) {
  std::string once;
  try {
    once = encode(decode(input));
  } catch (const std::runtime_error&) {
    return;
  }
  require(encode(decode(once)) == once, "a message changes as it is passed on");
}

void run_messages(std::string_view input) {
  const auto encode = [](const auto& message) { return control::encode(message); };
  require_round_trip(input, control::decode_request, encode);
  require_round_trip(input, control::decode_reply, encode);
  require_round_trip(input, wire::parse_trace_config, wire::format_trace_config);
  require_round_trip(input, wire::parse_ranks, wire::format_ranks);
  if (const auto session = wire::parse_session(input)) wire::format_session(*session);
  if (const auto place = collector::launcher_rank_in(input))
    require(place->rank < place->world_size, "a rank is outside its world");
}

std::string ask(const control::When& when) {
  return control::encode(control::AskWindow{"agpi#64=aten::mm", "", when});
}

std::vector<std::string> message_seeds(const fs::path& /*tests*/) {
  using namespace std::string_literals;
  return {ask({.steps = 2}),
          control::encode(control::AskState{1}),
          control::encode(control::JobState{"capture", "python job.py", "agp"}),
          wire::format_session({.socket_name = {{"optap-0-seed"}}}),
          "0-3,8",
          "RANK=1\0WORLD_SIZE=4\0LOCAL_RANK=1\0MASTER_PORT=1\0TORCHELASTIC_RUN_ID=none\0"s,
          "SLURM_PROCID=1\0SLURM_STEP_NUM_TASKS=2\0SLURM_JOB_ID=7\0SLURM_STEP_ID=0\0"s,
          "OMPI_COMM_WORLD_RANK=0\0OMPI_COMM_WORLD_SIZE=2\0PMI_RANK=0\0PMI_SIZE=2\0"s};
}

/// Calls a collector of its own, as a job and as a trigger would. The kinds of part:
///
///   H  a `Hello`, and then the bytes of its parcel      N  a `Hello` with no descriptor
///   C  what a process writes in its control block       Q  a request
///   X  the oldest request is withdrawn
class Callers {
 public:
  explicit Callers(collector::Collector& collector)
      : collector_(collector), socket_(collector.session().socket_name.view()) {}

  void add(const Part& part) {
    if (part.kind == 'Q') {
      const wire::UniqueFd& link =
          clients_.emplace_back(wire::call(socket_ + std::string(control::kSocketSuffix)));
      send(link.get(), part.bytes.data(), part.bytes.size(), MSG_NOSIGNAL);
    } else if (part.kind == 'X') {
      if (!clients_.empty()) clients_.erase(clients_.begin());
    } else if (part.kind == 'C') {
      constexpr std::size_t kFirst = offsetof(wire::ControlBlock, opened);
      if (control_) {
        part.bytes.copy(reinterpret_cast<char*>(&control_->block()) + kFirst,
                        sizeof(wire::ControlBlock) - kFirst);
      }
    } else {
      greet(part.bytes, part.kind != 'N');
    }
    // An edge takes a round to be seen, and another to be acted on.
    for (int round = 0; round < 2; ++round) collector_.work(awake_.get());
  }

 private:
  void greet(std::string_view bytes, bool encloses) {
    wire::Hello hello;
    wire::HelloEnvelope envelope(hello);
    envelope.payload.iov_len = bytes.copy(reinterpret_cast<char*>(&hello), sizeof hello);
    const wire::UniqueFd file = payload_kind_of(hello, bytes.substr(envelope.payload.iov_len));
    const int number = file.get();
    cmsghdr* const rights = CMSG_FIRSTHDR(&envelope.message);
    *rights = {CMSG_LEN(sizeof number), SOL_SOCKET, SCM_RIGHTS};
    std::memcpy(CMSG_DATA(rights), &number, sizeof number);
    if (!encloses) envelope.message.msg_controllen = 0;
    sendmsg(wire::call(socket_).get(), &envelope.message, MSG_NOSIGNAL);
  }

  wire::UniqueFd payload_kind_of(const wire::Hello& hello, std::string_view memfd) {
    if (!memfd.empty()) return wire::pack(memfd);
    if (hello.payload_kind == wire::PayloadKind::ring)
      return wire::create_ring_file(wire::kMinRingWords);
    wire::UniqueFd file = wire::create_sealed_file("control", wire::kControlBytes);
    control_.emplace(file);
    return file;
  }

  collector::Collector& collector_;
  std::string socket_;
  wire::UniqueFd awake_{eventfd(1, EFD_CLOEXEC)};
  std::vector<wire::UniqueFd> clients_;
  std::optional<wire::SharedControl> control_;
};

/// The first byte makes the job a whole one, one with windows or a flight recorder.
void run_handshake(std::string_view input) {
  const io::TemporaryFolder scratch;
  collector::CollectorOptions options{.capture = scratch.path() / "capture",
                                      .limits = {.min_free_bytes = 0},
                                      .has_windows = !input.starts_with('w')};
  if (input.starts_with('f')) options.limits.keep_last = std::uint64_t{1} << 20;
  collector::Collector collector(options);
  Callers callers(collector);
  for (const Part& part : split(input)) callers.add(part);
  collector.finish(0);
  view_in_every_way(options.capture, scratch.path(), Author::anyone);
}

std::vector<std::string> handshake_seeds(const fs::path& /*tests*/) {
  const auto hello = [](wire::PayloadKind payload_kind, const std::string& memfd = "") {
    wire::Hello message;
    std::memset(static_cast<void*>(&message), 0, sizeof message);
    message.version = wire::kProtocolVersion;
    message.payload_kind = payload_kind;
    return Part{'H', bytes_of(message) + memfd};
  };
  // Every field of the process's half, up to `fields`, says window 1.
  const auto progress = [](std::size_t fields) {
    Part part{'C'};
    for (std::size_t field = 0; field < fields; ++field) part.bytes += bytes_of(std::uint64_t{1});
    return part;
  };
  const Parts calls{hello(wire::PayloadKind::control),
                    hello(wire::PayloadKind::ring),
                    {'Q', ask({.duration = 1000})},
                    progress(3),
                    hello(wire::PayloadKind::cubin, "a cubin"),
                    hello(wire::PayloadKind::content, "values"),
                    {'Q', control::encode(control::AskState{1})},
                    progress(6),
                    {'Q', ask({.start_step = 3, .steps = 2})},
                    {'N', hello(wire::PayloadKind::ring).bytes},
                    {'X'}};
  return {'w' + joined(calls), 'p' + joined(calls), 'f' + joined(calls)};
}

}  // namespace

const Target kMessages{"messages", run_messages, message_seeds, Numbers::varints};
const Target kHandshake{"handshake", run_handshake, handshake_seeds, Numbers::varints};

}  // namespace optap::fuzz
