#include "formats/wire/handshake.hpp"

#include <unistd.h>

#include <cstddef>

namespace optap::wire {

// The text is the socket's name, a colon, "c" if ticks are cycles, and the sources.
std::string format_session(const Session& session) {
  std::string text(session.socket_name.view());
  text += ':';
  if (session.tick_source == TickSource::cycles) text += 'c';
  return text + format_sources(session.sources);
}

std::optional<Session> parse_session(std::string_view text) {
  const std::size_t colon = text.find(':');
  Session session;
  if (colon == 0 || colon > session.socket_name.bytes.size()) return std::nullopt;
  session.socket_name.assign({text.data(), colon});
  text.remove_prefix(colon);
  session.tick_source = text.starts_with(":c") ? TickSource::cycles : TickSource::monotonic;
  session.sources = parse_sources(text);
  return session;
}

SocketAddress::SocketAddress(const Session& session) {
  const std::string_view name = session.socket_name.view();
  address.sun_family = AF_UNIX;
  std::copy(name.begin(), name.end(), &address.sun_path[1]);
  length = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + name.size());
}

std::optional<ucred> trusted_peer(int socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return std::nullopt;
  if (peer.uid != geteuid() && peer.uid != 0) return std::nullopt;
  return peer;
}

HelloEnvelope::HelloEnvelope(Hello& hello) : payload{&hello, sizeof hello} {
  message.msg_iov = &payload;
  message.msg_iovlen = 1;
  message.msg_control = control.data();
  message.msg_controllen = control.size();
}

}  // namespace optap::wire
