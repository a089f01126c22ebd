# A mock for Vivado. It prints each call, and refuses a command or an option that is not listed.
#
#     tclsh vivado.tcl SCRIPT OPTION...
#
# The environment's SCENARIO names what goes wrong, if anything. Its PATHS_NS lists the longest path
# of each build in turn, and the last one stands for all later builds. With two clocks, that path is
# half as long and on the faster.

set scenario $env(SCENARIO)
set paths_ns $env(PATHS_NS)
set store_searched 0
set project_open 0

proc record {command words} {
    set fields [lmap word [list $command {*}$words] {
        binary encode hex [encoding convertto utf-8 $word]
    }]
    puts "CALL [join $fields ,]"
}

# An option that ends in = takes a value. The body sees them as $option(...), and the rest as $rest.
proc command {name options {body {}}} {
    namespace eval ::[namespace qualifiers $name] {}
    proc ::$name {args} [string map [list @NAME $name @OPTIONS $options @BODY $body] {
        record @NAME $args
        set rest {}
        for {set at 0} {$at < [llength $args]} {incr at} {
            set word [lindex $args $at]
            if {"$word=" in {@OPTIONS}} {
                set option($word) [lindex $args [incr at]]
            } elseif {![string match -* $word]} {
                lappend rest $word
            } elseif {$word ni {@OPTIONS}} {
                error "@NAME has no option $word"
            }
        }
        @BODY
    }]
}

proc leave {path text} {
    file mkdir [file dirname $path]
    set file [open $path w]
    puts $file $text
    close $file
}

foreach name {get_bd_cells get_bd_pins get_bd_intf_pins get_bd_addr_spaces get_files get_runs} {
    command $name {} {lindex $rest 0}
}
foreach name {current_project current_fileset ipx::current_core xhub::get_xstores} {
    command $name {} {return object}
}
foreach name {
    update_ip_catalog create_bd_design connect_bd_net connect_bd_intf_net
    validate_bd_design save_bd_design wait_on_run open_run
    ipx::create_xgui_files ipx::update_checksums ipx::check_integrity ipx::save_core
} {
    command $name {}
}
command create_project {-force -part=} {
    if {$::project_open} {error "a project is open"}
    set ::project_open 1
}
command close_project {} {set ::project_open 0}
command set_property {-dict=} {
    if {![info exists option(-dict)] || [lindex $rest 0] ne "clock"} return
    if {[dict exists $option(-dict) CONFIG.CLKOUT1_REQUESTED_OUT_FREQ]} {
        set wanted [dict get $option(-dict) CONFIG.CLKOUT1_REQUESTED_OUT_FREQ]
        # The nearest that a divider in eighths makes of 1,200 MHz.
        set ::mhz [expr {$::scenario eq "other clock" ? 160 : 9600.0 / round(9600.0 / $wanted)}]
        set ::ticks 1
    }
    if {[dict exists $option(-dict) CONFIG.CLKOUT2_USED]} {set ::ticks 2}
}
command update_compile_order {-fileset=}
command create_bd_cell {-type= -vlnv=}
command apply_bd_automation {-rule= -config=}
command assign_bd_address {-offset= -range= -target_address_space=}
command make_wrapper {-files= -top -import}
command ipx::package_project {
    -root_dir= -vendor= -library= -taxonomy= -import_files -set_current= -force
}
command set_param {} {set ::store_searched 1}
command add_files {-norecurse -fileset=} {
    foreach path [lindex $rest 0] {
        if {![file exists $path]} {error "there is no file $path"}
    }
}
command get_board_parts {-quiet -latest_file_version} {
    if {$::scenario eq "no board" || ($::scenario eq "store" && !$::store_searched)} return
    list [string map {* 1.0} [lindex $rest 0]]
}
command get_bd_addr_segs {} {
    set name [lindex $rest 0]
    if {[string index $name end] ne "*"} {return $name}
    list [string map {* LOW} $name] [string map {* HIGH} $name]
}
command get_property {} {
    switch [lindex $rest 0] {
        LOCAL_ROOT_DIR {return /store}
        PROGRESS {expr {$::scenario eq "too large" ? "40%" : "100%"}}
        CONFIG.FREQ_HZ {
            set ratio [expr {$::scenario eq "other ratio" ? 2.02 : $::ticks}]
            expr {round($::mhz * 1e6 * ([lindex $rest 1] eq "clock/clk_out2" ? $ratio : 1))}
        }
        default {error "there is no property [lindex $rest 0]"}
    }
}
command launch_runs {-to_step= -jobs=} {
    set ::path_ns [lindex $::paths_ns 0]
    if {[llength $::paths_ns] > 1} {set ::paths_ns [lrange $::paths_ns 1 end]}
    leave build/system/system.runs/impl_1/system_wrapper.bit [format "%g MHz" $::mhz]
    leave build/system/system.gen/sources_1/bd/system/hw_handoff/system.hwh handoff
}
command report_utilization {-file=} {leave $option(-file) cells}
command report_power {-file=} {leave $option(-file) watts}
command report_timing_summary {-file=} {
    set setup [expr {(1000.0 / $::mhz - $::path_ns) / $::ticks}]
    set hold [expr {$::scenario eq "hold" ? -0.021 : 0.019}]
    set pulse [expr {(500.0 / $::mhz - ($::scenario eq "pulse" ? 4 : 1.25)) / $::ticks}]
    set summary [format {
    WNS(ns)      TNS(ns)  TNS Failing Endpoints  TNS Total Endpoints      WHS(ns)      THS(ns)  THS Failing Endpoints  THS Total Endpoints     WPWS(ns)     TPWS(ns)  TPWS Failing Endpoints  TPWS Total Endpoints
    -------      -------  ---------------------  -------------------      -------      -------  ---------------------  -------------------     --------     --------  ----------------------  --------------------
    %7.3f      -90.000                    310                91234      %7.3f        0.000                      0                91234      %7.3f        0.000                       0                 40321
    } $setup $hold $pulse]
    if {$::scenario eq "other report"} {set summary ""}
    set met "All user specified timing constraints are met."
    if {min($setup, $hold, $pulse) < 0} {set met "Timing constraints are not met."}
    leave $option(-file) "$summary\n$met"
}
command write_debug_probes {-force} {leave [lindex $rest 0] probes}
command write_hw_platform {-fixed -include_bit -force} {leave [lindex $rest 0] platform}

set argv [lassign $argv script]
source $script
