// The matrix unit round a user's `array_core`, which only multiplies and sums.
//
// It feeds the core, queues the core's sums, and passes them to Penhold's own accumulators and
// output stage. docs/own-array.md gives the core's interface.

module matrix_unit
  import matrix_spec_pkg::*;
  import matrix_pkg::*;
#(
  parameter int Rows = DefaultRows,
  parameter int Cols = DefaultCols,
  parameter int WeightRows = 1,
  parameter int AccumulatorRows = DefaultAccumulatorRows,
  parameter int OutputStationary = 0
) (
  input  logic                          clk_i,
  input  logic                          rst_ni,  // synchronous

  input  logic                          cmd_valid_i,
  output logic                          cmd_ready_o,
  input  count_t                        cmd_m_i,
  input  count_t                        cmd_k_tiles_i,
  input  count_t                        cmd_n_tiles_i,
  input  lanes_t                        cmd_k_last_i,
  input  lanes_t                        cmd_n_last_i,
  input  type_t                         cmd_act_type_i,
  input  type_t                         cmd_wgt_type_i,
  input  type_t                         cmd_scale_type_i,
  input  type_t                         cmd_res_type_i,
  input  rounding_t                     cmd_rounding_i,
  input  logic                          cmd_saturate_i,
  input  logic                          cmd_start_i,
  input  logic                          cmd_finish_i,
  input  logic [31:0]                   cmd_low_i,
  input  logic [31:0]                   cmd_high_i,
  output logic                          done_o,   // in a command's last cycle
  output logic                          error_o,  // with done_o, if it was refused

  input  logic                          wgt_valid_i,
  output logic                          wgt_ready_o,
  input  logic [WeightRows*Cols*16-1:0] wgt_data_i,
  // A core has no block scales.
  /* verilator lint_off UNUSEDSIGNAL */
  input  logic [WeightRows*Cols*32-1:0] wgt_scale_i,
  /* verilator lint_on UNUSEDSIGNAL */

  input  logic                          act_valid_i,
  output logic                          act_ready_o,
  input  logic [Rows*16-1:0]            act_data_i,

  input  logic                          chn_valid_i,
  output logic                          chn_ready_o,
  input  logic [3*Cols*32-1:0]          chn_data_i,  // zero points, scales, biases

  output logic                          res_valid_o,
  input  logic                          res_ready_i,
  output logic [Cols*32-1:0]            res_data_o,
  output logic [Cols-1:0]               res_invalid_o
);

  // The queues cover the rows that are in flight. A core with more only has to wait.
  localparam int SumBeats = 4 * (Rows + Cols) + 32;
  localparam int ResultBeats = StageResult + QueueCycles + 4;
  localparam int ChannelBeats = 4;

  command_t offered, command;
  format_t  format;
  logic     is_float, launch, drained;

  assign offered = {
    cmd_m_i, cmd_k_tiles_i, cmd_n_tiles_i, cmd_k_last_i, cmd_n_last_i,
    cmd_act_type_i, cmd_wgt_type_i, cmd_scale_type_i, cmd_res_type_i,
    cmd_rounding_i, cmd_saturate_i, cmd_start_i, cmd_finish_i, cmd_low_i, cmd_high_i
  };
  assign done_o = drained || error_o;

  matrix_command #(
    .Rows           (Rows),
    .Cols           (Cols),
    .AccumulatorRows(AccumulatorRows)
  ) u_command (
    .clk_i,
    .rst_ni,
    .valid_i     (cmd_valid_i),
    .ready_o     (cmd_ready_o),
    .command_i   (offered),
    .command_o   (command),
    .is_float_o  (is_float),
    .res_format_o(format),
    .launch_o    (launch),
    .refuse_o    (error_o),
    .drained_i   (drained)
  );

  // For each tile along N, the folds, and the activation beats of each.
  count_t      folds_q;
  logic [30:0] steps_q;

  always_ff @(posedge clk_i) begin
    if (OutputStationary != 0) begin
      folds_q <= (command.m + count_t'(Rows - 1)) / count_t'(Rows);
      steps_q <= 31'(command.k_tiles) * 31'(Rows) - 31'(Rows) + 31'(command.k_last);
    end else begin
      folds_q <= command.k_tiles;
      steps_q <= 31'(command.m);
    end
  end

  logic                          core_wgt_valid, core_wgt_ready, core_wgt_last;
  logic                          core_act_valid, core_act_ready, core_act_last;
  logic [WeightRows*Cols*16-1:0] core_wgt;
  logic [Rows*16-1:0]            core_act;
  logic                          core_sum_valid, sum_room, sum_valid, sum_ready;
  logic [Cols*32-1:0]            core_sum, sum;

  matrix_feeder #(
    .Rows            (Rows),
    .Cols            (Cols),
    .WeightRows      (WeightRows),
    .OutputStationary(OutputStationary != 0),
    .SumBeats        (SumBeats)
  ) u_feeder (
    .launch_i    (launch),
    .steps_i     (steps_q),
    .folds_i     (folds_q),
    .n_tiles_i   (command.n_tiles),
    .k_last_i    (command.k_last),
    .act_type_i  (command.act_type),
    .wgt_type_i  (command.wgt_type),
    .beat_valid_o(core_wgt_valid),
    .beat_ready_i(core_wgt_ready),
    .beat_data_o (core_wgt),
    .beat_last_o (core_wgt_last),
    .row_valid_o (core_act_valid),
    .row_ready_i (core_act_ready),
    .row_data_o  (core_act),
    .row_last_o  (core_act_last),
    .sum_left_i  (sum_valid && sum_ready),
    .*
  );

  array_core #(
    .Rows      (Rows),
    .Cols      (Cols),
    .WeightRows(WeightRows)
  ) u_core (
    .clk_i,
    .rst_ni,
    .act_type_i (command.act_type),
    .wgt_type_i (command.wgt_type),
    .wgt_valid_i(core_wgt_valid),
    .wgt_ready_o(core_wgt_ready),
    .wgt_data_i (core_wgt),
    .wgt_last_i (core_wgt_last),
    .act_valid_i(core_act_valid),
    .act_ready_o(core_act_ready),
    .act_data_i (core_act),
    .act_last_i (core_act_last),
    .sum_valid_o(core_sum_valid),
    .sum_data_o (core_sum)
  );

  matrix_fifo #(
    .Width(Cols * 32),
    .Words(SumBeats)
  ) u_sums (
    .valid_i(core_sum_valid),
    .ready_o(sum_room),
    .data_i (core_sum),
    .valid_o(sum_valid),
    .ready_i(sum_ready),
    .data_o (sum),
    .*
  );

  logic channels_due, results_owed;
  tag_t tag;
  sum_t dots[Cols];

  matrix_collector #(
    .Rows            (Rows),
    .Cols            (Cols),
    .OutputStationary(OutputStationary != 0),
    .ResultBeats     (ResultBeats),
    .ChannelBeats    (ChannelBeats)
  ) u_collector (
    .clk_i,
    .rst_ni,
    .launch_i       (launch),
    .m_i            (command.m),
    .folds_i        (folds_q),
    .n_tiles_i      (command.n_tiles),
    .start_i        (command.start),
    .finish_i       (command.finish),
    .is_float_i     (is_float),
    .sum_valid_i    (sum_valid),
    .sum_ready_o    (sum_ready),
    .sum_data_i     (sum),
    .tag_o          (tag),
    .dots_o         (dots),
    .channels_due_o (channels_due),
    .channels_came_i(chn_valid_i && chn_ready_o),
    .result_left_i  (res_valid_o && res_ready_i),
    .results_owed_o (results_owed)
  );

  matrix_delivery #(
    .Cols           (Cols),
    .AccumulatorRows(AccumulatorRows),
    .Spare          (0),
    .ResultBeats    (ResultBeats),
    .ChannelBeats   (ChannelBeats)
  ) u_delivery (
    .launch_i      (launch),
    .command_i     (command),
    .is_float_i    (is_float),
    .format_i      (format),
    .tag_i         (tag),
    .dots_i        (dots),
    .channels_due_i(channels_due),
    .results_owed_i(results_owed),
    .drained_o     (drained),
    .*
  );

`ifndef SYNTHESIS
  always_ff @(posedge clk_i) begin
    if (rst_ni) begin
      CoreGivesOnlySumsThatAreDue : assert (!core_sum_valid || (sum_room && !cmd_ready_o));
    end
  end
`endif

endmodule
