// Clocks the Verilated matrix unit and feeds its pins. It knows no arithmetic and no timing.

#include <cstdint>
#include <cstring>

#include "Vmatrix_unit.h"
#include "verilated.h"

namespace {

// Every bit starts at 0, or at random from a seed that is not 0.
struct Context : VerilatedContext {
  explicit Context(int seed) {
    randReset(seed ? 2 : 0);
    randSeed(seed ? seed : 1);
    fatalOnError(false);  // a $stop or $fatal must not end Python
  }
};

struct Unit {
  explicit Unit(int seed) : context{seed} {}
  Context context;
  Vmatrix_unit top{&context};
};

// Beats that lie one after another in memory, and are gone through until `count` have moved.
struct Stream {
  uint8_t* data;
  int64_t beat_bytes;
  int64_t stored;
  int64_t count;
  int64_t moved;

  bool open() const { return moved < count; }
  uint8_t* beat() const { return data + moved % stored * beat_bytes; }

  // A beat that is held back shows the one before it, which must not be taken for it.
  bool offer(void* pins, bool held_back = false) const {
    if (!open() || held_back) return false;
    std::memcpy(pins, beat(), beat_bytes);
    return true;
  }
};

void offer_command(Vmatrix_unit& top, const uint32_t* command) {
  top.cmd_m_i = *command++;
  top.cmd_k_tiles_i = *command++;
  top.cmd_n_tiles_i = *command++;
  top.cmd_k_last_i = *command++;
  top.cmd_n_last_i = *command++;
  top.cmd_act_type_i = *command++;
  top.cmd_wgt_type_i = *command++;
  top.cmd_scale_type_i = *command++;
  top.cmd_res_type_i = *command++;
  top.cmd_rounding_i = *command++;
  top.cmd_saturate_i = *command++;
  top.cmd_start_i = *command++;
  top.cmd_finish_i = *command++;
  top.cmd_low_i = *command++;
  top.cmd_high_i = *command++;
  top.cmd_valid_i = 1;
}

void rise(Vmatrix_unit& top) {
  top.clk_i = 1;
  top.eval();
  top.clk_i = 0;
}

void reset(Vmatrix_unit& top) {
  top.rst_ni = 0;
  top.clk_i = 0;
  top.eval();
  rise(top);
  top.rst_ni = 1;
}

}  // namespace

extern "C" {

void* unit_open(int seed) {
  auto* unit = new Unit{seed};
  reset(unit->top);
  return unit;
}

void unit_close(void* unit) { delete static_cast<Unit*>(unit); }

// Runs one command. Returns the clocks that it took, or -1 if the unit refused it, or -2 if the RTL
// ended the simulation, or -3 if it moved a beat as it took a command. It gives up with 0 after
// `limit` clocks, or `patience` in which no beat moved. Each clock takes a byte of `stalls`, whose
// low bits hold wgt, act, chn and res back. A `follower` is on offer from the moment that the
// command is taken.
int64_t unit_run(void* unit, const uint32_t* command, Stream* streams, int64_t limit,
                 int64_t patience) {
  auto& context = static_cast<Unit*>(unit)->context;
  auto& top = static_cast<Unit*>(unit)->top;
  Stream &wgt = streams[0], &act = streams[1], &chn = streams[2];
  Stream &res = streams[3], &invalid = streams[4], &scales = streams[5], &stalls = streams[6];
  const Stream& follower = streams[7];

  offer_command(top, command);
  top.wgt_valid_i = top.act_valid_i = top.chn_valid_i = 0;

  Verilated::threadContextp(&context);

  for (int64_t clocks = 1, lively = 0; clocks <= limit; ++clocks, ++stalls.moved) {
    const uint8_t held = stalls.stored ? *stalls.beat() : 0;
    if (!top.wgt_valid_i) {
      top.wgt_valid_i = wgt.offer(&top.wgt_data_i, held & 1);
      scales.offer(&top.wgt_scale_i, held & 1);
    }
    if (!top.act_valid_i) top.act_valid_i = act.offer(&top.act_data_i, held & 2);
    if (!top.chn_valid_i) top.chn_valid_i = chn.offer(&top.chn_data_i, held & 4);
    top.res_ready_i = !(held & 8);
    top.eval();
    const bool took_cmd = top.cmd_valid_i && top.cmd_ready_o;
    const bool took_wgt = top.wgt_valid_i && top.wgt_ready_o;
    const bool took_act = top.act_valid_i && top.act_ready_o;
    const bool took_chn = top.chn_valid_i && top.chn_ready_o;
    const bool done = top.done_o, refused = top.error_o;
    if (took_cmd && (took_wgt || took_act || took_chn || top.res_valid_o)) {
      reset(top);
      return -3;
    }
    if (top.res_valid_o && top.res_ready_i) {
      if (res.open()) {
        lively = clocks;
        std::memcpy(res.beat(), &top.res_data_o, res.beat_bytes);
        std::memcpy(invalid.beat(), &top.res_invalid_o, invalid.beat_bytes);
      }
      ++res.moved, ++invalid.moved;
    }
    rise(top);
    if (took_cmd) top.cmd_valid_i = 0;
    if (took_cmd && follower.stored) offer_command(top, reinterpret_cast<uint32_t*>(follower.data));
    if (took_wgt) ++wgt.moved, ++scales.moved, top.wgt_valid_i = 0;
    if (took_act) ++act.moved, top.act_valid_i = 0;
    if (took_chn) ++chn.moved, top.chn_valid_i = 0;
    if (took_wgt || took_act || took_chn) lively = clocks;
    if (context.gotFinish()) return -2;
    if (clocks - lively > patience) break;
    if (done) return refused ? -1 : clocks;
  }
  reset(top);  // so that the next command does not hang for this one's fault
  return 0;
}

}  // extern "C"
