"""The output unit: requantizer lanes and what feeds them."""
