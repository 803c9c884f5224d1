#include "tools/launch/channel.hpp"

#include <sys/socket.h>

#include <array>

namespace optap::tools {

void Channel::send(Kind kind, std::string_view text) const {
  const std::string message = static_cast<char>(kind) + std::string(text);
  ::send(link_.get(), message.data(), message.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
}

std::optional<Channel::Message> Channel::receive() {
  std::array<char, 8192> buffer{};
  const ssize_t size = recv(link_.get(), buffer.data(), buffer.size(), 0);
  if (size <= 0) {
    link_ = {};
    return std::nullopt;
  }
  return Message{static_cast<Kind>(buffer[0]),
                 std::string(&buffer[1], static_cast<std::size_t>(size - 1))};
}

}  // namespace optap::tools
