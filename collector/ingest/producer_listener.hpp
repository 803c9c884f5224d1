#pragma once

#include <sys/types.h>

#include <functional>
#include <string>
#include <variant>
#include <vector>

#include "collector/ingest/ring_merger.hpp"
#include "formats/wire/handshake.hpp"
#include "formats/wire/shared_ring.hpp"
#include "formats/wire/unique_fd.hpp"

namespace optap::collector {

/// A thread that has handed over its ring, or a process its control block.
struct Arrival {
  wire::Hello hello;
  pid_t pid = 0;  ///< As this process sees it, which in a container is not as the job does.
  std::variant<wire::SharedRing, wire::SharedControl> memory;
};

using MemfdHandler = std::function<void(wire::PayloadKind, std::string_view bytes)>;

/// In the abstract namespace.
std::string name_of_socket(const wire::UniqueFd& socket);

/// The socket that the threads of a job call at.
class ProducerListener {
 public:
  /// It accepts this user, root and `owner`. If `socket` is empty, it throws what errno says.
  ProducerListener(wire::UniqueFd socket, uid_t owner, UntracedHandler on_untraced,
                   MemfdHandler on_memfd);

  /// Readable when a thread is calling.
  [[nodiscard]] int descriptor() const { return socket_.get(); }

  /// Later callers are refused, and so say that they are not traced.
  void close();

  /// All that have sent their message, in the order in which they called. Never waits.
  std::vector<Arrival> take_arrivals();

  /// Whether a process that has called, or any fork of one, is still there.
  [[nodiscard]] bool has_tokens() const;
  /// Passes on what those processes report, and forgets the ones that have gone.
  void check_tokens();

 private:
  struct Caller {
    wire::UniqueFd link;
    pid_t pid = 0;
  };

  /// Returns false if the caller has yet to speak.
  bool receive(const Caller& caller, std::vector<Arrival>& arrivals);

  /// Returns whether it is still held.
  bool check_token(const wire::UniqueFd& token);

  UntracedHandler on_untraced_;
  MemfdHandler on_memfd_;
  wire::UniqueFd socket_;
  uid_t owner_;
  std::vector<Caller> callers_;
  std::vector<wire::UniqueFd> tokens_;
};

}  // namespace optap::collector
