# shellcheck shell=bash
# shellcheck disable=SC2154 # common.sh sources this
# Private servers on loopback, which last no longer than the script that starts them.

servers=()
stop_signals=() # by process id, where TERM will not do

# stop_server PID [SIGNAL]: gives its exit status.
stop_server() {
    local pid others=()
    for pid in "${servers[@]}"; do
        [[ $pid == "$1" ]] || others+=("$pid")
    done
    servers=("${others[@]}")
    kill -s "${2:-${stop_signals[$1]:-TERM}}" "$1" 2>/dev/null || true
    wait "$1" 2>/dev/null
}

# The newest goes first, since it may be a client of an older one.
stop_servers() {
    while ((${#servers[@]})); do stop_server "${servers[-1]}" || true; done
}

# launch WORDS COMMAND...: starts a server, waits for WORDS in its output, and sets $server and
# $server_log. Readiness is read from the log: a reply on the port could come from someone else's.
launch() {
    local words=$1 deadline=$((SECONDS + 30))
    shift
    server_log=$(mktemp -p "$scratch")
    "$@" >>"$server_log" 2>&1 &
    server=$!
    servers+=("$server")
    while kill -0 "$server" 2>/dev/null && ((SECONDS < deadline)); do
        if grep -qF "$words" "$server_log"; then return; fi
        sleep 0.05
    done
    stop_server "$server" || true
    return 1
}

# on_free_port NAME COMMAND...: sets $host and $port, until COMMAND launches its server there.
on_free_port() {
    local name=$1
    shift
    host=127.0.0.1
    for _ in {1..20}; do
        port=$((20000 + RANDOM % 12000)) # below the range that outgoing connections use
        if "$@"; then return; fi
        grep -q 'Address already in use' "$server_log" || break
    done
    die "$name did not start: $(tail -n 3 "$server_log")"
}

launch_redis() {
    launch 'Ready to accept connections' \
        redis-server --bind "$host" --port "$port" --dir "$scratch" --save ''
}

# Starts a private Redis that keeps nothing, and sets $host and $port.
start_redis() { on_free_port redis-server launch_redis; }

# Replaces the shell, so call it in the background or in a subshell. PostgreSQL and PgBouncer
# refuse to run as root. In a session of their own, Ctrl-C leaves them up while a client drains.
exec_unprivileged() {
    local user=()
    ((EUID != 0)) || user=(--reuid=nobody --regid="$(id -g nobody)" --clear-groups)
    cd /
    exec setsid setpriv "${user[@]}" --pdeathsig=QUIT "$@"
}

# unprivileged_path PROGRAM: prints where the user of `exec_unprivileged` can run it. Root's clone
# may be closed to that user, so a server that is unpacked there is first copied to $scratch.
unprivileged_path() {
    local path
    path=$(command -v "$1")
    if ((EUID == 0)) && [[ $path == "$unpacked"/* ]]; then
        path=${path#"$unpacked"/}
        [[ -e $scratch/$path ]] || cp -R --preserve=mode "$unpacked/${path%%/*}" "$scratch"
        path=$scratch/$path
    fi
    echo "$path"
}

# launch_postgres [OPTION...]: starts the private PostgreSQL on $port, also after a stop.
launch_postgres() {
    launch 'ready to accept' exec_unprivileged "$postgres_bin/postgres" \
        -D "$postgres_dir/data" -h "$host" -p "$port" -k '' -c fsync=off "$@" || return
    stop_signals[server]=INT # TERM would wait for every client to leave
}

init_cluster() {
    od -An -N16 -tx1 /dev/urandom | tr -d ' ' >"$postgres_dir/password"
    ((EUID != 0)) || chown -R nobody "$postgres_dir"
    (exec_unprivileged "$postgres_bin/initdb" -D "$postgres_dir/data" --no-sync --no-locale \
        -E UTF8 -U lend -A scram-sha-256 --pwfile="$postgres_dir/password") \
        >"$scratch/output" 2>&1 || die "initdb failed: $(tail -n 3 "$scratch/output")"
}

# make_cluster: sets $postgres_dir to a new folder with a cluster in `data`, and its `password`.
# The first script that sees $LEND_TEST_CLUSTER leaves a copy there, which saves the others most of
# the time.
make_cluster() {
    unset "${!PG@}" # libpq's variables describe some other server
    postgres_bin=$(dirname "$(unprivileged_path "$(postgres_programs)/initdb")")
    postgres_dir=$(mktemp -d -p "$scratch")
    ((EUID != 0)) || chmod o+x "$scratch"
    if [[ -z ${LEND_TEST_CLUSTER:-} ]]; then
        init_cluster
        return
    fi
    {
        flock 9
        if [[ -e $LEND_TEST_CLUSTER ]]; then
            cp -a "$LEND_TEST_CLUSTER/." "$postgres_dir"
        else
            init_cluster
            cp -a "$postgres_dir" "$scratch/cluster"
            mv "$scratch/cluster" "$LEND_TEST_CLUSTER"
        fi
    } 9>"$LEND_TEST_CLUSTER.lock"
}

# start_postgres [OPTION...]: starts a private PostgreSQL that keeps nothing, and sets $host, $port
# and $conninfo. Its password, in $PGPASSWORD, keeps this machine's other users out.
# shellcheck disable=SC2120 # most callers give no options
start_postgres() {
    make_cluster
    PGPASSWORD=$(<"$postgres_dir/password")
    export PGPASSWORD
    on_free_port postgres launch_postgres "$@"
    # shellcheck disable=SC2034 # for the caller
    conninfo="host=$host port=$port user=lend dbname=postgres"
}

# Starts a replica of the private PostgreSQL, and makes $postgres_dir, $port and $server its own.
start_replica() {
    local primary=$postgres_dir
    postgres_dir=$primary/replica
    (exec_unprivileged "$postgres_bin/pg_basebackup" -d "$conninfo" -D "$postgres_dir/data" \
        --write-recovery-conf --checkpoint=fast --no-sync) >"$scratch/output" 2>&1 ||
        die "pg_basebackup failed: $(tail -n 3 "$scratch/output")"
    on_free_port replica launch_postgres
}

# Starts a primary, a replica and a Redis, and tells the orders example of them.
start_orders_servers() {
    # shellcheck disable=SC2119 # no options
    start_postgres
    # shellcheck disable=SC2034 # for the caller
    primary_dir=$postgres_dir primary=$server primary_port=$port
    start_replica
    # shellcheck disable=SC2034 # likewise
    replica=$server
    export ORDERS_PRIMARY=$conninfo ORDERS_REPLICA="$conninfo port=$port"
    start_redis
    export ORDERS_REDIS=$host:$port
}
