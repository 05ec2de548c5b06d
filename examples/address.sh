# shellcheck shell=bash
# shellcheck disable=SC2034 # the results are for the caller
# Reads a server's address as people type it.

# parse_address TEXT DEFAULT_PORT [SCHEME...]: sets $host, $port and $scheme, which may be empty.
parse_address() {
    local text=$1
    local hint="write host, host:port, [::1]:port or ${3:-tcp}://host:port"
    scheme=
    # No message repeats the text, which may hold a password.
    [[ $text != *@* ]] || die "an address cannot hold a user or password: $hint"

    text=${text#"${text%%[![:space:]]*}"}
    text=${text%"${text##*[![:space:]]}"}
    if [[ $text == *://* ]]; then
        scheme=${text%%://*} scheme=${scheme,,}
        [[ $scheme =~ ^[a-z0-9+]+$ ]] || die "that is not an address: $hint"
        [[ " ${*:3} tcp " == *" $scheme "* ]] || die "$scheme:// is not supported: $hint"
        text=${text#*://}
        text=${text%%[/?]*}
    fi

    local name='[[:alnum:]_][[:alnum:]_.-]*' gap='[[:space:]]*'
    local ipv6='[[:xdigit:]]*:[[:xdigit:]]*:[[:xdigit:]:.]*(%[[:alnum:]_.-]+)?'
    if [[ $text =~ ^\[($ipv6)\]($gap:$gap(.+))?$ ]]; then
        host=${BASH_REMATCH[1]} port=${BASH_REMATCH[4]:-$2}
    elif [[ $text =~ ^$ipv6$ ]]; then
        host=$text port=$2
    elif [[ $text =~ ^:?([0-9]+)$ ]]; then
        host=127.0.0.1 port=${BASH_REMATCH[1]}
    elif [[ $text =~ ^($name)($gap:$gap(.+))?$ ]]; then
        host=${BASH_REMATCH[1]} port=${BASH_REMATCH[3]:-$2}
    else
        die "that is not an address: $hint"
    fi
    if [[ ! $port =~ ^[0-9]{1,5}$ ]] || ((10#$port < 1 || 10#$port > 65535)); then
        die "what follows the host is not a port: write a number from 1 to 65535"
    fi
    port=$((10#$port))
}
