#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

namespace optap::tools {

/// Builds text for a terminal. Control characters in a line are escaped.
class TextPage {
 public:
  void line(std::string_view content = {});
  /// Breaks the text at spaces into lines of about 100 characters.
  void paragraph(std::string_view indent, std::string_view content);
  void field(std::string_view name, std::string_view value);

  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  std::string text_;
};

/// Cuts the text to at most `longest` bytes, in whole characters, and adds "...".
std::string shortened(std::string_view bytes, std::size_t longest = 90);

/// Describes a wait status, as in "exit status 3".
std::string ending_of(int status);

/// Returns a percentage such as "12.5%".
std::string share(std::uint64_t part, std::uint64_t whole);
inline std::string share(std::chrono::nanoseconds part, std::chrono::nanoseconds whole) {
  return share(static_cast<std::uint64_t>(part.count()), static_cast<std::uint64_t>(whole.count()));
}

}  // namespace optap::tools
