// The matrix unit's sources in compile order, relative to this file: give it to a tool with -F.
matrix_spec_pkg.sv
matrix_pkg.sv
matrix_float_pkg.sv

// Small parts
matrix_stream_check.sv
matrix_delay.sv
matrix_branch.sv
matrix_memory.sv
matrix_fifo.sv
matrix_skid.sv
matrix_counter.sv

// The stages that round a float
matrix_denormalise.sv
matrix_normalise.sv
matrix_round.sv

// The core, which multiplies and sums
matrix_core_pkg.sv
matrix_weight_decode.sv
matrix_weight_scale.sv
matrix_dequantise.sv
matrix_row_decode.sv
matrix_bank.sv
matrix_exponents.sv
matrix_max.sv
matrix_gaps.sv
matrix_multiply.sv
matrix_align.sv
matrix_sum.sv
matrix_dot.sv
matrix_core.sv

// Accumulators and the output stage
matrix_output_pkg.sv
matrix_order.sv
matrix_add.sv
matrix_adder.sv
matrix_accumulator.sv
matrix_unpack.sv
matrix_partials.sv
matrix_scale.sv
matrix_place.sv
matrix_cut.sv
matrix_offset.sv
matrix_saturate.sv
matrix_clamp.sv
matrix_output.sv
matrix_tracker.sv
matrix_back_end.sv
matrix_delivery.sv

// Control
matrix_command.sv
matrix_walker.sv
matrix_sequencer.sv
matrix_unit.sv
