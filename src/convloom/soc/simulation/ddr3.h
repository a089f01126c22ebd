// A DDR3 chip and its PHY, as the controller sees them through DFI. It holds the controller to the
// data sheet's timings, and to the state of each bank.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <string>

#include "timings.h"

class Ddr3 {
 public:
  static constexpr int BURST_BYTES = 16;
  struct Counts {
    uint64_t reads, writes, activates, turnarounds, refreshes;
  } counts = {};

  explicit Ddr3(uint8_t* bytes) : bytes_(bytes) {}

  // One of the DRAM's clocks. `lines` are CS, RAS, CAS and WE, from the top bit, and active low.
  void command(unsigned lines, unsigned number, unsigned address) {
    Bank& bank = banks_[number];
    const bool a10 = address >> 10 & 1;
    ++now_;
    if (lines >= NOTHING) return;
    need(refreshed_, tRFC, "tRFC");
    if (lines == ACTIVATE) {
      if (bank.open) fail("an open bank was activated");
      if (now_ - refreshed_ > 9 * tREFI) fail("a refresh is overdue");
      need(bank.closed, tRP, "tRP");
      bank.open = true, bank.row = address, bank.opened = now_;
      ++counts.activates;
    } else if (lines == PRECHARGE) {
      for (Bank& each : banks_) {
        if (!each.open || !(a10 || &each == &bank)) continue;
        need(each.opened, tRAS, "tRAS");
        need(each.written, tWR, "tWR");
        each.open = false, each.closed = now_;
      }
    } else if (lines == REFRESH) {
      for (Bank& each : banks_) {
        if (each.open) fail("an open bank was refreshed");
        need(each.closed, tRP, "tRP");
      }
      refreshed_ = now_;
      ++counts.refreshes;
    } else if (lines == READ || lines == WRITE) {
      access(bank, number, address % COLUMNS, lines == WRITE);
      if (a10) {  // The chip starts its own precharge as soon as it may.
        bank.open = false;
        bank.closed = std::max({now_, bank.opened + tRAS, bank.written + tWR});
      }
    }
  }

  // The data lines, after both commands of one of the controller's cycles.
  void transfer(const void* written, unsigned mask, void* read) {
    if (uint8_t*& target = writes_[cycle_ % RING]) {
      for (int at = 0; at < BURST_BYTES; ++at)
        if (!(mask >> at & 1)) target[at] = static_cast<const uint8_t*>(written)[at];
      target = nullptr;
    }
    std::memcpy(read, reads_[cycle_ % RING], BURST_BYTES);
    std::memset(reads_[cycle_++ % RING], 0xA5, BURST_BYTES);
  }

 private:
  enum { REFRESH = 1, PRECHARGE, ACTIVATE, WRITE, READ, NOTHING = 7 };
  static constexpr int BANKS = 8, COLUMNS = 1024, BURST_CLOCKS = 4, RING = 32;
  static constexpr int64_t LONG_AGO = -1000;
  struct Bank {
    bool open = false;
    unsigned row = 0;
    int64_t opened = LONG_AGO, closed = LONG_AGO, written = LONG_AGO;
  };

  void access(Bank& bank, unsigned number, unsigned column, bool writes) {
    if (!bank.open) fail("a closed bank was read or written");
    need(bank.opened, tRCD, "tRCD");
    need(accessed_, tCCD, "tCCD");
    uint8_t* const place = bytes_ + 2 * ((size_t{bank.row} * BANKS + number) * COLUMNS + column);
    if (writes) {
      written_ = bank.written = now_ + CWL + BURST_CLOCKS;
      writes_[(cycle_ + WRITE_LATENCY) % RING] = place;
    } else {
      need(written_, tWTR, "tWTR");
      std::memcpy(reads_[(cycle_ + READ_LATENCY) % RING], place, BURST_BYTES);
    }
    ++(writes ? counts.writes : counts.reads);
    counts.turnarounds += writes != was_writing_;
    was_writing_ = writes, accessed_ = now_;
  }

  void need(int64_t since, int clocks, const char* name) const {
    if (now_ - since < clocks) fail(std::string("a command came sooner than ") + name + " allows");
  }
  [[noreturn]] static void fail(const std::string& why) { throw std::runtime_error(why); }

  uint8_t* const bytes_;
  Bank banks_[BANKS];
  int64_t now_ = 0, refreshed_ = LONG_AGO, accessed_ = LONG_AGO, written_ = LONG_AGO;
  uint64_t cycle_ = 0;
  bool was_writing_ = false;
  uint8_t* writes_[RING] = {};
  uint8_t reads_[RING][BURST_BYTES] = {};
};
