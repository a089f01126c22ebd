# The design uses no pin of the FPGA. The processor's IP constrains its own clock, and Vivado
# derives the accelerator's from that. Paths between aclk and aclk_2x are synchronous and must stay
# timed, so declare no clock group or exception for them.

set_property BITSTREAM.GENERAL.COMPRESS TRUE [current_design]
