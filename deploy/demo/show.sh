# shellcheck shell=bash
# Prints the quickstart's commands as it runs them.

heading() {
    printf '\n## %s\n' "$1"
}

# For a line with redirections or variables.
show_line() {
    printf '$ %s\n' "$1"
    eval "$1"
}

show() {
    local word line='$'
    for word; do
        [[ $word == *' '* ]] && line+=" '$word'" || line+=" $word"
    done
    printf '%s\n' "$line"
    "$@"
}

show_refusal() {
    if show "$@"; then
        echo "That should have been refused." >&2
        exit 1
    fi
}
