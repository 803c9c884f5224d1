#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

namespace optap::tools {

/// Text for a terminal. Whatever a line holds is shown as text.
class TextPage {
 public:
  void line(std::string_view content = {});
  /// Broken at spaces into lines of about 100 characters.
  void paragraph(std::string_view indent, std::string_view content);
  void field(std::string_view name, std::string_view value);

  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  std::string text_;
};

/// At most `longest` bytes of it, in whole characters, and then "...".
std::string shortened(std::string_view bytes, std::size_t longest = 90);

/// "exit status 3", of a wait status.
std::string ending_of(int status);

/// "12.5%"
std::string share(std::uint64_t part, std::uint64_t whole);
inline std::string share(std::chrono::nanoseconds part, std::chrono::nanoseconds whole) {
  return share(static_cast<std::uint64_t>(part.count()), static_cast<std::uint64_t>(whole.count()));
}

}  // namespace optap::tools
