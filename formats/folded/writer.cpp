#include "formats/folded/writer.hpp"

#include "formats/folded/folding.hpp"
#include "formats/io/text_output.hpp"

namespace optap::folded {
namespace {

namespace fs = std::filesystem;

fs::path stacks_in(const fs::path& folder, std::uint32_t rank) {
  return folder / (trace::rank_stem(rank) + ".folded");
}

class Writer final : public trace::EventSink {
 public:
  explicit Writer(const fs::path& path) : out_(path) {}

  void on_op(const trace::Op& op) override { folding_.add(op); }

  void on_run_end() override {
    folding_.flush();
    out_.commit();
  }

 private:
  io::TextOutput out_;
  Folding folding_{[this](std::string_view line, trace::Time time) {
    out_ << line << " " << time.count() << "\n";
  }};
};

}  // namespace

std::unique_ptr<trace::EventSink> make_writer(const trace::Run& run, const fs::path& folder) {
  io::make_folders(folder);
  return std::make_unique<Writer>(stacks_in(folder, run.rank));
}

std::vector<fs::path> existing_files(const fs::path& folder, std::uint32_t rank) {
  return io::if_present(stacks_in(folder, rank));
}

}  // namespace optap::folded
