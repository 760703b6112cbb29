// Makes a command's results from its dot products and channel values, queues them, and says when
// the last has left. Whoever sends rows must count the room in both queues.

module matrix_delivery
  import matrix_spec_pkg::*;
  import matrix_pkg::*;
#(
  parameter int Cols = DefaultCols,
  parameter int AccumulatorRows = DefaultAccumulatorRows,
  parameter int Spare = 0,
  parameter int ResultBeats = 2,
  parameter int ChannelBeats = 2
) (
  input  logic                 clk_i,
  input  logic                 rst_ni,

  input  logic                 launch_i,
  /* verilator lint_off UNUSEDSIGNAL */
  input  command_t             command_i,
  /* verilator lint_on UNUSEDSIGNAL */
  input  logic                 is_float_i,
  input  format_t              format_i,

  input  tag_t                 tag_i,
  input  sum_t                 dots_i[Cols],
  input  logic                 channels_due_i,
  input  logic                 results_owed_i,
  output logic                 drained_o,

  input  logic                 chn_valid_i,
  output logic                 chn_ready_o,
  input  logic [3*Cols*32-1:0] chn_data_i,

  output logic                 res_valid_o,
  input  logic                 res_ready_i,
  output logic [Cols*32-1:0]   res_data_o,
  output logic [Cols-1:0]      res_invalid_o
);

  logic                 channel_room, channels_valid, channels_taken;
  logic [3*Cols*32-1:0] channels;

  assign chn_ready_o = channels_due_i && channel_room;

  matrix_fifo #(
    .Width(3 * Cols * 32),
    .Words(ChannelBeats)
  ) u_channels (
    .valid_i(chn_valid_i && channels_due_i),
    .ready_o(channel_room),
    .data_i (chn_data_i),
    .valid_o(channels_valid),
    .ready_i(channels_taken),
    .data_o (channels),
    .*
  );

  logic               result_valid, result_room, queued_valid, queued_ready, last_row;
  logic [Cols*33-1:0] result, queued;

  matrix_back_end #(
    .Cols           (Cols),
    .AccumulatorRows(AccumulatorRows),
    .Spare          (Spare)
  ) u_back_end (
    .is_lone_i       (command_i.start && command_i.finish),
    .rounding_i      (command_i.rounding),
    .saturate_i      (command_i.saturate),
    .low_i           (command_i.low),
    .high_i          (command_i.high),
    .n_last_i        (command_i.n_last),
    .channels_i      (channels),
    .channels_taken_o(channels_taken),
    .valid_o         (result_valid),
    .result_o        (result),
    .last_o          (last_row),
    .*
  );

  matrix_fifo #(
    .Width(Cols * 33),
    .Words(ResultBeats)
  ) u_results (
    .valid_i(result_valid),
    .ready_o(result_room),
    .data_i (result),
    .valid_o(queued_valid),
    .ready_i(queued_ready),
    .data_o (queued),
    .*
  );

  matrix_skid #(Cols * 33) u_result_skid (
    .valid_i(queued_valid),
    .ready_o(queued_ready),
    .data_i (queued),
    .valid_o(res_valid_o),
    .ready_i(res_ready_i),
    .data_o ({res_invalid_o, res_data_o}),
    .*
  );

  // The last row takes a result's time through the queue, whether or not it is one.
  logic queueing_q, ending_q;

  always_ff @(posedge clk_i) begin
    queueing_q <= rst_ni && last_row;
    ending_q <= rst_ni && (queueing_q || (ending_q && results_owed_i));
    drained_o <= rst_ni && ending_q && !results_owed_i;
  end

`ifndef SYNTHESIS
  always_ff @(posedge clk_i) begin
    if (rst_ni) begin
      ChannelsArePresent : assert (!channels_taken || channels_valid);
      ResultsHaveRoom : assert (!result_valid || result_room);
    end
  end
`endif

endmodule
