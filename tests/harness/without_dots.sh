# without_dots.sh TOKSTEP DEVICE: the quick check of the product passes on the device.
. "$(dirname "$0")/../expect.sh"
tokstep=$1 device=$2

"$tokstep" devices 2>/dev/null | grep -q "^$device" || skip "there is no $device"
expect 0 "^matvec on $device.*: passed" "$tokstep" check matvec --quick --device "$device"
