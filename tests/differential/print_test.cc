#include "program/print.h"

#include <gtest/gtest.h>

#include "differential/program.h"
#include "front/lang/source.h"
#include "ir/print.h"
#include "program/verify.h"

namespace tw::differential {
namespace {

TEST(Differential, TheTextOfARandomProgramParsesToTheSameProgram) {
  for (const auto draw : {draw_program, draw_product, draw_update, draw_checked, draw_hazard}) {
    for (uint64_t seed = 0; seed < 200; ++seed) {
      const Program drawn = draw(seed);
      const KernelSource source = KernelSource::parse(drawn.text());
      program::verify(source.program());
      const std::string text = to_text(source.program());
      const KernelSource again = KernelSource::parse(text);
      ASSERT_EQ(to_text(again.program()), text) << drawn.text();
      ASSERT_EQ(to_string(again.instantiate(drawn.sizes)),
                to_string(source.instantiate(drawn.sizes)))
          << drawn.text() << text;
    }
  }
}

}  // namespace
}  // namespace tw::differential
