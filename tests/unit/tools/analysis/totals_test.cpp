#include <doctest/doctest.h>
#include <fmt/ranges.h>

#include "tests/unit/tools/made_up_job.hpp"

namespace optap::test::totals {
namespace {

using namespace std::chrono_literals;

/// Describes the op with the most self time.
std::string top_op(const std::string& script) {
  const tools::OpTotal top = MadeUpJob(script).analyze().ops.top.at(0);
  return fmt::format("{} x{} {}", top.name, top.calls, top.self / 1us);
}

std::string flops(const std::string& script) {
  double sum = 0;
  for (const tools::OpTotal& op : MadeUpJob(script).analyze().ops.top) sum += op.flops;
  return fmt::format("{:.0f}", sum);
}

std::string gigaflops_per_second(const std::string& script) {
  return fmt::format("{:.0f}", MadeUpJob(script).analyze().shapes.at(0).rate().value_or(0) / 1e9);
}

TEST_CASE("only an operator that re-enters itself is one call") {
  check_cases(top_op, {{"sum{ 1 sum=4 } sum=5", "aten::sum x2 10"},
                       {"mm{ 1 PythonSubclass{ 2 [Range{ mm=4 mm=4 } } }", "aten::mm x1 9"},
                       {"linalg_multi_dot{ mm=4 mm=4 }", "aten::mm x2 8"},
                       {"mm{ 1 @2 mm=4 @1 }", "aten::mm x2 9"},
                       {"[My::range{ 1 [My::range=4 }", "My::range x2 5"},
                       {"Function{ 1 Function=4 }", "Function x2 5"},
                       {"node{ 1 node=4 }", "autograd::engine::evaluate_function: Node x2 5"},
                       {"[compile{ mm=3 } mm=4", "aten::mm x1 4"},
                       {"[compile{ mm=5 sum=4 } mm=4", "(tracing and compiling) x2 9"}});
}

TEST_CASE("FLOPs follow from the shapes") {
  const std::string image = "2x3x17x13,4x3x3x2,_,i2.3,i1.0,i2.1,F";  // The output is 2x4x8x4.
  const std::string attention = "_scaled_dot_product_flash_attention";
  const std::string heads = "2x3x5x8,2x3x7x8,2x3x7x4";
  check_cases(flops, {{"mm(8x64,64x32)=1", "32768"},
                      {"addmm(32,8x64,64x32)=1", "32768"},
                      {"bmm(3x8x4,3x4x5)=1", "960"},
                      {"convolution(" + image + ")=1", "9216"},
                      {"convolution(" + image + "){ _convolution(" + image + ")=1 }", "9216"},
                      {"convolution(2x4x5x6,4x3x3x3,_,i2,i0,i1,T)=1", "12960"},
                      {"convolution_backward(2x4x8x4," + image + ",_,_,bT.T.T)=1", "18432"},
                      {"convolution_backward(2x4x8x4," + image + ",_,_,bF.T.T)=1", "9216"},
                      {attention + "(" + heads + ")=1", "5040"},
                      {attention + "_backward(2x3x5x4," + heads + ")=1", "13440"}});
}

TEST_CASE("FLOPs are those of the work that was really done") {
  const std::string mm = " mm(8x8,8x8)";
  check_cases(flops, {{mm + "{" + mm + "=1 }", "1024"},
                      {mm + "{ bmm(3x8x8,3x8x8)=1 }", "3072"},
                      {mm + "{ PythonSubclass{" + mm + "=1" + mm + "=1 } }", "2048"},
                      {mm + "{ _fw_primal=1" + mm + "=1" + mm + "=1 }", "3072"},
                      {mm + "{ PythonDispatchMode=1 }", "0"},
                      {mm + "{ _nnz=1 }", "0"},
                      {mm + "=1!", "0"},
                      {mm + "{ 1", "0"},
                      {"[compile{" + mm + "=1 }", "0"},
                      {"mm(meta:8x8,meta:8x8)=1 mm(8x8,double:8x8)=1 mm(8x8,9x8)=1 mm=1", "0"}});
}

TEST_CASE("the rate is over the time of an op's kernels if it has any") {
  check_cases(gigaflops_per_second,
              {{"mm(100x100,100x100){ 5 empty=5 }", "200"},
               {"mm(100x100,100x100){ 5 >gemm=60 empty{ >gemm=40 } }", "20"}});
}

}  // namespace
}  // namespace optap::test::totals
