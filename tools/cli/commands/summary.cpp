#include "tools/cli/commands.hpp"
#include "tools/summary/json.hpp"
#include "tools/summary/text.hpp"
#include "tools/terminal/console.hpp"

namespace optap::tools {

int summary(const SummaryOptions& options) {
  print((options.json ? summary_json : summary_text)(read_summary(options.input, options.top)));
  return 0;
}

}  // namespace optap::tools
