#include "tilewright/state.h"

#include <gmock/gmock.h>

#include <array>
#include <optional>

#include "scratch_folder.h"
#include "tilewright/compile.h"

namespace tw {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

class StateTest : public testing::Test {
 protected:
  /// Its output is the last two of all the numbers that it has been given.
  Kernel compile_history() {
    return compile(Program::load(TW_SOURCE_DIR "/tests/data/history.onnx"),
                   {.db = folder / "tuning.db",
                    .ranges = {{"old", {0, 4}}},
                    .outputs = {{"y", {Slice{.start = -2}}}},
                    .finds_state = true});
  }

  static std::array<float, 2> step(const Kernel& kernel, State& state, float number) {
    std::array<float, 2> last = {};
    const int64_t one = 1;
    const std::array inputs = {TensorView{&number, DType::f32, {&one, 1}}};
    const std::vector<int64_t> shape = kernel.output_shapes(inputs, state)[0];
    kernel.run(inputs, std::array{TensorView{last.data(), DType::f32, shape}}, state);
    return last;
  }

  ScratchFolder folder;
};

TEST_F(StateTest, CopiesGoOnApart) {
  const Kernel kernel = compile_history();
  State state = kernel.new_state();
  EXPECT_EQ(step(kernel, state, 1), (std::array<float, 2>{-1, 0}));
  EXPECT_EQ(step(kernel, state, 2), (std::array<float, 2>{-1, -2}));
  State branch = state.copy();
  state.rewind(1);
  EXPECT_EQ(step(kernel, state, 3), (std::array<float, 2>{-1, -3}));
  EXPECT_EQ(step(kernel, branch, 4), (std::array<float, 2>{-2, -4}));
  EXPECT_EQ(branch.length(), 3);
}

TEST_F(StateTest, OutlivesItsKernelAndServesNoOther) {
  State state = compile_history().new_state();
  EXPECT_THAT([&] { step(compile_history(), state, 1); },
              ThrowsMessage<Error>(HasSubstr("another model")));
  EXPECT_EQ(state.copy().length(), 0);
}

}  // namespace
}  // namespace tw
