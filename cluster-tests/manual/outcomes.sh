# shellcheck shell=bash
# Checks what the manual says of a command. Each function takes the expected text first.

holds() {
    echo "$2"
    [[ $2 == *"$1"* ]] || { echo "that lacks: $1"; return 1; }
}

prints() {
    local output
    output=$(eval "$2" 2>&1) || { echo "$output"; return 1; }
    holds "$1" "$output"
}

fails() {
    local output
    output=$(eval "$2" 2>&1) && { echo "$output"; echo "this should have failed: $2"; return 1; }
    holds "$1" "$output"
}

# Starts a program as in a terminal of its own, and returns once it has printed the text.
keep_running() {
    local output
    output=$(mktemp .output-XXXX)
    "${@:2}" >"$output" 2>&1 &
    until grep -qF -- "$1" "$output"; do
        kill -0 $! 2>/dev/null || { holds "$1" "$(cat "$output")"; return; }
        sleep 0.05
    done
}
