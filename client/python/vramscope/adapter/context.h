// What a PyTorch thread is doing: its stack, and the ranges that it enters.
#pragma once

#include <vramscope/source.h>

namespace vs_adapter {

// Call each once.
const vs_interpreter *prepare_stacks();
void watch_ranges();

} // namespace vs_adapter
