#include "tools/terminal/text_page.hpp"

#include <fmt/format.h>
#include <sys/wait.h>

#include <algorithm>
#include <cstring>

#include "formats/base/escape.hpp"

namespace optap::tools {

void TextPage::line(std::string_view content) {
  text_ += text::terminal_safe(content) + '\n';
}

void TextPage::paragraph(std::string_view indent, std::string_view content) {
  const std::size_t width = 100 - indent.size();
  while (!content.empty()) {
    std::size_t end = content.size() <= width ? content.size() : content.rfind(' ', width);
    if (end == std::string_view::npos) end = std::min(content.find(' '), content.size());
    line(fmt::format("{}{}", indent, content.substr(0, end)));
    content.remove_prefix(std::min(end + 1, content.size()));
  }
}

void TextPage::field(std::string_view name, std::string_view value) {
  line(fmt::format("{:<9}{}", name, value));
}

std::string shortened(std::string_view bytes, std::size_t longest) {
  if (bytes.size() <= longest) return std::string(bytes);
  while (longest > 0 && (static_cast<unsigned char>(bytes[longest]) & 0xc0U) == 0x80) --longest;
  return std::string(bytes.substr(0, longest)) + "...";
}

std::string ending_of(int status) {
  if (!WIFSIGNALED(status)) return fmt::format("exit status {}", WEXITSTATUS(status));
  return fmt::format("killed by signal {} ({})", WTERMSIG(status), strsignal(WTERMSIG(status)));
}

std::string share(std::uint64_t part, std::uint64_t whole) {
  return fmt::format("{:.1f}%", 100.0 * static_cast<double>(part) /
                                    static_cast<double>(std::max<std::uint64_t>(whole, 1)));
}

}  // namespace optap::tools
