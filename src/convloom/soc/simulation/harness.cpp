// A clock, a DRAM, a console and an Ethernet cable around the SoC, behind a C interface for ctypes.

#include <deque>
#include <utility>

#include "Vconvloom.h"
#include "ddr3.h"
#include "verilated.h"

namespace {

constexpr int RESET_CYCLES = 32, GAP_CYCLES = 20, SILENCE = -1;

struct Context : VerilatedContext {
  // Registers and RAMs start at zero, as an FPGA's do.
  Context() { threads(1), randReset(0); }
};

struct Harness {
  Context context;
  Vconvloom top{&context};
  Ddr3 dram;
  std::deque<int> incoming;
  std::deque<std::string> frames;
  std::string frame, console, violation;
  uint64_t cycles = 0;

  explicit Harness(uint8_t* bytes) : dram(bytes) {
    top.serial_source_ready = top.sys_reset = 1;
    for (int cycle = 0; cycle < RESET_CYCLES; ++cycle) edge(true);
    top.sys_reset = 0;
  }
  ~Harness() { top.final(); }

  void tick() {
    for (const int phase : {0, 1}) {
      dram.command(top.dfi_command >> 4 * phase & 15, top.dfi_bank >> 3 * phase & 7,
                   top.dfi_address >> 15 * phase & 0x7fff);
    }
    dram.transfer(&top.dfi_wrdata, top.dfi_wrdata_mask, &top.dfi_rddata);
    if (top.serial_source_valid) console += static_cast<char>(top.serial_source_data);
    if (top.eth_source_valid) frame += static_cast<char>(top.eth_source_data);
    else if (!frame.empty()) frames.push_back(std::exchange(frame, {}));
    if (!incoming.empty()) {
      top.eth_sink_valid = incoming.front() != SILENCE;
      top.eth_sink_data = incoming.front();
      incoming.pop_front();
    }
    edge(top.accelerator_active);
    ++cycles;
  }

  void edge(bool with_accelerator) {
    top.sys_clock = top.accelerator_clock = 0;
    top.eval();
    top.sys_clock = 1;
    top.accelerator_clock = with_accelerator;
    top.eval();
  }
};

// Verilator finds its context through the thread, which may have served another harness since.
Harness& enter(void* handle) {
  Harness& harness = *static_cast<Harness*>(handle);
  Verilated::threadContextp(&harness.context);
  return harness;
}

}  // namespace

double sc_time_stamp() { return 0; }

#pragma GCC visibility push(default)
extern "C" {

void* soc_open(uint8_t* dram) { return new Harness(dram); }
void soc_close(void* handle) { delete &enter(handle); }

// Stops early at a frame from the SoC. Returns null, or the DRAM's rule that was broken.
const char* soc_run(void* handle, uint64_t cycles) {
  Harness& harness = enter(handle);
  try {
    while (cycles-- && harness.frames.empty() && harness.violation.empty()) harness.tick();
  } catch (const std::runtime_error& error) {
    harness.violation = error.what();
  }
  return harness.violation.empty() ? nullptr : harness.violation.c_str();
}

void soc_send(void* handle, const uint8_t* frame, uint64_t bytes) {
  auto& incoming = enter(handle).incoming;
  incoming.insert(incoming.end(), frame, frame + bytes);
  incoming.insert(incoming.end(), GAP_CYCLES, SILENCE);
}

uint64_t soc_receive(void* handle, char* frame, uint64_t room) {
  auto& frames = enter(handle).frames;
  if (frames.empty()) return 0;
  const uint64_t bytes = frames.front().copy(frame, room);
  frames.pop_front();
  return bytes;
}

const char* soc_console(void* handle) { return enter(handle).console.c_str(); }
uint64_t soc_cycles(void* handle) { return enter(handle).cycles; }
const Ddr3::Counts* soc_dram_counts(void* handle) { return &enter(handle).dram.counts; }

}  // extern "C"
#pragma GCC visibility pop
