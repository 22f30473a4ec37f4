# shellcheck shell=dash
# The guest has no GPU, battery or sensor, so files stand in for their nodes.

# stand_in PATH TEXT
stand_in() {
    mkdir -p "/sys/class/${1%/*}"
    echo "$2" >"/sys/class/$1"
}

stand_in_for_drivers() {
    mount -t tmpfs -o mode=755 tmpfs /sys/class
    stand_in kgsl/kgsl-3d0/gpuclk 585000000
    stand_in thermal/thermal_zone0/type skin
    stand_in thermal/thermal_zone0/temp 41500
    stand_in power_supply/battery/type Battery
    stand_in power_supply/battery/voltage_now 3900000
    stand_in power_supply/battery/current_now -412000
    stand_in regulator/labelled/microvolts 752000
    stand_in regulator/unlabelled/microvolts 800000
    cat >/guest/node_contexts <<CONTEXTS
/sys/class(/.*)?                        u:object_r:sysfs:s0
/sys/class/kgsl/kgsl-3d0(/.*)?          u:object_r:sysfs_gpu:s0
/sys/class/thermal/thermal_zone0(/.*)?  u:object_r:sysfs_thermal:s0
/sys/class/power_supply/battery(/.*)?   u:object_r:sysfs_batteryinfo:s0
/sys/class/regulator/labelled(/.*)?     u:object_r:sysfs_profilerd_gauge:s0
CONTEXTS
    setfiles -m -F /guest/node_contexts /sys/class
}

# expect_gauge NAME CONDITION: the condition, a jq filter, holds of one of its values.
expect_gauge() {
    expect_info "any(.timeline.gauges[] | select(.name == \"$1\").values[] | numbers; $2)"
}
