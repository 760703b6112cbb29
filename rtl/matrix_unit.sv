// A weight-stationary Rows x Cols matrix unit, with its accumulators and output stage.
//
// Each cycle every column takes the dot product of one activation row with its weights, while the
// next weight tile loads behind. docs/matrix-unit.md gives the streams' order and the arithmetic.
// No output depends on an input in the same cycle.

module matrix_unit
  import matrix_spec_pkg::*;
  import matrix_pkg::*;
#(
  parameter int Rows = DefaultRows,
  parameter int Cols = DefaultCols,
  parameter int WeightRows = DefaultWeightRows,
  parameter int AccumulatorRows = DefaultAccumulatorRows,
  parameter int PipelineDepth = DefaultPipelineDepth,
  parameter int Window = DefaultWindow,
  // The queues cover the time that a row is in flight. Shorter ones cost cycles and nothing else.
  parameter int ResultBeats = PipelineDepth,
  parameter int ChannelBeats = (PipelineDepth - (StageResult - StageSum)) / AddStages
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
  input  logic [WeightRows*Cols*32-1:0] wgt_scale_i,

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

  localparam int RowBits = $clog2(AccumulatorRows + 1);
  // Stages that PipelineDepth asks for beyond the datapath's own are left for retiming.
  localparam int Spare = PipelineDepth - CommandCycles - matrix_core_pkg::StageTag - StageResult -
                         QueueCycles;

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

  logic                          beat_valid, beat_ready, beat_last, row_valid, row_ready;
  logic [WeightRows*Cols*16-1:0] beat_data;
  logic [WeightRows*Cols*32-1:0] beat_scale;
  logic [WeightRows-1:0]         beat_live;
  logic [Rows*16-1:0]            row_data;
  tag_t                          row_tag, dot_tag;
  sum_t                          dots[Cols];
  logic                          channels_due, results_owed;

  matrix_sequencer #(
    .Rows        (Rows),
    .Cols        (Cols),
    .WeightRows  (WeightRows),
    .RowBits     (RowBits),
    .ResultBeats (ResultBeats),
    .ChannelBeats(ChannelBeats)
  ) u_sequencer (
    .launch_i       (launch),
    .m_i            (command.m[RowBits-1:0]),
    .k_tiles_i      (command.k_tiles),
    .n_tiles_i      (command.n_tiles),
    .k_last_i       (command.k_last),
    .start_i        (command.start),
    .finish_i       (command.finish),
    .beat_valid_o   (beat_valid),
    .beat_ready_i   (beat_ready),
    .beat_data_o    (beat_data),
    .beat_scale_o   (beat_scale),
    .beat_live_o    (beat_live),
    .beat_last_o    (beat_last),
    .row_valid_o    (row_valid),
    .row_ready_i    (row_ready),
    .row_data_o     (row_data),
    .row_tag_o      (row_tag),
    .channels_due_o (channels_due),
    .channels_came_i(chn_valid_i && chn_ready_o),
    .result_left_i  (res_valid_o && res_ready_i),
    .results_owed_o (results_owed),
    .*
  );

  matrix_core #(
    .Rows      (Rows),
    .Cols      (Cols),
    .WeightRows(WeightRows),
    .Window    (Window)
  ) u_core (
    .clk_i,
    .rst_ni,
    .act_type_i  (command.act_type),
    .wgt_type_i  (command.wgt_type),
    .scale_type_i(command.scale_type),
    .wgt_valid_i (beat_valid),
    .wgt_ready_o (beat_ready),
    .wgt_data_i  (beat_data),
    .wgt_scale_i (beat_scale),
    .wgt_live_i  (beat_live),
    .wgt_last_i  (beat_last),
    .act_valid_i (row_valid),
    .act_ready_o (row_ready),
    .act_data_i  (row_data),
    .act_tag_i   (row_tag),
    .tag_o       (dot_tag),
    .dots_o      (dots)
  );

  matrix_delivery #(
    .Cols           (Cols),
    .AccumulatorRows(AccumulatorRows),
    .Spare          (Spare > 0 ? Spare : 0),
    .ResultBeats    (ResultBeats),
    .ChannelBeats   (ChannelBeats)
  ) u_delivery (
    .launch_i      (launch),
    .command_i     (command),
    .is_float_i    (is_float),
    .format_i      (format),
    .tag_i         (dot_tag),
    .dots_i        (dots),
    .channels_due_i(channels_due),
    .results_owed_i(results_owed),
    .drained_o     (drained),
    .*
  );

`ifndef SYNTHESIS
  matrix_stream_check #(Cols * 33) u_check_res (
    .valid_i(res_valid_o), .ready_i(res_ready_i), .data_i({res_invalid_o, res_data_o}), .*
  );

  always_ff @(posedge clk_i) begin
    if (rst_ni) begin
      IdleUnitIsSilent :
      assert (!cmd_ready_o || !(wgt_ready_o || act_ready_o || chn_ready_o || res_valid_o));
    end
  end

`ifdef FORMAL
  logic was_reset_q = 1'b0;

  always_ff @(posedge clk_i) was_reset_q <= 1'b1;
  always_comb assume (was_reset_q || !rst_ni);
`else
  // What the unit asks of its sources. The proofs hold without it.
  matrix_stream_check #($bits(command_t)) u_check_cmd (
    .valid_i(cmd_valid_i), .ready_i(cmd_ready_o), .data_i(offered), .*
  );
  matrix_stream_check #(WeightRows * Cols * 48) u_check_wgt (
    .valid_i(wgt_valid_i), .ready_i(wgt_ready_o), .data_i({wgt_scale_i, wgt_data_i}), .*
  );
  matrix_stream_check #(Rows * 16) u_check_act (
    .valid_i(act_valid_i), .ready_i(act_ready_o), .data_i(act_data_i), .*
  );
  matrix_stream_check #(3 * Cols * 32) u_check_chn (
    .valid_i(chn_valid_i), .ready_i(chn_ready_o), .data_i(chn_data_i), .*
  );
`endif
`endif

endmodule
