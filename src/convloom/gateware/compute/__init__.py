"""The compute unit: a sequencer, the array and its accumulators."""
