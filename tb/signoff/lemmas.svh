// What a prover cannot find by itself. proofs.py puts this at the end of `matrix_unit`, and proves it.

typedef logic [6:0] tally_t;

localparam int CoreStages = matrix_core_pkg::StageTag;

// The sequencer counts the results and the channel beats that are in flight or queued.

tally_t results_held, channels_claimed;

always_comb begin
  results_held = tally_t'(u_delivery.u_results.fill_q) + u_delivery.queued_valid + u_delivery.u_result_skid.full_q +
                 tally_t'($countones(u_delivery.u_back_end.u_tracker.emit_q));
  channels_claimed = tally_t'($countones(u_delivery.u_back_end.u_tracker.hop_q[StageSum-1:1]));
  for (int s = 1; s <= CoreStages; s++) begin
    results_held += u_core.tags_q[s].emit;
    channels_claimed += u_core.tags_q[s].emit && u_core.tags_q[s].tile_start;
  end
end

// A running command's last row is in one place, with no row behind it.

tag_t   waiting;
tally_t lasts;
logic   in_order;

always_comb begin
  waiting = u_sequencer.u_activation_skid.full_q ? row_tag : '0;
  lasts = tally_t'(u_sequencer.issuing) + waiting.last;
  in_order = !u_sequencer.u_activation_skid.full_q || (waiting.valid && lasts != 0);
  for (int s = 1; s <= CoreStages; s++) begin
    lasts += u_core.tags_q[s].last;
    in_order &= u_core.tags_q[s] == 0 || (u_core.tags_q[s].valid && lasts != 0);
  end
  for (int s = 1; s <= StageResult + Spare; s++) begin
    lasts += u_delivery.u_back_end.u_tracker.last_q[s];
    if (s < StageSum) begin
      in_order &= !(u_delivery.u_back_end.u_tracker.valid_q[s] || u_delivery.u_back_end.u_tracker.hop_q[s]) || lasts != 0;
    end
  end
  lasts += tally_t'(u_delivery.queueing_q) + u_delivery.ending_q + drained;
end

// Weights and channel values are due for just the tiles whose rows have yet to start.

`define SOUND(counter) \
  (counter.left_q != 0 && counter.left_q <= counter.count_i && \
   counter.last_o == (counter.left_q == 1) && counter.first_o == (counter.left_q == counter.count_i))
`define WALKS(walker) \
  (!walker.active_o || (`SOUND(walker.u_steps) && `SOUND(walker.u_k_tiles) && `SOUND(walker.u_n_tiles)))
`define TILES(walker) (walker.active_o ? tiles_left(walker.u_n_tiles.left_q, walker.u_k_tiles.left_q) : '0)

// By additions, as the proofs leave every product free.
function automatic tally_t tiles_left(count_t n_left, count_t k_left);
  tiles_left = k_left;
  for (int n = 1; n < 2 ** CountBits; n++) tiles_left += n < n_left ? command.k_tiles : '0;
endfunction

logic   sound, beat_waits, amid_tile;
tally_t swaps_left, tiles_due, claims_left, channels_left;

always_comb begin
  beat_waits = u_sequencer.u_weight_skid.full_q;
  amid_tile = u_sequencer.issuing && !u_sequencer.tile_start;
  sound = `WALKS(u_sequencer.u_weights) && `WALKS(u_sequencer.u_activations) &&
          (!channels_due || `SOUND(u_sequencer.u_channels)) &&
          (!beat_waits || beat_last || u_sequencer.loading);
  swaps_left = `TILES(u_sequencer.u_activations) - amid_tile + waiting.tile_start;
  tiles_due = `TILES(u_sequencer.u_weights) + (beat_waits && beat_last) + u_core.shadow_full_q;
  claims_left = waiting.emit && waiting.tile_start;
  if (u_sequencer.issuing && command.finish) begin
    claims_left += tally_t'(u_sequencer.u_activations.u_n_tiles.left_q) -
                   (amid_tile && u_sequencer.last_k);
  end
  channels_left = tally_t'(u_sequencer.unclaimed_q) + (channels_due ? u_sequencer.u_channels.left_q : '0);
end

// So nothing is left of a command when it ends.

logic stirs;

assign stirs = u_sequencer.issuing || u_sequencer.row_waits || u_core.tags_q != 0 ||
               u_sequencer.loading || beat_waits || u_core.shadow_full_q || channels_due ||
               u_delivery.u_back_end.u_tracker.valid_q != 0 || u_delivery.u_back_end.u_tracker.hop_q[AddStages:1] != 0 ||
               u_sequencer.owed_q != 0 || res_valid_o;

always_ff @(posedge clk_i) begin
  if (rst_ni) begin
    ResultsLemma : assert (results_held == u_sequencer.owed_q && results_held <= ResultBeats);
    ChannelsLemma :
    assert (u_delivery.u_channels.fill_q <= ChannelBeats &&
            channels_claimed + u_sequencer.unclaimed_q == tally_t'(u_delivery.u_channels.fill_q) + u_delivery.channels_valid);
    LastRowLemma : assert (in_order && lasts == u_command.running_q);
    TilesLemma : assert (sound && swaps_left == tiles_due && claims_left == channels_left);
    QuietLemma : assert (!stirs || (u_command.running_q && !drained));
    CommandLemma : assert (!(u_command.checking_q && u_command.deciding_q));
  end
end
