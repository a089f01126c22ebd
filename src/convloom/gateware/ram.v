// One write port and one registered read port. Reading a word while it is written gives
// garbage, as block RAM may, so that simulation shows any reliance on it.
module convloom_ram #(
    parameter WIDTH = 1,
    parameter DEPTH = 2,
    parameter ADDRESS_BITS = 1
) (
    input  wire                    clk,
    input  wire                    write,
    input  wire [ADDRESS_BITS-1:0] write_address,
    input  wire [WIDTH-1:0]        write_data,
    input  wire                    read,
    input  wire [ADDRESS_BITS-1:0] read_address,
    output reg  [WIDTH-1:0]        read_data
);
    (* no_rw_check *) reg [WIDTH-1:0] mem [0:DEPTH-1] /*verilator public_flat_rw*/;

    always @(posedge clk) begin
        if (write) mem[write_address] <= write_data;
        if (read) read_data <= mem[read_address];
`ifndef SYNTHESIS
        if (read && write && read_address == write_address) begin
`ifdef VERILATOR
            read_data <= WIDTH'({(WIDTH + 31) / 32{$urandom}});
`else
            read_data <= {WIDTH{1'bx}};
`endif
        end
`endif
    end
endmodule
