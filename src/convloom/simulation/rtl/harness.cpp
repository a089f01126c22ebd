// Memory and a clock around the accelerator's RTL, behind a C interface for ctypes.

#include <memory>

#include "Vconvloom.h"
#include "memory.h"
#include "verilated.h"
#include "verilated_syms.h"

namespace convloom {
namespace {

constexpr int RESET_CYCLES = 16;
constexpr int CONTROL_TIMEOUT_CYCLES = 1000;

#define SAMPLE_ADDRESS(channel)                                                         \
  Address{top.channel##addr,  top.channel##valid, top.channel##len, top.channel##size, \
          top.channel##burst, top.channel##cache, top.channel##prot}

// Verilator keeps signals of every width as little-endian words, so memcpy moves them.
#define SAMPLE(master, port)                                          \
  master.ar = SAMPLE_ADDRESS(port##_ar);                              \
  master.aw = SAMPLE_ADDRESS(port##_aw);                              \
  std::memcpy(master.w.data, &top.port##_wdata, sizeof top.port##_wdata); \
  master.w.strb = top.port##_wstrb;                                   \
  master.w.valid = top.port##_wvalid;                                 \
  master.w.last = top.port##_wlast;                                   \
  master.rready = top.port##_rready;                                  \
  master.bready = top.port##_bready

#define DRIVE(slave, port)                                                                  \
  std::memcpy(static_cast<void*>(&top.port##_rdata), slave.rdata, sizeof top.port##_rdata); \
  top.port##_arready = slave.arready;                                                       \
  top.port##_rvalid = slave.rvalid;                                                         \
  top.port##_rlast = slave.rlast;                                                           \
  top.port##_rresp = slave.rresp;                                                           \
  top.port##_awready = slave.awready;                                                       \
  top.port##_wready = slave.wready;                                                         \
  top.port##_bvalid = slave.bvalid;                                                         \
  top.port##_bresp = slave.bresp

// Set up before the model is made, since that is when its registers take their random values.
struct Context : VerilatedContext {
  explicit Context(uint64_t seed) {
    threads(1);
    randReset(2);
    randSeed(1 + seed % 0x7ffffffe);  // Zero would ask for a different seed in each run.
  }
};

// Older releases of Verilator have only the second form.
template <typename Variable>
auto entry_bits(const Variable& variable, int) -> decltype(variable.entBits()) {
  return variable.entBits();
}
template <typename Variable>
uint32_t entry_bits(const Variable& variable, long) {
  return variable.packed().elements();
}

class Harness {
 public:
  Context context;
  Memory memory;
  // The first violation since the last reset. The memory is silent after it.
  std::string violation;

  explicit Harness(const Settings& settings)
      : context(settings.seed),
        memory(settings),
        top(&context),
        random_{~settings.seed},
        stalls_(settings.stalls) {
    reset();
  }
  ~Harness() { top.final(); }

  void reset() {
    memory.reset();
    violation.clear();
    top.s_axi_awvalid = top.s_axi_wvalid = top.s_axi_bready = 0;
    top.s_axi_arvalid = top.s_axi_rready = 0;
    top.aresetn = 0;
    for (int cycle = 0; cycle < RESET_CYCLES; ++cycle) edge();
    top.aresetn = 1;
    edge();  // AXI lets a master raise VALID only after this edge.
  }

  // Fills every RAM that the Verilog marks as public with noise.
  void randomize_rams() {
    bool found = false;
    for (const auto& scope : *context.scopeNameMap()) {
      const VerilatedVar* ram = scope.second->varFind("mem");
      if (!ram) continue;
      found = true;
      const size_t entry_bytes = ram->entSize(), bits = entry_bits(*ram, 0);
      uint8_t* const begin = static_cast<uint8_t*>(ram->datap());
      uint8_t* const end = begin + ram->totalSize();
      random_.fill(begin, end - begin);
      // Verilator relies on the bits beyond a signal's width being zero.
      for (uint8_t* entry = begin; entry < end; entry += entry_bytes)
        for (size_t at = bits / 8; at < entry_bytes; ++at)
          entry[at] &= at == bits / 8 ? (1 << bits % 8) - 1 : 0;
    }
    if (!found) violation = "the design shows no RAM to randomize";
  }

  void run(uint64_t cycles) {
    while (cycles-- && !top.irq && violation.empty()) tick();
  }

  uint32_t read(uint32_t offset) {
    top.s_axi_araddr = offset;
    bool addressed = false;
    for (int cycle = 0; cycle < CONTROL_TIMEOUT_CYCLES; ++cycle) {
      top.s_axi_arvalid = !addressed && (top.s_axi_arvalid || !stall());
      top.s_axi_rready = !stall();
      const bool answered = top.s_axi_rvalid && top.s_axi_rready;
      const bool proper = addressed && top.s_axi_rresp == OKAY;
      const uint32_t value = top.s_axi_rdata;
      addressed |= top.s_axi_arvalid && top.s_axi_arready;
      tick();
      if (answered) {
        end_access(proper);
        return value;
      }
    }
    end_access(false);
    return 0;
  }

  void write(uint32_t offset, uint32_t value) {
    top.s_axi_awaddr = offset;
    top.s_axi_wdata = value;
    top.s_axi_wstrb = 15;
    bool addressed = false, sent = false;
    for (int cycle = 0; cycle < CONTROL_TIMEOUT_CYCLES; ++cycle) {
      top.s_axi_awvalid = !addressed && (top.s_axi_awvalid || !stall());
      top.s_axi_wvalid = !sent && (top.s_axi_wvalid || !stall());
      top.s_axi_bready = !stall();
      const bool answered = top.s_axi_bvalid && top.s_axi_bready;
      const bool proper = addressed && sent && top.s_axi_bresp == OKAY;
      addressed |= top.s_axi_awvalid && top.s_axi_awready;
      sent |= top.s_axi_wvalid && top.s_axi_wready;
      tick();
      if (answered) return end_access(proper);
    }
    end_access(false);
  }

 private:
  bool stall() { return stalls_ && random_() & 1; }

  void end_access(bool proper) {
    top.s_axi_arvalid = top.s_axi_awvalid = top.s_axi_wvalid = 0;
    top.s_axi_rready = top.s_axi_bready = 0;
    if (!proper && violation.empty()) violation = "the control port gave no proper answer";
  }

  // No output depends combinationally on an input, so the outputs of the last edge still hold.
  void tick() {
    if (violation.empty()) {
      SAMPLE(masters_[0], m_axi0);
      SAMPLE(masters_[1], m_axi1);
      try {
        memory.cycle(masters_);
        if (top.irq && !memory.quiet())
          throw BusViolation("the frame is done while bursts are under way");
      } catch (const BusViolation& error) {
        violation = error.what();
        memory.reset();
      }
    }
    edge();
  }

  void edge() {
    DRIVE(memory.slaves[0], m_axi0);
    DRIVE(memory.slaves[1], m_axi1);
    top.aclk = 0;
#ifdef TWO_CLOCKS
    // Both clocks rise in one step, so that neither sees what the other's edge has changed.
    for (const int level : {0, 1, 0}) {
      top.aclk_2x = level;
      top.eval();
    }
    top.aclk_2x = 1;
#else
    top.eval();
#endif
    top.aclk = 1;
    top.eval();
  }

  Vconvloom top;
  Master masters_[PORTS] = {};
  Random random_;
  const bool stalls_;
};

// Verilator finds its context through the thread, which may have served another harness since.
Harness& enter(void* handle) {
  Harness& harness = *static_cast<Harness*>(handle);
  Verilated::threadContextp(&harness.context);
  return harness;
}

}  // namespace
}  // namespace convloom

// Verilator's runtime asks for the time, of which this design has no notion.
double sc_time_stamp() { return 0; }

using convloom::enter;

#pragma GCC visibility push(default)
extern "C" {

void* harness_open(const convloom::Settings* settings) { return new convloom::Harness(*settings); }
void harness_close(void* handle) { delete &enter(handle); }
void harness_reset(void* handle) { enter(handle).reset(); }
void harness_randomize_rams(void* handle) { enter(handle).randomize_rams(); }
void harness_run(void* handle, uint64_t cycles) { enter(handle).run(cycles); }
uint32_t harness_read(void* handle, uint32_t offset) { return enter(handle).read(offset); }
void harness_write(void* handle, uint32_t offset, uint32_t value) {
  enter(handle).write(offset, value);
}
void harness_map(void* handle, uint64_t address, uint8_t* bytes, uint64_t size) {
  enter(handle).memory.map(address, bytes, size);
}
void harness_unmap(void* handle, uint64_t address) { enter(handle).memory.unmap(address); }
void harness_inject_error(void* handle, uint64_t address) {
  enter(handle).memory.inject_error(address);
}
const char* harness_violation(void* handle) { return enter(handle).violation.c_str(); }

}  // extern "C"
#pragma GCC visibility pop
