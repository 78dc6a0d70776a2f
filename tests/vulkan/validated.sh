# validated.sh TOKSTEP [--slow] COMMAND...: runs the command with Vulkan's validation layers on, if
# they are installed, and skips if there is no device. With TOKSTEP_REQUIRE_VULKAN=1, to lack either
# is a failure. A software driver gets a slow command only with TOKSTEP_SLOW_VULKAN_TESTS=1.
here=$(cd "$(dirname "$0")" && pwd)
. "$here/../expect.sh"
tokstep=$1
shift

export VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation
export VK_LAYER_SETTINGS_PATH="$here/vk_layer_settings.txt"
found=$(VK_LOADER_DEBUG=layer "$tokstep" devices 2>&1) || fail "tokstep devices" "$found"
if ! printf '%s\n' "$found" | grep -q "Insert instance layer.*$VK_INSTANCE_LAYERS"; then
    unset VK_INSTANCE_LAYERS
    found=$("$tokstep" devices 2>&1)
fi

required=${TOKSTEP_REQUIRE_VULKAN:-0}
if ! printf '%s\n' "$found" | grep -q -E '^vulkan:[0-9]+( {2,}| is used only if)'; then
    [ "$required" = 0 ] || fail "there is no Vulkan device" "$found"
    skip "there is no Vulkan device"
fi
if [ -z "${VK_INSTANCE_LAYERS:-}" ]; then
    [ "$required" = 0 ] || fail "Vulkan's validation layers are not installed"
    echo "note: Vulkan's validation layers are not installed" >&2
fi
if [ "$1" = --slow ]; then
    shift
    case ${TOKSTEP_SLOW_VULKAN_TESTS:-0}$found in
    0*"is used only if"*) skip "slow on a software driver; set TOKSTEP_SLOW_VULKAN_TESTS=1" ;;
    esac
fi
exec "$@"
