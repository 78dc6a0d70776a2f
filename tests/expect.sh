# Shared by the tests that are shell scripts.

fail() {
    printf 'FAILED: %s\n' "$@"
    exit 1
}

# expect STATUS PATTERN COMMAND...: runs the command, and leaves all that it printed in $output.
expect() {
    wanted=$1 pattern=$2
    shift 2
    output=$("$@" 2>&1) && status=0 || status=$?
    [ "$status" = "$wanted" ] || fail "$* gave status $status, not $wanted" "$output"
    printf '%s\n' "$output" | grep -q -e "$pattern" || fail "$* did not print $pattern" "$output"
}

skip() {
    echo "skipped: $1"
    exit 77
}
