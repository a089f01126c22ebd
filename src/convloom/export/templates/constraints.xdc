# The design uses no pin of the FPGA. The processor's IP constrains its own clock, and Vivado
# derives the accelerator's from that, so there is no clock or timing exception to declare.

set_property BITSTREAM.GENERAL.COMPRESS TRUE [current_design]
