// What RAMB18E1 and RAMB36E1 do, for Yosys's library gives them no behaviour. One port writes and
// the other reads, at one width and on one clock, with no output register, reset or cascade. Any
// other use stops the simulation. A word that is read while it is written is garbage.
module block_ram #(
    parameter BYTES = 2,  // of a port in the true dual-port mode
    parameter RAM_MODE = "TDP",
    parameter READ_WIDTH_A = 0, READ_WIDTH_B = 0, WRITE_WIDTH_A = 0, WRITE_WIDTH_B = 0
) (
    input CLKARDCLK, CLKBWRCLK, ENARDEN, ENBWREN, RSTRAMARSTRAM, RSTRAMB,
    input [12+BYTES/2:0] ADDRARDADDR, ADDRBWRADDR,
    input [8*BYTES-1:0] DIADI, DIBDI,
    input [BYTES-1:0] DIPADIP, DIPBDIP, WEA,
    input [2*BYTES-1:0] WEBWE,
    output [8*BYTES-1:0] DOADO, DOBDO,
    output [BYTES-1:0] DOPADOP, DOPBDOP
);
    localparam WIDTH = READ_WIDTH_A + READ_WIDTH_B, A_READS = READ_WIDTH_A != 0;
    // From nine bits on, a word is bytes with a parity bit each, which the address does not count.
    localparam LANES = WIDTH < 9 ? 1 : WIDTH / 9, LANE_BITS = WIDTH < 9 ? WIDTH : 8;
    localparam BITS = LANES * LANE_BITS;
    // At its greatest width, the simple dual-port mode takes its upper half from port B's pins.
    localparam JOINED = LANES > BYTES;

    wire reading = A_READS ? ENARDEN : ENBWREN;
    wire [2*BYTES-1:0] writing = A_READS ? (ENBWREN ? WEBWE : 0) : (ENARDEN ? WEA : 0);
    wire [31:0] from = (A_READS ? ADDRARDADDR : ADDRBWRADDR) / BITS;
    wire [31:0] to = (A_READS ? ADDRBWRADDR : ADDRARDADDR) / BITS;
    wire [16*BYTES-1:0] data_in = JOINED ? {DIBDI, DIADI} : A_READS ? DIBDI : DIADI;
    wire [2*BYTES-1:0] parity_in = JOINED ? {DIPBDIP, DIPADIP} : A_READS ? DIPBDIP : DIPADIP;

    // The harness fills each `mem` with noise before a frame.
    reg [LANE_BITS:0] mem [0:8192*BYTES/LANE_BITS-1] /*verilator public_flat_rw*/;
    reg [16*BYTES-1:0] data;
    reg [2*BYTES-1:0] parity;
    assign {DOBDO, DOADO} = A_READS ? data : data << 8 * BYTES;
    assign {DOPBDOP, DOPADOP} = A_READS ? parity : parity << BYTES;

    always @(posedge CLKARDCLK) begin
        if (!CLKBWRCLK || RSTRAMARSTRAM || RSTRAMB) $fatal(1, "%m: a second clock, or a reset");
        if (A_READS ? ENARDEN && WEA : ENBWREN && WEBWE) $fatal(1, "%m: the read port writes");
        for (int lane = 0; lane < LANES; lane++) begin
            if (writing[lane])
                mem[to*LANES+lane] <= {parity_in[lane], data_in[8*lane+:LANE_BITS]};
            if (reading)
                {parity[lane], data[8*lane+:LANE_BITS]} <=
                    writing && from == to ? $urandom : mem[from*LANES+lane];
        end
    end

    initial
        if ((A_READS ? WRITE_WIDTH_B : WRITE_WIDTH_A) != WIDTH || JOINED && RAM_MODE != "SDP")
            $fatal(1, "%m: these widths are not modelled");
endmodule
