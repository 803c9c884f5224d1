#include "tools/analysis/summary_json.hpp"
#include "tools/analysis/summary_text.hpp"
#include "tools/commands.hpp"
#include "tools/console.hpp"

namespace optap::tools {

int summary(const SummaryOptions& options) {
  print((options.json ? summary_json : summary_text)(read_summary(options.input, options.top)));
  return 0;
}

}  // namespace optap::tools
